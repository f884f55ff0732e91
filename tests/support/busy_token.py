"""A synthetic market in which one token has any number of trades. Its contracts' state follows from those trades."""

import json
import random
import sqlite3
import time
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from contextlib import closing
from fractions import Fraction
from hashlib import sha256
from math import isqrt
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import NamedTuple

from fly.evm.hashing import ZERO_ADDRESS
from tests.mcp.harness import build_request, parse_tool_result
from tests.support.market import (
    BOUGHT,
    HEAD_BLOCK,
    POOL_MANAGER,
    SWAPPED,
    TRANSFER,
    V3_HOOK,
    SyntheticMarket,
    build_address,
    compute_topic,
    encode_words,
)

SOLD = compute_topic("CurveSell(address,address,uint256,uint256,uint256,uint256)")
HOOK_FEE = compute_topic("HookFeeCollected(bytes32,address,uint256,uint256)")
SUPPLY, VIRTUAL_RESERVE = 10**27, 168 * 10**16
LIQUIDITY = isqrt(SUPPLY * VIRTUAL_RESERVE)
ROUTER = build_address("router", 0)
# The head can advance this far, and every few blocks bring another trade.
FUTURE_BLOCKS = 2000
TRADES_PER_WALLET = 5
# At ten launches a day these are 21.6 and 19.2 hours old.
_LAUNCH_NUMBERS = {"pons-v2": 9, "pons-v3": 8}
_FIRST_WALLET_NUMBER = 1_000_000
_MAX_PAIR_RESERVE = 4 * 10**18
_get_block = attrgetter("block")


class SyntheticTrade(NamedTuple):
    block: int
    wallet: str
    tokens: int  # negative for a sale
    amount: int  # paid with the fee, or received without it
    fee: int
    pair_reserve: int  # after the trade
    token_reserve: int

    @property
    def price(self):
        return Fraction(self.pair_reserve, self.token_reserve)


class BusyTokenMarket(SyntheticMarket):
    """On V2 the wallets call the curve themselves. On V3 they swap through a router, with three logs for each trade."""

    def __init__(self, launchpad, trade_count, directory, limited=False):
        self.number, self._is_pool = _LAUNCH_NUMBERS[launchpad], launchpad == "pons-v3"
        super().__init__(10, 20, directory, limited)
        self.token, self.launch_block = self.get_token(self.number), self.get_launch_block(self.number)
        self.venue = POOL_MANAGER if self._is_pool else build_address("curve", self.number)
        self.trades = list(_generate_trades(self.launch_block, trade_count))
        self.served_log_count = 0
        self._pool_id = self._register_pool(self.number)
        self._wallet_trades = defaultdict(list)  # by the number that ends the wallet's address
        for trade in self.trades:
            self._wallet_trades[int(trade.wallet[-8:], 16)].append(trade)

    def get_creator(self, number):
        """A view receives only the number that ends an address, so this differs from the curve's."""
        return build_address("creator", 100 + number)

    def remove_rate_limit(self):
        """For the servers that start later."""
        path = Path(self.env["FLY_DEPLOYMENT"])
        path.write_text(json.dumps(json.loads(path.read_text()) | {"requests_per_second": 0}))
        self.limited, self.latency = False, 0

    def list_trades(self):
        """Up to the head."""
        return self.trades[: bisect_right(self.trades, self.head, key=_get_block)]

    def replace_latest_buyer(self):
        """Gives the latest buy to a new wallet, as a reorganisation might. The head must not advance afterwards."""
        index = max(index for index, trade in enumerate(self.list_trades()) if trade.tokens > 0)
        trade, number = self.trades[index], _FIRST_WALLET_NUMBER - 1
        self._wallet_trades[int(trade.wallet[-8:], 16)].remove(trade)
        self.trades[index] = trade._replace(wallet=build_address("wallet", number))
        self._wallet_trades[number] = [self.trades[index]]

    def compute_balances(self):
        balances = Counter()
        for trade in self.list_trades():
            balances[trade.wallet] += trade.tokens
        return +balances

    def eth_getTransactionReceipt(self, call):
        index = int(call["params"][0][-8:], 16)
        logs = self._build_logs(index, (self.token, self.venue, V3_HOOK))
        fields = {key: logs[0][key] for key in ("transactionHash", "blockNumber", "blockHash")}
        parties = {"from": self.trades[index].wallet, "to": ROUTER}
        return {
            "result": fields | parties | {"logs": logs, "status": "0x1", "gasUsed": "0x1", "effectiveGasPrice": "0x1"}
        }

    def _get_logs(self, topics, fromBlock, toBlock, address=None):
        if address not in (self.token, self.venue, V3_HOOK):
            return super()._get_logs(topics, fromBlock, toBlock, address)
        if address != self.token and topics and topics[1] != self._pool_id:
            return []
        start = bisect_left(self.trades, int(fromBlock, 16), key=_get_block)
        end = bisect_right(self.trades, min(self.head, int(toBlock, 16)), key=_get_block)
        if end - start > 10_000:
            return [{}] * (end - start)  # only counted, and then refused
        self.served_log_count += end - start
        logs = [log for index in range(start, end) for log in self._build_logs(index, (address,))]
        if address == self.token and int(fromBlock, 16) <= self.launch_block <= int(toBlock, 16):
            mint = (self.token, (TRANSFER, ZERO_ADDRESS, self.venue), (SUPPLY,))
            logs.insert(0, _format_log(*mint, self.launch_block, 1, "0x" + "11" * 32))
        return logs

    def _iter_trades(self, emitter, topics, first, last):
        return ()

    def _build_logs(self, index, emitters):
        trade = self.trades[index]
        is_buy, tokens = trade.tokens > 0, abs(trade.tokens)
        parties = (self.venue, trade.wallet) if is_buy else (trade.wallet, self.venue)
        events = [(self.token, (TRANSFER, *parties), (tokens,))]
        if self._is_pool:
            pair_change = trade.fee - trade.amount if is_buy else trade.amount + trade.fee
            swap = (pair_change, trade.tokens, _compute_sqrt_price(trade.token_reserve), LIQUIDITY, 0, 0)
            events.append((POOL_MANAGER, (SWAPPED, self._pool_id, ROUTER), swap))
            events.append((V3_HOOK, (HOOK_FEE, self._pool_id), (ZERO_ADDRESS, trade.fee, 0)))
        else:
            amounts = (trade.amount, tokens) if is_buy else (tokens, trade.amount)
            topics = (BOUGHT if is_buy else SOLD, trade.wallet, trade.wallet)
            events.append((self.venue, topics, (*amounts, trade.fee, 0)))
        tx_hash = f"0x{sha256(index.to_bytes(4)).hexdigest()[:56]}{index:08x}"
        return [
            _format_log(*event, trade.block, 3 * (index % 1000) + position, tx_hash)
            for position, event in enumerate(events)
            if event[0] in emitters
        ]

    def _get_reserves(self):
        return itemgetter(-2, -1)(self.trades[bisect_right(self.trades, self.head, key=_get_block) - 1])

    def _get_balance(self, wallet_number):
        if wallet_number == int(self.venue[-8:], 16):
            return self._get_reserves()[1]
        return sum(trade.tokens for trade in self._wallet_trades[wallet_number] if trade.block <= self.head)

    def _build_views(self):
        return super()._build_views() | {
            "getReserves()": lambda *_: encode_words(*self._get_reserves()),
            "balanceOf(address)": lambda _, wallet_number: encode_words(self._get_balance(wallet_number)),
            "getSlot0(bytes32)": lambda *_: encode_words(_compute_sqrt_price(self._get_reserves()[1])),
            "getLiquidity(bytes32)": lambda *_: encode_words(LIQUIDITY),
        }


def _format_log(emitter, topics, words, block, log_index, tx_hash):
    return {
        "address": emitter,
        "topics": ["0x" + encode_words(topic) for topic in topics],
        "data": "0x" + encode_words(*words),
        "blockNumber": hex(block),
        "blockHash": "0x" + encode_words(block),
        "logIndex": hex(log_index),
        "transactionHash": tx_hash,
    }


def _compute_sqrt_price(token_reserve):
    return (token_reserve << 96) // LIQUIDITY


def _generate_trades(launch_block, trade_count):
    """`trade_count` of them are evenly spaced up to HEAD_BLOCK, and more follow. A sale is of a whole balance."""
    rng, balances, holders = random.Random(trade_count), Counter(), []
    pair_reserve, token_reserve, span = VIRTUAL_RESERVE, SUPPLY, HEAD_BLOCK - launch_block
    blocks = [launch_block + span * number // trade_count for number in range(1, trade_count + 1)]
    for block in (*blocks, *range(HEAD_BLOCK + 4, HEAD_BLOCK + FUTURE_BLOCKS, 4)):
        if holders and rng.random() < (0.7 if pair_reserve > _MAX_PAIR_RESERVE else 0.4):
            wallet = holders.pop(rng.randrange(len(holders)))
            tokens = -balances.pop(wallet)
            pair_change = -(-tokens * pair_reserve // (token_reserve - tokens))
            fee = -pair_change // 100
        else:
            number = int(rng.random() ** 2 * trade_count / TRADES_PER_WALLET)
            wallet, pair_change = build_address("wallet", _FIRST_WALLET_NUMBER + number), rng.randrange(10**14, 10**16)
            tokens, fee = pair_change * token_reserve // (pair_reserve + pair_change), pair_change // 99
            if wallet not in balances:
                holders.append(wallet)
            balances[wallet] += tokens
        pair_reserve, token_reserve = pair_reserve + pair_change, token_reserve - tokens
        yield SyntheticTrade(block, wallet, tokens, abs(pair_change + fee), fee, pair_reserve, token_reserve)


def measure_index_bytes(state_directory):
    """The pages of the index, with those that are still in its write-ahead log."""
    (path,) = state_directory.glob("index/*.sqlite")
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]


def call_in_parallel(server, token, call_count):
    """Alternates inspections and price histories. Returns each result with the seconds until it arrived."""
    started_at, results = time.monotonic(), {}
    for request_id in range(call_count):
        tool = ("fly_inspect_launch", "fly_price_history")[request_id % 2]
        server.send_message(build_request(request_id, "tools/call", name=tool, arguments={"token": token}))
    while len(results) < call_count:
        reply = server.read_message()
        results[reply["id"]] = parse_tool_result(reply), time.monotonic() - started_at
    return [results[request_id] for request_id in range(call_count)]
