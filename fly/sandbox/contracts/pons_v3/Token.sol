// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {Socials, TokenParams} from "../launchpad/Types.sol";

/// A launched token, with only the getters that the live one is known to have.
contract PonsV3Token is ERC20 {
    string public logo;
    string public description;
    Socials public socials;

    constructor(TokenParams memory params, address holder, uint256 supply) ERC20(params.name, params.symbol) {
        (logo, description, socials) = (params.logo, params.description, params.socials);
        _mint(holder, supply);
    }
}
