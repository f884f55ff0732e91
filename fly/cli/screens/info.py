"""The screens of `fly info` and `fly terms`."""

from fly.cli.grid import Column
from fly.cli.numbers import format_compact
from fly.cli.screens.phrases import format_bps, join_phrases
from fly.cli.screens.screen import Screen


def build_info(screen: Screen) -> None:
    take_value = screen.take_value
    screen.add_field("version", take_value("version"))
    screen.add_field("network", f"{take_value('network')}, chain {take_value('chain_id')}, at {take_value('rpc_host')}")
    default = take_value("launchpad")
    launchpads = (f"{name} (default)" if name == default else name for name in take_value("launchpads"))
    screen.add_field("launchpads", join_phrases(*launchpads))
    screen.add_field("assets", join_phrases(*take_value("assets")))
    wallet, signer = take_value("wallet"), take_value("signer")
    screen.add_field("wallet", wallet or "none")
    screen.add_field("signer", signer if signer != wallet else None)
    screen.add_field("writes", "on" if take_value("writes") else f"off: {take_value('why_no_writes')}")
    screen.add_field("dry run", take_value("dry_run") and "on: nothing is signed", "warning")
    screen.add_field("worst case", take_value("worst_case"))
    screen.add_text()
    screen.omit_keys("contracts")


def build_terms(screen: Screen) -> None:
    take_value = screen.take_value
    availability = "open" if take_value("launching_open") else "closed"
    screen.add_field("launchpad", f"{take_value('launchpad')}, {availability} for launches")
    screen.add_field("launch fee", f"{take_value('launch_fee')} ETH")
    screen.add_field("supply", format_compact(take_value("supply")))
    for key in ("curve_fee_bps", "pool_fee_bps", "protocol_share_bps", "max_creator_tax_bps"):
        screen.add_field(key.removesuffix("_bps").replace("_", " "), format_bps(take_value(key)))
    snipe_tax, seconds = format_bps(take_value("snipe_tax_bps")), take_value("snipe_tax_seconds")
    screen.add_field("snipe tax", f"up to {snipe_tax} in the first {seconds}s")
    screen.add_field("pricing", take_value("curve"))
    screen.add_grid(
        [Column("PAIR"), Column("VIRTUAL RESERVE", True), Column("GRADUATES AT", True)],
        [
            [row["asset"], *(format_compact(row[key], 6) for key in ("virtual_reserve", "graduation_threshold"))]
            for row in take_value("pairs")
        ],
    )
