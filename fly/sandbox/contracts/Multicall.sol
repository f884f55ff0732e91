// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

/// The part of Multicall3 that Fly calls.
contract Multicall {
    struct Call {
        address target;
        bool allowFailure;
        bytes data;
    }

    struct Result {
        bool success;
        bytes data;
    }

    function aggregate3(Call[] calldata calls) external payable returns (Result[] memory results) {
        results = new Result[](calls.length);
        for (uint256 i; i < calls.length; ++i) {
            Call calldata next = calls[i];
            Result memory result = results[i];
            (result.success, result.data) = next.target.call(next.data);
            require(result.success || next.allowFailure, "Multicall3: call failed");
        }
    }

    function getEthBalance(address account) external view returns (uint256) {
        return account.balance;
    }

    function getCurrentBlockTimestamp() external view returns (uint256) {
        return block.timestamp;
    }
}
