"""The short texts that several screens share."""

from collections.abc import Mapping

from fly.amounts import format_amount
from fly.cli.grid import Cell
from fly.cli.lookups import ADDRESS
from fly.cli.numbers import Number, format_compact, format_percent
from fly.cli.screens.screen import Row
from fly.cli.tables import describe_asset


def shorten_addresses(text: str) -> str:
    return ADDRESS.sub(lambda match: f"{match[0][:6]}..{match[0][-4:]}", text)


def format_quantity(amount: Number | None, asset: str, is_signed: bool = False) -> str:
    """`asset` is a listed asset's symbol, or an address."""
    text = format_compact(amount, is_signed=is_signed)
    return text if amount is None else f"{text} {shorten_addresses(asset)}"


def format_quantities(amounts: Mapping[str, str]) -> str:
    """`amounts` are by asset."""
    return ", ".join(format_quantity(amount, describe_asset(asset)) for asset, amount in amounts.items())


def format_bps(bps: int | None) -> str:
    """Exact, in percent."""
    return "-" if bps is None else f"{format_amount(bps, 2)}%"


def format_count(count: int | None, noun: str) -> str:
    plural_suffix = "es" if noun.endswith("ch") else "s"
    return f"{'unknown' if count is None else count} {noun}{'' if count == 1 else plural_suffix}"


def join_phrases(*phrases: object) -> str:
    """Skips those that are false."""
    return ", ".join(str(phrase) for phrase in phrases if phrase)


def describe_state(launch: Row) -> str:
    progress = launch.get("progress_pct")
    return f"curve {int(progress)}%" if launch["state"] == "curve" and progress is not None else str(launch["state"])


def create_protection_cell(protection: Row | None) -> Cell:
    if not protection:
        return Cell("")
    if protection["status"] == "ok":
        return Cell(format_percent(protection["covered_pct"]))
    return Cell("none") if protection["status"] == "none" else Cell(protection["status"].upper(), "warning")
