"""The filter language, such as `market_cap_usdg>=5000`. It has no I/O, so any source of rows can use it."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from fly.core.durations import parse_duration
from fly.core.errors import ParseError

PERCENT_DECIMALS, STABLE_DECIMALS = 2, 6
# A row's value is an integer: the field's value times 10 to this power.
FIELD_DECIMALS = {
    "age_s": 0,
    "progress_pct": PERCENT_DECIMALS,
    "market_cap_usdg": STABLE_DECIMALS,
    "volume_usdg": STABLE_DECIMALS,
    "buyers": 0,
    "change_pct": PERCENT_DECIMALS,
    "drawdown_pct": PERCENT_DECIMALS,
    "creator_tax_bps": 0,
    "creator_bought_pct": PERCENT_DECIMALS,
    "creator_sold_pct": PERCENT_DECIMALS,
    "creator_launches": 0,
    "creator_graduations": 0,
}
_OPERATORS = {"<": "<", "<=": "<=", "≤": "<=", "=": "=", "==": "=", ">=": ">=", "≥": ">=", ">": ">"}
_COMPARISON = re.compile(r"\s*(\w+)\s*([<>=!≤≥≠]+)\s*([^<>=!≤≥≠]*?)\s*")
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?")

type FieldGetter = Callable[[str], int | None]  # None for an unknown value


class Filter(NamedTuple):
    """The bounds are inclusive, and scaled like a row's values."""

    field: str
    minimum: float
    maximum: float


def parse_filters(texts: Iterable[str]) -> list[Filter]:
    """An error gives the item's position and never its text, which is untrusted."""
    filters = []
    for number, text in enumerate(texts, 1):
        try:
            filters.append(_parse_filter(text))
        except ParseError as error:
            raise ParseError(f"item {number} {error}") from None
    return filters


def evaluate_filters(filters: Sequence[Filter], get_value: FieldGetter) -> bool | None:
    """True if all hold, and False if one fails. None, which is no match either, if only unknown values prevent one."""
    result: bool | None = True
    for field, minimum, maximum in filters:
        if (value := get_value(field)) is None:
            result = None
        elif not minimum <= value <= maximum:
            return False
    return result


def scale_percent(part: int, total: int) -> int:
    """A `_pct` field's value, truncated towards zero. `total` is positive."""
    scaled = abs(part) * 100 * 10**PERCENT_DECIMALS // total
    return int(scaled if part >= 0 else -scaled)


def _parse_filter(text: str) -> Filter:
    if not (match := _COMPARISON.fullmatch(text)):
        raise ParseError(
            'must be one comparison of a field with a number, such as "buyers>=10"; give each its own item'
        )
    field, operator = match[1].lower(), _OPERATORS.get(match[2])
    if field not in FIELD_DECIMALS:
        raise ParseError(f"must start with one of the fields {', '.join(FIELD_DECIMALS)}")
    if operator is None:
        raise ParseError("must have one of the operators <, <=, =, >=, >")
    value = _parse_value(field, match[3]) * 10 ** FIELD_DECIMALS[field]
    minimum = {">": math.floor(value) + 1, ">=": math.ceil(value), "=": math.ceil(value)}.get(operator, -math.inf)
    maximum = {"<": math.ceil(value) - 1, "<=": math.floor(value), "=": math.floor(value)}.get(operator, math.inf)
    return Filter(field, minimum, maximum)


def _parse_value(field: str, text: str) -> Fraction:
    """A unit is accepted only where it is the field's own."""
    if field.endswith("_pct"):
        text = text.removesuffix("%").rstrip()
    elif field.endswith("_usdg"):
        text = text.removeprefix("$")
    if _NUMBER.fullmatch(text):
        return Fraction(text)
    if field == "age_s" and text[-1:].isalpha():
        return Fraction(parse_duration(text))
    raise ParseError(f"must compare {field} with a plain number, such as 5000 or 0.5, without a separator or a unit")
