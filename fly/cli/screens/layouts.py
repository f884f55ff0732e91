"""The layout of each tool that neither plans nor sends."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from fly.cli.screens import info, inspection, launches, plans, portfolio, strategies
from fly.cli.screens.screen import Layout

_LAYOUTS: dict[str, Layout] = {
    "fly_info": info.build_info,
    "fly_terms": info.build_terms,
    "fly_market_stats": launches.build_market_stats,
    "fly_get_launch": launches.build_launch,
    "fly_inspect_launch": inspection.build_inspection,
    "fly_quote_trade": plans.build_quote,
    "fly_quote_swap": plans.build_quote,
    "fly_balances": portfolio.build_balances,
    "fly_positions": portfolio.build_positions,
    "fly_wallet_report": portfolio.build_wallet_report,
    "fly_claimable_fees": portfolio.build_fees,
    "fly_stop_strategy": strategies.build_strategy_change,
}


def select_layout(tool_name: str, arguments: Mapping[str, Any]) -> Layout:
    """A tool without a layout has every key printed as it is."""
    if tool_name == "fly_list_launches":
        return partial(launches.build_launch_list, filters=arguments.get("filters", ()))
    if tool_name == "fly_list_strategies":
        return strategies.build_strategy_details if "id" in arguments else strategies.build_strategy_list
    return _LAYOUTS.get(tool_name, lambda _: None)
