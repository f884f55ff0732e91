"""Compares screened rows and the market's totals with the reference. The tests and the benchmark share it."""

import operator
import re
from fractions import Fraction
from statistics import median_low

from tests.replay.reference import BLOCKS_PER_SECOND, ETH, SUPPLY, USDG

UNITS = {ETH: 10**18, USDG: 10**6}
OPERATORS = {"<": operator.lt, "<=": operator.le, "=": operator.eq, ">=": operator.ge, ">": operator.gt}
FILTER_SETS = (
    ["market_cap_usdg>=5000", "creator_sold_pct=0"],
    ["age_s<72000", "buyers>=10"],
    ["volume_usdg>1000", "change_pct<=0"],
    ["change_pct>=1"],
    ["progress_pct>=1", "drawdown_pct<50"],
    ["creator_tax_bps>0", "creator_bought_pct>1"],
    ["creator_sold_pct>=50"],
    ["creator_launches>1"],
    ["creator_graduations>=1"],
)
EXACT_FIELDS = (
    *("buyers", "change_pct", "drawdown_pct", "progress_pct", "creator_tax_bps", "creator_bought_pct"),
    *("creator_sold_pct", "creator_launches", "creator_graduations"),
)


def truncate_percent(percent):
    return Fraction(int(percent * 100), 100)


def compute_fields(launch, head):
    bought, sold = launch.creator_bought, launch.creator_sold
    return {
        "age_s": (head - launch.block) // BLOCKS_PER_SECOND,
        "progress_pct": truncate_percent(100 * launch.progress),
        "market_cap_usdg": launch.market_cap_usdg / UNITS[USDG],
        "volume_usdg": launch.volume_usdg / UNITS[USDG],
        "buyers": launch.buyer_count,
        "change_pct": truncate_percent(launch.change_pct),
        "drawdown_pct": truncate_percent(launch.drawdown_pct),
        "creator_tax_bps": launch.creator_tax_bps,
        "creator_bought_pct": truncate_percent(Fraction(100 * bought, SUPPLY)),
        "creator_sold_pct": truncate_percent(Fraction(100 * sold, bought or 1)) if bought or not sold else None,
        "creator_launches": launch.creator_launch_count,
        "creator_graduations": launch.creator_graduation_count,
    }


def compute_active_launches(reference, head, window_seconds):
    """Each launch of a tape trades in its first block, so the window holds exactly those that traded in it."""
    return {token: each for token, each in reference.compute_launches(head, window_seconds).items() if each.trade_count}


def count_matches(launches, head, filters):
    comparisons = [re.fullmatch(r"(\w+)([<>=]+)(.+)", text).groups() for text in filters]
    return sum(
        all(
            fields[name] is not None and OPERATORS[sign](fields[name], Fraction(value))
            for name, sign, value in comparisons
        )
        for fields in (compute_fields(launch, head) for launch in launches.values())
    )


def assert_row_equal(row, launch, head, fields=EXACT_FIELDS):
    expected = compute_fields(launch, head)
    actual = {name: None if row[name] is None else Fraction(str(row[name])) for name in fields}
    assert actual == {name: expected[name] for name in fields}, (row, expected)
    assert Fraction(row["volume"]) * UNITS[launch.pair] == launch.volume, row


def assert_stats_equal(result, reference, head, window_seconds, scale=1):
    totals, (v2_row, v3_row) = reference.compute_totals(head, window_seconds), result["launchpads"]
    assert result["covers"]["complete"], result
    for key in ("launch_count", "graduation_count", "trade_count", "trader_count"):
        assert v2_row[key] == scale * getattr(totals, key), (key, v2_row, totals)
    for symbol, pair in (("ETH", ETH), ("USDG", USDG)):
        assert Fraction(v2_row["volume"].get(symbol, 0)) * UNITS[pair] == scale * totals.volumes[pair]
    assert 0 <= 1 - Fraction(v2_row["volume_usdg"]) * UNITS[USDG] / (scale * totals.volume_usdg) < 1e-5
    launches = reference.compute_launches(head, window_seconds).values()
    first_block = result["covers"]["from_block"]
    lifetimes = [each.last_trade_block - each.block for each in launches if each.block >= first_block]
    assert v2_row["median_lifetime_s"] == (median_low(lifetimes) // BLOCKS_PER_SECOND if lifetimes else None)
    assert (v3_row["launch_count"], v3_row["graduation_count"], v3_row["volume_usdg"]) == (0, None, "0")


def iter_rows(server, **arguments):
    """Of every page."""
    page = server.call_tool_checked("list_launches", **arguments)
    yield from page["launches"]
    while "next_cursor" in page:
        page = server.call_tool_checked("list_launches", **arguments, cursor=page["next_cursor"])
        yield from page["launches"]
