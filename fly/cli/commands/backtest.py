"""`fly backtest`: the statistics and a histogram, an equity curve, or every trade as CSV."""

import csv
import io
import math
import sys
from argparse import Namespace
from collections.abc import Mapping
from copy import copy
from typing import Any

from fly.cli.commands.read import create_api
from fly.cli.extras import require_extra
from fly.cli.options import create_tool_parser, get_tool_arguments
from fly.cli.output import print_json_errors, print_line, print_result, render_screen
from fly.cli.progress import ProgressContext
from fly.cli.prompts import print_message
from fly.cli.tables import ALERT_KEYS
from fly.core.errors import create_argument_error
from fly.core.redact import log_warning
from fly.mcp.validation import validate_arguments
from fly.tools import DEFINITIONS
from fly.tools.backtest import run_backtest
from fly.tools.launches import list_launches
from fly.tools.schema import EXIT_RULES
lazy from fly.app import App
lazy from fly.backtest.request import parse_request
lazy from fly.backtest.service import BacktestReport
lazy from fly.cli.lookups import Lookups
lazy from fly.cli.screens.backtest import build_backtest
lazy from fly.tools.dispatch import run_tool
lazy from fly.tools.results.backtest import BacktestResult, format_token, serialize_backtest

_CSV_COLUMNS = (
    *("id", "token", "launchpad", "buy_block", "exit_block", "exit_reason", "sale_count"),
    *("asset", "spent", "received", "gas", "pnl", "return_pct", "approximate"),
)


def run(argv: list[str]) -> int:
    # `tools/list` has no room for the full descriptions.
    tool, filters = run_backtest.tool, list_launches.tool.properties["filters"]
    described = {**tool.properties, **EXIT_RULES, "filters": filters, "max_hold": tool.properties["max_hold"]}
    parser = create_tool_parser("backtest", tool._replace(properties=described))
    parser.add_argument("--png", metavar="FILE", help="draw the equity curve into this file; needs the charts extra")
    parser.add_argument("--csv", action="store_true", help="print every trade as CSV, the oldest first")
    return _print_backtest(parser.parse_args(argv))


@print_json_errors
def _print_backtest(options: Namespace) -> int:
    if options.csv and options.json:
        raise create_argument_error("--csv", "cannot be combined with --json")
    if options.png is not None:
        with require_extra("charts"):
            from fly.cli.equity_png import save_equity_curve
    app = create_api(options).app
    with ProgressContext(math.inf):
        report, result = _run_backtest(app, validate_arguments(options.tool, get_tool_arguments(options)))
    if options.png is not None:  # first, so that a failure is the only output
        save_equity_curve(report, result["summary"], result["warnings"], app.deployment.block_time_ms, options.png)
        log_warning(f"Wrote {options.png}.")
    if options.csv:
        print_line(_format_csv(report))
        for notice in (*result["warnings"], *filter(None, map(result.get, ("partial", *ALERT_KEYS)))):
            print_message(f"fly: {notice}")
    elif options.json:
        print_result(options, result)
    else:
        print_line(render_screen(result, build_backtest, Lookups(app), sys.stdout))
    return 0


def _run_backtest(app: App, arguments: Mapping[str, Any]) -> tuple[BacktestReport, dict[str, Any]]:
    """The tool's result has no room for the trades, so its handler is replaced by one that keeps the report."""
    reports, definition = list[BacktestReport](), copy(DEFINITIONS[run_backtest.name])

    def keep_report(app: App, /, *_: Any, **values: Any) -> BacktestResult:
        reports.append(app.backtests.run_backtest(parse_request(app.resolver, values)))
        return serialize_backtest(reports[0])

    definition.handler = keep_report
    result = run_tool(app, definition, arguments)
    return reports[0], result


def _format_csv(report: BacktestReport) -> str:
    text, asset = io.StringIO(), report.request.asset
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_CSV_COLUMNS)
    for trade in report.trades:
        amounts = (trade.buy.spent, trade.proceeds, trade.gas, trade.pnl)
        writer.writerow(
            [
                *(trade.row.id, format_token(trade), trade.launchpad, trade.buy_block),
                *(trade.sales[-1].block, trade.exit_reason, len(trade.sales) - trade.is_open, asset.symbol),
                *("" if amount is None else asset.format(amount) for amount in amounts),
                *(f"{trade.return_pct:.2f}", str(trade.is_approximate).lower()),
            ]
        )
    return text.getvalue().removesuffix("\n")
