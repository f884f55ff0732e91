// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";
import {Pins, V3Pins} from "./SessionInterfaces.sol";
import {SessionLaunches, Venue} from "./SessionLaunches.sol";
import {BPS, Limits, Rule, SessionTerms} from "./SessionTerms.sol";
import {Order, SessionVenues} from "./SessionVenues.sol";

/// Lets one key trade launches with an owner's funds, within the owner's limits. Unaudited, and not upgradeable.
/// It trusts the pinned contracts except V3's factory, and the balances that the owner's listed pair assets report.
contract Session is SessionTerms, SessionLaunches, SessionVenues, ReentrancyGuardTransient {
    using SafeERC20 for IERC20;

    struct Spend {
        uint40 time;
        uint32 ruleIndex; // the token's, which unlike its address lets a spend fit one slot
        uint128 amount;
    }

    struct Position {
        uint128 bought; // less what was sold
        uint32 index; // in `holdings`
    }

    struct Status {
        address owner;
        bool revoked;
        uint256 delay;
        Limits limits;
        uint256 tradesToday;
        uint256 positionCount;
        uint256 pendingAt;
        Limits pendingLimits;
    }

    struct TokenStatus {
        Rule rule;
        address pair; // zero unless the token is a V2 launch or has a fixed V3 pair
        uint256 spentToday;
        uint256 bought;
        uint256 balance; // the owner's
        uint256 allowance; // from the owner to this contract
    }

    uint256 private constant PRICE_UNIT = 1e30; // a whole token can cost less than one base unit of its pair

    uint256 private immutable salt;

    Spend[] private spends; // oldest first; only the last day's are ever read, and the trade count bounds those
    mapping(address token => Position) private positions;
    address[] private holdings; // the tokens whose position is above zero, for the status

    event Traded(address indexed token, bool buy, uint256 spent, uint256 received);

    error NotSessionKey(address caller);
    error Expired(uint256 time, uint256 expiry);
    error DeadlinePassed(uint256 time, uint256 deadline);
    error SlippageAboveLimit(uint256 slippageBps, uint256 maximum);
    error NothingToTrade(uint256 amountIn, uint256 minimum);
    error PairNotListed(address pair);
    error PairHasFloor(address pair);
    error TokenNotListed(address token);
    error AboveTradeCap(address token, uint256 amount, uint256 cap);
    error AboveDailyCap(address token, uint256 amount, uint256 left);
    error NoTradesLeft(uint256 tradesPerDay);
    error AboveBought(address token, uint256 amount, uint256 bought);
    error NotApproved(address token, uint256 amount, uint256 allowance);
    error AboveBalance(address token, uint256 amount, uint256 balance);
    error InexactTransfer(address token, uint256 amount, uint256 moved);
    error TooLittleReceived(uint256 received, uint256 minimum);
    error ImpactAboveLimit(uint256 impactBps, uint256 maximum);
    error PriceBelowFloor(uint256 price, uint256 floor);
    error PriceAboveCeiling(uint256 price, uint256 ceiling);
    error EthNotAccepted();

    constructor(Pins memory pins, V3Pins memory v3Pins, address owner_, uint256 salt_)
        SessionTerms(owner_)
        SessionLaunches(pins, v3Pins)
        SessionVenues(pins)
    {
        salt = salt_;
    }

    receive() external payable {
        require(_reentrancyGuardEntered(), EthNotAccepted());
    }

    function trade(Order calldata order) external nonReentrant returns (uint256) {
        uint256 minimum = checkOrder(order);
        Venue memory venue = findVenue(order.token);
        address pair = getHeldToken(venue.pairToken);
        require(isListedPair[pair], PairNotListed(pair));
        if (venue.isV3) {
            fixV3Pair(order.token, pair);
            // Spending a capped launch as a pair would sell it without its floor.
            require(!order.buy || rules[pair].minPrice == 0, PairHasFloor(pair));
        }
        require(!order.buy || !limits.listedOnly || rules[order.token].listed, TokenNotListed(order.token));

        // Counted before any token's code runs.
        (address input, address output) = order.buy ? (pair, order.token) : (order.token, pair);
        bool isExit = !rules[input].capped;
        uint256 held = positions[order.token].bought;
        if (isExit) require(order.amountIn <= held, AboveBought(input, order.amountIn, held));
        else recordSpend(input, order.amountIn);
        if (!order.buy) setPosition(order.token, Math.saturatingSub(held, order.amountIn));

        (uint256 spent, uint256 received, uint256 impactBps) =
            exchange(venue, order, minimum, IERC20(input), IERC20(output));
        // For a whole fill this is `received >= minimum`; for a partial one it is the same price.
        require(received != 0 && received * order.amountIn >= minimum * spent, TooLittleReceived(received, minimum));
        require(isExit || impactBps <= limits.maxImpactBps, ImpactAboveLimit(impactBps, limits.maxImpactBps));
        checkPrice(order, spent, received);

        if (order.buy) {
            spends[spends.length - 1].amount = uint128(spent); // a refund was never spent
            setPosition(order.token, held + received);
        }
        emit Traded(order.token, order.buy, spent, received);
        return received;
    }

    /// Returns a token that was sent here by mistake.
    function rescue(IERC20 token) external onlyOwner nonReentrant {
        wrapAll();
        payOwner(token);
    }

    function status() external view returns (Status memory) {
        (uint256 trades,) = getDailyTotals(address(0));
        return Status(owner, revoked, delay, limits, trades, holdings.length, pendingAt, pendingLimits);
    }

    /// With the owner and the other pins, these give this contract's address, which proves its code.
    function getOrigin() external view returns (V3Pins memory, uint256) {
        return (getV3Pins(), salt);
    }

    function tokenStatus(address token) public view returns (TokenStatus memory result) {
        result.rule = rules[token];
        result.rule.token = token;
        result.pair = getV2Pair(token);
        if (result.pair == address(0)) result.pair = v3PairOf[token];
        if (ruleIndexOf[token] != 0) (, result.spentToday) = getDailyTotals(token);
        result.bought = positions[token].bought;
        result.balance = readUint(token, abi.encodeCall(IERC20.balanceOf, (owner)));
        result.allowance = readUint(token, abi.encodeCall(IERC20.allowance, (owner, address(this))));
    }

    /// Every token with a rule and some of the positions, since the key decides how many of those there are.
    function overview(uint256 maxPositions) external view returns (TokenStatus[] memory result, Rule[] memory pending) {
        result = new TokenStatus[](ruleTokens.length + Math.min(holdings.length, maxPositions));
        for (uint256 i; i < result.length; ++i) {
            result[i] = tokenStatus(i < ruleTokens.length ? ruleTokens[i] : holdings[i - ruleTokens.length]);
        }
        pending = pendingRules;
    }

    function checkOrder(Order calldata order) private view returns (uint256 minimum) {
        Limits memory current = limits;
        require(!revoked, Revoked());
        require(msg.sender == current.key && current.key != address(0), NotSessionKey(msg.sender));
        require(block.timestamp < current.expiry, Expired(block.timestamp, current.expiry));
        require(block.timestamp <= order.deadline, DeadlinePassed(block.timestamp, order.deadline));
        require(order.slippageBps <= current.maxSlippageBps, SlippageAboveLimit(order.slippageBps, current.maxSlippageBps));
        minimum = order.expectedOut * (BPS - order.slippageBps) / BPS;
        require(order.amountIn != 0 && minimum != 0, NothingToTrade(order.amountIn, minimum));
    }

    function recordSpend(address token, uint256 amount) private {
        Rule storage rule = rules[token];
        (uint256 trades, uint256 spent) = getDailyTotals(token);
        uint256 left = Math.saturatingSub(rule.perDay, spent);
        require(amount <= rule.perTrade, AboveTradeCap(token, amount, rule.perTrade));
        require(amount <= left, AboveDailyCap(token, amount, left));
        require(trades < limits.tradesPerDay, NoTradesLeft(limits.tradesPerDay));
        spends.push(Spend(uint40(block.timestamp), ruleIndexOf[token], uint128(amount)));
    }

    /// Both amounts are changes in the owner's balances, not what a venue or a token claims.
    function exchange(Venue memory venue, Order calldata order, uint256 minimum, IERC20 input, IERC20 output)
        private
        returns (uint256 spent, uint256 received, uint256 impactBps)
    {
        settle(input, output); // so that a gift to this contract does not pass for a refund or for proceeds
        (uint256 inputBefore, uint256 outputBefore) = (getBalance(input, owner), getBalance(output, owner));
        uint256 allowance = input.allowance(owner, address(this));
        require(order.amountIn <= allowance, NotApproved(address(input), order.amountIn, allowance));
        require(order.amountIn <= inputBefore, AboveBalance(address(input), order.amountIn, inputBefore));

        input.safeTransferFrom(owner, address(this), order.amountIn);
        uint256 arrived = getBalance(input, address(this));
        require(arrived == order.amountIn, InexactTransfer(address(input), order.amountIn, arrived));
        impactBps = swap(venue, order, minimum, owner);
        settle(input, output);

        spent = Math.saturatingSub(inputBefore, getBalance(input, owner));
        require(spent <= order.amountIn, InexactTransfer(address(input), order.amountIn, spent));
        received = Math.saturatingSub(getBalance(output, owner), outputBefore);
    }

    /// Each price rounds against the trade.
    function checkPrice(Order calldata order, uint256 spent, uint256 received) private view {
        Rule storage rule = rules[order.token];
        if (order.buy) {
            uint256 price = Math.ceilDiv(spent * PRICE_UNIT, received);
            require(rule.maxPrice == 0 || price <= rule.maxPrice, PriceAboveCeiling(price, rule.maxPrice));
        } else {
            uint256 price = received * PRICE_UNIT / order.amountIn;
            require(price >= rule.minPrice, PriceBelowFloor(price, rule.minPrice));
        }
    }

    function settle(IERC20 input, IERC20 output) private {
        wrapAll();
        payOwner(input);
        payOwner(output);
    }

    function payOwner(IERC20 token) private {
        uint256 amount = getBalance(token, address(this));
        if (amount != 0) token.safeTransfer(owner, amount);
    }

    /// The counted trades of the last 24 hours, and how much of `token` they spent.
    function getDailyTotals(address token) private view returns (uint256 trades, uint256 spent) {
        uint32 ruleIndex = ruleIndexOf[token];
        for (uint256 count = spends.length; trades < count; ++trades) {
            Spend memory spend = spends[count - 1 - trades];
            if (block.timestamp - spend.time >= 1 days) break;
            if (spend.ruleIndex == ruleIndex) spent += spend.amount;
        }
    }

    function setPosition(address token, uint256 amount) private {
        Position storage position = positions[token];
        if (position.bought == 0 && amount != 0) {
            position.index = uint32(holdings.length);
            holdings.push(token);
        } else if (position.bought != 0 && amount == 0) {
            address last = holdings[holdings.length - 1];
            (holdings[position.index], positions[last].index) = (last, position.index);
            holdings.pop();
        }
        position.bought = SafeCast.toUint128(amount);
    }

    /// Zero from a token that does not answer, so that one broken token cannot hide the status of the rest.
    function readUint(address token, bytes memory data) private view returns (uint256) {
        (bool succeeded, bytes memory returnData) = token.staticcall(data);
        return succeeded && returnData.length >= 32 ? abi.decode(returnData, (uint256)) : 0;
    }
}
