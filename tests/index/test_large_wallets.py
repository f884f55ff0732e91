"""Wallets with more tokens and transactions than a real EVM can produce quickly, behind the public RPC's log limits."""

import sqlite3
from collections import Counter
from contextlib import closing
from fractions import Fraction
from functools import partial

from fly.evm.hashing import ZERO_ADDRESS
from tests.replay.server import ReplayServer
from tests.replay.tape import SOLD, Tape
from tests.support.market import (
    BOUGHT,
    HEAD_BLOCK,
    HIGH_LAUNCH_RATE,
    TRANSFER,
    SyntheticMarket,
    build_address,
    encode_words,
)
from tests.support.shared_data import get_shared_path

WALLET, AIRDROP_COUNT = build_address("wallet", 1), 300
TAPE_NAME = "chain/tapes/2026-09-27.jsonl.xz"


class WalletMarket(SyntheticMarket):
    """WALLET has bought `balances` on their curves. Later it received 1 wei of `airdrop_count` other launches."""

    def __init__(self, directory, position_count, airdrop_count):
        super().__init__(HIGH_LAUNCH_RATE, 2000, directory, limited=False)
        on_curves = (n for n in range(1000, 2000) if self.get_launchpad(n) == "pons-v2" and not self.has_graduated(n))
        numbers = [n for n in on_curves if self.get_pair(n) == ZERO_ADDRESS and n * 7919 % 997 > 100][:position_count]
        self.balances, self.airdrops = dict.fromkeys(numbers, 10**22), range(10, 10 + airdrop_count)

    def _iter_trades(self, emitter, topics, first, last):
        for index, (n, tokens) in enumerate(self.balances.items()):
            block, curve = HEAD_BLOCK - 5000 + index, build_address("curve", n)
            yield self.get_token(n), block, 2, (TRANSFER, curve, WALLET), encode_words(tokens)
            yield curve, block, 3, (BOUGHT, WALLET, WALLET), encode_words(10**15, tokens, 0, 0)
        for n in self.airdrops:
            yield self.get_token(n), HEAD_BLOCK - n, 30, (TRANSFER, self.get_creator(n), WALLET), encode_words(1)

    def _build_views(self):
        return super()._build_views() | {"balanceOf(address)": lambda n, _: encode_words(self.balances.get(n, 1))}


def find_busiest_wallet(tape):
    """Its address, its trade count, and what it bought and sold by pair."""
    trades = [*tape.logs_by_event[BOUGHT], *tape.logs_by_event[SOLD]]
    ((wallet, trade_count),) = Counter(log.addresses[1] for log in trades).most_common(1)
    expected = Counter()
    for log in (log for log in trades if log.addresses[1] == wallet):
        pair, unit = ("USDG", 10**6) if tape.launches_by_address[log.emitter].pair else ("ETH", 10**18)
        key, amount = ("bought", log.decode_words()[0]) if log.event == BOUGHT else ("sold", log.decode_words()[1])
        expected[pair, key] += Fraction(amount, unit)
    return f"0x{wallet:040x}", trade_count, expected


def parse_volumes(report):
    totals = report["totals"]
    return +Counter({(pair, key): Fraction(totals[pair][key]) for pair in totals for key in ("bought", "sold")})


def test_airdrops_are_counted_apart_and_cost_no_request_each(servers, tmp_path):
    with WalletMarket(tmp_path, 1, AIRDROP_COUNT) as market:
        list_positions = partial(
            servers.start_server(market).call_tool_checked, "positions", wallet=WALLET, window="1h"
        )
        result, trip_count, call_count = market.count_round_trips(list_positions)
        assert [(row["token"].lower(), row["cost"]) for row in result["positions"]] == [
            (market.get_token(*market.balances), "0.001")
        ]
        assert (result["dust_count"], "next_cursor" in result) == (AIRDROP_COUNT, False)
        assert trip_count <= 8 and call_count <= 30
        assert market.count_round_trips(list_positions)[1] == 3


def test_pages_keep_their_order_while_prices_move(servers, tmp_path):
    with WalletMarket(tmp_path, 20, 0) as market:
        server, arguments = servers.start_server(market), {"wallet": WALLET, "window": "1h"}
        first = server.call_tool_checked("positions", **arguments)
        get_raised = market.get_raised
        market.get_raised = lambda n: market.get_threshold(n) - get_raised(n)  # reverses the order
        second = servers.run_json(
            server.env, "positions", "--wallet", WALLET, "--cursor", first["next_cursor"], "--window", "1h"
        )
        tokens = [row["token"].lower() for page in (first, second) for row in page["positions"]]
        assert tokens == [market.get_token(n) for n in sorted(market.balances, key=get_raised, reverse=True)]
        assert server.call_tool_checked("positions", **arguments)["positions"][0]["token"].lower() == tokens[-1]
        assert "expired" in server.call_tool("positions", **arguments, cursor="12-1")["message"]


def test_the_busiest_recorded_wallet_resumes_after_the_deadline_and_its_rows_are_compact(servers):
    tape = Tape(get_shared_path(TAPE_NAME), 40)
    wallet, trade_count, expected = find_busiest_wallet(tape)
    with ReplayServer(tape, is_limited=False) as node:
        server, arguments = servers.start_server(node), {"wallet": wallet, "window": "2d"}
        build_receipt, slow_round_trips = node.chain.build_receipt, set()

        def build_slow_receipt(*position):
            """Takes 33 s in three round trips. In one, the request would time out unless its reply came in one read."""
            if len(slow_round_trips) < 3 and node.counters.round_trip_count not in slow_round_trips:
                slow_round_trips.add(node.counters.round_trip_count)
                servers.advance_clocks(monotonic=11)
            return build_receipt(*position)

        node.chain.build_receipt = build_slow_receipt
        partial_report = server.call_tool_checked("wallet_report", **arguments)
        assert not partial_report["covers"]["complete"] and partial_report["pending_count"] > 0
        assert partial_report["trade_count"] < trade_count and "Repeat the call" in partial_report["hint"]

        report = server.call_tool_checked("wallet_report", **arguments)
        assert (report["covers"]["complete"], report["trade_count"], "pending_count" in report) == (
            True,
            trade_count,
            False,
        )
        assert parse_volumes(report) == expected
        pages = [report]
        while cursor := pages[-1].get("next_cursor"):
            pages.append(server.call_tool_checked("wallet_report", **arguments, cursor=cursor))
        hashes = [row["tx_hash"] for page in pages for row in page["trades"]]
        assert len(hashes) == len(set(hashes)) == trade_count and pages[-1]["totals"] == report["totals"]
        assert (
            node.measure_action(partial(server.call_tool_checked, "wallet_report", **arguments))[1].round_trip_count
            == 3
        )
    with closing(sqlite3.connect(next(servers.state_directory.glob("index/*.sqlite")))) as database:
        query = "SELECT sum(payload) / sum(ncell) FROM dbstat WHERE name = 'wallet_events'"
        assert database.execute(query).fetchone()[0] <= 120


def test_many_transfers_between_plain_addresses_need_no_receipts(servers):
    tape = Tape(get_shared_path(TAPE_NAME), 120)
    wallet, trade_count, expected = find_busiest_wallet(tape)
    with ReplayServer(tape, is_limited=False) as node:
        get_report = partial(servers.start_server(node).call_tool_checked, "wallet_report", wallet=wallet, window="2d")
        report, counters = node.measure_action(get_report)
    assert (report["covers"]["complete"], report["trade_count"], parse_volumes(report)) == (True, trade_count, expected)
    assert sum(int(wallet, 16) in log.addresses for log in tape.logs_by_event[TRANSFER]) - trade_count > 100
    assert sum(call["method"] == "eth_getTransactionReceipt" for call in counters.calls) <= 8
