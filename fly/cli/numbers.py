"""Rounds numbers and durations for display. An unknown value is a dash."""

import re
from decimal import Context, Decimal

from fly.cli.text import get_ellipsis

type Number = str | float | Decimal

UNKNOWN = "-"
_SUFFIXES = ("", "K", "M", "B", "T")
_MIN_PLAIN_EXPONENT = -5
_AMOUNT = re.compile(r"(?<![\w.])([0-9]+)\.([0-9]+)\b")
# Nobody types more significant digits than this, so a typed amount or price is never abbreviated.
_MAX_TYPED_DIGITS, _ABBREVIATED_DIGITS = 12, 6
_AGE_UNITS = (("y", 365 * 86_400), ("d", 86_400), ("h", 3600), ("m", 60))


def format_compact(value: Number | None, digits: int = 4, is_signed: bool = False) -> str:
    """`digits` significant digits, as in 1.235M, 950, 0.0042 and 1.7e-9. Only zero is shown as 0."""
    if value is None:
        return UNKNOWN
    number = Context(prec=digits).create_decimal(str(value)).normalize()
    if not number:
        return "0"
    sign, exponent = "+" if is_signed else "", number.adjusted()
    if not _MIN_PLAIN_EXPONENT <= exponent < 3 * len(_SUFFIXES):
        return f"{number:{sign}e}".replace("e+", "e")
    thousands = exponent // 3 if exponent >= digits - 1 else 0
    return f"{number.scaleb(-3 * thousands):{sign}f}{_SUFFIXES[thousands]}"


def format_unit_price(price: Number | None) -> str:
    """Uses an exponent below 0.001, so that the prices in a column are written alike."""
    number = Context(prec=4).create_decimal(str(price or 0)).normalize()
    return f"{number:e}" if number and number.adjusted() < -3 else format_compact(price)


def format_percent(value: Number | None, is_signed: bool = False) -> str:
    """`value` is in percent. One decimal place from 1% to 100%."""
    if value is None:
        return UNKNOWN
    number = Decimal(str(value))
    rounded = round(number, 2 if abs(number) < 1 else 1) if abs(number) < 100 else number.to_integral_value()
    # A curve that is 99.97% full has not graduated, and a position at -99.97% is not worthless.
    if abs(number) < 100 == abs(rounded):
        rounded = Decimal("99.9").copy_sign(number)
    return f"{format_compact(rounded, 5 if abs(rounded) < 10_000 else 3, is_signed)}%"


def abbreviate_amounts(sentence: str) -> str:
    """Truncates each long fraction, and marks it with an ellipsis. A minimum therefore stays true."""

    def abbreviate_amount(match: re.Match[str]) -> str:
        integer_part, fraction = match.groups()
        digit_count = len((integer_part + fraction).lstrip("0"))
        kept_length = max(2, len(fraction) - digit_count + _ABBREVIATED_DIGITS)
        if digit_count <= _MAX_TYPED_DIGITS or kept_length >= len(fraction):
            return match[0]
        return f"{int(integer_part):,}.{fraction[:kept_length]}{get_ellipsis()}"

    return _AMOUNT.sub(abbreviate_amount, sentence)


def format_age(seconds: float | None) -> str:
    """In the largest whole unit, rounded down, as in 45s, 4h and 12d."""
    if seconds is None:
        return UNKNOWN
    unit, unit_seconds = next((each for each in _AGE_UNITS if seconds >= each[1]), ("s", 1))
    return f"{max(0, int(seconds // unit_seconds))}{unit}"
