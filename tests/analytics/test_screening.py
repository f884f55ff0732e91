"""Screening on a real EVM: pools, routers, gifts, lag and reorganisations, against figures taken from the chain."""

import sqlite3
from contextlib import closing

import pytest

from fly.evm.abi import Function
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.sandbox.launchpad import APPROVE, BUY, SELL
from fly.sandbox.node_client import generate_address
from tests.analytics.recorder import UNITS, TradeRecorder, compute_supply_pct, parse_units
from tests.nodes.chain_control import CONFIRMATION_SECONDS, get_head
from tests.nodes.load_balancer import Backend, LoadBalancer
from tests.nodes.simulation.comparison import compare_complete_result
from tests.support import pons_v3
from tests.support.router import Router

TRANSFER = Function("transfer(address,uint256)")


def get_row(server, token):
    (row,) = server.call_tool_checked("list_launches", tokens=[token])["launches"]
    return row


def truncate_percent(ratio):
    return int(ratio * 10_000) / 100


@pytest.mark.parametrize(("launchpad", "pair"), [("pons-v2", "ETH"), ("pons-v3", "USDG")])
def test_pool_figures_equal_what_traders_paid_and_received(module_chain, read_only_server_factory, launchpad, pair):
    chain, (unit, amount) = module_chain, UNITS[pair]
    creator_key, trader_key = chain.create_funded_key(), chain.create_funded_key()
    token = chain.launch_token(creator_key, pair=pair, launchpad=launchpad, creator_tax_bps=200)
    recorder, server = TradeRecorder(chain, token, pair), read_only_server_factory(chain)
    opening_price, before = recorder.get_price(), server.call_tool_checked("market_stats")
    bought = recorder.execute_trade(creator_key, "buy", amount).tokens
    trader_tokens = recorder.execute_trade(trader_key, "buy", 50 * amount).tokens  # fills a curve
    bought += recorder.execute_trade(creator_key, "buy", amount).tokens
    sold = -recorder.execute_trade(creator_key, "sell", bought // 4).tokens
    price = recorder.execute_trade(trader_key, "sell", trader_tokens // 2).price

    row, volume = get_row(server, token), sum(trade.amount for trade in recorder.trades)
    assert (row["state"], parse_units(row["volume"], unit), row["buyers"]) == ("pool", volume, 2)
    assert row["change_pct"] == pytest.approx(truncate_percent(price / opening_price - 1), abs=0.011)
    assert row["drawdown_pct"] == truncate_percent(1 - price / max(trade.price for trade in recorder.trades))
    assert row["creator_bought_pct"] == compute_supply_pct(bought)
    assert row["creator_sold_pct"] == sold * 10_000 // bought / 100
    assert (row["creator_tax_bps"], row["creator_launches"]) == (200, 1)
    assert row["creator_graduations"] == (launchpad == "pons-v2")
    market_cap = float(row["market_cap_usdg"])
    filters = [f"market_cap_usdg>={market_cap}", f"market_cap_usdg<{market_cap * 1.0001}", "creator_tax_bps=200"]
    screened = server.call_tool_checked("list_launches", filters=filters, state="pool", launchpad=launchpad)
    assert ([each["token"] for each in screened["launches"]], screened["match_count"]) == ([row["token"]], 1)

    old, new = (
        next(each for each in stats["launchpads"] if each["launchpad"] == launchpad)
        for stats in (before, server.call_tool_checked("market_stats"))
    )
    assert [new[key] - old[key] for key in ("launch_count", "trade_count", "trader_count")] == [0, 5, 2]
    assert parse_units(new["volume"][pair], unit) - parse_units(old["volume"].get(pair, "0"), unit) == volume
    assert new["graduation_count"] == (old["graduation_count"] + 1 if launchpad == "pons-v2" else None)


def test_routers_gifts_and_bundles_neither_add_buyers_nor_hide_the_creator(module_chain, read_only_server_factory):
    chain, router, usdg = module_chain, Router(module_chain), module_chain.addresses["USDG"]
    keys = [chain.create_funded_key() for _ in range(4)]
    creator, third_party, *users = map(chain.get_address, keys)
    token = chain.launch_token(keys[0], pair="USDG", first_buy=100 * DOLLAR)
    curve, bought, server = chain.get_curve(token), chain.get_balance(creator, token), read_only_server_factory(chain)
    chain.contracts.send_transaction(third_party, usdg, APPROVE(curve, 3 * DOLLAR))
    for recipient in (creator, generate_address(), generate_address()):
        chain.contracts.send_transaction(third_party, curve, BUY(DOLLAR, 0, recipient))
    chain.contracts.send_transaction(creator, token, TRANSFER(generate_address(), bought // 10))
    row = get_row(server, token)
    assert (row["buyers"], row["creator_bought_pct"], row["creator_sold_pct"]) == (2, compute_supply_pct(bought), 0)

    for user in users:
        router.send_calls(user, usdg, DOLLAR, curve, (curve, BUY(DOLLAR, 0, user)))
    router.send_calls(
        third_party, usdg, 5 * DOLLAR, curve, *((curve, BUY(DOLLAR, 0, generate_address())) for _ in range(5))
    )
    router.send_calls(creator, token, bought // 2, curve, (curve, SELL(bought // 2, 0, router.address)))
    arguments = {"sort": "trending", "creator": creator}
    (row,) = server.call_tool_checked("list_launches", **arguments)["launches"]
    assert (row["buyers"], row["creator_sold_pct"]) == (5, None)
    assert row["change_pct"] > 0
    assert server.call_tool_checked("list_launches", **arguments, filters=["creator_sold_pct=0"])["match_count"] == 0
    (row,) = server.call_tool_checked("list_launches", **arguments)["launches"]
    assert row["creator_sold_pct"] == bought // 2 * 10_000 // bought / 100


def test_other_pools_are_not_stored_and_an_unpinned_launch_has_no_figures(module_chain, servers):
    chain, key = module_chain, module_chain.create_funded_key()
    token = chain.launch_token(key, launchpad="pons-v3", first_buy=ETHER // 10)
    second_pool = pons_v3.open_hookless_pool(chain, token)
    for amount in (ETHER // 10, 5):
        chain.launchpad.swap_in_pool(chain.get_address(key), second_pool, "buy", amount)
    with pons_v3.use_lookalike_hook(chain):
        unpinned_token = chain.launch_token(key, launchpad="pons-v3", first_buy=ETHER // 10)
    server = servers.start_server(chain)
    assert get_row(server, token)["volume"] == "0.2"
    row = get_row(server, unpinned_token)
    assert [row[name] for name in ("volume", "buyers", "change_pct", "creator_bought_pct")] == [None] * 4
    result = server.call_tool_checked("list_launches", filters=["volume_usdg>=0"], creator=chain.get_address(key))
    assert (result["match_count"], result["unknown_count"]) == (1, 1)
    chain.advance_time(CONFIRMATION_SECONDS)
    servers.advance_clocks(wall=CONFIRMATION_SECONDS)
    server.call_tool_checked("market_stats")
    with closing(sqlite3.connect(next(servers.state_directory.glob("index/*.sqlite")))) as database:
        assert database.execute("SELECT count(*) FROM market_unmatched").fetchone() == (0,)


def test_two_instances_equal_a_fresh_index_after_lag_and_a_reorganisation(anvil, servers, tmp_path):
    creator_key, trader_key = anvil.create_funded_key(), anvil.create_funded_key()
    creator = anvil.get_address(creator_key)
    tokens = [anvil.launch_token(creator_key, launchpad=name, first_buy=ETHER // 10) for name in ("pons-v2", "pons-v3")]

    def list_rows(server):
        result = server.call_tool_checked("list_launches", sort="volume", creator=creator)
        return {"launches": result["launches"], "match_count": result["match_count"]}

    def assert_equal_to_fresh_index(name, server, expected_figures):
        rows = list_rows(server)
        assert compare_complete_result(rows, list_rows(servers.start_server(anvil, STATE_DIR=tmp_path / name))) == []
        assert [(row["buyers"], row["creator_sold_pct"]) for row in rows["launches"]] == expected_figures

    with closing(LoadBalancer(anvil.env["FLY_RPC_URL"])) as balancer:
        first, second = (servers.start_server(anvil, RPC_URL=balancer.url) for _ in range(2))
        list_rows(first)
        snapshot, lagging_head = anvil.rpc("evm_snapshot"), get_head(anvil)
        anvil.launch_token(creator_key, first_buy=ETHER // 1000)
        for token in tokens:
            anvil.buy_token(trader_key, token, ETHER)
            anvil.sell_token(creator_key, token, anvil.get_balance(creator, token))
        anvil.rpc("anvil_mine", hex(40), "0x0")
        balancer.set_backend(Backend(logs_head=lagging_head))
        assert [row["volume"] for row in list_rows(first)["launches"]] == ["0.1", "0.1"]
        balancer.set_backend(Backend())
        assert_equal_to_fresh_index("repaired", second, [(2, 100), (2, 100), (1, 0)])
        assert anvil.rpc("evm_revert", snapshot)
        anvil.buy_token(creator_key, tokens[0], ETHER // 2)
        assert_equal_to_fresh_index("reorganised", first, [(1, 0), (1, 0)])


def test_the_stats_table_has_the_total_volume_beside_that_of_each_pair(module_chain, servers):
    environment = servers.build_environment(module_chain)
    row, table = (
        servers.run_json(environment, "stats")["launchpads"][0],
        servers.run_command(environment, "stats").stdout,
    )
    assert {row["volume_usdg"], row["volume"]["USDG"], row["volume"]["ETH"]} <= {*table.split()}


def test_invalid_arguments_are_named(module_chain, servers):
    server, token = servers.start_server(module_chain), module_chain.tokens["MAY"]
    plain_cursor = server.call_tool_checked("list_launches", limit=1)["next_cursor"]
    for name, arguments in (
        ("cursor", {"cursor": plain_cursor, "filters": ["buyers>=0"]}),
        ("filters", {"filters": ["holders>5"]}),
        ("window", {"window": "soon"}),
        ("tokens", {"tokens": ["MAY"]}),
        ("search", {"tokens": [token], "search": "may"}),
    ):
        refusal = server.call_tool("list_launches", **arguments)
        assert (refusal["error"], refusal["message"].split()[0]) == ("invalid_argument", name)
