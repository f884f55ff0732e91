"""Checks the exit invariant from the chain and the webhook: a crossed stop is sold, or reported, within 30 seconds.

Each sale of a liquidation counts as a crossed stop.
Where the chain does not determine an exit's amount or cost, the lower value is used. A stop that is crossed here is
therefore crossed for Fly too.
"""

import time
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from fly.evm.abi import Function
from tests.invariants.audit import InvariantViolation, require
from tests.support.pons_v3 import build_pool_key


class _Deadline(NamedTuple):
    """In seconds. The clocks advance in increments until `skip_until`; a loaded machine needs the rest in real time."""

    timeout: int
    skip_until: int
    increment: int
    initial_delay: float  # in real time, like the interval between increments


_SALE_DEADLINE = _Deadline(timeout=30, skip_until=17, increment=1, initial_delay=1.5)
# Fly checks one exit in each tick, and advancing the clocks makes all the checks of a minute fall due together.
_PROTECTION_DEADLINE = _Deadline(timeout=75, skip_until=56, increment=14, initial_delay=0)
# Fly takes a jump of more than five seconds in one real second for a suspended machine.
_INCREMENT_INTERVAL_SECONDS = 0.27
_POLL_SECONDS = 0.03
_WITHDRAWN_EVENTS = {"protected": "failed", "resumed": "paused"}
# Fly may end an exit that is worth less, in base units of the pair, or has shrunk by this factor.
_DUST_VALUE, _DUST_DIVISOR = 1000, 100_000

_GET_RESERVES = Function("getReserves()", "uint256,uint256")
_GET_FEE_BPS = Function("feeBps()", "uint256")
_IS_FULL = Function("readyToGraduate()", "bool")
_QUOTE = Function(
    "quoteExactInputSingle(((address,address,uint24,int24,address),bool,uint128,bytes))", "uint256,uint256"
)


@dataclass(eq=False)
class ExitIdentity:
    """Selects an exit's notifications. Without `strategy_id`, those of any unidentified exit on the token match."""

    first_notification_index: int
    strategy_id: str | None = None


@dataclass(eq=False)
class Stop:
    token: str
    amount: int  # still to be sold
    dust_amount: int
    trigger_price: Fraction  # in base units of the pair for one base unit of the token
    identity: ExitIdentity
    is_attached: bool  # to a buy
    price: Fraction = Fraction(0)  # paid, in the unit of `trigger_price`
    is_liquidation: bool = False
    is_counted: bool = False


class StopAudit:
    def __init__(self, environment):
        self._environment, self._chain, self._audit = environment, environment.chain, environment.audit
        self.stops = []
        self._known_ids = set()
        self._min_prices = {}  # by token: the lowest price paid for the open position
        self._values, self._values_block = {}, 0  # by (token, amount); valid as of that block
        self._notifications, self._notification_ids, self._received_count = [], set(), 0
        self._indexes_by_strategy = defaultdict(list)
        self._audit.listeners.append(self._apply_transaction)

    def create_identity(self):
        self._read_notifications()
        return ExitIdentity(len(self._notifications))

    def identify(self, identity, strategy_id):
        identity.strategy_id = strategy_id
        self._known_ids.add(strategy_id)

    def get_min_price(self, token):
        return self._min_prices.get(token, 0)

    def add_stop(self, token, amount, price, stop_loss_pct, identity, is_attached=False):
        if amount:
            trigger_price = price * Fraction(100 - stop_loss_pct, 100)
            self.stops.append(Stop(token, amount, amount // _DUST_DIVISOR, trigger_price, identity, is_attached, price))

    def add_liquidation_sale(self, token, amount, identity):
        """A stop that is crossed at any price. Only a launch's token can be valued here."""
        if amount and token in self._environment.pairs:
            self.stops.append(
                Stop(token, amount, amount // _DUST_DIVISOR, Fraction(2**128), identity, False, is_liquidation=True)
            )

    def change_stop(self, strategy_id, stop_loss_pct):
        """The exit keeps its amount and its cost. Without `stop_loss_pct` it has no stop any more."""
        for stop in self.stops:
            if stop.identity.strategy_id == strategy_id:
                stop.trigger_price = stop.price * Fraction(100 - (stop_loss_pct or 100), 100)

    def require_notified(self, strategy_id, event):
        """A webhook outage skips the check."""
        environment, deadline = self._environment, time.monotonic() + _SALE_DEADLINE.timeout
        while environment.is_webhook_up and not environment.webhook.find_notifications(
            strategy=strategy_id, event=event
        ):
            require(time.monotonic() < deadline, "an event was not notified", strategy_id, event)
            time.sleep(_POLL_SECONDS)

    def compute_price(self, mined, token):
        """Zero for a buy that was not paid in the pair."""
        return Fraction(max(0, -mined.flows[self._audit.get_launch(token).pair]), mined.flows[token])

    def quote_pool(self, launch, asset_in, amount):
        key = build_pool_key(launch)
        swap = (key, asset_in == key[0], amount, b"")
        return self._chain.call_contract(self._chain.addresses["v4_quoter"], _QUOTE, swap)[0]

    def require_sold_or_reported(self):
        """Returns once no crossed stop is both unsold and unreported. A webhook outage defers the check."""
        message = "a crossed stop was neither sold nor reported"
        self._wait_for_reports(self._list_crossed, _SALE_DEADLINE, message)
        for stop in self.stops:
            if not stop.is_counted and "failed" in self._list_open_reports(stop) and self._is_crossed(stop):
                stop.is_counted = True
                self._environment.counts["stops reported"] += 1

    def require_all_reported(self):
        """For when the caller has made every sale impossible, whether or not a stop is crossed."""

        def list_sellable():
            return [stop for stop in self.stops if self._get_value(stop) >= _DUST_VALUE]

        self._environment.counts["blocked exits"] += sum(not self._is_reported(stop) for stop in list_sellable())
        message = "a blocked exit was not reported"
        self._wait_for_reports(list_sellable, _PROTECTION_DEADLINE, message)

    def _wait_for_reports(self, list_due, deadline, message):
        """Advances the clocks only after a server has polled the node since the last advance."""
        environment, due_since, mined_count = self._environment, {}, len(self._audit.mined)
        request_count, advance_at = environment.proxy.request_count, time.monotonic() + deadline.initial_delay
        while environment.is_webhook_up:
            now = environment.get_wall_time()
            environment.check_new_blocks()
            if len(self._audit.mined) > mined_count:  # a liquidation's sales wait for each other
                due_since = {stop: since for stop, since in due_since.items() if not stop.is_liquidation}
                mined_count = len(self._audit.mined)
            due_since = {stop: due_since.get(stop, now) for stop in list_due() if not self._is_reported(stop)}
            if not due_since:
                return
            oldest = min(due_since, key=due_since.get)
            elapsed = now - due_since[oldest]
            if elapsed > deadline.timeout:
                evidence = (oldest, self._get_value(oldest), self._list_notifications(oldest))
                raise InvariantViolation(f"{message} within {deadline.timeout} s: {evidence}")
            increment = min(deadline.increment, int(deadline.skip_until - elapsed))
            if increment > 0 and time.monotonic() >= advance_at and environment.proxy.request_count > request_count:
                environment.advance_clocks(increment)
                request_count = environment.proxy.request_count
                advance_at = time.monotonic() + _INCREMENT_INTERVAL_SECONDS
            time.sleep(_POLL_SECONDS)

    def _list_crossed(self):
        return [stop for stop in self.stops if not self._is_reported(stop) and self._is_crossed(stop)]

    def _is_crossed(self, stop):
        return _DUST_VALUE <= self._get_value(stop) < stop.amount * stop.trigger_price * Fraction(999, 1000)

    def _get_value(self, stop):
        self._invalidate_values()
        key = (stop.token, stop.amount)
        if key not in self._values:
            self._values[key] = self._quote_sale(*key)
        return self._values[key]

    def _invalidate_values(self):
        """Every trade logs a transfer of its token."""
        rpc = self._chain.contracts.rpc
        head = int(rpc("eth_blockNumber"), 16)
        if head > self._values_block and self._values:
            logs = rpc("eth_getLogs", {"fromBlock": hex(self._values_block + 1), "toBlock": hex(head)})
            traded = {log["address"] for log in logs}
            self._values = {key: value for key, value in self._values.items() if key[0] not in traded}
        self._values_block = head

    def _quote_sale(self, token, amount):
        """After fees, tax and price impact. Zero between the end of the curve and the opening of the pool."""
        chain, cached = self._chain, self._audit.get_launch(token)
        launch = cached if cached.phase == 2 else chain.get_launch(token)
        if launch.phase == 2:
            return self.quote_pool(launch, token, amount)
        if launch.phase or chain.call_contract(launch.curve, _IS_FULL):
            return 0
        pair_reserve, token_reserve = chain.call_contract(launch.curve, _GET_RESERVES)
        fee_bps = chain.call_contract(launch.curve, _GET_FEE_BPS) + launch.creator_tax_bps
        return pair_reserve * amount // (token_reserve + amount) * (10_000 - fee_bps) // 10_000

    def _is_reported(self, stop):
        return bool(self._list_open_reports(stop))

    def _list_open_reports(self, stop):
        """`unguarded` is no report: an exit that has only shrunk sends it too, and must still sell the rest."""
        open_reports = set()
        for notification in self._list_notifications(stop):
            strategy_id, event = notification["strategy"], notification["event"]
            if event in ("failed", "paused", "cancelled"):
                open_reports.add((strategy_id, event))
            elif event in _WITHDRAWN_EVENTS:
                open_reports.discard((strategy_id, _WITHDRAWN_EVENTS[event]))
        return [event for _, event in open_reports]

    def _list_notifications(self, stop):
        self._read_notifications()
        if strategy_id := stop.identity.strategy_id:
            return [self._notifications[index] for index in self._indexes_by_strategy[strategy_id]]
        return [
            notification
            for notification in self._notifications[stop.identity.first_notification_index :]
            if notification["strategy"] not in self._known_ids and stop.token in notification["text"].lower()
        ]

    def _read_notifications(self):
        """Keeps the first delivery of each notification about an exit."""
        received = self._environment.webhook.notifications[self._received_count :]
        self._received_count += len(received)
        for notification in received:
            if notification.get("kind") == "exit" and notification["id"] not in self._notification_ids:
                self._notification_ids.add(notification["id"])
                self._indexes_by_strategy[notification["strategy"]].append(len(self._notifications))
                self._notifications.append(notification)

    def _apply_transaction(self, mined, is_exit_leg, attached_shares):
        for token, change in mined.flows.items():
            if not change or token in self._audit.widest_limits.per_tx:
                continue
            position = self._audit.positions[token]
            if change > 0:
                price = self.compute_price(mined, token)
                self._min_prices[token] = min(price, self._min_prices[token]) if position > change else price
            else:
                self._apply_sale(token, -change, position, is_exit_leg, attached_shares[token])

    def _apply_sale(self, token, amount, position, is_exit_leg, attached_share):
        """A sale belongs to the stops of exactly that amount. Without one, an exit's leg may belong to any of them."""
        stops = [stop for stop in self.stops if stop.token == token]
        sellers = [stop for stop in stops if stop.amount == amount] or (stops if is_exit_leg else [])
        for stop in stops:
            unsold = max(0, stop.amount - amount * (stop in sellers))
            stop.amount = min(position, int(unsold * (attached_share if stop.is_attached else 1)))
        self._environment.counts["stops sold"] += is_exit_leg and any(not stop.amount for stop in sellers)
        self.stops = [stop for stop in self.stops if stop.amount > stop.dust_amount]
