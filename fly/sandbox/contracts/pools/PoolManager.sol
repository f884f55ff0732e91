// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {TransientSlot} from "@openzeppelin/contracts/utils/TransientSlot.sol";
import {ETH, Funds} from "../Funds.sol";
import {PoolMath} from "./PoolMath.sol";
import {IPoolManager, LiquidityParams, PoolKey, SwapParams, V4, poolId} from "./V4.sol";

interface Callbacks {
    function unlockCallback(bytes calldata data) external returns (bytes memory);
    function beforeInitialize(address sender, PoolKey calldata key, uint160 price) external returns (bytes4);
    function beforeSwap(address sender, PoolKey calldata key, SwapParams calldata, bytes calldata data)
        external
        returns (bytes4, int256 hookDelta, uint24 fee);
    function afterSwap(address sender, PoolKey calldata key, SwapParams calldata, int256 delta, bytes calldata data)
        external
        returns (bytes4, int128 hookFee);
}

/// Stands in for Uniswap v4: exact inputs, the launchpads' hooks, and liquidity that is never removed. A pool has
/// either full-range positions or one position whose range includes the current price.
contract PoolManager is IPoolManager {
    using SafeCast for *;
    using TransientSlot for *;

    struct Pool {
        uint160 price;
        int24 tick;
        uint24 fee;
        uint128 liquidity;
        bool hasRange;
        uint160 lowerPrice;
        uint160 upperPrice;
    }

    uint160 private constant BEFORE_SWAP_FLAG = 1 << 7;

    mapping(bytes32 id => Pool) private pools;
    mapping(address owner => mapping(uint256 id => uint256)) public balanceOf; // ERC-6909 claims
    bool private transient unlocked;
    uint256 private transient openDeltas;
    address private transient synced;
    uint256 private transient balanceAtSync;

    event Initialize(
        bytes32 indexed id,
        address indexed currency0,
        address indexed currency1,
        uint24 fee,
        int24 tickSpacing,
        address hooks,
        uint160 sqrtPriceX96,
        int24 tick
    );
    event ModifyLiquidity(
        bytes32 indexed id, address indexed sender, int24 tickLower, int24 tickUpper, int256 liquidityDelta, bytes32 salt
    );
    event Swap(
        bytes32 indexed id,
        address indexed sender,
        int128 amount0,
        int128 amount1,
        uint160 sqrtPriceX96,
        uint128 liquidity,
        int24 tick,
        uint24 fee
    );

    error AlreadyUnlocked();
    error CurrencyNotSettled();
    error ManagerLocked();
    error NotEnoughLiquidity(bytes32 id);
    error PoolAlreadyInitialized();
    error PoolNotInitialized();
    error SwapAmountCannotBeZero();
    error UnsupportedPosition();

    function initialize(PoolKey calldata key, uint160 price) external returns (int24 tick) {
        bytes32 id = poolId(key);
        require(pools[id].price == 0, PoolAlreadyInitialized());
        if (runsHook(key)) Callbacks(key.hooks).beforeInitialize(msg.sender, key, price);
        tick = PoolMath.tickAt(price);
        if (PoolMath.getPriceAtTick(tick + 1) <= price) ++tick; // the logarithm is too low at a tick's exact price
        (pools[id].price, pools[id].tick, pools[id].fee) = (price, tick, key.fee);
        emit Initialize(id, key.currency0, key.currency1, key.fee, key.tickSpacing, key.hooks, price, tick);
    }

    function unlock(bytes calldata data) external returns (bytes memory result) {
        require(!unlocked, AlreadyUnlocked());
        unlocked = true;
        result = Callbacks(msg.sender).unlockCallback(data);
        require(openDeltas == 0, CurrencyNotSettled());
        unlocked = false;
    }

    function modifyLiquidity(PoolKey calldata key, LiquidityParams calldata params, bytes calldata)
        external
        returns (int256, int256)
    {
        (bytes32 id, Pool storage pool) = find(key);
        uint128 added = params.liquidityDelta.toUint256().toUint128();
        int24 maxTick = PoolMath.getMaxTick(key.tickSpacing);
        require(!pool.hasRange, UnsupportedPosition());
        (uint256 amount0, uint256 amount1) = params.tickLower == -maxTick && params.tickUpper == maxTick
            ? PoolMath.amountsFor(pool.price, added)
            : setRange(pool, params, added);
        pool.liquidity += added;
        emit ModifyLiquidity(id, msg.sender, params.tickLower, params.tickUpper, params.liquidityDelta, params.salt);
        return (addDeltas(key, V4.join(-signed(amount0), -signed(amount1))), 0);
    }

    function swap(PoolKey calldata key, SwapParams calldata params, bytes calldata hookData) external returns (int256) {
        require(params.amountSpecified != 0, SwapAmountCannotBeZero());
        uint256 input = (-params.amountSpecified).toUint256();
        if (!runsHook(key)) return addDeltas(key, trade(key, params.zeroForOne, input));

        int128 inputFee;
        if (uint160(key.hooks) & BEFORE_SWAP_FLAG != 0) {
            (, int256 hookDelta,) = Callbacks(key.hooks).beforeSwap(msg.sender, key, params, hookData);
            (inputFee,) = V4.split(hookDelta);
            addDelta(key.hooks, params.zeroForOne ? key.currency0 : key.currency1, inputFee);
        }
        int256 delta = trade(key, params.zeroForOne, input - uint128(inputFee));

        // The Swap event is already out, so it shows the output before the hook's fee.
        (, int128 hookFee) = Callbacks(key.hooks).afterSwap(msg.sender, key, params, delta, hookData);
        addDelta(key.hooks, params.zeroForOne ? key.currency1 : key.currency0, hookFee);
        (int128 amount0, int128 amount1) = V4.split(delta);
        (int128 fee0, int128 fee1) = params.zeroForOne ? (inputFee, hookFee) : (hookFee, inputFee);
        return addDeltas(key, V4.join(amount0 - fee0, amount1 - fee1));
    }

    function sync(address currency) external {
        (synced, balanceAtSync) = (currency, Funds.getBalance(currency));
    }

    function settle() external payable returns (uint256 paid) {
        paid = synced == ETH ? msg.value : Funds.getBalance(synced) - balanceAtSync;
        addDelta(msg.sender, synced, signed(paid));
        synced = ETH;
    }

    function take(address currency, address to, uint256 amount) external {
        addDelta(msg.sender, currency, -signed(amount));
        Funds.send(currency, to, amount);
    }

    function mint(address to, uint256 id, uint256 amount) external {
        addDelta(msg.sender, address(uint160(id)), -signed(amount));
        balanceOf[to][id] += amount;
    }

    function burn(address from, uint256 id, uint256 amount) external {
        require(from == msg.sender);
        addDelta(msg.sender, address(uint160(id)), signed(amount));
        balanceOf[from][id] -= amount;
    }

    function getPoolSlot0(bytes32 id) external view returns (uint160 price, int24 tick, uint24 fee) {
        Pool storage pool = pools[id];
        return (pool.price, pool.tick, pool.fee);
    }

    /// A position is out of range at its upper price.
    function getActiveLiquidity(bytes32 id) external view returns (uint128) {
        Pool storage pool = pools[id];
        return pool.hasRange && pool.price == pool.upperPrice ? 0 : pool.liquidity;
    }

    function currencyDelta(address account, address currency) external view returns (int256) {
        return deltaSlot(account, currency).tload();
    }

    function runsHook(PoolKey calldata key) private view returns (bool) {
        return key.hooks != address(0) && key.hooks != msg.sender;
    }

    function setRange(Pool storage pool, LiquidityParams calldata params, uint128 liquidity)
        private
        returns (uint256 amount0, uint256 amount1)
    {
        (uint160 lower, uint160 upper) = (PoolMath.getPriceAtTick(params.tickLower), PoolMath.getPriceAtTick(params.tickUpper));
        require(pool.liquidity == 0 && lower <= pool.price && pool.price <= upper, UnsupportedPosition());
        (pool.hasRange, pool.lowerPrice, pool.upperPrice) = (true, lower, upper);
        return PoolMath.getRangeAmounts(pool.price, lower, upper, liquidity);
    }

    function trade(PoolKey calldata key, bool zeroForOne, uint256 input) private returns (int256) {
        (bytes32 id, Pool storage pool) = find(key);
        (uint160 price, uint256 output) = PoolMath.swap(pool.price, pool.liquidity, key.fee, zeroForOne, input);
        // Uniswap fills such a swap in part, and its quoter then reverts with this error.
        if (pool.hasRange) require(pool.lowerPrice <= price && price <= pool.upperPrice, NotEnoughLiquidity(id));
        (pool.price, pool.tick) = (price, PoolMath.tickAt(price));
        (int128 amount0, int128 amount1) =
            zeroForOne ? (-signed(input), signed(output)) : (signed(output), -signed(input));
        emit Swap(id, msg.sender, amount0, amount1, price, pool.liquidity, pool.tick, key.fee);
        return V4.join(amount0, amount1);
    }

    function find(PoolKey calldata key) private view returns (bytes32 id, Pool storage pool) {
        id = poolId(key);
        pool = pools[id];
        require(pool.price != 0, PoolNotInitialized());
    }

    function addDeltas(PoolKey calldata key, int256 delta) private returns (int256) {
        (int128 amount0, int128 amount1) = V4.split(delta);
        addDelta(msg.sender, key.currency0, amount0);
        addDelta(msg.sender, key.currency1, amount1);
        return delta;
    }

    function addDelta(address account, address currency, int256 change) private {
        require(unlocked, ManagerLocked());
        TransientSlot.Int256Slot slot = deltaSlot(account, currency);
        int256 before = slot.tload();
        slot.tstore(before + change);
        if (before == 0) ++openDeltas;
        if (before + change == 0) --openDeltas;
    }

    function deltaSlot(address account, address currency) private pure returns (TransientSlot.Int256Slot) {
        return keccak256(abi.encode(account, currency)).asInt256();
    }

    function signed(uint256 amount) private pure returns (int128) {
        return amount.toInt256().toInt128();
    }
}

contract StateView {
    PoolManager private immutable manager;

    constructor(PoolManager manager_) {
        manager = manager_;
    }

    function getSlot0(bytes32 id) external view returns (uint160 price, int24 tick, uint24 protocolFee, uint24 lpFee) {
        (price, tick, lpFee) = manager.getPoolSlot0(id);
        protocolFee = 0;
    }

    function getLiquidity(bytes32 id) external view returns (uint128 liquidity) {
        return manager.getActiveLiquidity(id);
    }
}
