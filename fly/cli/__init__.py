"""The `fly` command. Each subcommand is loaded only when it runs, so that the server starts fast."""

import gc
import os
import sys
from importlib import import_module
lazy from difflib import get_close_matches

from fly import __version__
from fly.core.errors import FlyError
from fly.core.redact import log_crash
lazy from fly.cli.prompts import print_message
lazy from fly.cli.tables import ALERT_KEYS, PAPER_BANNER
lazy from fly.cli.text import make_displayable

# The exit codes besides 0.
EXIT_FAILED, EXIT_USAGE, EXIT_REFUSED, EXIT_UNKNOWN_STATUS, EXIT_INTERRUPTED = 1, 2, 3, 4, 130

# Each command's function in cli/commands/, which takes the remaining arguments and returns the exit code, and its help.
COMMANDS = {
    "mcp": ("mcp.run", "serve MCP on stdio; --sandbox for a local chain with test funds"),
    "demo": ("demo.run", "run a scripted agent's trades and rejections on a local chain"),
    "sandbox": ("sandbox.run", "run that local chain until stopped"),
    "init": ("init.run", "create a wallet, set limits and print each client's configuration"),
    "doctor": ("doctor.run", "check the settings, each node, browsing and sending"),
    "info": ("read.run_info", "the network, the limits and today's remaining budget"),
    "terms": ("read.run_terms", "the fees and terms of a launch"),
    "launches": ("read.run_launches", "list, rank, search and screen launches"),
    "stats": ("read.run_stats", "each launchpad's launches, trades and volume"),
    "show": ("read.run_show", "one launch"),
    "inspect": ("read.run_inspect", "its holders, its creator's record and its taxes"),
    "chart": ("chart.run", "its price, in the terminal or as a PNG"),
    "backtest": ("backtest.run", "test a filter and exit rules on past launches"),
    "watch": ("watch.run", "stream launches, graduations, trades and filter matches"),
    "alerts": ("alerts.run", "list, add and remove alerts, which notify with no client open"),
    "quote": ("read.run_quote", "the expected output of a buy, a sell or a swap"),
    "balances": ("read.run_balances", "a wallet's balances"),
    "positions": ("read.run_positions", "its launch tokens, with cost and profit"),
    "report": ("read.run_report", "its trades and profit in a window; Fly's gas and budget"),
    "fees": ("read.run_fees", "a creator's fees"),
    "history": ("history.run", "the operations that Fly has sent; --csv for a spreadsheet"),
    "buy": ("send.run_buy", "buy a launch's token"),
    "sell": ("send.run_sell", "sell a launch's token"),
    "liquidate": ("liquidate.run", "cancel buying strategies and sell every position"),
    "swap": ("send.run_swap", "swap listed assets"),
    "launch": ("send.run_launch", "launch a token"),
    "graduate": ("send.run_graduate", "open the pool of a launch whose graduation failed"),
    "claim": ("send.run_claim", "claim creator fees"),
    "transfer": ("send.run_transfer", "send funds to an allowed recipient"),
    "withdraw": ("withdraw.run", "take your own funds out, outside the agent's limits; needs a terminal"),
    "adopt": ("adopt.run", "make held launch tokens sellable after a lost ledger; needs a terminal"),
    "details": ("send.run_details", "change a token's details on the launchpad's site"),
    "strategies": ("strategies.run", "list, start, pause and cancel strategies"),
    "paper": ("paper.run", "the paper wallet's balances; `fly paper reset` starts again"),
    "run": ("strategies.run_scheduler", "run strategies without an MCP client"),
    "sync": ("sync.run", "backfill the log index"),
    "approve": ("approve.run", "review requests that need a person's or the root's approval"),
    "policy": ("policy.run", "sign and display limits with an offline root key"),
    "check": ("check.run", "the limits' verdict on unsigned transactions in a file"),
    "stop": ("kill_switch.run_stop", "halt sending in every instance of Fly"),
    "resume": ("kill_switch.run_resume", "allow sending again"),
    "session": ("session.run", "create and manage an on-chain session, as its owner"),
}


def main(argv: list[str] | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("--version", "-V"):
        print(f"fly {__version__}")
        return 0
    if name in ("--help", "-h", "help"):
        lines = "\n".join(f"  {command:<11}{help_text}" for command, (_, help_text) in COMMANDS.items())
        print(f"usage: fly COMMAND [--help]\n\n{lines}")
        return 0
    gc.set_threshold(20_000)  # imports create many objects and no garbage
    sys.stdin = sys.stdin or open(os.devnull, encoding="utf-8")  # noqa: SIM115  None if it was closed
    try:
        module, _, function = _get_command_target(name).partition(".")
        return int(getattr(import_module(f"fly.cli.commands.{module}"), function)(arguments))
    except FlyError as error:
        return report_error(error)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except Exception:
        log_crash()  # through the secrets filter, which Python's own traceback would skip
        return EXIT_FAILED


def main_mcp() -> int:
    """`fly-mcp`: the server, unless a subcommand is named."""
    argv = sys.argv[1:]
    is_server = not argv or (argv[0].startswith("-") and argv[0] not in ("--help", "-h", "--version", "-V"))
    return main(["mcp", *argv] if is_server else argv)


def report_error(error: FlyError) -> int:
    """Prints `error` to stderr and returns its exit code."""
    untrusted_text = error.details.get("outside_text")
    lines = [f"fly: {error.message}", untrusted_text and f"  Untrusted text: {make_displayable(untrusted_text)}"]
    lines += (error.details.get(key) for key in ALERT_KEYS)
    lines.append(error.details.get("paper") and PAPER_BANNER)
    print_message("\n".join(filter(None, lines)))
    return get_exit_code(error)


def get_exit_code(error: FlyError) -> int:
    if error.funds_moved == "unknown":
        return EXIT_UNKNOWN_STATUS
    if error.code in ("bad_setting", "invalid_argument", "missing_extra"):
        return EXIT_USAGE
    return (
        EXIT_REFUSED
        if "verdict" in error.details or error.code in ("declined", "stopped", "unknown_tool")
        else EXIT_FAILED
    )


def _get_command_target(name: str) -> str:
    if name not in COMMANDS:
        suggestion = "".join(f" Did you mean {match}?" for match in get_close_matches(name[:20], COMMANDS, n=1))
        raise FlyError("invalid_argument", f"Unknown command.{suggestion} `fly --help` lists them.")
    return COMMANDS[name][0]
