"""Parses the spending policy from the settings."""

import re
from collections.abc import Mapping
from functools import partial

from fly.amounts import BPS, ETH, Asset, parse_amount
from fly.core.errors import ParseError
from fly.deployment import Deployment
from fly.evm.explorer_urls import extract_address
from fly.evm.hashing import is_address, parse_address
from fly.rules.policy import UNLIMITED, Policy
from fly.settings import parsers
from fly.settings.source import SettingsSource, create_setting_error

_DEFAULTS = Policy()
_DEFAULT_DAILY_CAP_MULTIPLIER = 10
_DIGIT_COMMA = "[0-9],(?=[0-9])"


def read_policy(source: SettingsSource, deployment: Deployment, base: Policy = _DEFAULTS) -> Policy:
    """A setting that is unset keeps its value in `base`."""
    parse_caps = partial(parse_amounts, deployment)
    per_tx = source.get("FLY_MAX_PER_TX", parse_caps, base.max_per_tx)
    per_day: Mapping[str, int] = source.get("FLY_MAX_PER_DAY", partial(parse_caps, may_be_unlimited=True), {})
    if not per_day.keys() <= per_tx.keys():
        raise create_setting_error("FLY_MAX_PER_DAY", "names an asset that has no cap in FLY_MAX_PER_TX")
    return Policy(
        max_per_tx=per_tx,
        max_per_day={
            asset: per_day.get(asset, base.max_per_day.get(asset, cap * _DEFAULT_DAILY_CAP_MULTIPLIER))
            for asset, cap in per_tx.items()
        },
        max_slippage_bps=source.get(
            "FLY_MAX_SLIPPAGE_BPS", parsers.build_integer_parser(BPS - 1), base.max_slippage_bps
        ),
        max_impact_bps=source.get("FLY_MAX_IMPACT_BPS", parsers.build_integer_parser(BPS), base.max_impact_bps),
        max_gas_per_day=source.get("FLY_MAX_GAS_PER_DAY", _parse_ether, base.max_gas_per_day),
        gas_reserve=source.get("FLY_GAS_RESERVE", _parse_ether, base.gas_reserve),
        allow_tokens=source.get("FLY_ALLOW_TOKENS", partial(_parse_addresses, deployment), base.allow_tokens),
        block=source.get("FLY_BLOCK", partial(_parse_blocklist, deployment), base.block),
        allow_launch=source.get("FLY_ALLOW_LAUNCH", parsers.parse_flag, base.allow_launch),
        allow_other_recipient=source.get("FLY_ALLOW_OTHER_RECIPIENT", _parse_recipients, base.allow_other_recipient),
        allow_details=source.get("FLY_ALLOW_DETAILS", parsers.parse_flag, base.allow_details),
        allow_strategies=source.get("FLY_ALLOW_STRATEGIES", parsers.parse_flag, base.allow_strategies),
        max_strategies=source.get("FLY_MAX_STRATEGIES", parsers.build_integer_parser(1000), base.max_strategies),
        confirm_above=source.get("FLY_CONFIRM_ABOVE", partial(_parse_thresholds, deployment), base.confirm_above),
    )


def _parse_asset(deployment: Deployment, name: str) -> Asset:
    if is_address(name.strip()):
        return deployment.get_asset(parse_address(name))
    listed = deployment.find_listed_asset(name)
    if listed is None:
        raise ParseError("names an asset that is neither a listed symbol, such as ETH or USDG, nor an address")
    return listed


def parse_amounts(deployment: Deployment, text: str, may_be_unlimited: bool = False) -> Mapping[str, int]:
    amounts: dict[str, int] = {}
    for item in parsers.parse_list(text):
        name, amount = _split_cap(item, text)
        asset = _parse_asset(deployment, name)
        if asset.address in amounts:
            raise ParseError("names one asset twice")
        is_unlimited = may_be_unlimited and amount.strip().lower() == "unlimited"
        try:
            amounts[asset.address] = UNLIMITED if is_unlimited else parse_amount(amount, asset.decimals)
        except ValueError as error:
            raise ParseError(f"must look like ETH=0.005,USDG=10; an amount in it {error}") from None
    return amounts


def _parse_thresholds(deployment: Deployment, text: str) -> Mapping[str, int] | None:
    return None if text == "0" else parse_amounts(deployment, text)


def _split_cap(item: str, text: str) -> tuple[str, str]:
    """The asset and the amount of `ETH=0.1`, `0.1 ETH` or `ETH 0.1`. `text` is the whole list."""
    name, separator, amount = item.replace(":", "=").partition("=")
    if separator:
        return name, re.sub(rf"(?i)(?<=[0-9\s]){re.escape(name.strip())}$", "", amount)
    amount_pattern, name_pattern = "(?P<amount>[0-9.]+|unlimited)", "(?P<name>0x[0-9a-f]{40}|[a-z][a-z0-9.]*)"
    for pattern in (rf"(?!0x){amount_pattern}\s*{name_pattern}", rf"{name_pattern}\s+{amount_pattern}"):
        # In `ETH=0,5 USDG` the comma may be a decimal comma.
        match = re.fullmatch(pattern, item, re.IGNORECASE)
        if match and not re.search(_DIGIT_COMMA + re.escape(item), text):
            return match["name"], match["amount"]
    raise ParseError(
        "must look like ETH=0.005,USDG=10 or 0.005 ETH, 10 USDG, with a point for decimals and no thousands separator"
    )


def _parse_ether(text: str) -> int:
    return parse_amount(text.upper().removeprefix("ETH=").removesuffix("ETH"), ETH.decimals)


def _parse_addresses(deployment: Deployment, text: str) -> frozenset[str]:
    words = (word for item in parsers.parse_list(text) for word in item.split())
    return frozenset(_parse_asset(deployment, extract_address(word)).address for word in words)


def _parse_blocklist(deployment: Deployment, text: str) -> frozenset[str]:
    if "ETH" in re.findall(r"[\w./-]+", text.upper()):  # not as a part of a URL
        raise ParseError("cannot list ETH, which has no address; to spend none, give it no cap")
    return _parse_addresses(deployment, text)


def _parse_recipients(text: str) -> frozenset[str] | None:
    if parsers.is_flag(text):
        return None if parsers.parse_flag(text) else frozenset()
    try:
        return frozenset(parse_address(word) for item in parsers.parse_list(text) for word in item.split())
    except ValueError as error:
        raise ParseError(f"must be on, off or a list of addresses; an item in it {error}") from None
