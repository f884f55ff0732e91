"""The screens of `fly strategies`."""

import re
import time

from fly.cli.grid import Cell, Column
from fly.cli.numbers import format_age, format_compact
from fly.cli.screens.phrases import format_count, format_quantity, join_phrases, shorten_addresses
from fly.cli.screens.screen import Row, Screen
from fly.cli.symbols import SYMBOL_COLUMN
from fly.cli.text import quote_text

_STRATEGY_KEYS = (
    *("id", "kind", "state", "runs", "summary", "can_still_spend", "dry_run", "reason", "trouble", "parent", "session"),
    *("next_run_at", "legs"),
)


def build_strategy_list(screen: Screen) -> None:
    strategies = screen.take_value("strategies")
    tokens = screen.load_tokens(row["summary"] for row in strategies)
    columns = [
        *(Column("ID"), Column("KIND"), SYMBOL_COLUMN, Column("STATE"), Column("RUNS", True, 2)),
        *(Column("CAN SPEND", True, 1), Column("TERMS", drop_order=3, min_width=24)),
    ]
    rows = []
    for row in strategies:
        named = list(screen.load_tokens([row["summary"]]).values())
        spend = row.get("can_still_spend", {}).items()
        rows.append(
            [
                *(row["id"], row["kind"]),
                screen.symbols.create_cell(named[0]) if len(named) == 1 else f"({len(named)})" if named else "",
                Cell(_describe_state(row), "warning" if "trouble" in row or row["state"] == "paused" else None),
                str(row["runs"]),
                join_phrases(
                    *(format_quantity(amount, "tokens" if each in tokens else each) for each, amount in spend)
                ),
                _shorten_terms(screen.lookups.read_strategy_terms(row["id"]) or row["summary"]),
            ]
        )
        for text in (row["state"] == "paused" and row.get("reason"), row.get("trouble")):
            screen.add_notice(f"{row['id']}: {text}" if text else None)
    screen.add_grid(columns, rows, "No strategies.")


def build_strategy_details(screen: Screen) -> None:
    """For a list of one strategy, with its events."""
    (row,) = screen.take_value("strategies")
    _add_strategy(screen, row)
    screen.add_record({key: value for key, value in row.items() if key not in _STRATEGY_KEYS})
    screen.add_text()
    for event in row["legs"]:
        parts = (f"{event['event']}:", screen.shorten_sentence(event["message"]), event.get("tx_hash"))
        screen.add_field(f"{format_age(time.time() - event['at'])} ago", " ".join(filter(None, parts)))
        screen.add_field("*", (text := event.get("outside_text")) and quote_text(text))


def build_strategy_change(screen: Screen) -> None:
    """For a strategy that was activated, paused or cancelled."""
    screen.omit_keys("strategy_id", *_STRATEGY_KEYS)
    _add_strategy(screen, screen.result)
    status = screen.take_value("status")
    screen.add_field("status", None if status == "ok" else status, "warning")
    screen.add_field("replayed", screen.take_value("replayed") and "it was started earlier")


def _add_strategy(screen: Screen, row: Row) -> None:
    state = join_phrases(_describe_state(row), format_count(row["runs"], "run"))
    screen.add_field(row["kind"], f"{row['id']}  {state}", "strong")
    screen.add_field("terms", screen.shorten_sentence(row["summary"]))
    for token in screen.load_tokens([row["summary"]]).values():
        screen.add_token(token)
    spend = join_phrases(*(f"{amount} {asset}" for asset, amount in row.get("can_still_spend", {}).items()))
    screen.add_field("can spend", screen.shorten_sentence(spend))
    screen.add_field("next run", (due_at := row.get("next_run_at")) and f"in {format_age(due_at - time.time())}")
    for key in ("parent", "session", "reason"):
        screen.add_field(key, row.get(key))
    screen.add_notice(row.get("trouble"))


def _shorten_terms(terms: str) -> str:
    terms = re.sub(r"(?<=price=)[0-9.]+", lambda match: format_compact(match[0]), terms)
    terms = re.sub(r"until=([0-9]+)", lambda match: f"left={format_age(int(match[1]) - time.time())}", terms)
    return shorten_addresses(terms)


def _describe_state(row: Row) -> str:
    return str(row["state"]) + (" (dry run)" if row.get("dry_run") else "")
