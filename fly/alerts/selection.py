"""The events that a cursor or an alert follows."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from fly.core.errors import ParseError, create_argument_error
from fly.trading.arguments import ArgumentResolver, parse_address_argument
lazy from fly.analytics.filters import parse_filters

EVENT_TYPES = ("launch", "graduation", "trade", "creator_sell", "match")
MAX_ITEMS = 20


class Selection(NamedTuple):
    """Every field is sorted and has no duplicates, so equal selections compare equal."""

    events: list[str]
    filters: list[str]
    tokens: dict[str, str]  # each address with its launchpad; they restrict every event type but `launch`
    wallets: list[str]

    @property
    def needs_trades(self) -> bool:
        return not {*self.events} <= {"launch", "graduation"}

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str) -> Selection:
        return cls(**json.loads(text))


def resolve_selection(
    resolver: ArgumentResolver,
    events: Sequence[str],
    filters: Sequence[str],
    tokens: Sequence[str],
    wallets: Sequence[str],
) -> Selection:
    """An argument that would have no effect is refused, since its caller expects it to restrict something."""
    for argument, items in (("filters", filters), ("tokens", tokens), ("wallets", wallets)):
        if len(items) > MAX_ITEMS:
            raise create_argument_error(argument, f"must have at most {MAX_ITEMS} items")
    types = {name for text in events for name in re.split(r"[\s,]+", text.lower()) if name}
    if not types or not types <= {*EVENT_TYPES}:
        raise create_argument_error("events", f"must list one or more of: {', '.join(EVENT_TYPES)}")
    try:
        parse_filters(filters)
    except ParseError as error:
        raise create_argument_error("filters", str(error)) from None
    if "match" in types and not filters:
        raise create_argument_error("filters", 'is required for match events, like ["market_cap_usdg>=50000"]')
    if filters and "match" not in types:
        raise create_argument_error("filters", "applies only to match events; put match in events")
    if "trade" in types and not (tokens or wallets):
        raise create_argument_error("tokens or wallets", "is required for trade events")
    if wallets and "trade" not in types:
        raise create_argument_error("wallets", "applies only to trade events; put trade in events")
    if tokens and types == {"launch"}:
        raise create_argument_error("tokens", "does not apply to launch events, since those tokens exist already")
    addresses = {parse_address_argument("wallets", text) for text in wallets}
    return Selection(
        [name for name in EVENT_TYPES if name in types],
        sorted({"".join(text.lower().split()) for text in filters}),
        dict(sorted((launch.token, launch.launchpad) for launch in resolver.resolve_launches("tokens", tokens))),
        sorted(addresses),
    )
