"""The tools for standing orders."""

from typing import Unpack
lazy import json

from fly.tools.definition import define_tool
from fly.tools.requirements import check_strategies, check_strategy_management
from fly.tools.schema import (
    CURSOR,
    EXIT_RULES,
    TOKEN,
    array_schema,
    enum_schema,
    integer_schema,
    nonzero_schema,
    string_schema,
)
lazy from fly.app import App
lazy from fly.core.errors import create_argument_error
lazy from fly.tools.arguments import StrategyArguments, parse_offset
lazy from fly.tools.results.liquidation import LiquidationPlanResult, serialize_liquidation_plan, serialize_outcomes
lazy from fly.tools.results.size import take_fitting_rows
lazy from fly.tools.results.strategy import (
    StopResult,
    StrategyPage,
    StrategyPlan,
    StrategyRow,
    serialize_prepared_strategy,
    serialize_strategy,
)
lazy from fly.wallet.strategy_records import StrategyRecord

_PAGE_SIZE, _MAX_PAGE_CHARACTERS = 20, 8500
_LIST_EVENT_COUNT, _DETAIL_EVENT_COUNT = 2, 15


@define_tool(
    "fly_prepare_strategy",
    "Plans a standing order, which fly_send_prepared activates. exit: token and any exit rules, for what Fly "
    "bought; exits add up. limit: token, side, amount, price or a market cap, expires?. "
    "dca: token, amount, interval, runs. Exit rules on a buy cover each fill. "
    "rebalance: targets, drift_pct?, interval?, runs?. liquidate: cancels buying and sells all that Fly bought.",
    {
        "kind": enum_schema("exit", "limit", "dca", "rebalance", "liquidate"),
        "token": TOKEN,
        **EXIT_RULES,
        "side": enum_schema("buy", "sell"),
        "amount": nonzero_schema("Each trade's input, in whole units"),
        "price": nonzero_schema('Of one token in its pair, after all fees; or from now, like "-20%"'),
        "market_cap": nonzero_schema("In the pair"),
        "market_cap_usdg": nonzero_schema(),
        "expires": nonzero_schema('Like "7d"'),
        "interval": nonzero_schema('Like "1h"'),
        "runs": integer_schema(1, 1000, "Maximum trades", "the number of trades, each of which spends funds"),
        "targets": array_schema(6, 'Weights, like ["ETH=60","USDG=40"]; tokens by address'),
        "drift_pct": integer_schema(1, 50, "Default 5", "in percentage points, and the default is 5"),
        "resume": string_schema("Id of a paused strategy, with no other terms"),
        "replace": string_schema("Id of an exit; the given rules replace all of its own"),
    },
    ("kind",),
    requires=check_strategies,
    is_plan=True,
)
def prepare_strategy(
    app: App,
    /,
    kind: str,
    resume: str | None = None,
    replace: str | None = None,
    **arguments: Unpack[StrategyArguments],
) -> StrategyPlan | LiquidationPlanResult:
    """A plan for a standing order. Each kind takes its own of `arguments`."""
    if kind == "liquidate":
        return _prepare_liquidation(app, {**arguments, "resume": resume, "replace": replace})
    if replace is not None:
        if kind != "exit" or resume is not None:
            raise create_argument_error("replace", "takes kind exit, and no resume")
        prepared = app.activator.prepare_change(app.strategies.get_strategy(replace), arguments)
    elif resume is None:
        prepared = app.activator.prepare_new(kind, arguments)
    else:
        prepared = app.activator.prepare_resume(kind, app.strategies.get_strategy(resume), arguments)
    result = serialize_prepared_strategy(prepared)
    if prepared.verdict.needs:
        prepared_id = prepared.record.prepared_id
        result["next"] = app.approvals.file_message_request(prepared_id, prepared.summary, prepared.verdict)
    return result


@define_tool(
    "fly_list_strategies",
    "Standing orders, their state and recent legs.",
    {"id": string_schema(), "cursor": CURSOR},
    requires=check_strategy_management,
    reads_positions=True,
)
def list_strategies(app: App, id: str | None = None, cursor: str | None = None) -> StrategyPage:
    """The live strategies first, each with its latest legs; or one, with more of them."""
    if id is not None:
        row = _build_row(app, record := app.strategies.get_strategy(id), _DETAIL_EVENT_COUNT)
        if record.kind == "liquidate":
            sales = serialize_outcomes(app.strategies.list_sale_outcomes(record))
            row["sales"] = sales if app.wallet.caller == "terminal" else take_fitting_rows(row, sales)
        return {"strategies": [row]}
    offset, rows = parse_offset(cursor), []
    for record in app.strategies.store.list_page(_PAGE_SIZE + 1, offset):
        rows.append(_build_row(app, record, _LIST_EVENT_COUNT))
        if len(rows) > _PAGE_SIZE or len(json.dumps(rows)) > _MAX_PAGE_CHARACTERS:
            return {"strategies": rows[:-1], "next_cursor": str(offset + len(rows) - 1)}
    return {"strategies": rows}


@define_tool(
    "fly_stop_strategy",
    "Pauses (the default) or cancels a standing order. Stopping an exit leaves its position uncovered.",
    {"id": string_schema(), "action": enum_schema("pause", "cancel")},
    ("id",),
    requires=check_strategy_management,
    destructive=True,
)
def stop_strategy(app: App, id: str, action: str = "pause") -> StopResult:
    """No leg is signed after this returns. One that was already signed may still be mined."""
    record, state = app.strategies.get_strategy(id), "paused" if action == "pause" else "cancelled"
    stopped = app.strategies.stop_strategy(record, action, state)
    row = serialize_strategy(app.strategies.summarize_strategy(stopped or record))
    if stopped is None:
        warning = f"FLY_DRY_RUN is on and this strategy is live, so it was not {state}."
        return {"status": "dry_run", **row, "warnings": [warning]}
    return {**row, "warnings": ["Its position is now uncovered."] if stopped.is_exit and stopped.state == state else []}


def _prepare_liquidation(app: App, arguments: dict[str, object]) -> LiquidationPlanResult:
    if name := next((name for name, value in arguments.items() if value is not None), None):
        raise create_argument_error(name, "is not for kind liquidate, which sells every position and takes no terms")
    plan = app.liquidator.prepare_liquidation()
    result = serialize_liquidation_plan(plan, app.deployment, is_size_limited=app.wallet.caller != "terminal")
    if plan.verdict.needs and "prepared_id" in result:
        result["next"] = app.approvals.file_message_request(plan.prepared_id, plan.summary, plan.verdict)
    return result


def _build_row(app: App, record: StrategyRecord, event_count: int) -> StrategyRow:
    row = serialize_strategy(app.strategies.summarize_strategy(record))
    row["legs"] = app.strategies.store.list_events(record.id, event_count)
    return row
