"""Fly for programs: one method for each tool, on the same code and under the same limits as the server."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, Concatenate, cast
lazy from difflib import get_close_matches

from fly.app import App
from fly.core.errors import FlyError
from fly.core.redact import redact_json
from fly.core.request_context import RequestContext, has_current_request
from fly.core.sanitize import add_untrusted_note
from fly.mcp.tool import Tool
from fly.mcp.validation import validate_arguments
from fly.settings import Settings, load_settings
from fly.tools import (
    DEFINITIONS,
    describe_disabled_tools,
    launches,
    list_enabled_tools,
    metadata,
    operations,
    portfolio,
    session,
    strategies,
    trade,
)
from fly.tools import backtest as backtest_tools
from fly.tools import info as info_tools
from fly.tools import watch as watch_tools
from fly.tools.definition import ToolDefinition
from fly.tools.dispatch import run_handler, run_tool, serialize_paper_fields
lazy from fly.execution.unsigned import UnsignedTransactions
lazy from fly.tools.external import check_transactions, send_transactions
lazy from fly.tools.results.operation import OperationResult
lazy from fly.tools.results.plan import CheckResult

__all__ = ["Fly", "FlyError", "Result", "load_settings"]

Result = dict[str, Any]


def _create_method[**P, R](definition: ToolDefinition[P, R]) -> Callable[Concatenate[Fly, P], R]:
    code, name = definition.handler.__code__, definition.name.removeprefix("fly_")

    @wraps(definition.handler)
    def method(fly: Fly, /, *args: P.args, **kwargs: P.kwargs) -> R:
        positional = dict(zip(code.co_varnames[1 : code.co_argcount], args, strict=False))
        if len(positional) < len(args) or positional.keys() & kwargs.keys():
            raise TypeError(f"{name}() got too many arguments, or one of them twice")
        return cast("R", fly.call(definition.name, positional | kwargs))

    method.__name__, method.__qualname__ = name, f"Fly.{name}"
    return method


def _run_in_request[R](work: Callable[[], R]) -> R:
    if has_current_request():
        return cast("R", add_untrusted_note(redact_json(work())))
    with RequestContext() as request:
        try:
            result = _run_in_request(work)
        except FlyError:
            request.mark_delivered()  # an error can report an earlier operation too
            raise
    request.mark_delivered()
    return result


class Fly:
    """Methods return what the tool of the same name returns, and raise FlyError where it gives an error."""

    info = _create_method(info_tools.get_info)
    terms = _create_method(info_tools.get_terms)
    list_launches = _create_method(launches.list_launches)
    market_stats = _create_method(launches.get_market_stats)
    get_launch = _create_method(launches.get_launch)
    inspect_launch = _create_method(launches.inspect_launch)
    price_history = _create_method(launches.get_price_history)
    backtest = _create_method(backtest_tools.run_backtest)
    watch = _create_method(watch_tools.watch_events)
    set_alert = _create_method(watch_tools.set_alert)
    positions = _create_method(portfolio.list_positions)
    wallet_report = _create_method(portfolio.get_wallet_report)
    balances = _create_method(portfolio.list_balances)
    claimable_fees = _create_method(portfolio.list_claimable_fees)
    quote_trade = _create_method(trade.quote_trade)
    quote_swap = _create_method(trade.quote_swap)
    prepare_trade = _create_method(trade.prepare_trade)
    prepare_swap = _create_method(trade.prepare_swap)
    prepare_launch = _create_method(trade.prepare_launch)
    prepare_claim = _create_method(trade.prepare_claim)
    prepare_graduation = _create_method(trade.prepare_graduation)
    prepare_transfer = _create_method(trade.prepare_transfer)
    send_prepared = _create_method(operations.send_prepared)
    get_operation = _create_method(operations.get_operation)
    prepare_details = _create_method(metadata.prepare_details)
    save_details = _create_method(metadata.save_details)
    prepare_strategy = _create_method(strategies.prepare_strategy)
    list_strategies = _create_method(strategies.list_strategies)
    stop_strategy = _create_method(strategies.stop_strategy)
    session_status = _create_method(session.get_session_status)

    def __init__(self, settings: Settings | None = None, caller: str = "program") -> None:
        """Without `settings` they are read from the environment. An undelivered result is kept for its `caller`."""
        self.app = App.from_settings(settings or load_settings(), caller)
        self._tools = {tool.name: tool for tool in list_enabled_tools(self.app.settings, caller == "terminal")}
        self._disabled_tools = describe_disabled_tools(self.app.settings, caller == "terminal")

    def call(self, name: str, arguments: Mapping[str, Any]) -> Result:
        """Calls a tool by its name. Inside a `RequestContext` of your own, call `mark_delivered` after showing it."""
        try:
            validated = validate_arguments(self._get_tool(name), dict(arguments))
        except FlyError as error:
            error.details |= serialize_paper_fields(self.app)
            raise
        return _run_in_request(lambda: self.dispatch(name, validated))

    def _get_tool(self, name: str) -> Tool:
        if name not in self._tools:
            # The message does not repeat `name`, which may be any text.
            matches = get_close_matches(name[:40], DEFINITIONS, 1, 0.75)
            unknown = "Unknown tool." + "".join(f" Did you mean {match}?" for match in matches)
            raise FlyError("unknown_tool", self._disabled_tools.get(name, unknown))
        return self._tools[name]

    def check(self, transactions: UnsignedTransactions) -> CheckResult:
        """The limits' verdict on one unsigned transaction or a batch. Nothing is signed."""
        return _run_in_request(partial(run_handler, self.app, partial(check_transactions, self.app, transactions)))

    def sign_and_send(self, transactions: UnsignedTransactions, op_id: str | None = None) -> OperationResult:
        """The same verdict and, where it is `sign`, the send, through the same signer."""
        return _run_in_request(
            partial(run_handler, self.app, partial(send_transactions, self.app, transactions, op_id))
        )

    def dispatch(self, name: str, validated: Mapping[str, Any]) -> Result:
        """For a caller that has itself validated the name and the arguments against the listed tools."""
        return run_tool(self.app, DEFINITIONS[name], validated)
