"""The operations as CSV, with the cost basis and the realised gain of each sale."""

import csv
import io
import math
import sys
import time
from collections.abc import Collection, Sequence

from fly.analytics.disposals import Disposal, fetch_disposals
from fly.api import Fly, Result
from fly.cli.lookups import Lookups
from fly.cli.output import print_line
from fly.cli.prompts import print_message
from fly.cli.tables import ALERT_KEYS, PAPER_BANNER, format_timestamp
from fly.cli.text import make_displayable
from fly.core.errors import FlyError
from fly.core.request_context import RequestContext
from fly.evm.hashing import is_address
from fly.wallet.key import PAPER_PREFIX

_COLUMNS = (
    *("time", "kind", "status", "amount_in", "asset_in", "amount_out", "asset_out", "tx_hash", "launch_fee"),
    *("gas_paid", "token", "token_name", "cost_basis", "realised_gain", "cost_asset", "unknown_cost_proceeds"),
)
_DISPOSAL_KINDS = ("sell", "transfer", "withdraw")
_NAMES_TIMEOUT_SECONDS = 120


def print_csv(fly: Fly, result: Result, operations: Sequence[Result]) -> None:
    """`result` is the tool's, whose warnings go to stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a file's encoding should not depend on the terminal's
    for warning in filter(None, (result.get("paper") and PAPER_BANNER, *map(result.get, ALERT_KEYS))):
        print_message(f"fly: {warning}")
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(_build_rows(fly, operations))
    lines = text.getvalue().removesuffix("\n").split("\n")
    # Without a byte-order mark, Excel on Windows decodes the file in the local code page.
    print_line("\n".join(map(make_displayable, lines)) if sys.stdout.isatty() else "\ufeff" + "\n".join(lines))


def escape_spreadsheet_text(name: str) -> str:
    """After an apostrophe nothing is a formula, a number or a date. Some locales also split cells at semicolons."""
    return "'" + name.replace(";", ";'")


def _build_rows(fly: Fly, operations: Sequence[Result]) -> list[Result]:
    rows = [
        each | {"time": format_timestamp(each["at"], "%Y-%m-%dT%H:%M:%SZ"), "token": _find_token(each)}
        for each in operations
    ]
    addresses = dict.fromkeys(row["token"] for row in rows if row["token"])
    tokens = Lookups(fly.app, timeout=_NAMES_TIMEOUT_SECONDS).fetch_tokens(addresses)
    for address in addresses.keys() - tokens.keys():
        print_message(f"fly: The name of {address} is left blank, because it cannot be read.")
    for row in rows:
        if token := tokens.get(row["token"]):
            row["token_name"] = escape_spreadsheet_text(token["creator_text"]["name"])
    _add_gains(fly, [row for row in rows if row["kind"] in _DISPOSAL_KINDS and row["status"] == "ok" and row["token"]])
    return rows


def _find_token(operation: Result) -> str:
    """A listed asset is shown by its symbol. Of two addresses, one is an unlisted pair."""
    sides = ("asset_in",) if operation["kind"] == "sell" else ("asset_out", "asset_in")
    return next(filter(is_address, (operation.get(side, "") for side in sides)), "")


def _add_gains(fly: Fly, rows: Sequence[Result]) -> None:
    if not rows:
        return
    window_seconds = max(1, int(time.time()) - min(row["at"] for row in rows))
    disposals = _fetch_disposals(fly, window_seconds, {row["token"].lower() for row in rows})
    missing_count = 0
    for row in rows:
        if disposal := disposals.get((row["tx_hash"].removeprefix(PAPER_PREFIX), row["token"].lower())):
            pair = disposal.pair
            row["cost_asset"] = pair.label
            for column, amount in (
                ("cost_basis", disposal.cost),
                ("realised_gain", disposal.realised),
                ("unknown_cost_proceeds", disposal.unknown_cost_proceeds or None),
            ):
                row[column] = "" if amount is None else pair.format(amount)
        else:
            missing_count += 1
    if missing_count:
        print_message(
            f"fly: cost_basis is blank in {missing_count} of the rows, whose token's history could not be read."
        )


def _fetch_disposals(fly: Fly, window_seconds: int, tokens: Collection[str]) -> dict[tuple[str, str], Disposal]:
    """Under a session, the ledger may have the trades of its owner and of the hot wallet."""
    app, disposals = fly.app, dict[tuple[str, str], Disposal]()
    try:
        for holder in filter(None, dict.fromkeys((app.account.owner_address, app.wallet.address))):
            previous_count = math.inf
            while True:  # each request ends at its timeout, and the index keeps what it read
                with RequestContext():
                    found, pending_count = fetch_disposals(app.index, app.portfolios, holder, window_seconds, tokens)
                disposals |= found
                if not 0 < pending_count < previous_count:
                    break
                previous_count = pending_count
    except FlyError as error:
        print_message(f"fly: {error.message}")
    return disposals
