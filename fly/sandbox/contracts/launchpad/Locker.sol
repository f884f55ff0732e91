// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {Funds} from "../Funds.sol";

/// Keeps for ever the tokens that a graduation leaves over and that buybacks buy.
contract Locker {
    mapping(address token => uint256) public lockedTokenSupply;

    event TokenSupplyLocked(address indexed token, uint256 amount);

    function lockTokenSupply(address token, uint256 amount) external {
        Funds.pull(token, amount);
        lockedTokenSupply[token] += amount;
        emit TokenSupplyLocked(token, amount);
    }
}
