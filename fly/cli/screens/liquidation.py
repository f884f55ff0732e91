"""The screens of a liquidation: its plan, and what it has sold."""

from fly.cli.grid import Cell, Column
from fly.cli.numbers import UNKNOWN, format_compact
from fly.cli.screens.phrases import format_quantity
from fly.cli.screens.screen import Row, Screen
from fly.cli.symbols import SYMBOL_COLUMN

_TOKEN_COLUMNS = (SYMBOL_COLUMN, Column("TOKEN"))
_AMOUNT_COLUMNS = (Column("AMOUNT", is_numeric=True, drop_order=1), Column("FOR", is_numeric=True))
_UNSOLD_STATUSES = ("blocked", "selling", "not_sold")


def build_liquidation_plan(screen: Screen) -> None:
    sales = screen.take_value("sales") or []
    screen.omit_keys("prepared_id", "expires_in_s", "verdict", "code", "max_spend", "cancels", "nothing_to_liquidate")
    for sale in sales:
        if "creator_text" in sale:
            screen.lookups.add_token(sale)
    screen.add_text(screen.shorten_sentence(screen.take_value("summary")), "strong")
    screen.add_grid((*_TOKEN_COLUMNS, *_AMOUNT_COLUMNS), _build_rows(screen, sales))
    for text in (*(screen.take_value("reasons") or ()), screen.take_value("next")):
        screen.add_notice(text)
    if screen.result.get("nothing_to_liquidate") and not screen.result.get("paper"):
        screen.add_notice("Only tokens in the ledger are sold. `fly adopt` adds those that it lacks.")


def build_liquidation_outcome(screen: Screen) -> None:
    sales, status = screen.take_value("sales"), screen.take_value("status")
    screen.omit_keys("strategy_id")
    prefix = "Dry run, so nothing was signed. " if status == "dry_run" else ""
    screen.add_text(prefix + screen.take_value("summary"), "strong" if status in ("ok", "dry_run") else "warning")
    rows = [
        [Cell(sale["status"].replace("_", " "), "warning" if sale["status"] in _UNSOLD_STATUSES else None), *cells]
        for sale, cells in zip(sales, _build_rows(screen, sales), strict=True)
    ]
    screen.add_grid((Column("STATUS"), *_TOKEN_COLUMNS, *_AMOUNT_COLUMNS), rows)


def _build_rows(screen: Screen, sales: list[Row]) -> list[list[Cell | str]]:
    """Adds each `reason` as a notice."""
    tokens, rows = screen.load_tokens(sale["token"] for sale in sales), list[list[Cell | str]]()
    for sale in sales:
        proceeds = format_quantity(sale["amount_out"], sale["asset_out"]) if sale.get("amount_out") else UNKNOWN
        symbol = screen.symbols.create_cell(tokens.get(sale["token"], {}))
        rows.append([symbol, sale["token"], format_compact(sale.get("amount_in")), proceeds])
        if "reason" in sale:
            screen.add_notice(f"{sale['token']}: {sale['reason']}")
    return rows
