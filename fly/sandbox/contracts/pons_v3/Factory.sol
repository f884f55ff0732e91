// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {ETH, Funds} from "../Funds.sol";
import {Launch, NativeValueMismatch, Phase, SlippageExceeded, TokenParams} from "../launchpad/Types.sol";
import {HOOK_FEE_BPS, PonsV3Hook, PoolTerms} from "./Hook.sol";
import {NotOwner} from "./Proxy.sol";
import {PonsV3Token} from "./Token.sol";

/// Launches each token into a pool. It runs behind a proxy, and has only the getters that the live one is known to
/// have. The setters and the errors are the sandbox's own.
contract PonsV3Factory {
    struct LaunchConfig {
        uint256 supply;
        uint24 poolFee;
        int24 tickSpacing;
        int24 openingTick;
        bool enabled;
    }

    struct PairEconomics {
        uint8 decimals;
        int24 openingTick;
        uint256 supply;
    }

    uint256 private constant MAX_TOTAL_FEE_BPS = 2000;

    address private immutable owner = msg.sender;
    address public feeEscrow;
    address public defaultHook;
    uint256 public launchFee;
    mapping(uint256 id => LaunchConfig) public getLaunchConfig;
    mapping(address pairToken => bool) public approvedPairTokens;
    mapping(address pairToken => PairEconomics) public pairTokenEconomics;
    mapping(address token => address) public hookOf;
    mapping(address token => Launch) private launches;
    uint256 private positionCount;
    bool private isLaunchDisabled;
    bool private isSnipeTaxDisabled;

    event LaunchHook(address indexed token, address indexed hook);
    event TokenLaunchedInstant(
        address indexed token,
        address indexed deployer,
        address indexed pairToken,
        uint256 launchConfigId,
        uint256 positionId,
        int24 startTick
    );

    error CreatorTaxTooHigh();
    error InvalidTokenParams();
    error LaunchConfigDisabled();
    error LaunchEconomicsMismatch(bytes32 expected, bytes32 actual);
    error NotWhitelisted();
    error PairTokenNotApproved();

    modifier onlyOwner() {
        require(msg.sender == owner, NotOwner());
        _;
    }

    function getLaunchedToken(address token) external view returns (Launch memory) {
        return launches[token];
    }

    function canLaunch(address) public view returns (bool) {
        return !isLaunchDisabled;
    }

    function previewLaunchEconomics(uint256 id, address pair) external view returns (bytes32) {
        return hashEconomics(getPairConfig(id, pair));
    }

    function launchTokenInstant(TokenParams memory params, uint256 id, address pair, uint256 firstBuy, uint256 minOutput)
        external
        payable
        virtual
        returns (address token, uint256 positionId)
    {
        collectPayment(pair, firstBuy);
        return launchToken(params, id, pair, firstBuy, minOutput);
    }

    function setFeeEscrow(address escrow) external onlyOwner {
        feeEscrow = escrow;
    }

    function setDefaultHook(address hook) external onlyOwner {
        defaultHook = hook;
    }

    function setLaunchFee(uint256 fee) external onlyOwner {
        launchFee = fee;
    }

    function setLaunchConfig(uint256 id, LaunchConfig calldata config) external onlyOwner {
        getLaunchConfig[id] = config;
    }

    function setPairTokenEconomics(address pair, PairEconomics calldata economics) external onlyOwner {
        pairTokenEconomics[pair] = economics;
    }

    function setPairTokenApproved(address pair, bool approved) external onlyOwner {
        approvedPairTokens[pair] = approved;
    }

    function setLaunchEnabled(bool enabled) external onlyOwner {
        isLaunchDisabled = !enabled;
    }

    function setSnipeTaxEnabled(bool enabled) external onlyOwner {
        isSnipeTaxDisabled = !enabled;
    }

    function collectPayment(address pair, uint256 firstBuy) internal {
        uint256 expectedValue = launchFee + (pair == ETH ? firstBuy : 0);
        require(msg.value == expectedValue, NativeValueMismatch(msg.value, expectedValue));
        if (firstBuy != 0) Funds.pull(pair, firstBuy);
        Funds.send(ETH, owner, launchFee);
    }

    function launchToken(TokenParams memory params, uint256 id, address pair, uint256 firstBuy, uint256 minOutput)
        internal
        returns (address token, uint256 positionId)
    {
        LaunchConfig memory config = getPairConfig(id, pair);
        validateLaunch(params, config, pair);
        address hook = defaultHook;
        token = address(new PonsV3Token{salt: keccak256(abi.encode(msg.sender, params.salt))}(params, hook, config.supply));
        hookOf[token] = hook;
        emit LaunchHook(token, hook);

        PoolTerms memory terms;
        (terms.token, terms.pair, terms.supply) = (token, pair, config.supply);
        (terms.poolFee, terms.tickSpacing, terms.openingTick) = (config.poolFee, config.tickSpacing, config.openingTick);
        terms.feeRecipient = params.creatorFeeRecipient == address(0) ? msg.sender : params.creatorFeeRecipient;
        (terms.creatorTaxBps, terms.buybackEnabled) = (params.creatorTaxBps, params.buybackEnabled);
        (terms.hasSnipeTax, terms.firstBuyer, terms.firstBuy) = (!isSnipeTaxDisabled, msg.sender, firstBuy);
        recordLaunch(terms);

        Funds.send(pair, hook, firstBuy);
        (int24 startTick, uint256 output) = PonsV3Hook(payable(hook)).openPool(terms);
        require(output >= minOutput, SlippageExceeded(output, minOutput));
        positionId = ++positionCount;
        emit TokenLaunchedInstant(token, msg.sender, pair, id, positionId, startTick);
    }

    function validateLaunch(TokenParams memory params, LaunchConfig memory config, address pair) private view {
        require(canLaunch(msg.sender), NotWhitelisted());
        require(bytes(params.name).length != 0 && bytes(params.symbol).length != 0, InvalidTokenParams());
        require(params.creatorTaxBps <= MAX_TOTAL_FEE_BPS - HOOK_FEE_BPS, CreatorTaxTooHigh());
        require(pair == ETH || approvedPairTokens[pair], PairTokenNotApproved());
        require(config.enabled, LaunchConfigDisabled());
        (bytes32 expected, bytes32 actual) = (params.expectedEconomics, hashEconomics(config));
        require(expected == 0 || expected == actual, LaunchEconomicsMismatch(expected, actual));
    }

    function recordLaunch(PoolTerms memory terms) private {
        Launch storage record = launches[terms.token];
        (record.token, record.deployer, record.exists) = (terms.token, msg.sender, true);
        (record.creatorFeeRecipient, record.pairToken) = (terms.feeRecipient, terms.pair);
        (record.poolFee, record.tickSpacing, record.phase) = (terms.poolFee, terms.tickSpacing, Phase.Pool);
        (record.creatorTaxBps, record.buybackEnabled) = (terms.creatorTaxBps, terms.buybackEnabled);
    }

    function getPairConfig(uint256 id, address pair) private view returns (LaunchConfig memory config) {
        config = getLaunchConfig[id];
        if (pair == ETH) return config;
        (config.openingTick, config.supply) = (pairTokenEconomics[pair].openingTick, pairTokenEconomics[pair].supply);
    }

    function hashEconomics(LaunchConfig memory config) private pure returns (bytes32) {
        return keccak256(abi.encode(config.supply, config.poolFee, config.tickSpacing, config.openingTick, HOOK_FEE_BPS));
    }
}
