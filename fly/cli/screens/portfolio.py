"""The screens of `fly positions`, `fly report`, `fly balances` and `fly fees`."""

import time
from collections.abc import Mapping
from decimal import Decimal

from fly.cli.grid import Cell, Column, create_change_cell
from fly.cli.numbers import UNKNOWN, Number, format_age, format_compact, format_percent
from fly.cli.screens.phrases import (
    create_protection_cell,
    format_count,
    format_quantities,
    format_quantity,
    join_phrases,
    shorten_addresses,
)
from fly.cli.screens.screen import Row, Screen
from fly.cli.styles import get_change_style
from fly.cli.symbols import SYMBOL_COLUMN

_EXCLUDED_AMOUNTS = {
    "unknown_cost_proceeds": "of proceeds from tokens of unknown cost",
    "unknown_cost_value": "of value in tokens of unknown cost",
    "moved_out_cost": "of cost of tokens that were transferred out",
    "no_exit_cost": "of cost of tokens that cannot be sold now",
}
_BALANCE_DIGITS = 9


def build_positions(screen: Screen) -> None:
    positions, take_value = screen.take_value("positions"), screen.take_value
    rates = screen.lookups.fetch_stable_rates([*(row["pair"] for row in positions), *screen.result["totals"]])
    screen.symbols.add_launches(positions)
    dust_count = take_value("dust_count")
    counts = (f"{take_value('open_count')} open", f"{take_value('closed_count')} closed")
    currency = positions and f"valued in {screen.lookups.stable_label} at the current rate"
    screen.add_field("wallet", take_value("wallet"))
    screen.add_field("positions", join_phrases(*counts, dust_count and f"{dust_count} dust", currency))
    columns = [
        *(Column("ID"), SYMBOL_COLUMN, Column("TOKENS", True, 3), Column("COST", True, 4), Column("VALUE", True)),
        *(Column("REALISED", True, 2), Column("PROFIT", True), Column("RETURN", True), Column("EXIT")),
        Column("STATE", drop_order=1),
    ]
    screen.add_grid(columns, [_build_position_row(screen, row, rates) for row in positions], "No positions.")
    _add_totals(screen, {"cost": "COST", "exit_value": "VALUE"}, rates)
    for row in positions:
        _add_position_notices(screen, row)
    holder = screen.result["wallet"]
    if ids := [row["id"] for row in positions if screen.lookups.is_adoptable(holder, row["token"], row["amount"])]:
        screen.add_notice(f"{', '.join(ids)}: Fly cannot sell the tokens that its ledger lacks until `fly adopt`.")


def build_wallet_report(screen: Screen) -> None:
    take_value, trades = screen.take_value, screen.take_value("trades")
    screen.symbols.add_launches(trades)
    screen.add_field("wallet", take_value("wallet"))
    gift_count = take_value("gift_count")
    gifts = gift_count and f"and {format_count(gift_count, 'buy')} that a third party paid for"
    screen.add_field("trades", join_phrases(str(take_value("trade_count")), gifts))
    sold_count, win_pct, hold_seconds = map(take_value, ("sold_token_count", "win_pct", "median_hold_s"))
    wins = f"{format_percent(win_pct)} of {format_count(sold_count, 'token')} sold"
    screen.add_field("wins", sold_count and f"{wins}, median hold {format_age(hold_seconds)}")
    best_token, best_pct = take_value("best_token"), take_value("best_trade_pct")
    screen.add_field("best", best_token and f"{best_token}, {format_percent(best_pct)} of the profit")
    _add_own_activity(screen)
    _add_totals(
        screen, {"bought": "BOUGHT", "sold": "SOLD"}, screen.lookups.fetch_stable_rates(screen.result["totals"])
    )
    columns = [
        *(Column("ID"), SYMBOL_COLUMN, Column("AGE", True), Column("SIDE"), Column("TOKENS", True, 1)),
        *(Column("AMOUNT", True), Column("REALISED", True)),
    ]
    estimate_mark = "~" if take_value("times_estimated") else ""
    rows = [
        [
            *(row["id"], screen.symbols.create_cell(row), estimate_mark + format_age(time.time() - row["time"])),
            *(row["side"], format_compact(row["tokens"]), format_quantity(row["amount"], row["pair"])),
            _create_gain_cell(row["realised"], row["pair"]) if "realised" in row else "",
        ]
        for row in trades
    ]
    screen.add_grid(columns, rows, "No trades in this window.")
    events = (screen.result.get("strategies") or {}).get("events", [])
    for event in events:
        label = f"{format_age(time.time() - event['at'])} ago"
        screen.add_field(label, f"{event['strategy_id']} {event['event']}: {screen.shorten_sentence(event['message'])}")


def build_balances(screen: Screen) -> None:
    balances = screen.take_value("balances")
    tokens = screen.load_tokens(row["asset"] for row in balances)
    screen.add_field("wallet", screen.take_value("wallet"))
    screen.add_grid(
        [Column("ASSET"), Column("BALANCE", True)],
        [
            [row["asset"], format_compact(row["amount"], _BALANCE_DIGITS)]
            for row in balances
            if row["asset"] != row["address"]
        ],
    )
    screen.add_grid(
        [Column("TOKEN"), SYMBOL_COLUMN, Column("BALANCE", True)],
        [
            [row["asset"], screen.symbols.create_cell(tokens.get(row["asset"], {})), format_compact(row["amount"])]
            for row in balances
            if row["asset"] == row["address"]
        ],
    )
    if unreadable := screen.take_value("unreadable"):
        screen.add_notice(f"No balance can be read for {', '.join(unreadable)}.")


def build_fees(screen: Screen) -> None:
    credited, waiting, count = map(screen.take_value, ("credited", "waiting", "waiting_count"))
    tokens = screen.load_tokens(row["token"] for row in waiting)
    screen.add_field("wallet", screen.take_value("wallet"))
    credits = (f"{format_quantity(row['amount'], row['asset'])} on {row['launchpad']}" for row in credited)
    screen.add_field("credited", join_phrases(*credits) or "nothing")
    total = format_quantities(screen.take_value("waiting_total"))
    screen.add_field("waiting", f"{total} in {format_count(count, 'launch')}" if count else "nothing")
    screen.add_grid(
        [Column("TOKEN"), SYMBOL_COLUMN, Column("WAITING", True), Column("TOKENS", True, 1), Column("SWEPT BY")],
        [
            [
                *(row["token"], screen.symbols.create_cell(tokens.get(row["token"], {}))),
                format_quantity(row["amount"], row["asset"]),
                format_compact(row["amount_in_tokens"]) if "amount_in_tokens" in row else "",
                row["swept_by"].split()[-1],
            ]
            for row in waiting
        ],
    )


def _build_position_row(screen: Screen, row: Row, rates: Mapping[str, Decimal]) -> list[Cell | str]:
    def create_cell(amount: Number | None, is_gain: bool = False) -> Cell:
        """Without a rate the amount stays in the pair, and names it."""
        if amount is not None and row["pair"] in rates:
            text = format_compact(Decimal(amount) * rates[row["pair"]], is_signed=is_gain)
        else:
            text = format_quantity(amount, row["pair"], is_gain)
        return Cell(text, get_change_style(amount) if is_gain else None)

    is_open, gains = row["amount"] != "0", (row["realised"], row["unrealised"] if row["amount"] != "0" else "0")
    return [
        *(row["id"], screen.symbols.create_cell(row), format_compact(row["amount"])),
        *((create_cell(row["cost"]), create_cell(row["exit_value"])) if is_open else (UNKNOWN, "closed")),
        create_cell(row["realised"], is_gain=True),
        create_cell(None if None in gains else sum(map(Decimal, gains), Decimal()), is_gain=True),
        *(create_change_cell(row["return_pct"], is_percent=True), create_protection_cell(row.get("protection"))),
        row["state"],
    ]


def _add_position_notices(screen: Screen, row: Row) -> None:
    protection = row.get("protection", {})
    for text in (
        row.get("pending"),
        "no_exit" in row and f"It cannot be sold now ({row['no_exit']}).",
        "unknown_cost_amount" in row and f"The cost of {format_compact(row['unknown_cost_amount'])} tokens is unknown.",
        protection.get("status") not in ("ok", "none") and protection.get("reason"),
    ):
        screen.add_notice(f"{row['id']}: {text}" if text else None)


def _add_totals(screen: Screen, headings: Mapping[str, str], rates: Mapping[str, Decimal]) -> None:
    """`headings` are by key, for the amounts that precede the gains."""
    totals = screen.take_value("totals")
    rows = {f"in {shorten_addresses(pair)}": total for pair, total in totals.items()}
    if len(totals) > 1 and totals.keys() <= rates.keys() and "omitted_pair_count" not in screen.result:
        rows[f"all, in {screen.lookups.stable_label}"] = {
            key: sum(Decimal(total[key]) * rates[pair] for pair, total in totals.items())
            for key in (*headings, "unrealised", "realised")
        }
    screen.add_grid(
        [
            Column("TOTAL"),
            *(Column(heading, True) for heading in (*headings.values(), "UNREALISED", "REALISED", "RETURN")),
        ],
        [
            [
                *(label, *(format_compact(total[key]) for key in headings)),
                *(create_change_cell(total["unrealised"]), create_change_cell(total["realised"])),
                create_change_cell(total["return_pct"], is_percent=True) if "return_pct" in total else "",
            ]
            for label, total in rows.items()
        ],
    )
    for pair, total in totals.items():
        for key in filter(total.get, _EXCLUDED_AMOUNTS):
            screen.add_notice(f"The profit leaves out {format_quantity(total[key], pair)} {_EXCLUDED_AMOUNTS[key]}.")


def _add_own_activity(screen: Screen) -> None:
    if gas := screen.take_value("gas"):
        parts = (
            f"{format_quantity(gas['paid'], 'ETH')} in {format_count(gas['transaction_count'], 'transaction')}",
            gas["reverted_count"] and f"{gas['reverted_count']} reverted",
            gas["approval_count"] and format_count(gas["approval_count"], "approval"),
            gas["unsettled_count"] and f"{gas['unsettled_count']} unsettled",
        )
        screen.add_field("gas", join_phrases(*parts))
        screen.add_field("launch fees", format_quantity(gas["launch_fees"], "ETH") if gas["launch_fees"] != "0" else "")
    withdrawn = (f"{format_compact(amount)} {each}" for each, amount in (screen.take_value("withdrawn") or {}).items())
    screen.add_field("withdrawn", screen.shorten_sentence(join_phrases(*withdrawn)))
    if strategies := screen.take_value("strategies"):
        events = (f"{count} {event}" for event, count in strategies["event_counts"].items())
        screen.add_field("strategies", join_phrases(f"{strategies['live_count']} live", *events))
    budget = screen.take_value("budget") or {}
    for key in ("spent_today", "left_today"):
        screen.add_field(key.replace("_", " "), format_quantities(budget.get(key, {})))


def _create_gain_cell(gain: str | None, pair: str) -> Cell:
    return Cell(format_quantity(gain, pair, is_signed=True), get_change_style(gain))
