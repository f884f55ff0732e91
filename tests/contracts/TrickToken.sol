// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";

/// A pair asset that, when told to, takes a fee or calls a contract in the middle of every transfer.
contract TrickToken is ERC20("Trick", "TRICK") {
    uint256 private feeBps;
    address private victim;
    address private target;
    bytes private data;
    bool private calling;
    uint256 public callsThatPassed;
    bytes public lastRefusal;

    function mint(address to, uint256 amount) external {
        _mint(to, amount);
    }

    /// With no victim the fee comes out of what arrives. A victim alone pays it, on top of what it sends.
    function setFee(uint256 bps, address victim_) external {
        (feeBps, victim) = (bps, victim_);
    }

    function setCallback(address target_, bytes calldata data_) external {
        (target, data) = (target_, data_);
    }

    /// Lets this token be a session's key, which is the worst that a re-entrant token can be.
    function relay(address to, bytes calldata call) external {
        (bool passed, bytes memory answer) = to.call(call);
        assembly ("memory-safe") {
            if iszero(passed) { revert(add(answer, 32), mload(answer)) }
            return(add(answer, 32), mload(answer))
        }
    }

    function _update(address from, address to, uint256 amount) internal override {
        super._update(from, to, amount);
        if (from == address(0)) return;
        if (feeBps != 0 && (victim == address(0) || victim == from)) {
            super._update(victim == from ? from : to, address(0), amount * feeBps / 10_000);
        }
        if (target == address(0) || calling) return;
        calling = true;
        (bool passed, bytes memory answer) = target.call(data);
        if (passed) ++callsThatPassed;
        else lastRefusal = answer;
        calling = false;
    }
}
