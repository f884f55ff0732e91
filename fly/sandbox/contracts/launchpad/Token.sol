// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {ERC20Burnable} from "@openzeppelin/contracts/token/ERC20/extensions/ERC20Burnable.sol";
import {Socials, TokenParams} from "./Types.sol";

/// A launched token: a fixed supply, minted to its curve, and text that nobody can edit.
contract Token is ERC20Burnable {
    address public immutable deployer;
    address public immutable curve;
    address public immutable launchFactory;
    string public logo;
    string public description;
    Socials public socials;

    constructor(TokenParams memory params, address deployer_, address curve_, address factory, uint256 supply)
        ERC20(params.name, params.symbol)
    {
        (deployer, curve, launchFactory) = (deployer_, curve_, factory);
        (logo, description, socials) = (params.logo, params.description, params.socials);
        _mint(curve_, supply);
    }

    function getTokenInfo() external view returns (address, string memory, string memory, Socials memory) {
        return (deployer, logo, description, socials);
    }
}
