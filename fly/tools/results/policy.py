"""A policy in whole units."""

from collections.abc import Mapping
from typing import TypedDict

from fly.amounts import ETH
from fly.deployment import Deployment
from fly.evm.hashing import to_checksum_address
from fly.rules.policy import UNLIMITED, Policy


class Limits(TypedDict):
    """Keyed like the settings, without their prefix."""

    max_per_tx: dict[str, str]
    max_per_day: dict[str, str]
    max_slippage_bps: int
    max_impact_bps: int
    max_gas_per_day: str
    gas_reserve: str
    allow_tokens: list[str] | str
    block: list[str] | str
    allow_launch: bool
    allow_other_recipient: list[str] | str
    allow_details: bool
    allow_strategies: bool
    max_strategies: int
    confirm_above: dict[str, str] | str


def serialize_policy(policy: Policy, deployment: Deployment, max_listed: int = 10) -> Limits:
    """A list longer than `max_listed` ends with a count."""

    def serialize_addresses(addresses: frozenset[str] | None) -> list[str] | str:
        if addresses is None:
            return "any"
        remainder = [f"and {len(addresses) - max_listed} more"] if len(addresses) > max_listed else []
        return [*map(to_checksum_address, sorted(addresses)[:max_listed]), *remainder]

    threshold = policy.confirm_above
    return {
        "max_per_tx": serialize_amounts(policy.max_per_tx, deployment),
        "max_per_day": serialize_amounts(policy.max_per_day, deployment),
        "max_slippage_bps": policy.max_slippage_bps,
        "max_impact_bps": policy.max_impact_bps,
        "max_gas_per_day": ETH.format(policy.max_gas_per_day),
        "gas_reserve": ETH.format(policy.gas_reserve),
        "allow_tokens": serialize_addresses(policy.allow_tokens),
        "block": serialize_addresses(policy.block),
        "allow_launch": policy.allow_launch,
        "allow_other_recipient": serialize_addresses(policy.allow_other_recipient),
        "allow_details": policy.allow_details,
        "allow_strategies": policy.allow_strategies,
        "max_strategies": policy.max_strategies,
        "confirm_above": "every send" if threshold is None else serialize_amounts(threshold, deployment),
    }


def serialize_amounts(amounts: Mapping[str, int], deployment: Deployment) -> dict[str, str]:
    assets = ((deployment.get_asset(address), amount) for address, amount in amounts.items())
    return {asset.label: "unlimited" if amount == UNLIMITED else asset.format(amount) for asset, amount in assets}


def describe_worst_case(policy: Policy, deployment: Deployment, position_costs: Mapping[str, str] | None = None) -> str:
    caps = ((deployment.get_asset(address), cap) for address, cap in policy.max_per_day.items())
    daily = ", ".join(
        f"all its {each.label}" if cap == UNLIMITED else each.format_with_symbol(cap) for each, cap in caps
    )
    gas = ETH.format_with_symbol(policy.max_gas_per_day)
    costs = ", ".join(f"{amount} {label}" for label, amount in (position_costs or {}).items())
    return (
        f"In any 24 hours an agent can lose this wallet {daily}, {gas} in gas, and the tokens that Fly itself "
        f"bought or adopted{costs and f', of which those held now cost {costs}'}. "
        "These limits do not bind someone who has the key or a shell on this machine."
    )
