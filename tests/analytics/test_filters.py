"""The filter language, without an index."""

import pytest

from fly.analytics.filters import FIELD_DECIMALS, evaluate_filters, parse_filters
from fly.core.errors import ParseError

ROW = {"age_s": 3600, "buyers": 10, "change_pct": -1250, "market_cap_usdg": 5000 * 10**6, "creator_sold_pct": None}


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([], True),
        (["age_s<3600"], False),
        ([" Age_S <= 3600 ", "age_s<3600.5", "age_s = 1h", "age_s≥59m"], True),
        (["buyers == 10", "buyers>9.5", "buyers>=+10"], True),
        (["buyers=10.5"], False),
        (["buyers>10"], False),
        (["change_pct=-12.5", "change_pct < -12.499 %", "change_pct>-12.501"], True),
        (["change_pct<-12.5"], False),
        (["market_cap_usdg>=$5000", "market_cap_usdg=5e3", "market_cap_usdg<5000.0000001"], True),
        (["creator_sold_pct=0", "buyers=10"], None),
        (["creator_sold_pct=0", "buyers=11"], False),
    ],
)
def test_all_filters_must_hold_and_an_unknown_value_matches_nothing(texts, expected):
    assert evaluate_filters(parse_filters(texts), ROW.get) is expected


@pytest.mark.parametrize(
    "text",
    [
        *("", "buyers", "buyers>", "10<buyers", "1<buyers<10", "buyers>1 and age_s<5", "buyers>1, age_s<5"),
        *("buyers=>1", "buyers!=1", "buyers<>1", "buyers>5,000", "buyers>1.000.000", "buyers>5k", "buyers>nan"),
        *("buyers>1e999", "buyers>\u0661", "creator_tax_bps<5%", "change_pct>$5", "age_s<1M", "buyers>age_s"),
    ],
)
def test_an_ambiguous_filter_is_refused_by_its_position(text):
    with pytest.raises(ParseError, match=r"^item 2 must "):
        parse_filters(["buyers>1", text])


def test_an_unknown_field_is_refused_with_the_list():
    with pytest.raises(ParseError, match=", ".join(FIELD_DECIMALS)):
        parse_filters(["holders>1"])
