// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

// The parts of other people's contracts that a session calls.

/// Fixed when the session factory is deployed, and so part of its address.
struct Pins {
    ILaunchpad launchpad;
    address hook;
    IWeth weth;
    IRouter router;
    IPermit2 permit2;
    IStateView stateView;
}

/// The same for Pons V3.
struct V3Pins {
    ILaunchpadV3 launchpad;
    IHookV3 hook;
    uint24 poolFee;
    int24 tickSpacing;
}

struct Launch {
    address token;
    ICurve curve;
    address deployer;
    address creatorFeeRecipient;
    address pairToken;
    uint256 graduationThreshold;
    uint24 poolFee;
    int24 tickSpacing;
    uint16 creatorTaxBps;
    bool buybackEnabled;
    uint8 phase;
    uint256 sweptQuote;
    uint256 sweptTokens;
    uint256 sweptAt;
    bool exists;
}

/// The first ten words of the V3 hook's record, which is frozen at launch.
struct PoolRecord {
    bool registered;
    bool isTokenFirst;
    address token;
    address pair;
    address feeRecipient;
    address buybackRecipient;
    uint16 creatorTaxBps;
    uint16 protocolShareBps;
    uint16 buybackBps;
    uint16 hookFeeBps;
}

struct Hop {
    address currencyOut;
    uint24 fee;
    int24 tickSpacing;
    address hooks;
    bytes hookData;
}

struct ExactInput {
    address currencyIn;
    Hop[] path;
    uint256[] minHopPrices;
    uint128 amountIn;
    uint128 minOut;
}

interface ILaunchpad {
    function getLaunchedToken(address token) external view returns (Launch memory);
}

interface ILaunchpadV3 is ILaunchpad {
    function hookOf(address token) external view returns (address);
}

interface IHookV3 {
    function launches(bytes32 pool) external view returns (PoolRecord memory);
}

interface ICurve {
    function getReserves() external view returns (uint256 pair, uint256 tokens);
    function currentSnipeTaxBps(address recipient) external view returns (uint256);
    function buy(uint256 pairIn, uint256 minTokensOut, address recipient) external payable returns (uint256);
    function sell(uint256 tokensIn, uint256 minPairOut, address recipient) external returns (uint256);
}

interface IWeth {
    function deposit() external payable;
    function withdraw(uint256 amount) external;
}

interface IRouter {
    function execute(bytes calldata commands, bytes[] calldata inputs, uint256 deadline) external payable;
}

interface IPermit2 {
    function approve(address token, address spender, uint160 amount, uint48 expiration) external;
}

interface IStateView {
    /// Only the first of its four words.
    function getSlot0(bytes32 pool) external view returns (uint160 sqrtPriceX96);
    function getLiquidity(bytes32 pool) external view returns (uint128);
}
