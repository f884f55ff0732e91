// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {BPS} from "../Funds.sol";

struct Socials {
    string twitter;
    string telegram;
    string discord;
    string website;
    string farcaster;
}

struct TokenParams {
    string name;
    string symbol;
    string logo;
    string description;
    Socials socials;
    address creatorFeeRecipient;
    uint16 creatorTaxBps;
    bool buybackEnabled;
    bytes32 expectedEconomics;
    bytes32 salt;
}

struct LaunchConfig {
    uint256 supply;
    uint256 curveFeeBps;
    uint256 phantomQuote;
    uint256 graduationThreshold;
    uint24 poolFee;
    int24 tickSpacing;
    bool enabled;
}

struct FeePolicy {
    address protocolFeeRecipient;
    uint16 protocolFeeShareBps;
    uint16 buybackBurnBps;
    uint16 hookFeeBps;
    uint16 maxInternalPriceImpactBps;
}

enum Phase {
    Curve,
    Swept,
    Pool,
    Rescued
}

struct Launch {
    address token;
    address curve;
    address deployer;
    address creatorFeeRecipient;
    address pairToken;
    uint256 graduationThreshold;
    uint24 poolFee;
    int24 tickSpacing;
    uint16 creatorTaxBps;
    bool buybackEnabled;
    Phase phase;
    uint256 sweptQuote;
    uint256 sweptTokens;
    uint256 sweptAt;
    bool exists;
}

error InternalSwapRequiresOperator();
error MinimumOutputRequired();
error NativeValueMismatch(uint256 supplied, uint256 expected);
error NotFactory();
error NotFeeSweepOperator();
error NotReadyToGraduate();
error SlippageExceeded(uint256 actual, uint256 minimum);
error ZeroAddress();
error ZeroAmount();

/// The part of a fee that is set aside for a buyback. It comes out of the creator's share.
function buybackShare(uint256 fee, uint256 protocolShareBps, uint256 buybackBps) pure returns (uint256) {
    return (fee - fee * protocolShareBps / BPS) * buybackBps / BPS;
}
