"""Backtests on a real EVM. Each market exists twice: one copy is backtested, and the other has the real trade."""

import re
import time
from decimal import Decimal

import pytest

from fly.analytics.past_rates import PastRates
from fly.core.request_context import RequestContext
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.sandbox.launchpad import BUY, SELL
from tests.analytics.test_screening import TRANSFER, Router
from tests.backtest.harness import Backtester, get_head, mine_until
from tests.exits.harness import to_base_units
from tests.paper.harness import PaperHarness

# More than a script's transactions and the blocks that the sandbox mines meanwhile, one each second.
PHASE_BLOCKS = 300
PHASE = "30s"


def start_phase(chain):
    """Mines past every decision and fill that is due `PHASE` after the latest transaction."""
    mine_until(chain, get_head(chain) + PHASE_BLOCKS + 20)


def measure_trade(chain, key, token, pair, side, amount):
    """What the wallet receives, before gas."""
    wallet, asset_out = chain.get_address(key), token if side == "buy" else pair
    before = chain.get_balance(wallet, asset_out)
    receipt = (chain.buy_token if side == "buy" else chain.sell_token)(key, token, amount)
    if asset_out != "ETH":
        return chain.get_balance(wallet, asset_out) - before
    earlier = int(chain.rpc("eth_getBalance", wallet, hex(int(receipt["blockNumber"], 16) - 1)), 16)
    return chain.get_balance(wallet) - earlier + int(receipt["gasUsed"], 16) * int(receipt["effectiveGasPrice"], 16)


@pytest.mark.parametrize(
    ("launchpad", "pair", "stage", "other_side", "max_errors_pct"),
    [
        # A sale of a fixed number of tokens is what the formula assumes, which leaves the pool model's own error.
        ("pons-v2", "ETH", "pool", "sell", (0.001, 0.05)),
        ("pons-v3", "ETH", "pool", "sell", (0.001, 0.001)),
        ("pons-v2", "ETH", "pool", "buy", (0.001, 0.1)),
        ("pons-v3", "USDG", "pool", "buy", (0.001, 0.4)),
        ("pons-v3", "USDG", "untraded", "buy", (0.1, 1)),
        ("pons-v2", "USDG", "graduation", "buy", (0, 3)),
    ],
)
def test_pool_fills_are_close_to_real_ones(mining_chain, tmp_path, launchpad, pair, stage, other_side, max_errors_pct):
    chain, (amount, size) = mining_chain, {"ETH": (ETHER // 100, ETHER), "USDG": (25 * DOLLAR, 2500 * DOLLAR)}[pair]
    key, trader_key = chain.create_funded_key(), chain.create_funded_key()
    tokens = [chain.launch_token(trader_key, pair=pair, launchpad=launchpad, creator_tax_bps=200) for _ in range(2)]
    for token in tokens if stage != "untraded" else ():
        if (launchpad, stage) == ("pons-v2", "pool"):
            chain.graduate_token(token)
        chain.buy_token(trader_key, token, size)
    start_phase(chain)
    bought = measure_trade(chain, key, tokens[1], pair, "buy", amount)
    for token in tokens:
        if stage == "graduation":
            chain.graduate_token(token)
        if other_side == "buy":
            chain.buy_token(trader_key, token, size // 2)
        else:
            chain.sell_token(trader_key, token, chain.get_balance(chain.get_address(trader_key), token) // 2)
    start_phase(chain)
    received = measure_trade(chain, key, tokens[1], pair, "sell", bought)

    arguments = {"amount": "0.01" if pair == "ETH" else "25", "asset": pair, "entry_after": PHASE, "max_hold": PHASE}
    trade = Backtester(chain, tmp_path).map_trades(**arguments)[tokens[0]]
    errors_pct = [100 * (trade.buy.received / bought - 1), 100 * (trade.proceeds / received - 1)]
    print(f"{launchpad} {pair} {stage} {other_side}: buy {errors_pct[0]:+.4f}%, sale {errors_pct[1]:+.4f}%")
    assert (trade.launchpad, trade.exit_reason, trade.is_approximate) == (launchpad, "max_hold", True)
    assert all(abs(error) <= bound for error, bound in zip(errors_pct, max_errors_pct, strict=True)), errors_pct


def test_early_buys_pay_the_snipe_tax_or_are_skipped_where_it_is_unknown(mining_chain, tmp_path):
    chain, key = mining_chain, mining_chain.create_funded_key()
    tokens = [chain.launch_token(key, skip_snipe_tax=False, launchpad=name) for name in ("pons-v2", "pons-v3")]
    start_phase(chain)
    backtester = Backtester(chain, tmp_path)
    for entry_after, snipe_tax_bps in (("0s", 618), ("1s", 19), ("2s", 0)):
        trades = backtester.map_trades(amount="0.01", entry_after=entry_after, max_hold="1s")
        # With no other trade, a round trip costs only its fees.
        assert trades[tokens[0]].return_pct == pytest.approx(((9900 - snipe_tax_bps) * 0.99 - 10_000) / 100)
        assert (tokens[1] in trades) == (not snipe_tax_bps)
    assert trades[tokens[1]].return_pct == pytest.approx(-1.99)


def test_a_later_rate_or_graduation_changes_no_entry(mining_chain, servers, tmp_path):
    chain, key = mining_chain, mining_chain.create_funded_key()
    token, other_token = chain.launch_token(key), chain.launch_token(key)
    start_phase(chain)
    backtester = Backtester(chain, tmp_path / "before")
    market_cap = Decimal(backtester.fly.get_launch(token)["market_cap_usdg"])
    filters = [f"market_cap_usdg>={market_cap - 1}", f"market_cap_usdg<{market_cap + 1}", "creator_graduations=0"]
    arguments = {"amount": "0.01", "entry_after": "15s", "delay": "15s", "filters": filters, "at_graduation": True}
    assert backtester.map_trades(**arguments)[token].is_match

    server = servers.start_server(chain, key, MAX_PER_TX="ETH=50", MAX_PER_DAY="ETH=50", MAX_IMPACT_BPS=5000)
    servers.advance_clocks(wall=max(0, chain.get_timestamp() - time.time()))
    server.prepare_and_send("swap", from_asset="ETH", to_asset="USDG", amount="20")
    assert Decimal(backtester.fly.get_launch(token)["market_cap_usdg"]) < market_cap - 1
    chain.graduate_token(other_token, "swept")
    chain.graduate_token(token, "rescued")
    start_phase(chain)
    trades = Backtester(chain, tmp_path / "after").map_trades(**arguments)
    assert [(trades[each].is_match, trades[each].exit_reason) for each in (token, other_token)] == [
        (True, "open"),  # it was closed before the sale's fill
        (True, "graduation"),
    ]
    assert trades[token].proceeds == 0

    # A sample that follows a swap takes that swap's price.
    with RequestContext():
        index, pair, head = backtester.fly.app.index, chain.resolve_asset("ETH"), get_head(chain)
        rates = index.run_query(lambda each: PastRates(backtester.fly.app.chain, each, pair).fetch_rates([head]))
    opening = backtester.fly.get_launch(chain.launch_token(key))
    expected = Decimal(opening["market_cap_usdg"]) / Decimal(opening["market_cap"])
    assert float(rates[head] * ETHER / DOLLAR) == pytest.approx(float(expected), rel=1e-5)


def test_a_routed_buy_counts_although_a_routed_sale_later_cancels_it(mining_chain, tmp_path):
    chain, router, key = mining_chain, Router(mining_chain), mining_chain.create_funded_key()
    creator, tokens = chain.get_address(key), [chain.launch_token(key, pair="USDG") for _ in range(2)]
    # The second launch is identical, so its output tells the router how much to forward.
    bought = measure_trade(chain, key, tokens[1], "USDG", "buy", 100 * DOLLAR)
    token, curve = tokens[0], chain.get_curve(tokens[0])
    calls = (curve, BUY(100 * DOLLAR, 0, router.address)), (token, TRANSFER(creator, bought))
    router.send_calls(creator, chain.addresses["USDG"], 100 * DOLLAR, curve, *calls)
    start_phase(chain)
    router.send_calls(creator, token, bought, curve, (curve, SELL(bought, 0, router.address)))
    start_phase(chain)
    arguments = {"filters": ["creator_bought_pct>1", "creator_sold_pct=0"], "on_creator_sell": True}
    trades = Backtester(chain, tmp_path).map_trades(amount="25", asset="USDG", entry_after=PHASE, **arguments)
    assert [(trades[each].is_match, trades[each].exit_reason) for each in tokens] == [
        (True, "creator_sell"),
        (True, "open"),
    ]


def test_live_paper_and_backtest_exit_by_the_same_rules(mining_chain, servers, proxy_factory, webhook, tmp_path):
    """Paper trading and the backtest share one copy of the market, in which the other trader's amounts are the same."""
    chain, rules = mining_chain, {"take_profit": ["50:50"], "trailing_pct": 30, "stop_loss_pct": 40}
    harness = PaperHarness(chain, servers, proxy_factory(chain), webhook, tmp_path)
    live_token, paper_token = harness.token, harness.launch_token()
    markets = {live_token: harness.start_real_server(), paper_token: harness.start_server()}
    start_phase(chain)
    buys = {}
    for token, harness.server in markets.items():
        buys[token] = harness.buy_token("0.01", token, **rules)
        harness.wait_for_state(buys[token]["strategy_id"], "active", step_seconds=1)
    for run_count, move_price in enumerate((lambda token: harness.raise_price(1, token), harness.lower_price), 1):
        for token, harness.server in markets.items():
            move_price(token)
            strategy_id = buys[token]["strategy_id"]
            harness.wait_until(lambda: harness.get_strategy(strategy_id)["runs"] == run_count, step_seconds=1)  # noqa: B023
        start_phase(chain)

    sales = {}
    for token, harness.server in markets.items():
        messages = [event["message"] for event in harness.list_events(buys[token]["strategy_id"], "filled")]
        found = [re.search(r"for ([0-9.]+) ETH \((.+?)\)", message).groups() for message in messages]
        sales[token] = {reason: to_base_units(amount) for amount, reason in found}
    trade = Backtester(chain, tmp_path / "backtest").map_trades(amount="0.01", entry_after=PHASE, **rules)[paper_token]
    assert {to_base_units(buy["amount_out"]) for buy in buys.values()} == {trade.buy.received}
    assert [sale.reason for sale in trade.sales] == ["take_profit", "stop_loss"]
    expected = dict(zip(("take-profit at 50%", "stop-loss"), (sale.fill.received for sale in trade.sales), strict=True))
    assert sales[paper_token] == expected
    # Live, the other trader's ETH buys fewer tokens after Fly's buy. The simulations take its holdings as unchanged.
    assert sales[live_token] == pytest.approx(expected, rel=0.005)
    print(f"live {sales[live_token]}, paper and backtest {expected}")
