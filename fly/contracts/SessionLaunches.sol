// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import "./SessionInterfaces.sol";

address constant ETH = address(0);
uint8 constant ON_CURVE = 0;
uint8 constant IN_POOL = 2;

/// Where a launch trades.
struct Venue {
    address pairToken;
    uint8 phase;
    ICurve curve;
    uint24 poolFee;
    int24 tickSpacing;
    address hook;
    bool isV3;
    uint256 chargeBps; // V3 only: the pool's fee, the hook's fee and the creator's tax
}

function computePoolId(Venue memory venue, address token) pure returns (bytes32) {
    (address low, address high) = token < venue.pairToken ? (token, venue.pairToken) : (venue.pairToken, token);
    return keccak256(abi.encode(low, high, venue.poolFee, venue.tickSpacing, venue.hook));
}

/// Finds a launch's venue. V3's contracts are called only to trade a token that V2 has no record of.
abstract contract SessionLaunches {
    ILaunchpad private immutable v2Launchpad;
    address private immutable v2Hook;
    ILaunchpadV3 private immutable v3Launchpad;
    IHookV3 private immutable v3Hook;
    uint24 private immutable v3PoolFee;
    int24 private immutable v3TickSpacing;
    address private immutable weth;

    error NotALaunch(address token);
    error UnpinnedHook(address token, address hook);
    error UnconfirmedPool(address token, address pair);

    constructor(Pins memory pins, V3Pins memory v3Pins) {
        (v2Launchpad, v2Hook, weth) = (pins.launchpad, pins.hook, address(pins.weth));
        (v3Launchpad, v3Hook) = (v3Pins.launchpad, v3Pins.hook);
        (v3PoolFee, v3TickSpacing) = (v3Pins.poolFee, v3Pins.tickSpacing);
    }

    function getV3Pins() internal view returns (V3Pins memory) {
        return V3Pins(v3Launchpad, v3Hook, v3PoolFee, v3TickSpacing);
    }

    /// The token in which the owner holds `pairToken`.
    function getHeldToken(address pairToken) internal view returns (address) {
        return pairToken == ETH ? weth : pairToken;
    }

    /// Zero for a token that is not a V2 launch.
    function getV2Pair(address token) internal view returns (address) {
        Launch memory launch = getLaunch(v2Launchpad, token);
        return launch.exists ? getHeldToken(launch.pairToken) : address(0);
    }

    function findVenue(address token) internal view returns (Venue memory) {
        Launch memory launch = getLaunch(v2Launchpad, token);
        if (!launch.exists) return findV3Venue(token);
        return Venue(launch.pairToken, launch.phase, launch.curve, launch.poolFee, launch.tickSpacing, v2Hook, false, 0);
    }

    function getLaunch(ILaunchpad launchpad, address token) private view returns (Launch memory) {
        return launchpad.getLaunchedToken(token);
    }

    /// V3's factory is upgradeable, so its record only nominates a pair. The pins give the rest of the pool's key.
    function findV3Venue(address token) private view returns (Venue memory venue) {
        Launch memory launch = getLaunch(v3Launchpad, token);
        require(launch.exists && launch.token == token && token != weth, NotALaunch(token));
        address hook = v3Launchpad.hookOf(token);
        require(hook == address(v3Hook), UnpinnedHook(token, hook));

        address pair = launch.pairToken;
        venue = Venue(pair, IN_POOL, ICurve(address(0)), v3PoolFee, v3TickSpacing, hook, true, 0);
        PoolRecord memory pool = v3Hook.launches(computePoolId(venue, token));
        // The terms use WETH's address for ETH, so a WETH pool would be a second pool for the same pair.
        require(pool.registered && pool.token == token && pool.pair == pair && pair != weth, UnconfirmedPool(token, pair));
        venue.chargeBps = Math.ceilDiv(v3PoolFee, 100) + pool.hookFeeBps + pool.creatorTaxBps;
    }
}
