// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

/// Runs calls in order, where one call's answer may be a later call's amount, so that a route of several legs is
/// quoted in one request. It is sent as creation code in an eth_call and never deployed.
/// The answer stands where a contract's code would, so it may not exceed 24,576 bytes (EIP-170).
contract Chain {
    struct Call {
        address target;
        bytes data;
        uint256 source; // 0 for none, else one more than the index of the call whose first word feeds this one
        uint256 offset; // the byte of `data` at which that word goes
        uint256 bps; // the share of that word to use
    }

    struct Result {
        bool success;
        bytes data;
    }

    uint256 private constant MAX_RESULT_BYTES = 1024;

    constructor(Call[] memory calls) {
        Result[] memory results = new Result[](calls.length);
        for (uint256 i; i < calls.length; ++i) {
            Call memory next = calls[i];
            if (next.source == 0 || feed(next, results[next.source - 1])) results[i] = run(next.target, next.data);
        }
        bytes memory answer = abi.encode(results);
        assembly ("memory-safe") {
            return(add(answer, 32), mload(answer))
        }
    }

    function feed(Call memory next, Result memory source) private pure returns (bool) {
        (bytes memory data, uint256 offset) = (next.data, next.offset);
        if (!source.success || source.data.length < 32 || offset + 32 > data.length) return false;
        uint256 amount = uint256(bytes32(source.data)) * next.bps / 10_000;
        assembly ("memory-safe") {
            mstore(add(add(data, 32), offset), amount)
        }
        return true;
    }

    /// Not a static call: quoters and graduation calls change state.
    function run(address target, bytes memory data) private returns (Result memory) {
        bool success;
        uint256 size;
        assembly ("memory-safe") {
            success := call(gas(), target, 0, add(data, 32), mload(data), 0, 0)
            size := returndatasize()
        }
        bytes memory output = new bytes(size < MAX_RESULT_BYTES ? size : MAX_RESULT_BYTES);
        assembly ("memory-safe") {
            returndatacopy(add(output, 32), 0, mload(output))
        }
        return Result(success, output);
    }
}
