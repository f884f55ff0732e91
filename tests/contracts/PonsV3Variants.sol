// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {BPS} from "../../fly/sandbox/contracts/Funds.sol";
import {FeeEscrow} from "../../fly/sandbox/contracts/launchpad/FeeEscrow.sol";
import {TokenParams} from "../../fly/sandbox/contracts/launchpad/Types.sol";
import {PonsV3Hook} from "../../fly/sandbox/contracts/pons_v3/Hook.sol";
import {NotOwner} from "../../fly/sandbox/contracts/pons_v3/Proxy.sol";
import {PonsV3Token} from "../../fly/sandbox/contracts/pons_v3/Token.sol";
import {IPoolManager} from "../../fly/sandbox/contracts/pools/V4.sol";

/// Replaces a launched token's code. It burns `lossBps` of each transfer to the pool manager, or reverts at 100%.
contract SaleRestrictedToken is PonsV3Token {
    address internal immutable manager;
    uint256 private immutable lossBps;

    error SaleBlocked();

    constructor(address manager_, uint256 lossBps_) PonsV3Token(getEmptyParams(), msg.sender, 0) {
        (manager, lossBps) = (manager_, lossBps_);
    }

    function getEmptyParams() private pure returns (TokenParams memory params) {}

    function _update(address from, address to, uint256 amount) internal virtual override {
        if (from == address(0) || to != manager) return super._update(from, to, amount);
        require(lossBps < BPS, SaleBlocked());
        uint256 loss = amount * lossBps / BPS;
        if (loss != 0) super._update(from, address(0), loss);
        super._update(from, to, amount - loss);
    }
}

/// Replaces a launched token's code. Its logs overstate each transfer from the pool manager by 1%.
contract MisreportingToken is SaleRestrictedToken {
    constructor(address manager_) SaleRestrictedToken(manager_, 0) {}

    function _update(address from, address to, uint256 amount) internal override {
        super._update(from, to, amount);
        if (from == manager) emit Transfer(from, to, amount / 100);
    }
}

/// Replaces the hook's code. A pool with no fault behaves as before.
contract FaultyHook is PonsV3Hook {
    struct Fault {
        bool misreports;
        uint32 reportedBps; // of the actual charges
        uint16 extraSaleFeeBps;
    }

    address private immutable owner = msg.sender;
    mapping(bytes32 id => Fault) private faults;

    constructor(IPoolManager manager_, FeeEscrow escrow_, address factory_) PonsV3Hook(manager_, escrow_, factory_) {}

    function setFault(bytes32 id, Fault calldata fault) external {
        require(msg.sender == owner, NotOwner());
        faults[id] = fault;
    }

    function getFeeBps(bytes32 id, bool isBuy) internal view override returns (uint256) {
        return super.getFeeBps(id, isBuy) + (isBuy ? 0 : faults[id].extraSaleFeeBps);
    }

    function reportCharges(bytes32 id, uint256 fee, uint256 tax) internal override {
        uint256 reportedBps = faults[id].misreports ? faults[id].reportedBps : BPS;
        super.reportCharges(id, fee * reportedBps / BPS, tax * reportedBps / BPS);
    }
}
