"""The live rules, driven by a scripted market with no node, ledger or clock."""

from fly.amounts import ETH, AmountSpec, Asset
from fly.evm.batch import Deferred
from fly.rules.intent import Launch
from fly.strategies.base import LegFill, SaleLimit
from fly.strategies.kinds.dca import DcaStrategy
from fly.strategies.kinds.exit import ExitStrategy
from fly.trading.positions import Position, PositionTrade
from fly.trading.quoter import Order, Quote

TOKEN, WALLET = "0x" + "aa" * 20, "0x" + "bb" * 20
AMOUNT = 10**6


class ScriptedMarket:
    """One token, at a price in percent of its cost."""

    is_settled = is_quiet = is_position_settled = True

    def __init__(self, balance):
        self.assets, self.balance, self.price_pct, self.timestamp = self, balance, 100, 0

    def get_launch(self, token):
        return Launch(token, WALLET, WALLET, WALLET, ETH, None, "pons-v2")

    def build_order(self, token, side, amount):
        assets = (ETH, Asset(token)) if side == "buy" else (Asset(token), ETH)
        return Order(*assets, AmountSpec(amount), WALLET, WALLET, self.get_launch(token))

    def request_quote(self, token, side, amount):
        order = self.build_order(token, side, amount)
        return Deferred.from_value(Quote(order, amount, amount, amount * self.price_pct // 100, 0))

    def request_balance(self, asset, wallet=None):
        return Deferred.from_value(self.balance)

    def request_sale_limit(self, token, amount):
        return Deferred.from_value(SaleLimit())

    def get_position(self, token):
        return Position([PositionTrade(0, self.balance, ETH.address, AMOUNT, 0, "")])

    def has_unbooked_leg(self, token):
        return False


def run_strategy(strategy, market, prices):
    """One price a minute. Returns each leg's minute, reason and input."""
    progress, legs = {}, []
    for minute, market.price_pct in enumerate(prices):
        market.timestamp = 60 * minute
        decision = strategy.request_decision(market, progress).get_result()
        progress = decision.progress
        if leg := decision.leg:
            amount = leg.order.amount_spec.amount
            legs.append((minute, leg.reason, amount))
            market.balance += amount if leg.order.kind == "buy" else -amount
            progress = strategy.apply_fill(progress, LegFill(leg.rule, amount, 0, market.timestamp))
        if not strategy.get_remaining_spend(market.assets, progress):
            break
    return legs


def test_an_exit_takes_profit_once_and_then_follows_its_trailing_stop():
    strategy = ExitStrategy(TOKEN, AMOUNT, AMOUNT, trailing_pct=20, take_profit=[[50, 25]])
    legs = run_strategy(strategy, ScriptedMarket(AMOUNT), [100, 149, 150, 200, 161, 160, 10])
    assert legs == [(2, "take-profit at 50%", AMOUNT // 4), (5, "trailing stop", AMOUNT * 3 // 4)]


def test_a_dca_follows_the_markets_time():
    legs = run_strategy(DcaStrategy(TOKEN, 5, interval=120, runs=2), ScriptedMarket(0), [100] * 6)
    assert legs == [(0, "run 1 of 2", 5), (2, "run 2 of 2", 5)]
