"""Drives the live exit strategy through a recorded market, from one buy to its last sale."""

from math import inf
from typing import NamedTuple

from fly.amounts import AmountSpec, Asset
from fly.backtest.recorded_market import RecordedMarket, SimulatedFill
from fly.core.errors import FlyError
from fly.deployment import Deployment
from fly.evm.batch import Deferred
from fly.evm.hashing import ZERO_ADDRESS
from fly.launchpads.types import Fill
from fly.rules.intent import Launch
from fly.strategies.base import AssetCatalog, Decision, LegFill, Progress, SaleLimit
from fly.strategies.kinds.exit import SIMULATED_KEY, ExitStrategy, get_rule_name
from fly.trading.positions import Position
from fly.trading.quoter import Order, Quote

OPEN_REASON = "open"
_NO_SALE_LIMIT = Deferred.from_value(SaleLimit())


class Sale(NamedTuple):
    reason: str  # a rule's name, or `OPEN_REASON` for the value of what was unsold at the last block
    decision_block: int
    block: int
    fill: SimulatedFill
    is_oversized: bool  # the position before this sale


class PositionReplay:
    """It is the strategy's `PositionData`, whose time is the seconds since the buy."""

    is_settled = is_position_settled = True

    def __init__(self, deployment: Deployment, market: RecordedMarket, rules: ExitStrategy, buy: SimulatedFill) -> None:
        """`market` is at `buy`. `rules` have a `max_hold`. `at_graduation` applies only to a buy on a curve."""
        self.assets: AssetCatalog = self
        self.timestamp = 0
        self._deployment, self._market, self._cursor = deployment, market, market.cursor
        self._token, self._buy_block, self._held = Asset(market.launch.token), market.cursor.block, buy.received
        at_graduation = rules.at_graduation and buy.is_on_curve
        self._strategy = rules._replace(
            token=self._token.address, amount=buy.received, cost=buy.spent, at_graduation=at_graduation
        )
        self._creator_balance = 0  # relative to that at the buy
        self._creator_changes: list[tuple[int, int]] = []  # the latest first
        self._progress: Progress = {SIMULATED_KEY: True}

    def replay_sales(self, delay_blocks: int, last_block: int) -> list[Sale]:
        strategy, market, cursor, sales = self._strategy, self._market, self._cursor, list[Sale]()
        if strategy.creator_balance is not None:
            self._creator_changes = market.list_creator_changes(last_block)[::-1]
        self._skip_idle_blocks(last_block, is_decided=False)
        while not (decision := self._make_decision()).final_state:  # which leaves only dust
            self._progress, leg = decision.progress, decision.leg
            if leg and (block := cursor.block + delay_blocks) <= last_block:
                cursor.seek_block(block)
                if market.get_phase() == "closed":  # the sale would revert
                    continue
                sales.append(self._quote_sale(get_rule_name(leg), block - delay_blocks, leg.order.amount_spec.amount))
                fill = sales[-1].fill
                self._held -= fill.spent
                if not self._held:
                    break
                self._progress = strategy.apply_fill(self._progress, LegFill(leg.rule, *fill[:2], self.timestamp))
            elif leg or cursor.block == last_block:
                cursor.seek_block(last_block)
                return [*sales, self._quote_sale(OPEN_REASON, last_block, self._held)]
            else:
                self._skip_idle_blocks(last_block, is_decided=True)
        return sales

    def _quote_sale(self, reason: str, decision_block: int, amount: int) -> Sale:
        fill, is_oversized = self._market.quote_sale(amount, self._held), self._market.is_oversized(self._held)
        return Sale(reason, decision_block, self._cursor.block, fill, is_oversized)

    def _make_decision(self) -> Decision:
        self.timestamp = self._get_time()
        while self._creator_changes and self._creator_changes[-1][0] <= self._cursor.block:
            self._creator_balance += self._creator_changes.pop()[1]
        try:
            return self._strategy.request_decision(self, self._progress).get_result()
        except FlyError:  # there is no price
            return Decision(self._progress)

    def _skip_idle_blocks(self, last_block: int, is_decided: bool) -> None:
        """Moves to the next block that needs a decision. Unless `is_decided`, that may be the current one."""
        strategy, market, cursor, held = self._strategy, self._market, self._cursor, self._held
        stop_value, target_value, end_time = strategy.compute_idle_range(self._progress, self._creator_balance)
        end_block = self._find_next_event(end_time, last_block)
        # Only an exit that had no price is past its time, and it waits for one.
        is_overdue = end_time <= self._get_time()
        if (stop_value, target_value) == (-inf, inf) and not (strategy.at_graduation or is_overdue):
            cursor.seek_block(end_block)
            return
        # The value rises with the price, so a level between two idle ones is idle too.
        phase, min_level, max_level = market.get_phase(), cursor.state.level, cursor.state.level
        while not is_decided or cursor.scan_levels(end_block, min_level, max_level):
            if cursor.block == end_block or market.get_phase() != phase:
                return
            value, level, is_decided = market.compute_sale_value(held, held, phase), cursor.state.level, True
            if is_overdue or not stop_value < value < target_value:
                return
            if level < max_level:
                min_level = level
                continue
            max_level, progress = level, strategy.update_peak(self._progress, value, held, self._get_time())
            if progress is not self._progress:
                self._progress, stop_value, min_level = progress, strategy.compute_stop_value(progress, held), level

    def _find_next_event(self, end_time: float, last_block: int) -> int:
        """The first later block at `end_time`, with a change of phase or with a trade of the creator."""
        blocks = [*self._market.phase_changes, *(block for block, _ in self._creator_changes[-1:])]
        blocks.append(self._buy_block - int(-end_time * 1000 // self._deployment.block_time_ms))
        return min([last_block, *(block for block in blocks if block > self._cursor.block)])

    def _get_time(self) -> int:
        return (self._cursor.block - self._buy_block) * self._deployment.block_time_ms // 1000

    # PositionData and AssetCatalog

    def build_order(self, token: str, side: str, amount: int) -> Order:
        launch = self._market.launch
        return Order(self._token, launch.pair, AmountSpec(amount), ZERO_ADDRESS, ZERO_ADDRESS, launch)

    def request_quote(self, token: str, side: str, amount: int) -> Deferred[Quote]:
        def build_quote() -> Quote:
            _, value, is_on_curve = self._market.quote_sale(amount, self._held)
            if not value:
                raise FlyError("no_price", "The sale would return nothing, which is taken as no price.")
            fill = Fill(amount, value, 0, 0, 0, 0) if is_on_curve else None  # the rules read only its presence
            return Quote(self.build_order(token, side, amount), amount, amount, value, 0, fill=fill)

        return Deferred(build_quote)

    def request_balance(self, asset: str, wallet: str | None = None) -> Deferred[int]:
        return Deferred.from_value(self._creator_balance if wallet else self._held)

    def request_sale_limit(self, token: str, amount: Deferred[int]) -> Deferred[SaleLimit]:
        return _NO_SALE_LIMIT

    def get_position(self, token: str) -> Position:
        """No ledger has a simulated buy."""
        return Position([])

    def get_fill_shares(self, token: str) -> dict[int, int]:
        return {}

    def has_unbooked_leg(self, token: str) -> bool:
        return False

    def is_listed(self, address: str) -> bool:
        return address in self._deployment.assets

    def get_asset(self, address: str) -> Asset:
        return self._deployment.get_asset(address)

    def get_launch(self, token: str) -> Launch:
        return self._market.launch
