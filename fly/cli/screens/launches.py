"""The screens of `fly launches`, `fly show` and `fly stats`."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from fly.cli.grid import Cell, Column, create_change_cell
from fly.cli.numbers import format_age, format_compact, format_percent, format_unit_price
from fly.cli.screens.phrases import (
    describe_state,
    format_bps,
    format_count,
    format_quantities,
    format_quantity,
    join_phrases,
    shorten_addresses,
)
from fly.cli.screens.screen import Row, Screen
from fly.cli.symbols import SYMBOL_COLUMN
from fly.cli.tables import format_timestamp
from fly.cli.text import quote_text
from fly.core.durations import format_duration

# By the row's key: the column, and the formatter of its cells.
_FIGURES: dict[str, tuple[Column, Callable[[Any], Cell | str]]] = {
    "volume_usdg": (Column("VOLUME", True, 13), format_compact),
    "buyers": (Column("BUYERS", True, 11), format_compact),
    "change_pct": (Column("CHANGE", True, 12), lambda value: create_change_cell(value, is_percent=True)),
    "drawdown_pct": (Column("DRAWDOWN", True, 6), format_percent),
    "creator_tax_bps": (Column("TAX", True, 7), format_bps),
    "creator_bought_pct": (Column("CREATOR BOUGHT", True, 3), format_percent),
    "creator_sold_pct": (Column("CREATOR SOLD", True, 4), format_percent),
    "creator_launches": (Column("LAUNCHES", True, 2), format_compact),
    "creator_graduations": (Column("GRADUATED", True, 1), format_compact),
}
_FILTERED_DROP_ORDER = 20
_MARKET_KEYS = ("id", "token", "launchpad", "state", "pair", "progress_pct", "price", "market_cap", "market_cap_usdg")


def build_launch_list(screen: Screen, filters: Sequence[str] = ()) -> None:
    """The columns that `filters` name are dropped last."""
    launches = screen.take_value("launches")
    screen.symbols.add_launches(launches)
    figures = _FIGURES if any("volume" in launch for launch in launches) else {}
    columns = [
        *(Column("ID"), SYMBOL_COLUMN, Column("AGE", True), Column("STATE"), Column("PAIR", min_width=5)),
        *(Column("PRICE", True, 9), Column("MCAP", True)),
        *(
            column._replace(drop_order=_FILTERED_DROP_ORDER) if any(key in each for each in filters) else column
            for key, (column, _) in figures.items()
        ),
        *(Column("LAUNCHPAD", drop_order=5), Column("NAME*", drop_order=8, min_width=16)),
    ]
    rows = [
        [
            *(launch["id"], screen.symbols.create_cell(launch), _format_launch_age(launch), describe_state(launch)),
            *(shorten_addresses(launch["pair"]), format_unit_price(_compute_stable_price(launch))),
            format_compact(launch.get("market_cap_usdg")),
            *(format_value(launch.get(key)) for key, (_, format_value) in figures.items()),
            *(launch["launchpad"], launch["creator_text"]["name"] or ""),
        ]
        for launch in launches
    ]
    match_count = screen.take_value("match_count")
    if launches:
        count = format_count(len(launches), "launch") if match_count is None else f"{len(launches)} of {match_count}"
        screen.add_text(f"{count}{'' if match_count is None else ' matching'}, valued in {screen.lookups.stable_label}")
    screen.add_grid(columns, rows, "No launch matches.")
    if count := screen.take_value("unknown_count"):
        screen.add_notice(f"Left out because a filtered value is unknown: {format_count(count, 'launch')}.")
    if count := screen.take_value("unverified_count"):
        screen.add_notice(f"Left out because the pool cannot be verified: {format_count(count, 'launch')}.")


def build_launch(screen: Screen) -> None:
    take_value, pair = screen.take_value, screen.result["pair"]
    add_market_fields(screen)
    launched_at, threshold = take_value("launched_at"), take_value("graduation_threshold")
    screen.add_field("launched", launched_at and format_timestamp(launched_at))
    screen.add_field("supply", format_compact(take_value("supply")))
    screen.add_field("graduates at", threshold and format_quantity(threshold, pair))
    fee, tax = format_bps(take_value("fee_bps")), format_bps(take_value("creator_tax_bps"))
    screen.add_field("each trade", f"fee {fee}, creator tax {tax}")
    creator, fee_recipient = take_value("creator"), take_value("fee_recipient")
    screen.add_field("creator", creator)
    screen.add_field("fees go to", fee_recipient if fee_recipient != creator else None)
    screen.add_field("curve", take_value("curve"))
    texts = dict(screen.result["creator_text"])
    texts |= {f"saved {key}": text for key, text in texts.pop("saved_details", {}).items()}
    for key, text in texts.items():
        screen.add_field(f"{key}*", quote_text(text) if text and key not in ("name", "symbol") else None)


def add_market_fields(screen: Screen) -> None:
    launch, stable = screen.result, screen.lookups.stable_label
    screen.omit_keys(*_MARKET_KEYS, "age_s", "age_estimated", "imitates", "creator_text")
    screen.add_token(launch)
    age = launch["age_s"] is not None and f"{_format_launch_age(launch)} old"
    screen.add_field("state", join_phrases(describe_state(launch), f"on {launch['launchpad']}", age))
    for label, value, stable_value in (
        ("price", launch["price"], _compute_stable_price(launch)),
        ("market cap", launch["market_cap"], launch.get("market_cap_usdg")),
    ):
        converted = f" ({format_quantity(stable_value, stable)})" if stable_value and launch["pair"] != stable else ""
        screen.add_field(label, format_quantity(value, launch["pair"]) + converted)


def build_price_summary(screen: Screen, launch: Row) -> None:
    """Under a chart. `launch` is empty if it could not be read."""
    take_value = screen.take_value
    screen.omit_keys("token", "launchpad", "candles", "trades")
    pair, interval = take_value("pair"), format_duration(take_value("interval_s"))
    market_cap = launch.get("market_cap") and f"market cap {format_quantity(launch['market_cap'], pair)}"
    screen.add_field("now", join_phrases(format_quantity(take_value("price"), pair), market_cap, take_value("state")))
    estimation = take_value("times_estimated") and "estimated times"
    screen.add_field(
        "window", join_phrases(format_count(take_value("trade_count"), "trade"), f"{interval} a candle", estimation)
    )


def build_market_stats(screen: Screen) -> None:
    launchpads = screen.take_value("launchpads")
    count_keys = ("launch_count", "graduation_count", "trade_count", "trader_count", "volume_usdg")
    headings = ("LAUNCHES", "GRADUATED", "TRADES", "TRADERS", f"VOLUME {screen.lookups.stable_label}", "MEDIAN LIFE")
    screen.add_grid(
        [Column("LAUNCHPAD"), *(Column(heading, True) for heading in headings)],
        [
            [row["launchpad"], *(format_compact(row[key]) for key in count_keys), format_age(row["median_lifetime_s"])]
            for row in launchpads
        ],
    )
    for row in launchpads:
        screen.add_field(f"{row['launchpad']} volume", format_quantities(row["volume"]))
        if count := row.get("unpriced_trade_count"):
            screen.add_notice(f"The volume of {row['launchpad']} lacks {format_count(count, 'trade')} with no price.")


def _format_launch_age(launch: Row) -> str:
    return ("~" if launch.get("age_estimated") else "") + format_age(launch["age_s"])


def _compute_stable_price(launch: Row) -> Decimal | None:
    if not (launch["price"] and launch.get("market_cap_usdg") and Decimal(launch["market_cap"])):
        return None
    return Decimal(launch["price"]) * Decimal(launch["market_cap_usdg"]) / Decimal(launch["market_cap"])
