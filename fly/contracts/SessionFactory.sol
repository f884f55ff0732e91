// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {Create2} from "@openzeppelin/contracts/utils/Create2.sol";
import {Session} from "./Session.sol";
import {Pins, V3Pins} from "./SessionInterfaces.sol";
import {Limits, Rule} from "./SessionTerms.sol";

/// Holds the creation code, which together with the factory's own would exceed 24,576 bytes (EIP-170).
contract SessionCode {
    function getCreationCode() external pure returns (bytes memory) {
        return type(Session).creationCode;
    }
}

/// Creates sessions and vouches for them. It has no owner, and its pins never change.
contract SessionFactory {
    SessionCode private immutable sessionCode = new SessionCode();
    Pins public pins;
    V3Pins public v3Pins;
    mapping(address session => bool) public isSession;

    event SessionCreated(address indexed owner, address indexed session, uint256 salt);

    error SessionExists(address session);

    constructor(Pins memory pins_, V3Pins memory v3Pins_) {
        pins = pins_;
        v3Pins = v3Pins_;
    }

    /// The caller is the owner, so nobody else can put a session at an address that the owner has approved.
    function create(
        uint256 salt,
        uint32 delay,
        Limits calldata limits,
        Rule[] calldata rules,
        address[] calldata v3Pairs
    ) external returns (address session) {
        session = predict(msg.sender, salt);
        require(!isSession[session], SessionExists(session));
        isSession[session] = true;
        Create2.deploy(0, bytes32(salt), buildCreationCode(msg.sender, salt));
        Session(payable(session)).open(delay, limits, rules, v3Pairs);
        emit SessionCreated(msg.sender, session, salt);
    }

    function predict(address owner, uint256 salt) public view returns (address) {
        return Create2.computeAddress(bytes32(salt), keccak256(buildCreationCode(owner, salt)));
    }

    function buildCreationCode(address owner, uint256 salt) private view returns (bytes memory) {
        return bytes.concat(sessionCode.getCreationCode(), abi.encode(pins, v3Pins, owner, salt));
    }
}
