"""Plans a liquidation: the tokens that it sells, the strategies that it cancels, and the text that is approved."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from fly.amounts import Asset, format_amount, subtract_bps_floor
from fly.evm.hashing import to_checksum_address
from fly.rules.evaluate import SIGN, Verdict
from fly.strategies.background import BackgroundLauncher
from fly.strategies.liquidation.holdings import Holding, fetch_holdings, list_unsettled_buys, load_positions
from fly.strategies.market_data import LiveMarket
from fly.strategies.store import StrategyStore
from fly.trading.plans import create_prepared_id
from fly.trading.positions import Position
from fly.wallet.strategy_records import LIVE_STATES, StrategyRecord

# The summary shows every token, and must fit in one result.
MAX_TOKEN_COUNT = 80
_MAX_ID_LENGTH = 800
_MAX_LISTED_STRATEGIES = 10
DUST = "It is worth too little to sell."
_OVER_LIMIT = f"A liquidation sells at most {MAX_TOKEN_COUNT} tokens. Liquidate again."


class LiquidationPlan(NamedTuple):
    prepared_id: str
    summary: str
    holdings: list[Holding]  # in the order of their sales
    positions: dict[str, Position]  # the open ones, by token
    excluded: dict[str, str]  # by token: why it is not sold
    buyer_tokens: list[str]  # of which a cancelled strategy may buy more before the liquidation starts
    cancelled_ids: list[str]
    warnings: list[str]
    verdict: Verdict = SIGN


class LiquidationPlanner:
    def __init__(self, market: LiveMarket, background: BackgroundLauncher) -> None:
        self._market = market
        self._wallet = market.wallet
        self._background = background
        self._store = StrategyStore(market.wallet.ledger.database)

    def plan_liquidation(self) -> LiquidationPlan:
        wallet, slippage_bps = self._wallet, self._wallet.policy.max_slippage_bps
        positions = load_positions(wallet)
        found = [holding for holding in fetch_holdings(self._market, positions) if holding.amount]
        excluded = {
            each.asset.address: DUST
            for each in found
            if each.amount_out is not None and not subtract_bps_floor(each.amount_out, slippage_bps)
        }
        # Tokens with exits go first, since each sale frees the gas that its exits have reserved.
        holdings = sorted(
            (each for each in found if each.asset.address not in excluded),
            key=lambda each: (bool(each.blocking_reason), not wallet.list_exits(each.asset.address)),
        )
        excluded |= {each.asset.address: _OVER_LIMIT for each in holdings[MAX_TOKEN_COUNT:]}
        holdings = holdings[:MAX_TOKEN_COUNT]
        cancelled = self.list_cancelled_strategies([each.asset.address for each in holdings])
        buyer_tokens = list(dict.fromkeys(self._list_buyer_tokens(cancelled)))[:_MAX_LISTED_STRATEGIES]
        prepared_id, cancelled_ids = wallet.id_prefix + _format_prepared_id(holdings), [each.id for each in cancelled]
        plan = LiquidationPlan(prepared_id, "", holdings, positions, excluded, buyer_tokens, cancelled_ids, [])
        return plan._replace(summary=_describe_plan(plan, slippage_bps), warnings=list(self._list_warnings(plan)))

    def list_cancelled_strategies(self, tokens: Collection[str]) -> list[StrategyRecord]:
        """Those that buy, paused ones too, and the limit orders that would sell any of `tokens`."""
        return [
            record
            for record in self._store.list_for_session(self._wallet.session)
            if record.partition == self._wallet.partition and record.state in (*LIVE_STATES, "paused")
            if record.kind in ("dca", "rebalance")
            or (record.kind == "limit" and (record.buys_token(record.token) or record.token in tokens))
        ]

    def _list_buyer_tokens(self, strategies: list[StrategyRecord]) -> Iterator[str]:
        """The launches that the active ones buy. A rebalance's listed assets have caps, so they are kept."""
        for record in strategies:
            for token in record.terms.get("weights", [record.token]):
                if record.state == "active" and record.buys_token(token) and not self._market.is_listed(token):
                    yield token

    def _list_warnings(self, plan: LiquidationPlan) -> Iterator[str]:
        settings, session = self._wallet.settings, self._wallet.session
        if settings.dry_run:
            yield "FLY_DRY_RUN is on: this only logs the sales, and cancels no live strategy."
        if blocked := [each for each in plan.holdings if each.blocking_reason]:
            first = f"{blocked[0].asset.label}: {blocked[0].blocking_reason}"
            yield f"{len(blocked)} of these tokens cannot be sold now, and the others do not wait for them. {first}"
        for reason, count in Counter(plan.excluded.values()).items():
            yield f"It leaves out {count} of the tokens that Fly holds. {reason}"
        if unsettled := list_unsettled_buys(self._wallet):
            yield f"A buy of {to_checksum_address(unsettled[0])} is unsettled. Liquidate again if it is mined."
        if any(not each.partition.dry_run and each.partition.session != session for each in self._store.count_live()):
            yield "The strategies and positions of another FLY_SESSION are not affected."
        if plan.holdings and not settings.effective_policy.policy.allow_strategies:
            yield "FLY_ALLOW_STRATEGIES is off, so only this command sells. If it is interrupted, run it again."
        elif plan.holdings:
            yield self._background.describe_plan("liquidation")


def _format_prepared_id(holdings: list[Holding]) -> str:
    """With as much of the amounts and the tokens as an id can hold."""
    candidates = (
        [field for each in holdings for field in (each.asset.format(each.amount), each.asset.label)],
        [each.asset.label for each in holdings],
        [f"tokens={len(holdings)}"],
    )
    fields = next(each for each in candidates if len(":".join(each)) <= _MAX_ID_LENGTH)
    return create_prepared_id("strategy", "liquidate", *fields)


def _describe_plan(plan: LiquidationPlan, slippage_bps: int) -> str:
    sentences, proceeds = [], Counter[Asset]()
    if plan.holdings:
        amounts = ", ".join(each.asset.format_with_symbol(each.amount) for each in plan.holdings)
        sentences.append(f"Sell at the market, with up to {format_amount(slippage_bps, 2)}% slippage: {amounts}.")
    for each in plan.holdings:
        proceeds[each.asset_out] += 0 if each.blocking_reason else each.amount_out or 0
    if +proceeds:
        totals = " and ".join(asset.format_with_symbol(amount) for asset, amount in (+proceeds).items())
        sentences.append(f"That would return {totals} now, before gas.")
    listed_ids = plan.cancelled_ids[:_MAX_LISTED_STRATEGIES]
    others = f" and {count} more" if (count := len(plan.cancelled_ids) - len(listed_ids)) else ""
    now = f"; now that cancels {', '.join(listed_ids)}{others}" if listed_ids else ""
    sentences.append(f"Cancel every buying strategy and every limit order that sells these tokens{now}.")
    if plan.buyer_tokens:
        labels = ", ".join(map(to_checksum_address, plan.buyer_tokens))
        sentences.append(f"Also sell what those strategies buy of {labels} before this starts.")
    return " ".join(sentences)
