"""A backtest's arguments."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fly.amounts import Asset
from fly.analytics.coverage import parse_window_seconds
from fly.analytics.filters import Filter, parse_filters
from fly.analytics.market_window import DEFAULT_WINDOW
from fly.core.durations import parse_duration
from fly.core.errors import parse_argument
from fly.evm.hashing import ZERO_ADDRESS
from fly.strategies.kinds.exit import ExitStrategy
from fly.strategies.kinds.exit_rules import EXIT_RULE_NAMES, parse_exit_rules
from fly.trading.arguments import ArgumentResolver, parse_amount_argument

_DEFAULTS = {"asset": ZERO_ADDRESS, "window": DEFAULT_WINDOW, "entry_after": "5s", "delay": "1s", "max_hold": "1h"}


class BacktestRequest(NamedTuple):
    asset: Asset  # the pair
    amount: int  # of each buy
    filters: Sequence[Filter]
    window_seconds: int
    entry_seconds: int
    delay_seconds: int
    rules: ExitStrategy  # with no position

    def has_filter_on(self, fields: Sequence[str]) -> bool:
        return any(each.field in fields for each in self.filters)


def parse_request(resolver: ArgumentResolver, arguments: Mapping[str, Any]) -> BacktestRequest:
    """`arguments` have been validated against the tool's schema."""
    values = _DEFAULTS | dict(arguments)
    asset = resolver.resolve_listed_asset("asset", values["asset"])
    return BacktestRequest(
        asset=asset,
        amount=parse_amount_argument(values["amount"], asset).amount,
        filters=parse_argument("filters", parse_filters, values.get("filters", ())),
        window_seconds=parse_window_seconds(values["window"]),
        entry_seconds=parse_argument("entry_after", _parse_wait, values["entry_after"]),
        delay_seconds=parse_argument("delay", _parse_wait, values["delay"]),
        rules=parse_exit_rules(ZERO_ADDRESS, {name: values.get(name) for name in EXIT_RULE_NAMES}),
    )


def _parse_wait(text: str) -> int:
    """A duration that may be zero."""
    return 0 if re.fullmatch("0+ ?[smhd]?", text.strip()) else parse_duration(text)
