"""The commands that send: prepare, print the plan, prompt, and send through the same signer as an agent."""

import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from functools import partial
from hashlib import sha256

from fly.cli import EXIT_FAILED, EXIT_REFUSED, EXIT_UNKNOWN_STATUS, prompts
from fly.cli.commands.read import call_read_tool, create_api
from fly.cli.options import add_tool_options, create_tool_parser, get_tool_arguments
from fly.cli.output import print_json_errors, print_screen, render_screen
from fly.core.errors import FlyError
from fly.core.redact import log_warning
from fly.core.request_context import RequestContext
from fly.mcp.tool import Tool
from fly.tools import metadata, operations, trade
lazy from fly.api import Fly, Result
lazy from fly.cli.lookups import Lookups
lazy from fly.cli.screens.operations import build_outcome
lazy from fly.cli.screens.plans import build_plan
lazy from fly.trading.ledger_queries import get_command, set_command

_SEND_TOOL = operations.send_prepared.tool
_AGENT_ONLY_KEYS = ("prepared_id", "expires_in_s")


class TerminalRequestContext(RequestContext):
    def __init__(self, prompt_prefix: str = "") -> None:
        super().__init__()
        self._prompt_prefix = prompt_prefix

    def request_confirmation(self, subject: str, message: str, word: str) -> bool | None:
        """A pipe could be a script or an agent, so only a TTY counts as the user."""
        if not sys.stdin.isatty():
            return None
        prompted_at = time.monotonic()
        prompts.print_message(message)
        answer = prompts.read_answer(f"{self._prompt_prefix}Type {word} to approve:")
        self._deadline += time.monotonic() - prompted_at  # time at the prompt does not count towards the timeout
        return answer.lower() == word


def add_send_options(parser: ArgumentParser, send_tool: Tool = _SEND_TOOL) -> ArgumentParser:
    parser.set_defaults(send_tool=send_tool)
    add_tool_options(parser, send_tool, excluded=send_tool.required)
    parser.add_argument(
        "--yes", "-y", action="store_true", help="skip the confirmation prompt, but not FLY_CONFIRM_ABOVE"
    )
    return parser


@print_json_errors
def prepare_and_send(options: Namespace) -> int:
    fly = create_api(options)
    lookups = Lookups(fly.app)
    # Checked before planning, which a mined operation can make fail: the tokens are sold, or the cap is used.
    with RequestContext() as request:
        if mined := _find_mined_operation(fly, options):
            if print_screen(options, mined | {"replayed": True}, build_outcome, lookups):
                request.mark_delivered()
            return 0
    plan = call_read_tool(fly, options.tool.name, get_tool_arguments(options))
    if "verdict" not in plan:  # there is nothing to do, such as no fees to claim
        print_screen(options, plan, build_plan, lookups)
        return 0
    if refusal := _get_refusal_reason(fly, options.send_tool, plan):
        print_screen(options, plan, partial(build_plan, refusal=refusal), lookups, _AGENT_ONLY_KEYS)
        prompts.print_message(f"fly: Nothing was sent: {refusal}")
        return EXIT_REFUSED
    # On stderr with the prompt, so that stdout holds only the outcome.
    plan_lookups = Lookups(fly.app, fetches_names=False) if options.yes else lookups
    log_warning(render_screen(plan, build_plan, plan_lookups, sys.stderr) + "\n")
    prompt_prefix = "PAPER: " if plan.get("paper") else ""
    if not (options.yes or prompts.request_confirmation(f"{prompt_prefix}Send it?")):
        raise FlyError("declined", "Nothing was sent.")
    if _get_op_id(options):
        set_command(fly.app.wallet.ledger, plan["prepared_id"], _compute_command_digest(options))
    with TerminalRequestContext(prompt_prefix) as request:
        return _send_prepared(fly, options, plan["prepared_id"], request, lookups)


def _get_op_id(options: Namespace) -> str | None:
    return get_tool_arguments(options, options.send_tool).get("op_id")


def _compute_command_digest(options: Namespace) -> str:
    return sha256(ascii((options.tool.name, sorted(get_tool_arguments(options).items()))).encode()).hexdigest()


def _find_mined_operation(fly: Fly, options: Namespace) -> Result | None:
    """Only for an identical command. Any other proceeds to the send, which distinguishes a retry from a conflict."""
    if op_id := _get_op_id(options):
        with suppress(FlyError):
            operation = fly.call(operations.get_operation.name, {"id": op_id})
            command = get_command(fly.app.wallet.ledger, operation["id"])
            if operation["status"] == "ok" and command == _compute_command_digest(options):
                return operation
    return None


def _get_refusal_reason(fly: Fly, send_tool: Tool, plan: Result) -> str | None:
    reason = fly.app.settings.why_no_writes
    if reason and send_tool == _SEND_TOOL:
        return f"{reason}."
    return " ".join(plan["reasons"]) if plan["verdict"] == "reject" else None


def _send_prepared(fly: Fly, options: Namespace, prepared_id: str, request: RequestContext, lookups: Lookups) -> int:
    try:
        result = fly.call(
            options.send_tool.name, get_tool_arguments(options, options.send_tool) | {"prepared_id": prepared_id}
        )
    except KeyboardInterrupt:
        log_warning("\nfly: Interrupted. It may have been sent; check `fly history` before you try again.")
        raise
    except FlyError as error:
        if "tx_hash" in error.details and not options.json:  # --json prints these facts with the error
            print_screen(options, error.details | {"funds_moved": error.funds_moved}, build_outcome, lookups)
        raise
    if print_screen(options, result, build_outcome, lookups):
        request.mark_delivered()
    if result.get("funds_moved") == "unknown":
        return EXIT_UNKNOWN_STATUS
    # With a notice, the result describes an earlier operation and not the requested one.
    return 0 if result["status"] in ("ok", "dry_run") and "notice" not in result else EXIT_FAILED


def _run_tool_command(command: str, tool: Tool, argv: list[str], send_tool: Tool = _SEND_TOOL, **fixed: str) -> int:
    return prepare_and_send(add_send_options(create_tool_parser(command, tool, **fixed), send_tool).parse_args(argv))


run_buy = partial(_run_tool_command, "buy", trade.prepare_trade.extended_tool, side="buy")
run_sell = partial(_run_tool_command, "sell", trade.prepare_trade.tool, side="sell")
run_swap = partial(_run_tool_command, "swap", trade.prepare_swap.tool)
run_launch = partial(_run_tool_command, "launch", trade.prepare_launch.tool)
run_graduate = partial(_run_tool_command, "graduate", trade.prepare_graduation.tool)
run_claim = partial(_run_tool_command, "claim", trade.prepare_claim.tool)
run_transfer = partial(_run_tool_command, "transfer", trade.prepare_transfer.tool)
run_details = partial(_run_tool_command, "details", metadata.prepare_details.tool, send_tool=metadata.save_details.tool)
