// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {ETH, Funds} from "../Funds.sol";
import {PoolMath} from "./PoolMath.sol";

struct PoolKey {
    address currency0;
    address currency1;
    uint24 fee;
    int24 tickSpacing;
    address hooks;
}

struct SwapParams {
    bool zeroForOne;
    int256 amountSpecified; // negative for an exact input
    uint160 sqrtPriceLimitX96;
}

struct LiquidityParams {
    int24 tickLower;
    int24 tickUpper;
    int256 liquidityDelta;
    bytes32 salt;
}

function poolId(PoolKey memory key) pure returns (bytes32) {
    return keccak256(abi.encode(key));
}

/// What the stand-in shares with Uniswap's pool manager, so that the launchpad runs on either.
interface IPoolManager {
    function initialize(PoolKey calldata key, uint160 sqrtPriceX96) external returns (int24 tick);
    function unlock(bytes calldata data) external returns (bytes memory);
    function modifyLiquidity(PoolKey calldata key, LiquidityParams calldata params, bytes calldata hookData)
        external
        returns (int256 delta, int256 fees);
    function swap(PoolKey calldata key, SwapParams calldata params, bytes calldata hookData) external returns (int256);
    function sync(address currency) external;
    function settle() external payable returns (uint256 paid);
    function take(address currency, address to, uint256 amount) external;
    function mint(address to, uint256 id, uint256 amount) external;
    function burn(address from, uint256 id, uint256 amount) external;
}

/// A delta is two amounts in one word, each positive where the manager owes the caller.
library V4 {
    function join(int128 amount0, int128 amount1) internal pure returns (int256) {
        return int256(amount0) << 128 | int256(uint256(uint128(amount1)));
    }

    function split(int256 delta) internal pure returns (int128 amount0, int128 amount1) {
        return (int128(delta >> 128), int128(delta));
    }

    function swapExactInput(IPoolManager manager, PoolKey memory key, bool zeroForOne, uint256 amount)
        internal
        returns (uint256 output)
    {
        SwapParams memory params = SwapParams(zeroForOne, -SafeCast.toInt256(amount), PoolMath.getPriceLimit(zeroForOne));
        (int128 amount0, int128 amount1) = split(manager.swap(key, params, ""));
        return SafeCast.toUint256(zeroForOne ? amount1 : amount0);
    }

    function pay(IPoolManager manager, address currency, uint256 amount) internal {
        manager.sync(currency);
        if (currency != ETH) Funds.send(currency, address(manager), amount);
        manager.settle{value: currency == ETH ? amount : 0}();
    }
}
