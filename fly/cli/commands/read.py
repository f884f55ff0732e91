"""The read-only commands."""

from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from typing import Any

from fly.cli import COMMANDS, output
from fly.cli.options import configure_tool_parser, create_parser, create_tool_parser, get_tool_arguments, read_settings
from fly.core.request_context import RequestContext
from fly.mcp.tool import Tool
from fly.tools import info, launches, portfolio, trade
lazy from fly.api import Fly, Result
lazy from fly.cli.lookups import Lookups
lazy from fly.cli.screens.layouts import select_layout


def create_api(options: Namespace) -> Fly:
    settings = read_settings(options)  # first, so that invalid settings are reported before the API loads
    fly = Fly(settings, "terminal")
    fly.app.starts_background = True
    return fly


def call_read_tool(fly: Fly, tool: str, values: Mapping[str, Any]) -> Result:
    """Never marks the result delivered: a row in a long list does not acknowledge an operation."""
    with RequestContext():
        return fly.call(tool, values)


@output.print_json_errors
def print_tool_result(options: Namespace) -> int:
    fly, arguments = create_api(options), get_tool_arguments(options)
    result = call_read_tool(fly, options.tool.name, arguments)
    if options.json:  # without loading the screens
        output.print_result(options, result)
    else:
        output.print_screen(options, result, select_layout(options.tool.name, arguments), Lookups(fly.app))
    return 0


def _run_tool_command(command: str, tool: Tool, argv: list[str]) -> int:
    return print_tool_result(create_tool_parser(command, tool).parse_args(argv))


run_info = partial(_run_tool_command, "info", info.get_info.tool)
run_terms = partial(_run_tool_command, "terms", info.get_terms.tool)
run_launches = partial(_run_tool_command, "launches", launches.list_launches.tool)
run_stats = partial(_run_tool_command, "stats", launches.get_market_stats.tool)
run_show = partial(_run_tool_command, "show", launches.get_launch.tool)
run_inspect = partial(_run_tool_command, "inspect", launches.inspect_launch.tool)
run_balances = partial(_run_tool_command, "balances", portfolio.list_balances.tool)
run_positions = partial(_run_tool_command, "positions", portfolio.list_positions.tool)
run_report = partial(_run_tool_command, "report", portfolio.get_wallet_report.tool)
run_fees = partial(_run_tool_command, "fees", portfolio.list_claimable_fees.tool)


def run_quote(argv: list[str]) -> int:
    parser = create_parser("quote", COMMANDS["quote"][1], with_settings=False)
    subparsers = parser.add_subparsers(required=True)
    for side in ("buy", "sell"):
        configure_tool_parser(subparsers.add_parser(side, allow_abbrev=False), trade.quote_trade.tool, side=side)
    configure_tool_parser(subparsers.add_parser("swap", allow_abbrev=False), trade.quote_swap.tool)
    return print_tool_result(parser.parse_args(argv))
