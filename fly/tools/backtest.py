"""The tool that tests an idea on past launches."""

from typing import Unpack

from fly.mcp.tool import Schema
from fly.tools.definition import define_tool
from fly.tools.schema import EXIT_RULES, array_schema, nonzero_schema, string_schema
lazy from fly.app import App
lazy from fly.backtest.request import parse_request
lazy from fly.tools.arguments import BacktestArguments
lazy from fly.tools.results.backtest import BacktestResult, serialize_backtest


def _remove_description(name: str) -> Schema:
    """For a rule whose name explains it."""
    schema = Schema({key: value for key, value in EXIT_RULES[name].items() if key != "description"})
    vars(schema).update(vars(EXIT_RULES[name]))
    return schema


@define_tool(
    "fly_backtest",
    "Simulates buying each past launch that met filters, and selling by exit rules.",
    {
        "amount": string_schema("Of each buy"),
        "asset": string_schema("The pair; default ETH"),
        "filters": array_schema(20, "As in fly_list_launches"),
        "window": nonzero_schema("Default 24h"),
        "entry_after": string_schema("Age at the decision; default 5s"),
        "delay": string_schema("To each fill; default 1s"),
        **EXIT_RULES,
        **{name: _remove_description(name) for name in ("stop_loss_pct", "trailing_pct", "recover_stake_pct")},
        "take_profit": array_schema(10, '"gain%:share%", like ["50:25","200"]'),
        "max_hold": nonzero_schema("Default 1h"),
    },
    ("amount",),
)
def run_backtest(app: App, /, amount: str, **arguments: Unpack[BacktestArguments]) -> BacktestResult:
    """The returns of one simulated buy of each launch that met `filters`, against those of buying every launch."""
    return serialize_backtest(app.backtests.run_backtest(parse_request(app.resolver, {"amount": amount, **arguments})))
