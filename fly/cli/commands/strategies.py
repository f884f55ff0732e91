"""`fly strategies` manages strategies, and `fly run` executes them without an MCP client."""

import signal
import threading
from contextlib import suppress

from fly.cli import COMMANDS
from fly.cli.commands.read import print_tool_result
from fly.cli.commands.send import add_send_options, prepare_and_send
from fly.cli.options import configure_tool_parser, create_parser, read_settings
from fly.core.errors import FlyError
from fly.core.redact import log_warning
from fly.tools.strategies import list_strategies, prepare_strategy, stop_strategy
lazy from fly.app import App


def run(argv: list[str]) -> int:
    parser = create_parser("strategies", COMMANDS["strategies"][1], with_settings=False)
    actions = parser.add_subparsers(required=True)
    for name, tool, fixed in (
        ("list", list_strategies.tool, {}),
        ("start", prepare_strategy.tool, {}),
        ("pause", stop_strategy.tool, {"action": "pause"}),
        ("cancel", stop_strategy.tool, {"action": "cancel"}),
    ):
        configure_tool_parser(actions.add_parser(name, description=tool.description, allow_abbrev=False), tool, **fixed)
    add_send_options(actions.choices["start"])
    is_action_omitted = not argv or (argv[0].startswith("-") and argv[0] not in ("-h", "--help"))
    options = parser.parse_args(["list", *argv] if is_action_omitted else argv)
    return (prepare_and_send if "send_tool" in options else print_tool_result)(options)


def run_scheduler(argv: list[str]) -> int:
    settings = read_settings(create_parser("run", "Run strategies until stopped.").parse_args(argv))
    if not settings.runs_strategies:
        reason = settings.why_no_writes or "FLY_ALLOW_STRATEGIES is off"
        raise FlyError("bad_setting", f"Strategies cannot run: {reason}.")
    app = App.from_settings(settings)
    app.starts_background = True
    app.wallet.signer.require_key()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    live_count = len(app.event_log.store.list_live(app.wallet.partition))
    strategies = f"{live_count} live {'PAPER ' if settings.is_paper else ''}strategies"
    log_warning(f"Fly has {strategies} and runs them whenever no other instance does. Ctrl-C ends it.")
    with suppress(KeyboardInterrupt):  # an interrupted leg is recovered from the ledger
        app.scheduler.run_strategies(threading.Event())
    return 0
