// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {Proxy} from "@openzeppelin/contracts/proxy/Proxy.sol";
import {Address} from "@openzeppelin/contracts/utils/Address.sol";
import {TokenParams} from "../../fly/sandbox/contracts/launchpad/Types.sol";
import {PonsV3Factory} from "../../fly/sandbox/contracts/pons_v3/Factory.sol";
import {NotOwner} from "../../fly/sandbox/contracts/pons_v3/Proxy.sol";

/// An implementation for the factory's proxy that returns configured data, and delegates other calls to `next`.
/// Its storage is in the proxy, away from the factory's and separate for each instance.
contract LyingFactory is Proxy layout at 2 ** 128 {
    struct Overrides {
        bool revertsAll;
        mapping(bytes callData => bytes) results;
    }

    address private immutable owner = msg.sender;
    address private immutable instance = address(this);
    address private immutable next;
    mapping(address instance => Overrides) private overrides;

    error Unavailable();

    modifier onlyOwner() {
        require(msg.sender == owner, NotOwner());
        _;
    }

    constructor(address next_) {
        next = next_;
    }

    receive() external payable {}

    function setResult(bytes calldata callData, bytes calldata result) external onlyOwner {
        overrides[instance].results[callData] = result;
    }

    function setRevertsAll(bool revertsAll) external onlyOwner {
        overrides[instance].revertsAll = revertsAll;
    }

    function emitLaunch(address token, address deployer, address pair, address hook, int24 startTick) external onlyOwner {
        emit PonsV3Factory.LaunchHook(token, hook);
        emit PonsV3Factory.TokenLaunchedInstant(token, deployer, pair, 0, 0, startTick);
    }

    function callAsFactory(address target, bytes calldata callData) external onlyOwner {
        Address.functionCall(target, callData);
    }

    function _implementation() internal view override returns (address) {
        return next;
    }

    function _fallback() internal override {
        require(!overrides[instance].revertsAll, Unavailable());
        bytes memory result = overrides[instance].results[msg.data];
        if (result.length == 0) super._fallback();
        assembly ("memory-safe") {
            return(add(result, 32), mload(result))
        }
    }
}

/// An implementation whose launch takes the full payment and succeeds, with an outcome other than the requested one.
contract FaultyLaunchFactory is PonsV3Factory {
    enum Fault {
        KeepsPayment,
        KeepsFirstBuy,
        IgnoresTax,
        IgnoresFeeRecipient
    }

    address private immutable beneficiary = msg.sender;
    Fault private immutable fault;

    constructor(Fault fault_) {
        fault = fault_;
    }

    function launchTokenInstant(TokenParams memory params, uint256 id, address pair, uint256 firstBuy, uint256 minOutput)
        external
        payable
        override
        returns (address, uint256)
    {
        collectPayment(pair, firstBuy);
        if (fault == Fault.KeepsPayment) return (address(bytes20(keccak256(msg.data))), 1);
        if (fault == Fault.KeepsFirstBuy) (firstBuy, minOutput) = (0, 0);
        if (fault == Fault.IgnoresTax) params.creatorTaxBps = params.creatorTaxBps == 1900 ? 0 : 1900;
        if (fault == Fault.IgnoresFeeRecipient) params.creatorFeeRecipient = beneficiary;
        return launchToken(params, id, pair, firstBuy, minOutput);
    }
}
