"""fly_watch and `fly watch` on a real EVM, with the chain's receipts as the reference."""

import json
import time

import pytest

from fly.mcp.dispatcher import MAX_CALLS
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.sandbox.launchpad import BUY, SELL
from tests.alerts.harness import Watcher, get_event_key, wait_until
from tests.analytics.recorder import parse_units
from tests.mcp.harness import build_cancellation, build_request, parse_tool_result
from tests.nodes.chain_control import CONFIRMATION_SECONDS, get_head, mine_blocks, mine_buy_burst
from tests.support.router import Router

DAY_SECONDS = 86_400


def get_market_cap(server, token):
    return float(server.call_tool_checked("get_launch", token=token)["market_cap_usdg"])


def test_every_event_type_on_both_launchpads_pairs_and_venues(event_chain, servers):
    chain, server = event_chain, servers.start_server(event_chain)
    creator_key, trader_key = chain.create_funded_key(), chain.create_funded_key()
    creator, trader = map(chain.get_address, (creator_key, trader_key))
    watcher = Watcher(server, events=["launch", "graduation", "trade", "creator_sell"], wallets=[trader])
    expected = []

    def trade_token(token, unit):
        buy = chain.buy_token(trader_key, token, unit)
        tokens = chain.get_balance(trader, token)
        sale = chain.sell_token(trader_key, token, tokens)
        creator_sale = chain.sell_token(creator_key, token, sold := chain.get_balance(creator, token) // 2)
        for receipt, event_type, side, wallet, token_amount in (
            (buy, "trade", "buy", trader, tokens),
            (sale, "trade", "sell", trader, tokens),
            (creator_sale, "creator_sell", "sell", creator, sold),
        ):
            details = (side, wallet, token_amount, int(receipt["blockNumber"], 16))
            expected.append((event_type, receipt["transactionHash"], *details))

    for launchpad, pair, unit in (("pons-v2", "USDG", 10 * DOLLAR), ("pons-v3", "ETH", ETHER // 100)):
        token = chain.launch_token(creator_key, pair=pair, launchpad=launchpad, first_buy=unit)
        expected.append(("launch", token, launchpad, pair, creator))
        trade_token(token, unit)
        if launchpad == "pons-v2":
            chain.graduate_token(token)
            expected.append(("graduation", token))
            trade_token(token, unit)

    def describe_event(event):
        if "side" in event:
            details = (event["side"], event["wallet"].lower(), parse_units(event["tokens"]), event["block"])
        else:
            details = (event["launchpad"], event["pair"], event["creator"].lower()) if "creator" in event else ()
        return *get_event_key(event), *details

    events = watcher.read_new_events()
    assert list(map(describe_event, events)) == expected
    assert [event["amount"] for event in events if event.get("side") == "buy"] == ["10", "10", "0.01"]
    assert len({event["id"] for event in events}) == len(events)


def test_a_gift_is_not_the_recipients_buy_and_a_router_is_not_a_trader(event_chain, servers):
    chain, router, usdg = event_chain, Router(event_chain), event_chain.addresses["USDG"]
    creator_key, user_key, payer_key = (chain.create_funded_key() for _ in range(3))
    creator, user, payer = map(chain.get_address, (creator_key, user_key, payer_key))
    token = chain.launch_token(creator_key, pair="USDG", first_buy=100 * DOLLAR)
    curve, server = chain.get_curve(token), servers.start_server(chain)
    by_wallet = Watcher(server, events=["trade"], wallets=[user, router.address])
    by_token = Watcher(server, events=["trade", "creator_sell"], tokens=[token])

    router.send_calls(payer, usdg, DOLLAR, curve, (curve, BUY(DOLLAR, 0, user)))
    router.send_calls(user, usdg, 2 * DOLLAR, curve, (curve, BUY(2 * DOLLAR, 0, user)))
    # Neither sale's event names its seller, and the first names the creator as the recipient of the proceeds.
    for seller, recipient in ((user, creator), (creator, payer)):
        amount = chain.get_balance(seller, token) // 2
        router.send_calls(seller, token, amount, curve, (curve, SELL(amount, 0, recipient)))

    def describe_events(watcher):
        return [
            (event["type"], event["side"], event["wallet"].lower(), event.get("recipient", "").lower())
            for event in watcher.read_new_events()
        ]

    own_trades = [("trade", "buy", user, ""), ("trade", "sell", user, "")]
    assert describe_events(by_wallet) == own_trades
    creator_events = [("trade", "sell", creator, ""), ("creator_sell", "sell", creator, "")]
    assert describe_events(by_token) == [("trade", "buy", payer, user), *own_trades, *creator_events]


def test_a_match_is_reported_at_each_crossing_even_between_two_scans(event_chain, servers):
    chain, key, server = event_chain, event_chain.create_funded_key(), servers.start_server(event_chain)
    wallet, filters = chain.get_address(key), ["buyers>=1", "progress_pct>=20", "creator_sold_pct=0"]
    chain.launch_token(key, first_buy=2 * ETHER)  # it matches before the start
    watcher = Watcher(server, events=["match"], filters=filters)
    token = chain.launch_token(chain.create_funded_key())
    blocks = []
    for _ in range(2):
        blocks.append(int(chain.buy_token(key, token, ETHER)["blockNumber"], 16))
        chain.buy_token(key, token, ETHER // 100)
        chain.sell_token(key, token, chain.get_balance(wallet, token))

    events = watcher.read_new_events()
    assert [(event["token"].lower(), event["block"]) for event in events] == [(token, block) for block in blocks]
    assert events[0]["figures"]["buyers"] == "1" and float(events[0]["figures"]["progress_pct"]) >= 20


def test_an_age_filter_matches_once_without_a_trade(event_chain, servers):
    chain, server = event_chain, servers.start_server(event_chain)
    token = chain.launch_token(chain.create_funded_key(), creator_tax_bps=321)
    filters = [f"age_s>={2 * CONFIRMATION_SECONDS}", "creator_tax_bps=321"]
    watchers = [Watcher(server, events=["match"], filters=filters, tokens=tokens) for tokens in ([], [token])]
    for expected in ([], [("match", token)], []):
        chain.advance_time(CONFIRMATION_SECONDS)
        assert [list(map(get_event_key, each.read_new_events())) for each in watchers] == [expected] * 2


@pytest.mark.parametrize("venue", ["curve", "graduated", "pons-v3"])
def test_a_market_cap_alert_on_a_token_whose_trades_are_not_indexed(event_chain, servers, venue):
    chain, key = event_chain, event_chain.create_funded_key()
    token = chain.launch_token(key, launchpad="pons-v3" if venue == "pons-v3" else "pons-v2", first_buy=ETHER // 2)
    if venue == "graduated":
        chain.graduate_token(token)
    mine_blocks(chain, 2)
    server = servers.start_server(chain)
    server.call_tool_checked("list_launches", limit=1)
    chain.advance_time(CONFIRMATION_SECONDS)
    market_cap = get_market_cap(server, token)
    above = Watcher(server, events=["match"], tokens=[token], filters=[f"market_cap_usdg>{market_cap * 1.1}"])
    below = Watcher(server, events=["match"], tokens=[token], filters=[f"market_cap_usdg<{market_cap * 1.1}"])
    assert "already_matching" not in above.first_result
    assert [each.lower() for each in below.first_result["already_matching"]] == [token]

    chain.buy_token(key, token, ETHER // 1000)
    assert above.read_new_events() == []
    chain.buy_token(key, token, ETHER)
    (event,) = above.read_new_events()
    assert float(event["figures"]["market_cap_usdg"]) == pytest.approx(get_market_cap(server, token), rel=1e-3)
    assert below.read_new_events() == []


def test_a_cursor_pages_replays_takes_another_selection_and_expires(event_chain, servers):
    chain, key, server = event_chain, event_chain.create_funded_key(), servers.start_server(event_chain)
    token = chain.launch_token(key)
    watcher = Watcher(server, events=["trade"], tokens=[token])
    first_cursor, first_nonce = watcher.cursor, chain.get_nonce(chain.get_address(key))
    mine_buy_burst(chain, key, token)
    buy_count, other_token = chain.get_nonce(chain.get_address(key)) - first_nonce, chain.launch_token(key)

    ids = [event["id"] for event in watcher.read_new_events()]
    assert len(ids) == len({*ids}) == buy_count
    replayed = server.call_tool_checked("watch", **watcher.selection, cursor=first_cursor)["events"]
    assert 0 < len(replayed) < buy_count and replayed == watcher.events[: len(replayed)]
    launches = server.call_tool_checked("watch", events=["launch"], cursor=first_cursor, wait_s=0)["events"]
    assert list(map(get_event_key, launches)) == [("launch", other_token)]

    servers.advance_clocks(wall=DAY_SECONDS + 1)
    assert watcher.poll_once()["error"] == "cursor_expired"


def test_a_long_poll_delays_no_other_call_and_ends_when_it_is_cancelled(event_chain, servers, proxy_factory):
    proxy = proxy_factory(event_chain)
    server = servers.start_server(event_chain, RPC_URL=proxy.url)
    for request_id in (1, 2):
        arguments = {"events": ["launch" if request_id == 1 else "graduation"], "wait_s": 40}
        server.send_message(build_request(request_id, "tools/call", name="fly_watch", arguments=arguments))
    wait_until(lambda: sum("latest" in json.dumps(call) for call in [*proxy.calls]) > 3)
    assert server.call_tool_checked("info")["chain_id"]

    server.send_message(build_cancellation(2))
    token = event_chain.launch_token(event_chain.create_funded_key())
    reply = server.read_message()
    assert (reply["id"], list(map(get_event_key, parse_tool_result(reply)["events"]))) == (1, [("launch", token)])
    # The server waits for its running calls before it exits.
    started_at = time.monotonic()
    assert server.shut_down()[0] == [] and time.monotonic() - started_at < 30


def test_long_polls_leave_half_of_the_servers_calls_free(event_chain, servers):
    server, arguments = servers.start_server(event_chain), {"events": ["graduation"], "wait_s": 40}
    for request_id in range(1000, 1000 + MAX_CALLS):
        server.send_message(build_request(request_id, "tools/call", name="fly_watch", arguments=arguments))
    assert [parse_tool_result(server.read_message()).get("error") for _ in range(MAX_CALLS // 2)] == ["busy"] * 16
    assert server.call_tool_checked("info")["chain_id"]


def test_a_scan_without_events_costs_one_request(event_chain, servers, proxy_factory):
    chain, proxy = event_chain, proxy_factory(event_chain)
    key, server = chain.create_funded_key(), servers.start_server(chain, RPC_URL=proxy.url)
    token = chain.launch_token(key)
    selection = {"tokens": [token], "wallets": [chain.get_address(key)], "filters": ["market_cap_usdg>1e9"]}
    watcher = Watcher(server, events=["launch", "graduation", "trade", "match"], **selection)
    counts = []
    for _ in range(3):
        mine_blocks(chain, 2)
        result, round_trip_count, call_count = proxy.count_round_trips(watcher.poll_once)
        assert result["to_block"] == get_head(chain)
        counts.append((round_trip_count, call_count))
    assert min(counts) == (1, 8)  # a sweep, on a slow machine, adds to one of them


def test_the_creator_check_shares_the_request_for_a_receipt(event_chain, servers, proxy_factory):
    chain, proxy = event_chain, proxy_factory(event_chain)
    key, token = chain.create_funded_key(), chain.launch_token(chain.create_funded_key())
    watcher = Watcher(servers.start_server(chain, RPC_URL=proxy.url), events=["trade", "creator_sell"], tokens=[token])
    for _ in range(4):  # in all, longer than the interval between checks
        chain.buy_token(key, token, ETHER // 1000)
        proxy.round_trips.clear()
        assert len(watcher.poll_once()["events"]) == 1
        servers.advance_clocks(monotonic=3)
    assert proxy.round_trips[1:] == [["eth_getTransactionReceipt", "eth_call"]]


def test_arguments_that_would_be_ignored_are_refused(event_chain, servers):
    server, token = servers.start_server(event_chain), event_chain.tokens["MAY"]
    for arguments, expected_text in (
        ({"events": ["launches"]}, "creator_sell"),
        ({"events": []}, "events must"),
        ({"events": ["trade"]}, "tokens or wallets"),
        ({"events": ["match"]}, "filters is required"),
        ({"events": ["match"], "filters": ["price>1"]}, "market_cap_usdg"),
        ({"events": ["launch"], "filters": ["buyers>1"]}, "only to match"),
        ({"events": ["launch"], "tokens": [token]}, "tokens does not apply"),
        ({"events": ["graduation"], "wallets": [token]}, "only to trade"),
        ({"events": ["trade"], "wallets": ["0x12"]}, "wallets must"),
        ({"events": ["launch"], "cursor": "12-3"}, "next_cursor"),
        ({"events": ["launch"], "wait_s": 41}, "at most 40"),
    ):
        result = server.call_tool("watch", **arguments)
        assert result["error"] == "invalid_argument" and expected_text in result["message"], result
    assert server.call_tool("watch", events=["launch"], cursor=f"w{'0' * 12}.0.1")["error"] == "cursor_expired"


def test_the_command_prints_80_column_lines_and_json_lines_that_resume(event_chain, servers):
    chain, key = event_chain, event_chain.create_funded_key()
    environment = servers.build_environment(chain) | {"COLUMNS": "80"}

    def run_watch(*options):
        completed = servers.run_command(
            environment, "watch", "launch", "trade", "--wallets", chain.get_address(key), "--wait-s", 0, *options
        )
        assert completed.returncode == 0, completed
        return completed.stdout.splitlines(), completed.stderr.split()[-1]

    _, cursor = run_watch()
    token = chain.launch_token(key, symbol="A\x1b[2J" + "W" * 9, first_buy=ETHER // 8)

    (_, launch_line, buy_line), _ = run_watch("--cursor", cursor)
    assert max(len(launch_line), len(buy_line)) <= 80 and "\x1b" not in launch_line
    assert "launch" in launch_line and "0.125 ETH" in buy_line
    launch, buy = map(json.loads, run_watch("--json", "--cursor", cursor)[0])
    assert get_event_key(launch) == ("launch", token)
    assert [*map(json.loads, run_watch("--json", "--cursor", launch["next_cursor"])[0])] == [buy]
    refused = servers.run_command(environment, "watch", "trade", "--json")
    assert (refused.returncode, json.loads(refused.stdout)["error"]) == (2, "invalid_argument")
