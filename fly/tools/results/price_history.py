"""A launch's candles and latest trades."""

from fractions import Fraction
from typing import Literal, NotRequired, TypedDict

from fly.amounts import Asset
from fly.analytics.candles import Candle, ListedTrade, PriceHistory
from fly.evm.hashing import to_checksum_address
from fly.launchpads.trades import PRICE_UNIT
from fly.launchpads.types import Phase
from fly.rules.intent import Launch
from fly.tools.results.common import ToolResult
from fly.tools.results.size import SIZE_BUDGET, measure_size
from fly.tools.results.summary import CoverageFields, format_price, serialize_coverage


class CandleRow(TypedDict):
    time: int
    open: str | None
    high: str | None
    low: str | None
    close: str | None
    volume: str


class TradeRow(TypedDict):
    time: int
    side: Literal["buy", "sell"]
    trader: str
    tokens: str
    amount: str
    price: str | None
    venue: Literal["curve", "pool"]
    tx_hash: str


class PriceHistoryResult(ToolResult):
    token: str
    launchpad: str
    state: Phase
    pair: str
    price: str | None
    interval_s: int
    candles: list[CandleRow]
    trades: list[TradeRow]
    trade_count: int
    covers: CoverageFields
    times_estimated: NotRequired[bool]


def serialize_price_history(history: PriceHistory) -> PriceHistoryResult:
    """The oldest trades are dropped until the result fits the size budget."""
    state, launch = history.state, history.state.launch
    result: PriceHistoryResult = {
        "token": to_checksum_address(launch.token),
        "launchpad": launch.launchpad,
        "state": state.phase,
        "pair": launch.pair.label,
        "price": format_price(state.price, launch.pair),
        "interval_s": history.interval_seconds,
        "candles": [_serialize_candle(candle, launch.pair) for candle in history.candles],
        "trades": [_serialize_trade(listed, launch) for listed in history.latest_trades],
        "trade_count": history.trade_count,
        "covers": serialize_coverage(history.coverage),
    }
    if history.has_estimated_times:
        result["times_estimated"] = True
    while result["trades"] and measure_size(result) > SIZE_BUDGET:
        result["trades"].pop()
    return result


def _serialize_candle(candle: Candle, pair: Asset) -> CandleRow:
    return {
        "time": candle.time,
        "open": _format_scaled_price(candle.open, pair),
        "high": _format_scaled_price(candle.high, pair),
        "low": _format_scaled_price(candle.low, pair),
        "close": _format_scaled_price(candle.close, pair),
        "volume": pair.format(candle.volume),
    }


def _serialize_trade(listed: ListedTrade, launch: Launch) -> TradeRow:
    trade = listed.trade
    return {
        "time": listed.time,
        "side": "buy" if trade.tokens > 0 else "sell",
        "trader": to_checksum_address(trade.trader),
        "tokens": Asset(launch.token).format(abs(trade.tokens)),
        "amount": launch.pair.format(trade.amount),
        "price": _format_scaled_price(trade.price_after, launch.pair),
        "venue": trade.venue,
        "tx_hash": trade.tx_hash,
    }


def _format_scaled_price(scaled_price: int, pair: Asset) -> str | None:
    return format_price(Fraction(scaled_price, PRICE_UNIT), pair)
