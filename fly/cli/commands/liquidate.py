"""`fly liquidate` starts a liquidation, runs its sales unless another process does, and waits for their outcome."""

import sys
import threading
import time
from argparse import Namespace
from contextlib import suppress
from functools import partial

from fly.cli import COMMANDS, EXIT_FAILED, EXIT_REFUSED, EXIT_UNKNOWN_STATUS, prompts
from fly.cli.commands.read import create_api
from fly.cli.commands.send import TerminalRequestContext, add_send_options
from fly.cli.options import configure_tool_parser, create_parser, get_tool_arguments
from fly.cli.output import print_json_errors, print_screen, render_screen
from fly.core.errors import FlyError
from fly.core.redact import log_warning
from fly.core.request_context import RequestContext
from fly.tools.strategies import list_strategies, prepare_strategy
lazy from fly.api import Fly, Result
lazy from fly.app import App
lazy from fly.cli.lookups import Lookups
lazy from fly.cli.screens.liquidation import build_liquidation_outcome, build_liquidation_plan

_POLL_SECONDS = 0.1
# A failed sale is retried at once and a second later, so it is reported only if it stays blocked for this long.
_BLOCKED_SECONDS = 4
_STALLED_SECONDS, _DELIVERY_SECONDS = 60, 3


def run(argv: list[str]) -> int:
    parser = create_parser("liquidate", COMMANDS["liquidate"][1], with_settings=False)
    configure_tool_parser(parser, prepare_strategy.tool._replace(properties={}, required=()))
    return _liquidate(add_send_options(parser).parse_args(argv))


@print_json_errors
def _liquidate(options: Namespace) -> int:
    fly = create_api(options)
    lookups = Lookups(fly.app)
    if reason := fly.app.settings.why_no_writes:
        raise FlyError("writes_off", f"Nothing can be sold: {reason}.", verdict="reject")
    # `dispatch`, since the command needs no FLY_ALLOW_STRATEGIES, without which `call` refuses these tools.
    with RequestContext():
        plan = fly.dispatch(prepare_strategy.name, {"kind": "liquidate"})
    if "prepared_id" not in plan:
        print_screen(options, plan, build_liquidation_plan, lookups)
        return 0 if plan.get("nothing_to_liquidate") else EXIT_REFUSED
    log_warning(render_screen(plan, build_liquidation_plan, lookups, sys.stderr) + "\n")
    prompt_prefix = "PAPER: " if plan.get("paper") else ""
    if not (options.yes or prompts.request_confirmation(f"{prompt_prefix}Liquidate?")):
        raise FlyError("declined", "Nothing was sold or cancelled.")
    with TerminalRequestContext(prompt_prefix):
        arguments = get_tool_arguments(options, options.send_tool) | {"prepared_id": plan["prepared_id"]}
        activation = fly.call(options.send_tool.name, arguments)
    outcome = _run_sales(fly, activation)
    print_screen(options, outcome, build_liquidation_outcome, lookups)
    if outcome["status"] == "unknown":
        return EXIT_UNKNOWN_STATUS
    return EXIT_FAILED if outcome["status"] == "incomplete" else 0


def _run_sales(fly: Fly, activation: Result) -> Result:
    app, liquidation_id = fly.app, activation["strategy_id"]
    # No other process would run what is left of these.
    ends_with_command = app.settings.dry_run or not app.wallet.policy.allow_strategies
    try:
        app.scheduler.run_exits(threading.Event(), partial(_wait_for_sales, app, liquidation_id))
        return _build_outcome(fly, activation, ends_with_command)
    except KeyboardInterrupt:
        advice = "is cancelled" if ends_with_command else f"stays active until `fly strategies cancel {liquidation_id}`"
        log_warning(f"\nfly: Interrupted. The liquidation {advice}; `fly history` shows what was sold.")
        raise
    finally:
        with suppress(FlyError):
            if ends_with_command:
                record = app.strategies.get_strategy(liquidation_id)
                app.event_log.end_strategy(record, "cancelled", "`fly liquidate` ended before every token was sold.")
            _deliver_notifications(app)


def _deliver_notifications(app: App) -> None:
    """No other process may be running to deliver them. What is left stays in the outbox."""
    deadline = time.monotonic() + _DELIVERY_SECONDS
    while not app.outbox.is_empty() and time.monotonic() < deadline:
        app.outbox.deliver_due()
        time.sleep(_POLL_SECONDS)


def _wait_for_sales(app: App, liquidation_id: str) -> None:
    """Returns once each sale has ended or stays blocked."""
    record, last_progress, changed_at = app.strategies.get_strategy(liquidation_id), None, 0.0
    while True:
        progress = [(each.status, each.amount_in) for each in app.strategies.list_sale_outcomes(record)]
        if progress != last_progress:
            last_progress, changed_at = progress, time.monotonic()
        statuses = {status for status, _ in progress}
        timeout = _STALLED_SECONDS if "selling" in statuses else _BLOCKED_SECONDS if "blocked" in statuses else 0
        if time.monotonic() - changed_at >= timeout:
            return
        time.sleep(_POLL_SECONDS)


def _build_outcome(fly: Fly, activation: Result, ends_with_command: bool) -> Result:
    liquidation_id, warnings = activation["strategy_id"], list(activation.get("warnings", ()))
    with RequestContext():
        page = fly.dispatch(list_strategies.name, {"id": liquidation_id})
    (row,) = page.pop("strategies")
    statuses, status = {sale["status"] for sale in row["sales"]}, activation["status"]
    if statuses & {"blocked", "selling", "not_sold"}:
        status = "unknown" if fly.app.wallet.ledger.list_pending_transactions() else "incomplete"
    if row["state"] == "active" and ends_with_command:
        warnings.append("The unsold tokens are not retried. Run `fly liquidate` again once they can be sold.")
    elif row["state"] == "active":
        warnings.append(
            f"Any process that runs exits retries the unsold tokens until `fly strategies cancel {liquidation_id}`."
        )
    replayed = {"replayed": True} if activation.get("replayed") else {}
    outcome = {"status": status, "strategy_id": liquidation_id, "summary": row["summary"], "sales": row["sales"]}
    return outcome | replayed | {"warnings": warnings} | page
