"""`fly stop` and `fly resume`. The kill switch is set before settings are read, so invalid ones cannot prevent it."""

import os
from argparse import Namespace
from contextlib import suppress

from fly.cli.options import create_parser, find_settings_file
from fly.cli.output import print_prose
from fly.core.errors import FlyError
from fly.core.redact import log_warning
from fly.evm.hashing import to_checksum_address
from fly.settings.paper import get_paper_state_dir
from fly.settings.source import SettingsSource
from fly.settings.state_dir import resolve_state_dir
from fly.wallet import kill_switch
from fly.wallet.database import list_databases
from fly.wallet.strategy_records import StrategyReader, StrategyRecord


def run_stop(argv: list[str]) -> int:
    parser = create_parser("stop", "Halt sending in every instance of Fly that this user runs.")
    parser.add_argument("--allow-exits", action="store_true", help="keep live exits, and sales from the terminal")
    options = parser.parse_args(argv)
    try:
        kill_switch.engage_kill_switch(options.allow_exits)
    except OSError as error:
        raise FlyError("not_stopped", f"Fly is NOT stopped: {error.strerror}. End its processes instead.") from None
    allows_exits = kill_switch.get_stop_reason(is_exit=True) is None
    exception = ", except for live exits and sales from the terminal" if allows_exits else ""
    print_prose(
        f"Stopped. Until `fly resume` nothing is signed or resent{exception}. What is already sent may still be mined."
    )
    if options.allow_exits and not allows_exits:
        log_warning("fly: Exits stay stopped, because `fly stop` was also run under another HOME.")
    exits, paper_exits = _list_live_exits(options)
    if exits:
        print("These exits stay active:" if allows_exits else "These exits are suspended and CANNOT SELL:")
        print("\n".join(f"  {each.id} on {to_checksum_address(each.token)}" for each in exits))
        if not allows_exits:
            print("To halt everything but them, run: fly stop --allow-exits")
    if paper_exits:
        print(f"PAPER exits {'stay active' if allows_exits else 'are suspended'}: {len(paper_exits)}.")
    return 0


def run_resume(argv: list[str]) -> int:
    create_parser("resume", "Let Fly send again.").parse_args(argv)
    kill_switch.release_kill_switch()
    if kill_switch.get_stop_reason():
        raise FlyError("stopped", "Fly was stopped under another HOME; run `fly resume` there.")
    print("Resumed.")
    return 0


def _list_live_exits(options: Namespace) -> tuple[list[StrategyRecord], list[StrategyRecord]]:
    """The real ones and the paper ones."""
    try:
        state_dir = resolve_state_dir(SettingsSource(os.environ, find_settings_file(options)))
    except FlyError as error:
        log_warning(f"fly: The exits cannot be listed. {error.message}")
        return [], []
    return _read_live_exits(state_dir), _read_live_exits(get_paper_state_dir(state_dir))


def _read_live_exits(state_dir: str) -> list[StrategyRecord]:
    exits = []
    for database in list_databases(state_dir):
        with suppress(FlyError):
            exits += StrategyReader(database).list_live_exits()
    return exits
