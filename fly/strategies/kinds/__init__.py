"""The kinds of strategy, and the stored form of their terms."""

from collections.abc import Callable, Mapping
from typing import Any

from fly.core.records import StoredKeys, decode_record, encode_record
from fly.strategies.base import Strategy
from fly.strategies.kinds import dca, exit, limit, liquidation_sale, rebalance
lazy from fly.wallet.strategy_records import StrategyRecord

# It has no terms to decode and makes no trade: each of its sales is a record of kind exit.
LIQUIDATE = "liquidate"
_SALE_KEY = liquidation_sale.STORED_KEYS["asset_out"]
_KINDS: dict[str, tuple[Callable[..., Strategy], StoredKeys]] = {
    "exit": (exit.ExitStrategy, exit.STORED_KEYS),
    "limit": (limit.LimitOrderStrategy, limit.STORED_KEYS),
    "dca": (dca.DcaStrategy, dca.STORED_KEYS),
    "rebalance": (rebalance.RebalanceStrategy, rebalance.STORED_KEYS),
}


def encode_terms(kind: str, strategy: Strategy) -> dict[str, Any]:
    is_sale = isinstance(strategy, liquidation_sale.LiquidationSale)
    return encode_record(strategy, liquidation_sale.STORED_KEYS if is_sale else _KINDS[kind][1])


def decode_terms(kind: str, terms: Mapping[str, Any]) -> Strategy:
    if _SALE_KEY in terms:
        return decode_record(liquidation_sale.LiquidationSale, liquidation_sale.STORED_KEYS, terms)
    return decode_record(*_KINDS[kind], terms)


def is_liquidation_sale(record: StrategyRecord) -> bool:
    return _SALE_KEY in record.terms


def decode_exit(terms: Mapping[str, Any]) -> exit.ExitStrategy:
    """For an exit with rules."""
    return decode_record(exit.ExitStrategy, exit.STORED_KEYS, terms)
