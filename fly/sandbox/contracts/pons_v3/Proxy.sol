// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {ERC1967Utils} from "@openzeppelin/contracts/proxy/ERC1967/ERC1967Utils.sol";
import {Proxy} from "@openzeppelin/contracts/proxy/Proxy.sol";

error NotOwner();

/// An ERC-1967 proxy. `upgradeTo` is here, so that it works whatever the implementation does.
contract PonsV3Proxy is Proxy {
    address private immutable owner = msg.sender;

    constructor(address implementation) {
        ERC1967Utils.upgradeToAndCall(implementation, "");
    }

    receive() external payable {
        _fallback();
    }

    function upgradeTo(address implementation) external {
        require(msg.sender == owner, NotOwner());
        ERC1967Utils.upgradeToAndCall(implementation, "");
    }

    function _implementation() internal view override returns (address) {
        return ERC1967Utils.getImplementation();
    }
}
