"""`fly paper`: shows or resets the paper wallet. It uses no key and no node, and works without FLY_PAPER."""

import os
from argparse import Namespace
from typing import Any

from fly.cli import COMMANDS
from fly.cli.options import create_parser, find_settings_file
from fly.cli.output import print_json_errors, print_result
from fly.deployment import Deployment
from fly.paper.store import PaperStore, open_paper_database
from fly.settings import read_deployment
from fly.settings.paper import PAPER_EXAMPLE, read_paper_balances
from fly.settings.source import SettingsSource, create_setting_error
from fly.settings.state_dir import resolve_state_dir
from fly.strategies.store import StrategyStore


def run(argv: list[str]) -> int:
    parser = create_parser("paper", COMMANDS["paper"][1])
    parser.add_argument(
        "action", nargs="?", choices=["reset"], help="delete the paper trades and strategies, and restore the balances"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return _run_action(parser.parse_args(argv))


@print_json_errors
def _run_action(options: Namespace) -> int:
    source = SettingsSource(os.environ, find_settings_file(options))
    source.remove_key_settings()
    state_dir, deployment = resolve_state_dir(source), read_deployment(source)
    store = PaperStore(open_paper_database(state_dir, deployment.chain_id), read_paper_balances(source, deployment))
    if "FLY_PAPER" not in source and not store.database.exists():
        raise create_setting_error("FLY_PAPER", f"is not set, and there is no paper ledger. Try {PAPER_EXAMPLE}")
    if options.action == "reset":
        store.reset_ledger()
    result = _serialize_wallet(store, deployment)
    if options.action == "reset":
        result["message"] = "The paper wallet starts again from FLY_PAPER, with no trades and no strategies."
    elif notice := store.describe_changed_setting():
        result["warnings"] = [notice]
    print_result(options, result)
    return 0


def _serialize_wallet(store: PaperStore, deployment: Deployment) -> dict[str, Any]:
    state = store.load_state()
    assets = map(deployment.get_asset, state.starting_balances | state.balances)
    live_counts = StrategyStore(store.database).count_live() if store.database.exists() else []
    return {
        "paper": True,
        "balances": [
            {
                "asset": asset.label,
                "amount": asset.format(state.get_balance(asset.address)),
                "starting_amount": asset.format(state.starting_balances.get(asset.address, 0)),
            }
            for asset in assets
        ],
        "live_strategy_count": sum(each.strategy_count for each in live_counts),
    }
