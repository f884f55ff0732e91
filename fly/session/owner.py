"""What an owner does with a session, as unsigned steps for the owner's own wallet. Nothing here reads the chain."""

from collections.abc import Mapping, Sequence

from fly.core.errors import create_argument_error
from fly.deployment import Deployment
from fly.evm.abi import Function
from fly.evm.erc20 import APPROVE
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.transaction import Step
from fly.rules.policy import UNLIMITED
from fly.session import contract
from fly.session.terms import MIN_DELAY_S, Limits, Rule, check_range, to_token_address

_DEPOSIT = Function("deposit()")


def deploy_factory(deployment: Deployment) -> Step:
    """Anyone may send it, once for each chain."""
    code = contract.build_factory_code(deployment, contract.get_v3_pins(deployment))
    return Step(contract.DEPLOYER, contract.FACTORY_SALT + code)


def predict(deployment: Deployment, owner: str, salt: int = 0, v2_only: bool = False) -> str:
    """Where `create` puts the session when `owner` sends it, whatever its limits.

    With `v2_only`, where it does so under a deployment without Pons V3.
    """
    check_range("The salt", salt, 0, UNLIMITED)
    v3_pins = None if v2_only else contract.get_v3_pins(deployment)
    return contract.compute_session_address(deployment, v3_pins, owner, salt)


def create(
    deployment: Deployment,
    limits: Limits,
    rules: Sequence[Rule],
    delay_s: int = MIN_DELAY_S,
    salt: int = 0,
    v3_pairs: Mapping[str, str] | None = None,
) -> Step:
    """The sender becomes the owner. `delay_s` is how long every later widening waits.

    `v3_pairs` maps each Pons V3 launch in `rules` to its pair asset. The session never trades one that it omits.
    """
    check_range("The salt", salt, 0, UNLIMITED)
    check_range("The delay, in seconds,", delay_s, MIN_DELAY_S, 2**32 - 1)
    arguments = (salt, delay_s, *_validate_terms(deployment, limits, rules))
    if contract.get_v3_pins(deployment):
        data = contract.CREATE(*arguments, _list_v3_pairs(deployment, rules, v3_pairs or {}))
    elif v3_pairs:
        raise create_argument_error("v3_pairs", f"needs a deployment with {contract.V3_LAUNCHPAD}")
    else:
        data = contract.CREATE_V2_ONLY(*arguments)
    return Step(contract.compute_factory_address(deployment), data)


def wrap(deployment: Deployment, amount: int) -> Step:
    """A contract cannot pull ETH, so a session spends the owner's WETH."""
    check_range("The amount", amount, 1, UNLIMITED)
    return Step(deployment.contracts["weth"], _DEPOSIT(), amount)


def approve(deployment: Deployment, session: str, asset: str, amount: int) -> Step:
    """Only a real session has caps: pass an address from `predict`, or one whose status says `is_session`."""
    check_range("The amount", amount, 0, UNLIMITED)
    return Step(to_token_address(deployment, asset), APPROVE(session, amount))


def set_limits(
    deployment: Deployment,
    session: str,
    limits: Limits,
    rules: Sequence[Rule] = (),
    v3_pairs: Mapping[str, str] | None = None,
) -> Step:
    """What narrows holds at once; what widens waits for `apply_widening`. Tokens not named keep their rules.

    `v3_pairs` is as in `create`. A V2-only session rejects it.
    """
    terms = _validate_terms(deployment, limits, rules)
    if v3_pairs:
        return Step(session, contract.SET_LIMITS_WITH_PAIRS(*terms, _list_v3_pairs(deployment, rules, v3_pairs)))
    return Step(session, contract.SET_LIMITS(*terms))


def apply_widening(session: str) -> Step:
    return Step(session, contract.APPLY_WIDENING())


def revoke(session: str) -> Step:
    return Step(session, contract.REVOKE())


def rescue(deployment: Deployment, session: str, asset: str) -> Step:
    """Takes back a token that was sent to the session by mistake."""
    return Step(session, contract.RESCUE(to_token_address(deployment, asset)))


def _validate_terms(deployment: Deployment, limits: Limits, rules: Sequence[Rule]) -> tuple[Limits, list[Rule]]:
    limits.validate()
    for rule in rules:
        rule.validate()
    resolved = [rule._replace(token=to_token_address(deployment, rule.token)) for rule in rules]
    if len({rule.token.lower() for rule in resolved}) != len(resolved):
        raise create_argument_error("A token", "has more than one rule")
    return limits, resolved


def _list_v3_pairs(deployment: Deployment, rules: Sequence[Rule], v3_pairs: Mapping[str, str]) -> list[str]:
    """One for each rule, and zero for a token that is not a V3 launch."""
    pairs = {token.lower(): to_token_address(deployment, pair) for token, pair in v3_pairs.items()}
    ordered = [pairs.pop(rule.token.lower(), ZERO_ADDRESS) for rule in rules]
    if pairs:
        raise create_argument_error("v3_pairs", f"names {', '.join(pairs)}, for which there is no rule")
    return ordered
