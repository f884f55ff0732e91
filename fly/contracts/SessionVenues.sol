// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import "./SessionInterfaces.sol";
import {ETH, IN_POOL, ON_CURVE, Venue, computePoolId} from "./SessionLaunches.sol";
import {BPS} from "./SessionTerms.sol";

struct Order {
    address token;
    bool buy;
    uint256 amountIn;
    uint256 expectedOut; // from the caller's simulation: a quote made here would move with the price
    uint256 slippageBps;
    uint256 deadline;
}

/// Swaps what this contract holds on a launch's own curve or in its own pool. It knows nothing of limits.
abstract contract SessionVenues {
    using SafeCast for uint256;
    using SafeERC20 for IERC20;

    uint256 private constant Q96 = 2 ** 96;
    bytes private constant V4_SWAP = hex"10";
    // Settling first makes the router revert if the pool cannot use the whole input.
    bytes private constant SETTLE_SWAP_TAKE = hex"0b070e";

    IWeth private immutable weth;
    IRouter private immutable router;
    IPermit2 private immutable permit2;
    IStateView private immutable stateView;

    error NotTrading(address token, uint256 phase);
    error SnipeTaxAboveSlippage(uint256 taxBps, uint256 slippageBps);

    constructor(Pins memory pins) {
        (weth, router, permit2, stateView) = (pins.weth, pins.router, pins.permit2, pins.stateView);
    }

    /// Refunds, and proceeds in ETH, are left here. The impact leaves out fees and taxes, and rounds up.
    function swap(Venue memory venue, Order calldata order, uint256 minimum, address payee)
        internal
        returns (uint256 impactBps)
    {
        if (venue.pairToken == ETH) {
            if (order.buy) weth.withdraw(order.amountIn);
            else payee = address(this);
        }
        if (venue.phase == ON_CURVE) impactBps = swapOnCurve(venue, order, minimum, payee);
        else if (venue.phase != IN_POOL) revert NotTrading(order.token, venue.phase);
        else if (venue.isV3 && order.buy) impactBps = buyInV3Pool(venue, order, minimum, payee);
        else impactBps = swapInPool(venue, order, minimum, payee);
    }

    function getBalance(IERC20 token, address holder) internal view returns (uint256) {
        return token.balanceOf(holder);
    }

    function wrapAll() internal {
        if (address(this).balance != 0) weth.deposit{value: address(this).balance}();
    }

    function swapOnCurve(Venue memory venue, Order calldata order, uint256 minimum, address payee)
        private
        returns (uint256 impactBps)
    {
        ICurve curve = venue.curve;
        (, uint256 tokens) = curve.getReserves();
        address input = order.buy ? venue.pairToken : order.token;
        uint256 value = setAllowance(input, address(curve), order.amountIn);
        if (order.buy) {
            requireTaxWithinSlippage(curve.currentSnipeTaxBps(payee), order);
            impactBps = Math.ceilDiv(curve.buy{value: value}(order.amountIn, minimum, payee) * BPS, tokens);
            setAllowance(input, address(curve), 0); // a partial fill need not take all that it was offered
        } else {
            curve.sell(order.amountIn, minimum, payee);
            impactBps = Math.ceilDiv(order.amountIn * BPS, tokens + order.amountIn);
        }
    }

    function swapInPool(Venue memory venue, Order calldata order, uint256 minimum, address payee)
        private
        returns (uint256 impactBps)
    {
        bytes32 pool = computePoolId(venue, order.token);
        uint256 rootBefore = getPoolRoot(pool);
        executeSwap(venue, order, minimum, payee);
        return computeImpactBps(rootBefore, getPoolRoot(pool));
    }

    /// V3's snipe tax has no getter, so it is the part of the input that neither the pool nor the recorded charges took.
    function buyInV3Pool(Venue memory venue, Order calldata order, uint256 minimum, address payee)
        private
        returns (uint256 impactBps)
    {
        bytes32 pool = computePoolId(venue, order.token);
        bool isTokenFirst = order.token < venue.pairToken;
        uint256 rootBefore = getTokenRoot(pool, isTokenFirst);
        bool isOutOfRange = getLiquidity(pool) == 0;
        uint256 balanceBefore = getBalance(IERC20(order.token), payee);
        executeSwap(venue, order, minimum, payee);
        uint256 received = Math.saturatingSub(getBalance(IERC20(order.token), payee), balanceBefore);
        uint256 rootAfter = getTokenRoot(pool, isTokenFirst);

        // Outside the range anyone can move the price for free, so the start follows from the output and the liquidity.
        if (isOutOfRange) {
            uint256 inverse = Q96 * Q96 / rootAfter + received * Q96 / getLiquidity(pool);
            rootBefore = Math.max(rootBefore, Q96 * Q96 / inverse);
        }
        // Over even liquidity, the mean price is the product of the two square roots. It rounds up.
        uint256 netInput = (received * rootBefore / Q96 + 1) * rootAfter / Q96 + 1;
        uint256 chargeBps = Math.saturatingSub(order.amountIn, netInput) * BPS / order.amountIn;
        requireTaxWithinSlippage(Math.saturatingSub(chargeBps, venue.chargeBps), order);
        return computeImpactBps(rootBefore, rootAfter);
    }

    function executeSwap(Venue memory venue, Order calldata order, uint256 minimum, address payee) private {
        address input = order.buy ? venue.pairToken : order.token;
        bytes[] memory inputs = new bytes[](1);
        inputs[0] = abi.encode(SETTLE_SWAP_TAKE, encodeActions(venue, order, minimum, payee));
        uint256 value = setAllowance(input, address(permit2), order.amountIn);
        if (input != ETH) permit2.approve(input, address(router), order.amountIn.toUint160(), uint48(block.timestamp));
        router.execute{value: value}(V4_SWAP, inputs, block.timestamp);
    }

    /// The multi-hop form, because the single-hop one differs between router versions. Zero stands for "all".
    function encodeActions(Venue memory venue, Order calldata order, uint256 minimum, address payee)
        private
        pure
        returns (bytes[] memory actions)
    {
        (address input, address output) = order.buy ? (venue.pairToken, order.token) : (order.token, venue.pairToken);
        Hop[] memory path = new Hop[](1);
        path[0] = Hop(output, venue.poolFee, venue.tickSpacing, venue.hook, "");
        actions = new bytes[](3);
        actions[0] = abi.encode(input, order.amountIn, true);
        actions[1] = abi.encode(ExactInput(input, path, new uint256[](0), 0, minimum.toUint128()));
        actions[2] = abi.encode(output, payee, 0);
    }

    function getLiquidity(bytes32 pool) private view returns (uint256) {
        return stateView.getLiquidity(pool);
    }

    function getPoolRoot(bytes32 pool) private view returns (uint256) {
        return stateView.getSlot0(pool);
    }

    /// The square root of the token's price in its pair, times Q96.
    function getTokenRoot(bytes32 pool, bool isTokenFirst) private view returns (uint256) {
        uint256 root = getPoolRoot(pool);
        return isTokenFirst ? root : Q96 * Q96 / root;
    }

    /// Over even liquidity, the mean price paid differs from the first by the ratio of these square roots.
    function computeImpactBps(uint256 rootBefore, uint256 rootAfter) private pure returns (uint256) {
        return BPS - Math.min(rootBefore, rootAfter) * BPS / Math.max(rootBefore, rootAfter);
    }

    /// The minimum alone would let the tax through whenever the simulation had paid it too.
    function requireTaxWithinSlippage(uint256 taxBps, Order calldata order) private pure {
        require(taxBps <= order.slippageBps, SnipeTaxAboveSlippage(taxBps, order.slippageBps));
    }

    /// Sets an exact allowance, or for ETH returns the value that the call must carry.
    function setAllowance(address asset, address spender, uint256 amount) private returns (uint256 value) {
        if (asset == ETH) return amount;
        IERC20(asset).forceApprove(spender, amount);
    }
}
