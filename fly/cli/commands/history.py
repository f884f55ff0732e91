"""`fly history`: every operation in the ledger, as a table, JSON or CSV."""

from argparse import Namespace

from fly.cli import COMMANDS
from fly.cli.commands.read import call_read_tool, create_api
from fly.cli.options import add_tool_options, create_parser, get_tool_arguments
from fly.cli.output import print_json_errors, print_result, print_screen
from fly.cli.text import get_terminal_width
from fly.core.errors import FlyError, create_argument_error
from fly.tools.operations import get_operation
lazy from fly.api import Fly, Result
lazy from fly.cli.history_csv import print_csv
lazy from fly.cli.lookups import Lookups
lazy from fly.cli.screens.operations import build_history, build_operation, get_reference

_TOOL = get_operation.tool
_PIPE_COLUMNS = ("at", "kind", "status", "amount_in", "asset_in", "amount_out", "asset_out", "tx_hash")
_MIN_PREFIX_LENGTH = 6


def run(argv: list[str]) -> int:
    parser = create_parser("history", COMMANDS["history"][1])
    add_tool_options(parser, _TOOL, excluded=["cursor"])
    output_format = parser.add_mutually_exclusive_group()
    output_format.add_argument("--json", action="store_true", help="print the tool's result as JSON, with all pages")
    output_format.add_argument("--csv", action="store_true", help="print UTF-8 CSV, the oldest first")
    return _print_history(parser.parse_args(argv))


@print_json_errors
def _print_history(options: Namespace) -> int:
    fly, reference = create_api(options), get_tool_arguments(options, _TOOL).get("id")
    result = _fetch_operation(fly, reference) if reference else _fetch_all_pages(fly)
    if options.csv:
        print_csv(fly, result, [result] if reference else result["operations"][::-1])
    elif reference or options.json or get_terminal_width():
        print_screen(options, result, build_operation if reference else build_history, Lookups(fly.app))
    else:
        rows = [{key: each.get(key) for key in _PIPE_COLUMNS} for each in result["operations"]]
        print_result(options, result | {"operations": rows})
    return 0


def _fetch_all_pages(fly: Fly) -> Result:
    result = call_read_tool(fly, _TOOL.name, {})
    while cursor := result.pop("next_cursor", None):
        page = call_read_tool(fly, _TOOL.name, {"cursor": cursor})
        result = page | {"operations": result["operations"] + page["operations"]}
    return result


def _fetch_operation(fly: Fly, reference: str) -> Result:
    """`reference` may also be a prefix, as the list shows it."""
    try:
        return call_read_tool(fly, _TOOL.name, {"id": reference})
    except FlyError as error:
        prefix = reference.strip().lower()
        if error.code != "unknown_operation" or len(prefix) < _MIN_PREFIX_LENGTH:
            raise
        matches = [each for each in _fetch_all_pages(fly)["operations"] if get_reference(each).startswith(prefix)]
        if not matches:
            raise
    if len(matches) > 1:
        raise create_argument_error("--id", f"is a prefix of {len(matches)} operations; --json prints their ids")
    return call_read_tool(fly, _TOOL.name, {"id": matches[0]["id"]})
