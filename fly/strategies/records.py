"""Creates a strategy's stored record, and derives from a record what the running settings decide."""

import json
import os
import time
from collections.abc import Mapping
from typing import Any

from fly.strategies.base import Progress
from fly.strategies.kinds.exit import ExitStrategy
from fly.trading.account import Account
from fly.trading.hot_wallet import HotWallet
from fly.wallet.strategy_records import StrategyRecord


def create_record(wallet: HotWallet, kind: str, terms: Mapping[str, Any]) -> StrategyRecord:
    return StrategyRecord(
        id=f"s-{os.urandom(5).hex()}",
        prepared_id="",
        kind=kind,
        terms=normalize_terms(terms),
        dry_run=wallet.settings.dry_run,
        session=wallet.session,
        created_at=time.time(),
    )


def normalize_terms(terms: Mapping[str, Any]) -> dict[str, Any]:
    """As they will be read back."""
    return dict(json.loads(json.dumps(terms)))


def add_running_policies(wallet: HotWallet, record: StrategyRecord) -> StrategyRecord:
    return record._replace(policies=[policy.to_record() for policy in wallet.settings.effective_policy.policies])


def estimate_exit_gas(wallet: HotWallet, account: Account, strategy: ExitStrategy, progress: Progress) -> int:
    per_tx_cap, _ = wallet.settings.effective_policy.get_caps(strategy.token)
    return strategy.estimate_gas(progress, per_tx_cap, account.sale_gas)
