// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

uint256 constant BPS = 10_000;

struct Limits {
    address key; // zero pauses the session
    uint40 expiry;
    uint16 tradesPerDay;
    uint16 maxSlippageBps;
    uint16 maxImpactBps;
    bool listedOnly; // only tokens whose rule says `listed` may be bought
}

/// What the owner says about one token. Caps are in its own units, and ETH goes by WETH's address.
struct Rule {
    address token;
    bool capped; // lists a pair asset; for a launch, the caps replace "up to what the session bought"
    bool listed;
    uint128 perTrade;
    uint128 perDay;
    uint128 minPrice; // for sells, in base units of the pair for PRICE_UNIT base units of the token
    uint128 maxPrice; // for buys; zero for none
}

/// The owner's half of a session: what the key may do, and how that changes.
abstract contract SessionTerms {
    uint256 private constant MIN_DELAY = 1 hours;
    uint256 private constant MAX_TRADES_PER_DAY = 1000; // every trade reads the day's earlier ones

    address internal immutable owner;
    address private immutable factory = msg.sender;

    Limits internal limits;
    mapping(address token => Rule) internal rules;
    // Apart from `capped`, which a change keeps on until it is applied: for a pair, on is the wider of the two.
    mapping(address token => bool) internal isListedPair;
    mapping(address token => uint32) internal ruleIndexOf; // in `ruleTokens`, counted from one
    address[] internal ruleTokens;
    mapping(address token => address pair) internal v3PairOf; // see `fixV3Pair`

    bool internal revoked;
    uint32 internal delay;
    uint40 internal pendingAt; // when the widening may be applied; zero where none waits
    Limits internal pendingLimits;
    Rule[] internal pendingRules;

    event LimitsSet(Limits limits, Rule[] rules, uint256 effectiveAt);
    event WideningApplied();
    event SessionRevoked();

    error NotOwner(address caller);
    error NotSessionFactory(address caller);
    error Revoked();
    error DelayTooShort(uint256 delay, uint256 minimum);
    error KeyIsOwner();
    error LimitTooHigh(uint256 value, uint256 maximum);
    error BadRule(address token);
    error PairMismatch(address token, address pair, address fixedPair);
    error NothingPending();
    error TooEarly(uint256 time, uint256 readyAt);

    modifier onlyOwner() {
        require(msg.sender == owner, NotOwner(msg.sender));
        _;
    }

    constructor(address owner_) {
        owner = owner_;
    }

    /// The factory calls this once, as it creates the session, so that the address does not depend on the terms.
    function open(uint32 delay_, Limits memory first, Rule[] memory firstRules, address[] memory v3Pairs) external {
        require(msg.sender == factory, NotSessionFactory(msg.sender));
        require(delay_ >= MIN_DELAY, DelayTooShort(delay_, MIN_DELAY));
        validate(first, firstRules);
        fixV3Pairs(firstRules, v3Pairs);
        delay = delay_;
        applyLimits(first, firstRules);
        emit LimitsSet(first, firstRules, block.timestamp);
    }

    /// For rules that name no V3 launch.
    function setLimits(Limits memory requested, Rule[] memory changes) external {
        setLimits(requested, changes, new address[](changes.length));
    }

    /// Whatever narrows holds at once, and whatever widens waits. Either way an earlier widening is dropped.
    /// A token that `changes` does not name keeps its rule.
    /// `v3Pairs` has an entry for each rule: the pair of a V3 launch, or zero for any other token.
    function setLimits(Limits memory requested, Rule[] memory changes, address[] memory v3Pairs) public onlyOwner {
        require(!revoked, Revoked());
        validate(requested, changes);
        fixV3Pairs(changes, v3Pairs);
        clearPending();
        limits = intersect(limits, requested);
        bool widens = keccak256(abi.encode(limits)) != keccak256(abi.encode(requested));
        for (uint256 i; i < changes.length; ++i) {
            Rule memory rule = intersect(rules[changes[i].token], changes[i]);
            storeRule(rule);
            if (keccak256(abi.encode(rule)) != keccak256(abi.encode(changes[i]))) widens = true;
            if (!changes[i].capped) isListedPair[rule.token] = false;
            else if (!isListedPair[rule.token]) widens = true;
        }
        if (widens) {
            (pendingLimits, pendingRules, pendingAt) = (requested, changes, uint40(block.timestamp + delay));
        }
        emit LimitsSet(requested, changes, widens ? pendingAt : block.timestamp);
    }

    function applyWidening() external onlyOwner {
        require(pendingAt != 0, NothingPending());
        require(block.timestamp >= pendingAt, TooEarly(block.timestamp, pendingAt));
        applyLimits(pendingLimits, pendingRules);
        clearPending();
        emit WideningApplied();
    }

    function revoke() external onlyOwner {
        revoked = true;
        clearPending();
        emit SessionRevoked();
    }

    /// V3's factory can open a pool of any token against any pair, so it must not decide what a rule or a position
    /// means. A token's first rule or first buy fixes its pair for good, and zero means that it is no V3 launch.
    function fixV3Pair(address token, address pair) internal {
        if (ruleIndexOf[token] == 0 && v3PairOf[token] == address(0)) v3PairOf[token] = pair;
        require(v3PairOf[token] == pair, PairMismatch(token, pair, v3PairOf[token]));
    }

    function fixV3Pairs(Rule[] memory changes, address[] memory v3Pairs) private {
        for (uint256 i; i < changes.length; ++i) {
            fixV3Pair(changes[i].token, v3Pairs[i]);
        }
    }

    function validate(Limits memory requested, Rule[] memory changes) private view {
        require(requested.key != owner, KeyIsOwner());
        require(requested.tradesPerDay <= MAX_TRADES_PER_DAY, LimitTooHigh(requested.tradesPerDay, MAX_TRADES_PER_DAY));
        require(requested.maxSlippageBps < BPS, LimitTooHigh(requested.maxSlippageBps, BPS - 1));
        require(requested.maxImpactBps <= BPS, LimitTooHigh(requested.maxImpactBps, BPS));
        for (uint256 i; i < changes.length; ++i) {
            Rule memory rule = changes[i];
            bool hasUnusedCaps = !rule.capped && (rule.perTrade != 0 || rule.perDay != 0);
            require(rule.token.code.length != 0 && rule.token != address(this) && !hasUnusedCaps, BadRule(rule.token));
        }
    }

    function applyLimits(Limits memory next, Rule[] memory changes) private {
        limits = next;
        for (uint256 i; i < changes.length; ++i) {
            storeRule(changes[i]);
            isListedPair[changes[i].token] = changes[i].capped;
        }
    }

    function storeRule(Rule memory rule) private {
        if (ruleIndexOf[rule.token] == 0) {
            ruleTokens.push(rule.token);
            ruleIndexOf[rule.token] = uint32(ruleTokens.length);
        }
        rules[rule.token] = rule;
    }

    function clearPending() private {
        delete pendingAt;
        delete pendingLimits;
        delete pendingRules;
    }

    /// Allows only what both allow. So while one key waits to replace another, neither trades.
    function intersect(Limits memory a, Limits memory b) private pure returns (Limits memory) {
        return Limits({
            key: a.key == b.key ? b.key : address(0),
            expiry: uint40(Math.min(a.expiry, b.expiry)),
            tradesPerDay: uint16(Math.min(a.tradesPerDay, b.tradesPerDay)),
            maxSlippageBps: uint16(Math.min(a.maxSlippageBps, b.maxSlippageBps)),
            maxImpactBps: uint16(Math.min(a.maxImpactBps, b.maxImpactBps)),
            listedOnly: a.listedOnly || b.listedOnly
        });
    }

    /// A cap reaches tokens that the session did not buy, and no cap frees all that it did. Neither is the narrower,
    /// so between the two lies a cap of zero.
    function intersect(Rule memory a, Rule memory b) private pure returns (Rule memory) {
        return Rule({
            token: b.token,
            capped: a.capped || b.capped,
            listed: a.listed && b.listed,
            perTrade: uint128(Math.min(a.perTrade, b.perTrade)),
            perDay: uint128(Math.min(a.perDay, b.perDay)),
            minPrice: uint128(Math.max(a.minPrice, b.minPrice)),
            maxPrice: a.maxPrice == 0 || (b.maxPrice != 0 && b.maxPrice < a.maxPrice) ? b.maxPrice : a.maxPrice
        });
    }
}
