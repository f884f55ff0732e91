"""Browsing Pons V3 launches beside V2's, against figures taken from the chain."""

from fractions import Fraction
from functools import partial

import pytest

from fly.evm.abi import Function
from fly.evm.hashing import ZERO_ADDRESS
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.sandbox.node_client import generate_address
from tests.analytics.recorder import UNITS, TradeRecorder, compute_supply_pct, parse_units
from tests.support import pons_v3

V3 = {"launchpad": "pons-v3"}


def list_rows(result, key="launches"):
    return [(row["token"].lower(), row["launchpad"], row["state"]) for row in result[key]]


@pytest.mark.parametrize(("pair", "is_token_first"), [("ETH", False), ("USDG", True)])
def test_every_figure_matches_the_chain(module_chain, read_only_server_factory, pair, is_token_first):
    chain, (unit, amount) = module_chain, UNITS[pair]
    creator_key, trader_key, outsider_key = (chain.create_funded_key() for _ in range(3))
    creator, trader = chain.get_address(creator_key), chain.get_address(trader_key)
    v2_token = chain.launch_token(creator_key, pair=pair)
    options = {"creator_tax_bps": 250, "first_buy": amount}
    if is_token_first:
        token = pons_v3.launch_in_address_order(chain, creator_key, is_token_first, **options)
    else:
        token = chain.launch_token(creator_key, **V3, **options)
    opening_tokens, recorder = chain.get_balance(creator, token), TradeRecorder(chain, token, pair)
    chain.advance_time(100)
    buy = recorder.execute_trade(trader_key, "buy", 2 * amount)
    sale = recorder.execute_trade(trader_key, "sell", buy.tokens // 4)
    chain.buy_token(trader_key, v2_token, amount)
    server = read_only_server_factory(chain)

    unindexed = server.call_tool_checked("get_launch", token=token)
    null_keys = ("progress_pct", "curve", "graduation_threshold", "launched_at", "age_s")
    assert [unindexed[key] for key in null_keys] == [None] * 5
    assert (unindexed["supply"], unindexed["fee_bps"], unindexed["creator_tax_bps"]) == ("1000000000", 100, 250)
    listed = server.call_tool_checked("list_launches", creator=creator)
    assert list_rows(listed) == [(token, "pons-v3", "pool"), (v2_token, "pons-v2", "curve")]
    row = listed["launches"][0]
    assert float(row["price"]) == pytest.approx(float(sale.price * ETHER / unit), rel=1e-5)
    launched_at = int(chain.rpc("eth_getBlockByNumber", hex(int(row["id"].split("-")[0])), False)["timestamp"], 16)
    for reference in (token, row["id"]):
        assert server.call_tool_checked("get_launch", token=reference)["launched_at"] == launched_at

    history = server.call_tool_checked("price_history", token=token)
    trades = [
        (each["trader"].lower(), each["time"], parse_units(each["tokens"]), parse_units(each["amount"], unit))
        for each in reversed(history["trades"])
    ]
    assert trades == [(creator, launched_at, opening_tokens, amount), buy[:4], (*sale[:2], -sale.tokens, sale.amount)]
    assert history["candles"][-1]["close"] == history["price"] == row["price"]

    inspection = server.call_tool_checked("inspect_launch", token=token)
    holders, opening_pct = inspection["holders"], compute_supply_pct(opening_tokens)
    assert {each["address"].lower(): parse_units(each["amount"]) for each in holders["top"]} == {
        creator: opening_tokens,
        trader: buy.tokens + sale.tokens,
    }
    assert holders["pool_pct"] == compute_supply_pct(chain.get_balance(chain.addresses["pool_manager"], token))
    assert holders["curve_pct"] is holders["locker_pct"] is inspection["taxes"]["curve_fee_bps"] is None
    assert list(inspection["first_seconds"].values()) == [10, 1, opening_pct, opening_pct, 1]
    assert parse_units(inspection["creator"]["bought"]) == opening_tokens
    assert inspection["earlier_launches"]["states"] == {"curve": 1}
    assert "age_estimated" not in inspection

    (creator_position,) = server.call_tool_checked("positions", wallet=creator)["positions"]
    assert parse_units(creator_position["cost"], unit) == amount
    positions = server.call_tool_checked("positions", wallet=trader)
    assert list_rows(positions, "positions") == [(token, "pons-v3", "pool"), (v2_token, "pons-v2", "curve")]
    position, cost = positions["positions"][0], buy.amount * Fraction(buy.tokens + sale.tokens, buy.tokens)
    assert abs(parse_units(position["cost"], unit) - cost) <= 1
    assert abs(parse_units(position["realised"], unit) - (sale.amount - buy.amount + cost)) <= 1
    for tool, arguments, max_trips in (
        ("inspect_launch", {"token": token}, 3),
        ("price_history", {"token": token}, 3),
        ("positions", {"wallet": trader}, 3),
    ):
        assert server.proxy.count_round_trips(partial(server.call_tool_checked, tool, **arguments))[1] <= max_trips

    ranking = server.call_tool_checked("list_launches", sort="trending", creator=creator)["launches"]
    assert [(each["token"].lower(), each["buyers"]) for each in ranking] == [(token, 2), (v2_token, 1)]
    assert parse_units(ranking[0]["volume"], unit) == amount + buy.amount + sale.amount

    round_trip = inspection["round_trip"]
    sample_buy = recorder.execute_trade(outsider_key, "buy", int(parse_units(round_trip["paid"], unit)))
    proceeds = recorder.execute_trade(outsider_key, "sell", sample_buy.tokens).amount
    assert abs(parse_units(round_trip["returned"], unit) - proceeds) <= 3
    exit_trade = recorder.execute_trade(trader_key, "sell", buy.tokens + sale.tokens)
    assert parse_units(position["exit_value"], unit) == exit_trade.amount


def test_trending_compares_launchpads_and_pairs_and_ignores_a_second_pool(module_chain, read_only_server_factory):
    chain, key, outsider = module_chain, module_chain.create_funded_key(), module_chain.create_funded_key()
    # In descending value, at about 2,000 USDG for an ETH.
    buys = [("pons-v3", "USDG", 2400 * DOLLAR), ("pons-v2", "ETH", ETHER), ("pons-v3", "ETH", ETHER // 4)]
    buys.append(("pons-v2", "USDG", 100 * DOLLAR))
    tokens = [chain.launch_token(key, pair=pair, launchpad=name, first_buy=amount) for name, pair, amount in buys]
    second_pool = pons_v3.open_hookless_pool(chain, tokens[2])
    server = read_only_server_factory(chain)

    def get_figures():
        ranking = server.call_tool_checked("list_launches", sort="trending", creator=chain.get_address(key))
        assert [row["token"].lower() for row in ranking["launches"]] == tokens
        history = server.call_tool_checked("price_history", token=tokens[2])
        return [(row["volume"], row["buyers"], row["price"]) for row in ranking["launches"]], history["trades"]

    figures = get_figures()
    chain.launchpad.swap_in_pool(chain.get_address(outsider), second_pool, "buy", 5 * ETHER)
    assert get_figures() == figures


def test_a_launch_on_an_unpinned_hook_is_listed_without_figures(module_chain, read_only_server_factory):
    chain, key = module_chain, module_chain.create_funded_key()
    with pons_v3.use_lookalike_hook(chain):
        token = chain.launch_token(key, **V3, creator_tax_bps=300, first_buy=ETHER // 10)
    server, wallet = read_only_server_factory(chain), chain.get_address(key)
    (row,) = server.call_tool_checked("list_launches", creator=wallet)["launches"]
    assert (row["state"], row["price"], row["market_cap"]) == ("unpinned_hook", None, None)
    assert server.call_tool_checked("list_launches", creator=wallet, state="pool")["launches"] == []
    launch = server.call_tool_checked("get_launch", token=token)
    assert (launch["fee_bps"], launch["creator_tax_bps"]) == (None, None)
    for tool in ("inspect_launch", "price_history"):
        assert server.call_tool(tool, token=token)["error"] == "unpinned_hook"
    (position,) = server.call_tool_checked("positions", wallet=wallet)["positions"]
    assert (parse_units(position["amount"]), position["no_exit"]) == (chain.get_balance(wallet, token), "unpinned_hook")
    assert position["cost"] is position["realised"] is position["exit_value"] is None
    report = server.call_tool_checked("wallet_report", wallet=wallet)
    assert (report["unreadable_count"], report["covers"]["complete"]) == (1, False)
    inspection = server.call_tool_checked("inspect_launch", token=chain.launch_token(key))
    assert inspection["earlier_launches"]["states"] == {"unpinned_hook": 1}


def test_a_lying_or_broken_factory_leaves_the_other_launches_intact(module_chain, read_only_server_factory, tmp_path):
    chain, key = module_chain, module_chain.create_funded_key()
    wallet, usdg = chain.get_address(key), chain.addresses["USDG"]
    v2_token, v3_token = (
        chain.launch_token(key, launchpad=name, first_buy=ETHER // 10) for name in ("pons-v2", "pons-v3")
    )
    v2_row, v3_row = (v2_token, "pons-v2", "curve"), (v3_token, "pons-v3", "pool")
    chain.contracts.send_transaction(wallet, usdg, Function("transfer(address,uint256)")(wallet, DOLLAR))
    server = read_only_server_factory(chain)

    def check_results(expected_rows, expected_positions):
        newest = server.call_tool_checked("list_launches", limit=len(expected_rows))
        assert list_rows(newest) == expected_rows and newest["unverified_count"] >= 4 - len(expected_rows)
        ranking = server.call_tool_checked("list_launches", creator=wallet, sort="trending")
        assert sorted(list_rows(ranking)) == sorted(expected_rows)
        assert list_rows(server.call_tool_checked("list_launches", creator=wallet, state="curve")) == [v2_row]
        positions = server.call_tool_checked("positions", wallet=wallet)
        assert sorted(list_rows(positions, "positions")) == sorted(expected_positions)
        assert positions["positions"][0]["cost"] == "0.1"
        unreadable = [token for token, _, state in expected_positions if state == "unverified"]
        for result in (positions, server.call_tool_checked("wallet_report", wallet=wallet)):
            assert [token.lower() for token in result.get("unreadable_tokens", ())] == unreadable
            assert result["covers"]["complete"] == (not unreadable) and "no_exit_cost" not in result["totals"]["ETH"]

    with pons_v3.use_lying_factory(chain) as factory:
        for token in (v2_token, v3_token, generate_address(), usdg):
            factory.emit_launch(token, wallet)
        for token in (v2_token, usdg):
            factory.set_record(token, copy_from=v3_token)
            factory.set_hook(token, chain.addresses["pons_v3_hook"])
        check_results([v3_row, v2_row], [v3_row, v2_row])
        # A new index has not seen the V2 launch when it lists only V3's.
        fresh_server = read_only_server_factory(chain, STATE_DIR=tmp_path / "fresh")
        assert list_rows(fresh_server.call_tool_checked("list_launches", creator=wallet, **V3)) == [v3_row]

        factory.revert_all_calls()
        check_results([v2_row], [(v3_token, "pons-v3", "unverified"), v2_row])
        screen_newest = partial(server.call_tool_checked, "list_launches", limit=1, filters=["age_s>=0"])
        screened, trip_count, _ = server.proxy.count_round_trips(screen_newest)
        assert list_rows(screened) == [v2_row] and trip_count <= 8
        factory.revert_all_calls(False)

        # The record names a second pool on the pinned hook, which a process that has not seen the first would accept.
        factory.open_second_pool(v3_token, "USDG")
        factory.set_record(v3_token, pair=usdg)
        for tool in ("inspect_launch", "price_history"):
            assert read_only_server_factory(chain).call_tool(tool, token=v3_token)["error"] == "unverified_launch"
        factory.set_record(v3_token, pair=ZERO_ADDRESS)

    factory_address = chain.addresses[pons_v3.FACTORY]
    code = chain.rpc("eth_getCode", factory_address, "latest")
    chain.rpc("anvil_setCode", factory_address, "0xfe")  # consumes all of its gas
    try:
        assert list_rows(server.call_tool_checked("list_launches", limit=1)) == [v2_row]
        assert v2_row in list_rows(server.call_tool_checked("positions", wallet=wallet), "positions")
    finally:
        chain.rpc("anvil_setCode", factory_address, code)
