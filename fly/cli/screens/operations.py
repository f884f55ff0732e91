"""The screens of a send's outcome and of `fly history`."""

import re
import time
from collections.abc import Mapping

from fly.cli.grid import Cell, Column
from fly.cli.lookups import NamedToken
from fly.cli.numbers import format_age, format_compact
from fly.cli.screens.phrases import format_quantity, join_phrases
from fly.cli.screens.screen import Row, Screen
from fly.cli.screens.strategies import build_strategy_change
from fly.cli.styles import Style
from fly.cli.symbols import SYMBOL_COLUMN
from fly.cli.tables import format_timestamp
from fly.cli.text import quote_text

REFERENCE_LENGTH = 10
_TOKEN_KEYS = ("token", "asset_out", "asset_in", "id")  # only the id names the token of an operation that failed
_RECIPIENT_FIELD = re.compile(r":to:(0x[0-9a-fA-F]{40}):")


def get_reference(operation: Row) -> str:
    """`fly history --id` accepts a prefix of this: the transaction's hash, or else the random end of the id."""
    return str(operation.get("tx_hash") or operation["id"]).rpartition(":")[2]


def build_outcome(screen: Screen) -> None:
    """A send returns an operation, or the strategy that it activated."""
    (build_strategy_change if "runs" in screen.result else build_operation)(screen)


def build_operation(screen: Screen) -> None:
    take_value, operation = screen.take_value, screen.result
    status, funds_moved, timestamp = take_value("status"), take_value("funds_moved"), take_value("at")
    facts = (
        status,
        take_value("replayed") and "replayed: it was sent earlier",
        (status, funds_moved) != ("ok", "yes") and funds_moved and f"funds moved: {funds_moved.replace('_', ' ')}",
        timestamp and format_timestamp(timestamp),
    )
    screen.add_field(take_value("kind") or "status", join_phrases(*facts), _get_status_style(status) or "strong")
    labels = ("would pay", "would receive") if status == "dry_run" else ("paid", "received")
    input_label, output_label = ("cost", "adopted") if operation.get("kind") == "adopt" else labels
    for label, amount_key, asset_key in (
        (input_label, "amount_in", "asset_in"),
        (output_label, "amount_out", "asset_out"),
        ("refund", "refund", "asset_in"),
        ("allowance", "allowance", "asset_in"),
    ):
        amount, asset = take_value(amount_key), take_value(asset_key)
        is_repeated = amount_key == "amount_out" and _is_transfer(operation)
        if amount and not is_repeated and (amount != "0" or amount_key == "allowance"):
            screen.add_field(label, screen.shorten_sentence(f"{amount} {asset}"))
    # Only the id names the recipient. A launch's id names its beneficiaries in the same way.
    if operation.get("kind") != "launch" and (recipient := _RECIPIENT_FIELD.search(operation.get("id", ""))):
        screen.add_field("to", recipient[1])
    for label, key in (("launch fee", "launch_fee"), ("gas", "gas_paid")):
        screen.add_field(label, (amount := take_value(key)) and format_quantity(amount, "ETH"))
    tokens = screen.load_tokens(map(operation.get, _TOKEN_KEYS))
    for token in tokens.values():
        screen.add_token(token)
    address = take_value("token")
    screen.add_field("token", None if address in tokens else address)
    for label, key in (("state", "launch_state"), ("exit", "strategy_id"), ("op id", "op_id")):
        screen.add_field(label, take_value(key))
    operation_id, tx_hash = take_value("id"), take_value("tx_hash")
    if tx_hash and not operation.get("paper"):
        screen.add_field("hash", tx_hash)
    elif operation_id:
        screen.add_field("reference", get_reference(operation)[:REFERENCE_LENGTH])
    for step in take_value("earlier_steps") or ():
        screen.add_field(step["kind"], step["tx_hash"])
    screen.add_field("explorer", take_value("explorer"))
    screen.add_field("outside text*", (text := take_value("outside_text")) and quote_text(text))
    screen.add_notice(take_value("message"))
    screen.add_notice(take_value("leftover_approval"))


def build_history(screen: Screen) -> None:
    operations = screen.take_value("operations")
    tokens = screen.load_tokens(each.get(key) for each in operations for key in _TOKEN_KEYS)
    columns = [
        *(Column("REFERENCE"), Column("AGE", True), Column("KIND"), SYMBOL_COLUMN),
        *(Column("PAID", True), Column("RECEIVED", True), Column("GAS", True, 1), Column("STATUS")),
    ]
    rows = []
    for operation in operations:
        reference = get_reference(operation)[:REFERENCE_LENGTH]
        traded = screen.load_tokens(map(operation.get, _TOKEN_KEYS)).values()
        rows.append(
            [
                *(reference, format_age(time.time() - operation["at"]), operation["kind"]),
                next(map(screen.symbols.create_cell, traded), ""),
                *(_format_side(operation, "in", tokens), _format_side(operation, "out", tokens)),
                format_compact(operation["gas_paid"], 3),
                Cell(operation["status"], _get_status_style(operation["status"])),
            ]
        )
        is_unknown = operation["funds_moved"] == "unknown"
        for text in (is_unknown and operation.get("message"), *operation.get("warnings", ())):
            screen.add_notice(f"{reference}: {text}" if text else None)
    screen.add_grid(columns, rows, "Nothing has been sent yet.")


def _format_side(operation: Row, side: str, tokens: Mapping[str, NamedToken]) -> str:
    amount, asset = operation.get(f"amount_{side}", "0"), operation.get(f"asset_{side}", "")
    if amount == "0" or (side == "out" and _is_transfer(operation)):
        return ""
    return format_quantity(amount, "tokens" if asset in tokens else asset)


def _is_transfer(operation: Row) -> bool:
    """Its output is the same funds as its input."""
    return all(operation.get(f"{key}_in") == operation.get(f"{key}_out") for key in ("amount", "asset"))


def _get_status_style(status: str | None) -> Style | None:
    return None if status == "ok" else "warning"
