"""Compares a result with the reference: the result of a fresh index on a healthy node."""

from typing import NamedTuple

from tests.exits.harness import to_base_units

# `covers` has its own checks, and the other keys depend on the time or on which process answers.
_IGNORED_KEYS = ("covers", "age_s", "unprotected", "protection")


class Query(NamedTuple):
    tool: str
    arguments: dict
    tokens: list  # those whose events can change the result


def normalize_result(value):
    if isinstance(value, dict):
        return {key: normalize_result(item) for key, item in value.items() if key not in _IGNORED_KEYS}
    return list(map(normalize_result, value)) if isinstance(value, list) else value


def find_differences(actual, expected, path="result"):
    if isinstance(actual, dict) and isinstance(expected, dict):
        pairs = {key: (actual.get(key), expected.get(key)) for key in actual | expected}
    elif isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        pairs = dict(enumerate(zip(actual, expected, strict=True)))
    else:
        return [] if actual == expected else [f"{path} is {actual!r}, expected {expected!r}"]
    return [difference for key, pair in pairs.items() for difference in find_differences(*pair, f"{path}.{key}")]


def compare_complete_result(result, reference):
    return find_differences(normalize_result(result), normalize_result(reference))


def compare_confirmed_part(query, result, reference, confirmed_reference):
    """For a result whose tokens have provisional events. `confirmed_reference` is at its `confirmed_to_block`."""
    if query.tool == "list_launches":
        expected = _list_launches(confirmed_reference)
        differences = _compare_suffix("launches", _list_launches(result), expected)
        return differences + _check_buyer_counts(result, confirmed_reference)
    if query.tool == "price_history":
        differences = _check_range("trade_count", *(x["trade_count"] for x in (confirmed_reference, result, reference)))
        provisional_count = result["trade_count"] - confirmed_reference["trade_count"]
        trades = result["trades"][max(0, provisional_count) :]
        return differences + find_differences(trades, confirmed_reference["trades"][: len(trades)], "confirmed trades")
    if query.tool == "inspect_launch":
        return [
            difference
            for key in ("bought", "sold", "proceeds")
            for difference in _check_range(
                f"creator.{key}", *(to_base_units(x["creator"][key]) for x in (confirmed_reference, result, reference))
            )
        ]
    # A position's cost can rise or fall with a provisional trade, so only the presence of its row is certain.
    missing_tokens = _list_tokens(confirmed_reference) - _list_tokens(result)
    return [f"positions lack {missing_tokens}"] if missing_tokens else []


def _list_launches(result):
    return [(row["id"], row["token"], row["creator_text"]) for row in result["launches"]]


def _check_buyer_counts(result, confirmed_reference):
    """Of screened rows. Each has at least its confirmed buyers."""
    confirmed_counts = {row["token"]: row.get("buyers") for row in confirmed_reference["launches"]}
    return [
        f"{row['token']} has {row['buyers']} buyers, expected at least {count}"
        for row in result["launches"]
        if (count := confirmed_counts.get(row["token"])) and row["buyers"] < count
    ]


def _list_tokens(result):
    return {row["token"] for row in result["positions"]}


def _compare_suffix(name, actual, expected):
    return find_differences(actual[len(actual) - len(expected) :], expected, f"confirmed {name}")


def _check_range(name, minimum, actual, maximum):
    return [] if minimum <= actual <= maximum else [f"{name} is {actual}, expected {minimum} to {maximum}"]
