"""Holders, candles and profit, against figures taken from balances before and after the test's own trades."""

import shutil
import threading
from fractions import Fraction

import pytest

from fly.evm.abi import Function
from fly.evm.hashing import ZERO_ADDRESS
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.sandbox.launchpad import APPROVE, BUY
from fly.sandbox.node_client import generate_address
from tests.analytics.recorder import UNITS, TradeRecorder, compute_supply_pct, parse_units
from tests.mcp.harness import TIMEOUT_SECONDS, build_request, parse_tool_result
from tests.support.proxy import build_rpc_error
from tests.support.sessions import SessionHarness, deploy_malicious_pair

TRANSFER = Function("transfer(address,uint256)")
AGGREGATE = Function("aggregate3((address,bool,bytes)[])")


@pytest.mark.parametrize("pair", UNITS)
@pytest.mark.parametrize("node", ["module_chain", "anvil"])
def test_holders_candles_and_profit_match_the_chain_across_graduation(request, read_only_server_factory, node, pair):
    chain, (unit, trade_amount) = request.getfixturevalue(node), UNITS[pair]
    creator, alice, large_holder = (chain.create_funded_key() for _ in range(3))
    token = chain.launch_token(creator, pair=pair, creator_tax_bps=250)
    recorder, server = TradeRecorder(chain, token, pair), read_only_server_factory(chain, max_logs=6)
    opening_price = recorder.get_price()

    def execute_trade(key, side, amount):
        if node == "module_chain":
            chain.advance_time(100)
        return recorder.execute_trade(key, side, amount)

    creator_buy = execute_trade(creator, "buy", trade_amount)
    first = execute_trade(alice, "buy", 2 * trade_amount)
    curve_sale = execute_trade(alice, "sell", first.tokens // 4)
    # Warms the cache, so that the later trades are applied incrementally.
    assert server.call_tool_checked("price_history", token=token)["trade_count"] == 3
    execute_trade(large_holder, "buy", 100 * trade_amount)
    second = execute_trade(alice, "buy", trade_amount)
    held = first.tokens + curve_sale.tokens + second.tokens
    pool_sale = execute_trade(alice, "sell", held // 2)
    creator_sale = execute_trade(creator, "sell", creator_buy.tokens // 3)

    history = server.call_tool_checked("price_history", token=token, window="all")
    reported_trades = [
        (
            t["trader"].lower(),
            t["time"],
            parse_units(t["tokens"]) * (1 if t["side"] == "buy" else -1),
            parse_units(t["amount"], unit),
        )
        for t in reversed(history["trades"])
    ]
    assert reported_trades == [recorded[:4] for recorded in recorder.trades]
    assert [t["venue"] for t in history["trades"]] == ["pool"] * 3 + ["curve"] * 4
    interval_seconds, close = history["interval_s"], opening_price
    assert [c["time"] for c in history["candles"]] == sorted(
        {recorded.time // interval_seconds * interval_seconds for recorded in recorder.trades}
    )
    for candle in history["candles"]:
        candle_trades = [
            recorded for recorded in recorder.trades if 0 <= recorded.time - candle["time"] < interval_seconds
        ]
        prices = [close, *(recorded.price for recorded in candle_trades)]
        expected_prices = [float(price * ETHER / unit) for price in (close, max(prices), min(prices), prices[-1])]
        close = prices[-1]
        assert [float(candle[key]) for key in ("open", "high", "low", "close")] == pytest.approx(
            expected_prices, 1e-5, 0
        )
        assert parse_units(candle["volume"], unit) == sum(recorded.amount for recorded in candle_trades)
    assert history["candles"][-1]["close"] == history["price"]

    inspection = server.call_tool_checked("inspect_launch", token=token)
    balances = {
        chain.get_address(key): chain.get_balance(chain.get_address(key), token)
        for key in (creator, alice, large_holder)
    }
    top = [(row["address"].lower(), parse_units(row["amount"])) for row in inspection["holders"]["top"]]
    assert top[:3] == sorted(balances.items(), key=lambda item: -item[1])
    assert sum(amount for _, amount in top[3:]) < 10**9  # dust from seeding the pool
    for role, holder in (("curve", chain.get_curve(token)), ("pool", "pool_manager"), ("locker", "locker")):
        expected_pct = compute_supply_pct(chain.get_balance(chain.resolve_asset(holder), token))
        assert inspection["holders"][f"{role}_pct"] == expected_pct
    creator_stats = inspection["creator"]
    assert (parse_units(creator_stats["bought"]), parse_units(creator_stats["sold"]), creator_stats["moved_out"]) == (
        creator_buy.tokens,
        -creator_sale.tokens,
        "0",
    )
    assert (parse_units(creator_stats["proceeds"], unit), creator_stats["share_pct"]) == (
        creator_sale.amount,
        compute_supply_pct(creator_buy.tokens + creator_sale.tokens),
    )
    assert inspection["taxes"]["creator_tax_bps"] == 250

    (position,) = server.call_tool_checked("positions", wallet=chain.get_address(alice))["positions"]
    cost = first.amount * Fraction(first.tokens + curve_sale.tokens, first.tokens) + second.amount
    cost *= Fraction(held + pool_sale.tokens, held)
    realised = curve_sale.amount + pool_sale.amount - (first.amount + second.amount - cost)
    assert (
        abs(parse_units(position["cost"], unit) - cost) <= 2
        and abs(parse_units(position["realised"], unit) - realised) <= 2
    )
    exit_trade = recorder.execute_trade(alice, "sell", int(parse_units(position["amount"])))
    assert parse_units(position["exit_value"], unit) == exit_trade.amount
    assert parse_units(position["unrealised"], unit) == exit_trade.amount - parse_units(position["cost"], unit)
    (closed,) = server.call_tool_checked("positions", wallet=chain.get_address(alice))["positions"]
    profit = curve_sale.amount + pool_sale.amount + exit_trade.amount - first.amount - second.amount
    assert (closed["amount"], parse_units(closed["realised"], unit)) == ("0", profit)


@pytest.mark.parametrize("venue", ["curve", "pool"])
def test_the_round_trip_cost_equals_that_of_an_executed_buy_and_sale(module_chain, read_only_server_factory, venue):
    key = module_chain.create_funded_key()
    token = module_chain.launch_token(key, creator_tax_bps=700)
    if venue == "pool":
        module_chain.graduate_token(token)
    round_trip, recorder = (
        read_only_server_factory(module_chain).call_tool_checked("inspect_launch", token=token)["round_trip"],
        TradeRecorder(module_chain, token, "ETH"),
    )
    bought = recorder.execute_trade(key, "buy", int(parse_units(round_trip["paid"])))
    proceeds = recorder.execute_trade(key, "sell", bought.tokens).amount
    assert abs(parse_units(round_trip["returned"]) - proceeds) <= (0 if venue == "curve" else proceeds // 50_000)
    assert round_trip["cost_bps"] == pytest.approx((1 - proceeds / bought.amount) * 10_000, abs=1.2)


def test_an_inspection_reports_early_buyers_bundles_and_the_creators_history(module_chain, read_only_server_factory):
    chain, creator = module_chain, module_chain.create_funded_key()
    for stage in ("pool", "rescued", None):
        earlier = chain.launch_token(creator, "Same Again", "AGAIN")
        if stage:
            chain.graduate_token(earlier, stage)
    token = chain.launch_token(creator, "S\u0430me again", "OTHER", "USDG")
    recorder, curve, usdg, multicall = (
        TradeRecorder(chain, token, "USDG"),
        chain.get_curve(token),
        *map(chain.resolve_asset, ("USDG", "multicall")),
    )
    creator_buy = recorder.execute_trade(creator, "buy", 100 * DOLLAR)
    chain.advance_time(11)
    bundled = [generate_address() for _ in range(3)]
    chain.contracts.credit_asset(usdg, multicall, 150 * DOLLAR)
    buys = [(curve, False, BUY(50 * DOLLAR, 0, wallet)) for wallet in bundled]
    chain.contracts.send_transaction(
        chain.owner, multicall, AGGREGATE([(usdg, False, APPROVE(curve, 150 * DOLLAR)), *buys])
    )
    chain.contracts.send_transaction(creator_buy.wallet, token, TRANSFER(generate_address(), creator_buy.tokens // 2))
    inspection = read_only_server_factory(chain).call_tool_checked("inspect_launch", token=token)
    retained, in_bundle = (
        creator_buy.tokens - creator_buy.tokens // 2,
        compute_supply_pct(sum(chain.get_balance(wallet, token) for wallet in bundled)),
    )
    assert inspection["first_seconds"] == {
        "seconds": 10,
        "wallets": 1,
        "bought_pct": compute_supply_pct(creator_buy.tokens),
        "held_now_pct": compute_supply_pct(retained),
        "buyers": 1,
    }
    assert list(inspection["same_block"].values()) == [1, 3, 3, in_bundle, in_bundle, 1]
    assert (parse_units(inspection["creator"]["moved_out"]), inspection["creator"]["sold"]) == (
        creator_buy.tokens // 2,
        "0",
    )
    assert inspection["holders"]["count"] == 5
    assert inspection["earlier_launches"]["states"] == {"curve": 1, "closed": 1, "pool": 1}
    assert (inspection["same_name"]["earlier"], inspection["same_name"]["later"]) == (3, 0)
    assert "safe" not in str(inspection).lower()


def test_tokens_that_were_not_bought_have_no_cost(module_chain, read_only_server_factory):
    chain, sender_key, recipient_key = module_chain, module_chain.create_funded_key(), module_chain.create_funded_key()
    recorder, wallet, server = (
        TradeRecorder(chain, chain.launch_token(sender_key), "ETH"),
        chain.get_address(recipient_key),
        read_only_server_factory(chain),
    )
    transferred = recorder.execute_trade(sender_key, "buy", ETHER // 10).tokens
    chain.contracts.send_transaction(chain.get_address(sender_key), recorder.token, TRANSFER(wallet, transferred))
    (transferred_position,) = server.call_tool_checked("positions", wallet=wallet)["positions"]
    assert (
        transferred_position["cost"],
        transferred_position["unrealised"],
        parse_units(transferred_position["unknown_cost_amount"]),
    ) == (None, None, transferred)
    bought = recorder.execute_trade(recipient_key, "buy", ETHER // 5)
    (mixed,) = server.call_tool_checked("positions", wallet=wallet)["positions"]
    sold = recorder.execute_trade(recipient_key, "sell", transferred + bought.tokens)
    bought_share = sold.amount * bought.tokens // (transferred + bought.tokens)
    assert (mixed["cost"], parse_units(mixed["exit_value"])) == ("0.2", sold.amount)
    assert parse_units(mixed["unrealised"]) == bought_share - bought.amount
    (closed,) = server.call_tool_checked("positions", wallet=wallet)["positions"]
    assert (closed["realised"], parse_units(closed["unknown_cost_proceeds"])) == (
        mixed["unrealised"],
        sold.amount - bought_share,
    )


def test_a_sessions_trades_are_attributed_to_its_owner(module_chain, read_only_server_factory):
    chain, session = module_chain, SessionHarness(module_chain, wrap=5 * ETHER)
    token = chain.launch_token(chain.create_funded_key())
    session.approve(token)
    paid = received = 0
    for _ in ("curve", "pool"):
        spent, tokens = session.trade(token, "buy", ETHER // 100)
        paid, received = paid + spent, received + session.trade(token, "sell", tokens)[1]
        if not chain.get_launch(token).phase:
            chain.graduate_token(token)
    server = read_only_server_factory(chain, SESSION=session.address, WALLET=session.key)
    result = server.call_tool_checked("positions")
    assert (result["wallet"].lower(), parse_units(result["positions"][0]["realised"])) == (
        session.owner,
        received - paid,
    )
    totals = server.call_tool_checked("wallet_report")["totals"]["ETH"]
    assert (parse_units(totals["bought"]), parse_units(totals["sold"])) == (paid, received)
    traders = [trade["trader"].lower() for trade in server.call_tool_checked("price_history", token=token)["trades"]]
    assert traders == [session.owner] * 2 + [chain.owner] + [session.owner] * 2


def test_positions_are_paginated_and_valued_in_every_state_and_pair(module_chain, read_only_server_factory):
    chain, key = module_chain, module_chain.create_funded_key()
    unlisted, wallet = deploy_malicious_pair(chain), chain.get_address(key)
    chain.contracts.send_transaction(chain.owner, unlisted, Function("mint(address,uint256)")(wallet, ETHER))
    tokens = [chain.launch_token(key, pair=pair) for pair in (ZERO_ADDRESS,) * 12 + (unlisted,)]
    for token in tokens:
        chain.buy_token(key, token, ETHER // 100)
    for token, stage in zip(tokens, ("stuck", "swept", "rescued"), strict=False):
        chain.graduate_token(token, stage)
    server = read_only_server_factory(chain)
    page = server.call_tool_checked("positions", wallet=wallet)
    rows = (
        page["positions"]
        + server.call_tool_checked("positions", wallet=wallet, cursor=page["next_cursor"])["positions"]
    )
    # A full curve has the highest price. The last two have no value in USDG.
    assert {row["token"].lower() for row in rows[:2]} == set(tokens[:2])
    assert [row["token"].lower() for row in rows[2:]] == [*reversed(tokens[3:12]), tokens[12], tokens[2]]
    assert {row["cost"] for row in rows} == {"0.01"}
    assert (rows[-2]["pair"].lower(), "exit_value_usdg" in rows[-2]) == (unlisted, False)
    assert [rows[index]["state"] for index in (0, 1, -1)] == ["graduating", "graduating", "closed"]
    assert (rows[-1]["exit_value"], rows[-1]["no_exit"]) == (None, "launch_closed")
    assert (page["totals"]["ETH"]["cost"], page["totals"]["ETH"]["no_exit_cost"]) == ("0.12", "0.01")
    chain.graduate_token(tokens[0])
    sale = TradeRecorder(chain, tokens[0], "ETH").execute_trade(key, "sell", chain.get_balance(wallet, tokens[0]))
    assert [parse_units(row["exit_value"]) for row in rows if row["token"].lower() == tokens[0]] == [sale.amount]


def test_a_window_excludes_older_trades_and_a_buyback_moves_the_price(module_chain, read_only_server_factory):
    chain, key = module_chain, module_chain.create_funded_key()
    recorder = TradeRecorder(chain, chain.launch_token(key, buyback=True), "ETH")
    old = recorder.execute_trade(key, "buy", ETHER)
    chain.advance_time(7200)
    chain.contracts.send_transaction(chain.owner, chain.get_curve(recorder.token), Function("sweepFees(uint256)")(1))
    server = read_only_server_factory(chain)
    history = server.call_tool_checked("price_history", token=recorder.token, window="1h")
    (candle,) = history["candles"]
    assert [float(candle[end]) for end in ("open", "close")] == pytest.approx(
        [old.price, recorder.get_price()], 1e-5, 0
    )
    assert candle["open"] != candle["close"]
    assert server.call_tool("price_history", token=recorder.token, window="soon")["message"].startswith("window must")


def test_a_server_with_a_warm_cache_returns_the_same_results_as_a_fresh_one(anvil, servers, tmp_path):
    """It replays only the newest blocks, on top of its checkpoint."""
    keys = [anvil.create_funded_key() for _ in range(3)]
    token, warm_server = anvil.launch_token(keys[0]), servers.start_server(anvil)

    def get_snapshot(server):
        inspected = server.call_tool_checked("inspect_launch", token=token)
        held = [server.call_tool_checked("positions", wallet=anvil.get_address(key))["positions"] for key in keys]
        return [inspected[part] for part in ("holders", "creator", "first_seconds", "same_block")], held

    # Each trade is queried on both sides of the boundary of the newest 20 blocks, which no checkpoint includes.
    for number, block_count in enumerate((0, 19, 1, 20, 0, 21, 5, 40)):
        key = keys[number % 3]
        if number in (3, 7):
            anvil.sell_token(key, token, anvil.get_balance(anvil.get_address(key), token) // 3)
        else:
            anvil.buy_token(key, token, ETHER * 5 if number == 5 else ETHER // 10)
        if anvil.get_launch(token).phase == 1:
            anvil.graduate_token(token)
        get_snapshot(warm_server)
        anvil.rpc("anvil_mine", hex(block_count), "0x0")
        fresh_server = servers.start_server(anvil, STATE_DIR=tmp_path / str(number))
        assert get_snapshot(warm_server) == get_snapshot(fresh_server)
        fresh_server.kill()
    assert warm_server.call_tool_checked("get_launch", token=token)["state"] == "pool"


def test_a_repeated_inspection_takes_three_round_trips(module_chain, read_only_server_factory):
    server, token = read_only_server_factory(module_chain), module_chain.tokens["GLOW"]
    server.call_tool_checked("inspect_launch", token=token)
    assert server.proxy.count_round_trips(lambda: server.call_tool_checked("inspect_launch", token=token))[1] == 3


@pytest.mark.parametrize("loss", ["deleted", "a node one block behind"])
def test_a_cache_that_is_invalidated_and_rebuilt_during_a_call_corrupts_no_result(
    anvil, servers, read_only_server_factory, loss
):
    key = anvil.create_funded_key()
    token, server, other_server = (
        anvil.launch_token(key),
        read_only_server_factory(anvil),
        read_only_server_factory(anvil),
    )
    anvil.buy_token(key, token, ETHER // 10)
    anvil.rpc("anvil_mine", hex(40), "0x0")
    has_responded = threading.Event()

    def respond_one_block_behind(call, forward):
        head = int(forward(call | {"params": ["latest", False]})["result"]["number"], 16)
        tag = call["params"][0]
        if tag == hex(head):
            return {"result": None}
        return forward(call | {"params": [tag.replace("latest", hex(head - 1)), False]})

    def invalidate_cache(call, forward):
        """Between fetching the wallet's logs and reading its history."""
        if any(each["method"] == "eth_getLogs" for each in server.proxy.calls):
            del server.proxy.faults["eth_call"]
            if loss == "deleted":
                shutil.rmtree(servers.state_directory / "index")
                server.send_message(build_request(1, "tools/call", name="fly_list_launches", arguments={"limit": 1}))
                has_responded.wait(TIMEOUT_SECONDS)
            else:
                other_server.proxy.faults["eth_getBlockByNumber"] = respond_one_block_behind
                other_server.call_tool_checked("list_launches", limit=1)
                del other_server.proxy.faults["eth_getBlockByNumber"]
                other_server.call_tool_checked("list_launches", limit=1)
        return forward(call)

    server.proxy.faults["eth_call"] = invalidate_cache
    server.send_message(
        build_request(2, "tools/call", name="fly_positions", arguments={"wallet": anvil.get_address(key)})
    )
    while (reply := server.read_message())["id"] != 2:
        has_responded.set()
    for result in (parse_tool_result(reply), server.call_tool_checked("positions", wallet=anvil.get_address(key))):
        assert result["positions"][0]["cost"] == "0.1"
    assert "eth_call" not in server.proxy.faults


def test_holders_come_from_the_logs_where_the_balance_call_times_out(module_chain, read_only_server_factory):
    server, token = read_only_server_factory(module_chain), module_chain.tokens["GLOW"]
    holders = server.call_tool_checked("inspect_launch", token=token)["holders"]
    holder_hex = holders["top"][0]["address"][2:].lower()
    timed_out = []

    def time_out_balance_call(call, forward):
        if holder_hex not in call["params"][0]["data"]:
            return forward(call)
        timed_out.append(call)
        return build_rpc_error("execution aborted (timeout = 5s)")

    server.proxy.faults["eth_call"] = time_out_balance_call
    assert server.call_tool_checked("inspect_launch", token=token)["holders"] == holders and timed_out
