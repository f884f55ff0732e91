"""Wallet reports and positions, against the wallet's receipts and balances on the sandbox."""

import threading
from collections import Counter
from functools import partial

import pytest

from fly.evm.abi import Function
from fly.evm.erc20 import TRANSFER
from fly.evm.multicall import AGGREGATE
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.sandbox.launchpad import APPROVE, BUY
from fly.sandbox.node_client import generate_address, parse_logs
from fly.uniswap.routing import V4_SWAPPED
from tests.analytics.recorder import UNITS, TradeRecorder, parse_units
from tests.mcp.harness import TIMEOUT_SECONDS, build_request
from tests.nodes.chain_control import CONFIRMATION_SECONDS
from tests.support import pons_v3
from tests.support.sessions import deploy_malicious_pair

TRANSFER_FROM = Function("transferFrom(address,address,uint256)")


def parse_totals(result, pair):
    amounts = {key: text for key, text in result["totals"][pair].items() if key != "return_pct"}
    return {key: parse_units(text, UNITS[pair][0]) for key, text in amounts.items()}


def list_pages(server, tool, **arguments):
    pages = [server.call_tool_checked(tool, **arguments)]
    while cursor := pages[-1].get("next_cursor"):
        pages.append(server.call_tool_checked(tool, **arguments, cursor=cursor))
    return pages


def count_warm_round_trips(server, tool, **arguments):
    server.call_tool_checked(tool, **arguments)
    return server.proxy.count_round_trips(partial(server.call_tool_checked, tool, **arguments))[1]


def test_totals_equal_the_receipts_on_both_launchpads_and_pairs(module_chain, read_only_server_factory, servers):
    chain, (creator_key, key) = module_chain, (module_chain.create_funded_key() for _ in range(2))
    wallet, server = chain.get_address(key), read_only_server_factory(chain)
    recorders = [
        TradeRecorder(chain, chain.launch_token(creator_key, pair=pair, launchpad=name, creator_tax_bps=200), pair)
        for name in ("pons-v2", "pons-v3")
        for pair in UNITS
    ]
    for recorder in recorders:
        amount = UNITS[recorder.pair][1]
        buy = recorder.execute_trade(key, "buy", amount)
        recorder.execute_trade(key, "sell", buy.tokens // 3)
        if chain.get_launch(recorder.token).launchpad == "pons-v2":
            chain.graduate_token(recorder.token)
        recorder.execute_trade(key, "buy", amount // 2)
    # One transaction swaps ETH for USDG and buys in the pool, so the cost is the USDG that entered the pool.
    routed = recorders[1]
    trader = servers.start_server(chain, key)
    sent = trader.prepare_and_send("trade", token=routed.token, side="buy", amount="0.01", asset="ETH")
    logs = parse_logs(chain.contracts.wait_for_receipt(sent["tx_hash"]))
    pool_id, _, *deltas = V4_SWAPPED.find_in_logs(logs, chain.addresses["pool_manager"])[-1][:4]
    assert pool_id == pons_v3.compute_pool_id(chain.get_launch(routed.token))
    routed_cost = -min(deltas)

    report = server.call_tool_checked("wallet_report", wallet=wallet)
    positions = server.call_tool_checked("positions", wallet=wallet)
    assert [count_warm_round_trips(server, tool, wallet=wallet) for tool in ("wallet_report", "positions")] == [3, 3]
    values = [float(row["exit_value_usdg"]) for row in positions["positions"]]
    assert values == sorted(values, reverse=True) and positions["open_count"] == 4

    profits = {}
    for recorder in recorders:
        recorder.execute_trade(key, "sell", chain.get_balance(wallet, recorder.token))
        profit = sum(trade.amount if trade.tokens < 0 else -trade.amount for trade in recorder.trades)
        profits[recorder.token] = profit - routed_cost * (recorder is routed)
    pages = list_pages(server, "wallet_report", wallet=wallet)
    final = pages[0]
    for pair in UNITS:
        selected = [each for each in recorders if each.pair == pair]
        trades = [trade for each in selected for trade in each.trades]
        bought = sum(trade.amount for trade in trades if trade.tokens > 0) + routed_cost * (pair == "USDG")
        sold = sum(trade.amount for trade in trades if trade.tokens < 0)
        assert parse_totals(final, pair) == {"bought": bought, "sold": sold, "realised": sold - bought, "unrealised": 0}
        # Before the last sales, the unrealised profit was exactly what they added.
        earlier, held = parse_totals(report, pair), parse_totals(positions, pair)
        assert earlier["realised"] + earlier["unrealised"] == held["realised"] + held["unrealised"] == sold - bought
        assert held["exit_value"] == sum(each.trades[-1].amount for each in selected)
        assert positions["totals"][pair]["return_pct"] == (sold - bought) * 10_000 // bought / 100
    rows = [row for page in pages for row in page["trades"] if row["tx_hash"] != sent["tx_hash"]]
    assert Counter(
        (row["time"], parse_units(row["tokens"]), parse_units(row["amount"], UNITS[row["pair"]][0])) for row in rows
    ) == Counter((trade.time, abs(trade.tokens), trade.amount) for each in recorders for trade in each.trades)
    assert (final["trade_count"], final["win_pct"], final["covers"]["complete"]) == (17, 50, True)
    rates = {row["pair"]: float(row["exit_value_usdg"]) / float(row["exit_value"]) for row in positions["positions"]}
    usdg_profits = {each.token: profits[each.token] / UNITS[each.pair][0] * rates[each.pair] for each in recorders}
    assert final["best_token"].lower() == max(usdg_profits, key=usdg_profits.get)
    assert final["best_trade_pct"] == pytest.approx(100 * max(usdg_profits.values()) / sum(usdg_profits.values()), 1e-3)
    assert "gas" not in final


def test_gifts_and_transfers_are_not_trades(module_chain, read_only_server_factory):
    chain, (third_party_key, key) = module_chain, (module_chain.create_funded_key() for _ in range(2))
    third_party, wallet, send = (
        chain.get_address(third_party_key),
        chain.get_address(key),
        chain.contracts.send_transaction,
    )
    usdg, multicall = chain.addresses["USDG"], chain.addresses["multicall"]
    recorder = TradeRecorder(chain, chain.launch_token(third_party_key, pair="USDG"), "USDG")
    token, curve = recorder.token, chain.get_curve(recorder.token)

    def relay_buy(payer, amount):
        """The third party sends the transaction, and a contract takes `amount` from `payer` and buys for the wallet."""
        send(payer, usdg, APPROVE(multicall, amount))
        payments = [
            TRANSFER_FROM(wallet, multicall, 0),
            TRANSFER_FROM(payer, multicall, amount),
            APPROVE(curve, amount),
        ]
        calls = [*((usdg, False, data) for data in payments), (curve, False, BUY(amount, 0, wallet))]
        send(third_party, multicall, AGGREGATE(calls))

    relay_buy(wallet, 100 * DOLLAR)
    bought = chain.get_balance(wallet, token)
    send(wallet, token, TRANSFER(generate_address(), bought // 4))
    kept, moved_out_cost = bought - bought // 4, 100 * DOLLAR * (bought // 4) // bought
    relay_buy(third_party, 300 * DOLLAR)
    sale = recorder.execute_trade(key, "sell", chain.get_balance(wallet, token))
    own_proceeds = sale.amount * kept // -sale.tokens

    # An ETH payment emits no log: on a curve and through the router, only the sender shows who paid.
    curve_token = chain.launch_token(third_party_key, first_buy=ETHER // 100)
    pool_token = chain.launch_token(third_party_key, launchpad="pons-v3")
    send(third_party, chain.get_curve(curve_token), BUY(ETHER // 10, 0, wallet), ETHER // 10)
    sample = chain.rpc(
        "eth_getTransactionByHash", chain.buy_token(third_party_key, pool_token, 10**15)["transactionHash"]
    )
    send(third_party, sample["to"], bytes.fromhex(sample["input"][2:].replace(third_party[2:], wallet[2:])), 10**15)
    gift_sale = TradeRecorder(chain, pool_token, "ETH").execute_trade(
        key, "sell", chain.get_balance(wallet, pool_token)
    )
    for amount in (1, ETHER):  # each is worth less than a cent
        airdropped = chain.launch_token(third_party_key, first_buy=10**12)
        send(third_party, airdropped, TRANSFER(wallet, amount))

    server = read_only_server_factory(chain)
    report, positions = (server.call_tool_checked(tool, wallet=wallet) for tool in ("wallet_report", "positions"))
    assert parse_totals(report, "USDG") == {
        "bought": 100 * DOLLAR,
        "sold": sale.amount,
        "realised": own_proceeds - (100 * DOLLAR - moved_out_cost),
        "unrealised": 0,
        "unknown_cost_proceeds": sale.amount - own_proceeds,
        "moved_out_cost": moved_out_cost,
    }
    held_gift = positions["positions"][0]
    assert (held_gift["token"].lower(), held_gift["cost"], held_gift["return_pct"]) == (curve_token, None, None)
    assert parse_totals(report, "ETH") == {
        "bought": 0,
        "sold": gift_sale.amount,
        "realised": 0,
        "unrealised": 0,
        "unknown_cost_proceeds": gift_sale.amount,
        "unknown_cost_value": parse_units(held_gift["exit_value"]),
    }
    assert [report[key] for key in ("trade_count", "gift_count", "sold_token_count")] == [3, 3, 1]
    assert (report["trades"][0]["side"], report["trades"][0]["realised"]) == ("sell", None)
    assert [positions[f"{kind}_count"] for kind in ("open", "closed", "dust")] == [1, 2, 2]
    assert count_warm_round_trips(server, "positions", wallet=wallet) == 3


def test_a_relayed_buy_in_an_unlisted_pair_is_the_wallets_own(module_chain, read_only_server_factory):
    chain, (relayer_key, key) = module_chain, (module_chain.create_funded_key() for _ in range(2))
    wallet, send, multicall = chain.get_address(key), chain.contracts.send_transaction, chain.addresses["multicall"]
    pair, amount = deploy_malicious_pair(chain), ETHER // 100
    send(chain.owner, pair, Function("mint(address,uint256)")(wallet, amount))
    curve = chain.get_curve(chain.launch_token(relayer_key, pair=pair))
    send(wallet, pair, APPROVE(multicall, amount))
    calls = [(pair, False, TRANSFER_FROM(wallet, multicall, amount)), (pair, False, APPROVE(curve, amount))]
    send(chain.get_address(relayer_key), multicall, AGGREGATE([*calls, (curve, False, BUY(amount, 0, wallet))]))
    report = read_only_server_factory(chain).call_tool_checked("wallet_report", wallet=wallet)
    assert ([totals["bought"] for totals in report["totals"].values()], report["gift_count"]) == (["0.01"], 0)


def test_a_window_keeps_the_cost_of_earlier_buys_and_says_how_to_find_older_tokens(
    module_chain, read_only_server_factory
):
    chain, key = module_chain, module_chain.create_funded_key()
    wallet, (sold, untouched, airdropped) = chain.get_address(key), (chain.launch_token(key) for _ in range(3))
    recorder = TradeRecorder(chain, sold, "ETH")
    buy = recorder.execute_trade(key, "buy", ETHER // 10)
    chain.buy_token(key, untouched, ETHER // 20)
    chain.buy_token(key, airdropped, ETHER // 50)
    closed = chain.launch_token(key, first_buy=ETHER // 10)
    chain.sell_token(key, closed, chain.get_balance(wallet, closed))
    chain.advance_time(8 * 86_400)
    for _ in range(110):  # more than the 100 blocks of a window of 10 seconds
        chain.rpc("evm_mine")
    chain.contracts.send_transaction(wallet, airdropped, TRANSFER(generate_address(), 1))
    sale = recorder.execute_trade(key, "sell", buy.tokens)

    server = read_only_server_factory(chain)
    positions = server.call_tool_checked("positions", wallet=wallet, window="10s")
    assert [(row["token"].lower(), row["cost"]) for row in positions["positions"]] == [
        (airdropped, "0.02"),
        (sold, "0"),
    ]
    assert not positions["covers"]["complete"] and "longer window" in positions["hint"]
    # The second window has the buys' blocks, and excludes them by their timestamps.
    for window in ("10s", "7d"):
        report = server.call_tool_checked("wallet_report", wallet=wallet, window=window)
        totals = parse_totals(report, "ETH")
        assert (totals["bought"], totals["sold"], totals["realised"]) == (0, sale.amount, sale.amount - buy.amount)
        assert (report["trade_count"], report["median_hold_s"]) == (1, sale.time - buy.time)
        assert (report["win_pct"], report["best_trade_pct"], report["covers"]["complete"]) == (0, None, True)
        assert ("longer window" in report.get("hint", "")) == (window == "10s")
    positions = server.call_tool_checked("positions", wallet=wallet, window="all")
    assert (positions["positions"][0]["token"].lower(), "hint" in positions) == (untouched, False)
    # The index now reaches back to the position that was closed before the window, which is still not listed.
    chain.advance_time(CONFIRMATION_SECONDS)
    server.call_tool_checked("positions", wallet=wallet, window="all")
    recent = server.call_tool_checked("positions", wallet=wallet, window="10s")
    assert (positions["closed_count"], recent["closed_count"], recent["covers"]["complete"]) == (2, 1, False)
    assert server.call_tool("wallet_report", wallet=wallet, cursor="next")["error"] == "invalid_argument"


def test_the_own_report_has_gas_events_and_budget_with_or_without_the_key(sandbox, servers, proxy_factory):
    chain, (key, other_key) = sandbox, (sandbox.create_funded_key() for _ in range(2))
    wallet, token, proxy = chain.get_address(key), chain.launch_token(other_key, pair="USDG"), proxy_factory(chain)
    limits = {"MAX_PER_TX": "USDG=100", "MAX_PER_DAY": "USDG=500"}
    server = servers.start_server(chain, key, RPC_URL=proxy.url, ALLOW_STRATEGIES="on", **limits)
    server.proxy, trade, initial_balance = proxy, {"token": token, "side": "buy"}, chain.get_balance(wallet)
    server.prepare_and_send("trade", **trade, amount="10")
    assert count_warm_round_trips(server, "wallet_report") == 3  # before any strategy polls the same node
    order = server.call_tool_checked("prepare_strategy", kind="limit", **trade, amount="1", price="0.000000001")
    strategy_id = server.send_plan(order)["strategy_id"]
    server.call_tool_checked("stop_strategy", id=strategy_id, action="cancel")

    def intercept_trade(action):
        """Runs `action` in place of the broadcast of each buy."""
        proxy.faults["eth_sendRawTransaction"] = lambda call, forward: (
            action(call, forward) if BUY.selector.hex() in call["params"][0] else forward(call)
        )

    def raise_price(call, forward):
        chain.buy_token(other_key, token, 2000 * DOLLAR)
        return forward(call)

    def kill_server(call, forward):
        server.kill()
        try:
            return forward(call)
        finally:
            is_broadcast.set()

    intercept_trade(raise_price)
    reverted = server.send_plan(server.call_tool_checked("prepare_trade", **trade, amount="20"))
    assert reverted["status"] == "reverted"
    plan, is_broadcast = server.call_tool_checked("prepare_trade", **trade, amount="30"), threading.Event()
    intercept_trade(kill_server)
    servers.skip_send_interval()
    arguments = {"prepared_id": plan["prepared_id"]}
    server.send_message(build_request(99, "tools/call", name="fly_send_prepared", arguments=arguments))
    assert is_broadcast.wait(TIMEOUT_SECONDS)

    environment = servers.build_environment(chain, WALLET=wallet, **limits)
    report = servers.run_json(environment, "report", "--window", "12h")
    gas, receipt = report["gas"], chain.contracts.wait_for_receipt(reverted["tx_hash"])
    assert parse_units(gas["paid"]) == initial_balance - chain.get_balance(wallet)
    assert parse_units(gas["reverted_paid"]) == int(receipt["gasUsed"], 16) * int(receipt["effectiveGasPrice"], 16)
    counts = [gas[f"{kind}_count"] for kind in ("transaction", "reverted", "approval", "unsettled")]
    assert counts == [chain.get_nonce(wallet), 1, chain.get_nonce(wallet) - 3, 0]
    assert (report["totals"]["USDG"]["bought"], report["trade_count"]) == ("40", 2)
    assert report["budget"]["spent_today"] == {"USDG": "40", "gas": gas["paid"]}
    assert report["budget"]["left_today"]["USDG"] == "460"
    events = [(event["strategy_id"], event["event"]) for event in report["strategies"]["events"]]
    assert events == [(strategy_id, "cancelled"), (strategy_id, "activated")]

    # Fly's own purchases are found outside the window, also from an empty index.
    for _ in range(15):
        chain.rpc("evm_mine")
    for path in servers.state_directory.glob("index/*"):
        path.unlink()
    (position,) = servers.run_json(environment, "positions", "--window", "1s")["positions"]
    assert (position["token"].lower(), position["cost"]) == (token, "40")
