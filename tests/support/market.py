"""A market too large for a real EVM, at mainnet's height and block rate, behind the public RPC's limits.

Launch 0 is the newest. Everything is computed from a launch's index number, so half a million of them fit in memory.
Since the deployment of Pons V3, three launches in four are on it.
"""

import json
import threading
import time
from collections import deque
from hashlib import md5
from pathlib import Path

from eth_abi import encode

import fly
from fly.evm.hashing import ZERO_ADDRESS, keccak
from fly.sandbox.http_server import HttpServer, Response
from tests.support.proxy import build_rpc_error

MAINNET = json.loads((Path(fly.__file__).parent / "deployments" / "robinhood.json").read_text())
FACTORY = MAINNET["launchpads"]["pons-v2"]["contracts"]["factory"]["address"].lower()
V3_CONFIG = MAINNET["launchpads"]["pons-v3"]
V3_FACTORY, V3_HOOK = (V3_CONFIG["contracts"][name]["address"].lower() for name in ("factory", "hook"))
POOL_MANAGER = MAINNET["contracts"]["pool_manager"]["address"].lower()
USDG = MAINNET["assets"][1]["address"].lower()
HEAD_BLOCK, HEAD_TIMESTAMP, BLOCKS_PER_DAY = 130_000_000, 1_795_000_000, 864_000
LOW_LAUNCH_RATE, HIGH_LAUNCH_RATE = 900, 28_000
# All trades are in the last TRADED_BLOCKS blocks, divided equally among the HOT_LAUNCH_COUNT launches before them.
HOT_LAUNCH_COUNT, TRADED_BLOCKS, TRADES_PER_LAUNCH = 50, 40_000, 36
SQRT_PRICE = 2**96 * 7000  # of every launch's pool
NAME_WORDS = ("Moon", "Cat", "Turbo", "Frog", "Laser", "Pixel", "Rocket", "Based", "Giga", "Tiny", "Royal")
SPAN_ERROR = "query spans {} blocks ({} to {}), but only {} are allowed for this request; narrow the block range"


def compute_topic(signature):
    return "0x" + keccak(signature.encode()).hex()


LAUNCHED = compute_topic("TokenLaunched(address,address,address,address,uint256,uint256)")
LAUNCHED_INSTANT = compute_topic("TokenLaunchedInstant(address,address,address,uint256,uint256,int24)")
SWAPPED = compute_topic("Swap(bytes32,address,int128,int128,uint160,uint128,int24,uint24)")
SWEPT = compute_topic("LaunchSwept(address,uint256,uint256)")
POOL_OPENED = compute_topic("PoolGraduated(address,uint256,uint256,uint256)")
BOUGHT = compute_topic("CurveBuy(address,address,uint256,uint256,uint256,uint256)")
TRANSFER = compute_topic("Transfer(address,address,uint256)")


def apply_public_log_limits(call, forward, max_logs=10_000):
    """A proxy's fault for eth_getLogs. Like the public RPC, it returns 0 as each log's timestamp."""
    query = call["params"][0]
    first, last = int(query["fromBlock"], 16), int(query["toBlock"], 16)
    lists_values = any(isinstance(choice, list) for choice in (query.get("address"), *query["topics"]))
    max_span = 30_000 if not query.get("address") else 100_000 if lists_values else 10_000_000
    if last - first + 1 > max_span:
        return build_rpc_error(SPAN_ERROR.format(last - first + 1, first, last, max_span), -32602)
    logs = forward(call)["result"]
    if len(logs) > max_logs:
        return build_rpc_error("logs matched by query exceeds limit of 10000")
    for log in logs:
        log["blockTimestamp"] = "0x0"
    return {"result": logs}


def build_address(kind, number):
    """Uniformly distributed like a real address; the last four bytes are `number`."""
    return f"0x{md5(f'{kind}{number}'.encode()).hexdigest()}{number:08x}"


def encode_words(*values):
    return "".join(f"{value % 2**256:064x}" if isinstance(value, int) else value[2:].rjust(64, "0") for value in values)


class SyntheticMarket:
    def __init__(self, per_day, launches, directory, limited=True):
        self.per_day, self.launches, self.limited = per_day, launches, limited
        self.head, self.latency, self.fork = HEAD_BLOCK, 0, (HEAD_BLOCK, "")
        self.round_trips, self.refused = [], []  # the methods in each request, and the error messages
        self.first_hot = TRADED_BLOCKS * per_day // BLOCKS_PER_DAY + 1
        self._numbers_by_pool = {}  # by the last four bytes of a V3 pool's id
        self._arrivals, self._lock = deque(maxlen=5), threading.Lock()
        self._server = HttpServer(0)
        self._server.mount("/", self._serve_request)
        deployment = directory / f"market-{limited}.json"
        rate = MAINNET["requests_per_second"] if limited else 0
        deployment.write_text(json.dumps(MAINNET | {"rpc_url": self._server.url, "requests_per_second": rate}))
        self.env = {"FLY_RPC_URL": self._server.url, "FLY_DEPLOYMENT": str(deployment)}
        self._views = {keccak(signature.encode())[:4].hex(): view for signature, view in self._build_views().items()}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.close()

    def count_round_trips(self, action):
        """Runs `action` and returns its result, round trip count and call count."""
        self.round_trips.clear()
        return action(), len(self.round_trips), sum(map(len, self.round_trips))

    def get_launch_block(self, number):
        return HEAD_BLOCK - number * BLOCKS_PER_DAY // self.per_day

    def get_token(self, number):
        return build_address("token", number)

    def get_creator(self, number):
        return build_address("creator", number % 9973)

    def get_name(self, number):
        return f"{NAME_WORDS[number % 11]} {NAME_WORDS[number // 11 % 11]} {number}x"

    def get_pair(self, number):
        return USDG if number % 10 == 3 else ZERO_ADDRESS

    def get_threshold(self, number):
        return 8090 * 10**6 if self.get_pair(number) == USDG else 42 * 10**17

    def get_raised(self, number):
        return self.get_threshold(number) * (number * 7919 % 997) // 1000

    def has_graduated(self, number):
        return number % 67 == 66

    def get_launchpad(self, number):
        """`first_hot` is on V2, and the next launch on V3."""
        is_v2 = (number - self.first_hot) % 4 == 0 or self.has_graduated(number)
        return "pons-v2" if is_v2 or self.get_launch_block(number) < V3_CONFIG["start_block"] else "pons-v3"

    def _get_factory(self, number):
        return FACTORY if self.get_launchpad(number) == "pons-v2" else V3_FACTORY

    def _register_pool(self, number):
        """Returns the id of a V3 launch's pool, which the hook's view then knows."""
        key = encode_words(*sorted((self.get_token(number), self.get_pair(number))), 0, 200, V3_HOOK)
        pool_id = keccak(bytes.fromhex(key))
        self._numbers_by_pool[int.from_bytes(pool_id[-4:])] = number
        return "0x" + pool_id.hex()

    def _serve_request(self, request):
        body = json.loads(request.body)
        calls = body if isinstance(body, list) else [body]
        with self._lock:
            self.round_trips.append([call["method"] for call in calls])
            # Five requests a second, with 0.1 s of tolerance for jitter.
            is_rate_exceeded = len(self._arrivals) == 5 and time.monotonic() - self._arrivals[0] < 0.9
            if len(calls) > 8 or (self.limited and is_rate_exceeded):
                self.refused.append("Too Many Requests")
                return Response(429, b"Too Many Requests")
            self._arrivals.append(time.monotonic())
        time.sleep(self.latency)
        replies = [{"jsonrpc": "2.0", "id": call["id"], **getattr(self, call["method"])(call)} for call in calls]
        self.refused += [reply["error"]["message"] for reply in replies if "error" in reply]
        return Response(200, json.dumps(replies if isinstance(body, list) else replies[0]).encode())

    def eth_getBlockByNumber(self, call):
        number = self.head if call["params"][0] == "latest" else int(call["params"][0], 16)
        fields = {"number": hex(number), "timestamp": hex(_get_block_timestamp(number)), "baseFeePerGas": "0x1"}
        return {"result": fields | {"hash": f"0x{number:064x}{self.fork[1] if number > self.fork[0] else ''}"}}

    def eth_getTransactionReceipt(self, call):
        return {"result": None}

    eth_getBlockReceipts = eth_getTransactionReceipt

    def eth_getLogs(self, call):
        return apply_public_log_limits(call, lambda _: {"result": self._get_logs(**call["params"][0])})

    def _get_logs(self, topics, fromBlock, toBlock, address=None):
        first, last, logs = int(fromBlock, 16), int(toBlock, 16), []
        addresses = address if isinstance(address, list) else [address]
        if address in (FACTORY, V3_FACTORY) or len(addresses) > 1:
            events = self._iter_factory_events(addresses, topics, first, last)
        else:
            events = self._iter_trades(address, topics, first, last)
        for emitter, block, log_index, log_topics, data in events:
            log_topics = ["0x" + encode_words(value) for value in log_topics]
            matches = all(
                not expected or actual in expected for expected, actual in zip(topics, log_topics, strict=False)
            )
            if first <= block <= last and (address is None or emitter in addresses) and matches:
                location = {
                    "blockNumber": hex(block),
                    "logIndex": hex(log_index),
                    "blockHash": "0x" + encode_words(block),
                }
                tx = {"transactionHash": "0x" + encode_words(block, log_index // 2)[32:64] + f"{log_index // 2:032x}"}
                logs.append({"address": emitter, "topics": log_topics, "data": "0x" + data, **location, **tx})
                if len(logs) > 10_000:
                    break
        return logs

    def _iter_factory_events(self, factories, topics, first, last):
        numbers = _get_event_range(first, last, self.per_day, self.launches)
        if len(topics) > 1:  # by token, or by creator
            filter_number = int(topics[-1][-8:], 16)
            numbers = [filter_number] if len(topics) == 2 else range(filter_number, self.launches, 9973)
        for n in numbers:
            if self._get_factory(n) not in factories:
                continue
            if self._get_factory(n) == V3_FACTORY:
                self._register_pool(n)
                tick = 402_800 if self.get_pair(n) == USDG else 202_000
                log_topics = (LAUNCHED_INSTANT, self.get_token(n), self.get_creator(n), self.get_pair(n))
                start_tick = -tick if self.get_token(n) < self.get_pair(n) else tick
                yield V3_FACTORY, self.get_launch_block(n), 0, log_topics, encode_words(0, n, start_tick)
                continue
            addresses = (self.get_token(n), build_address("curve", n), self.get_creator(n))
            yield (
                FACTORY,
                self.get_launch_block(n),
                0,
                (LAUNCHED, *addresses),
                encode_words(self.get_pair(n), 0, self.get_threshold(n)),
            )
            if self.has_graduated(n):
                yield FACTORY, self.get_launch_block(n), 1, (SWEPT, addresses[0]), encode_words(0, 0)
                yield FACTORY, self.get_launch_block(n), 20, (POOL_OPENED, addresses[0]), encode_words(0, 0, 0)

    def _iter_trades(self, emitter, topics, first, last):
        if emitter == POOL_MANAGER:
            number = self._numbers_by_pool.get(int(topics[1][-8:], 16), -1)
        else:
            number = emitter and int(emitter[-8:], 16)
        per_day = self.per_day * TRADES_PER_LAUNCH
        for trade in _get_event_range(first, last, per_day, TRADED_BLOCKS * per_day // BLOCKS_PER_DAY):
            n = self.first_hot + trade % HOT_LAUNCH_COUNT
            if number in (None, n):
                block, log_index = HEAD_BLOCK - trade * BLOCKS_PER_DAY // per_day, 2 + trade % 8 * 2
                curve, buyer = build_address("curve", n), build_address("buyer", trade // HOT_LAUNCH_COUNT % 300)
                paid = self.get_threshold(n) * (1 + trade % HOT_LAUNCH_COUNT) // 10**6
                if self._get_factory(n) == V3_FACTORY:
                    amounts = (10**22, -paid) if self.get_token(n) < self.get_pair(n) else (-paid, 10**22)
                    swap = encode_words(*amounts, SQRT_PRICE, 10**24, 0, 0)
                    yield POOL_MANAGER, block, log_index, (SWAPPED, self._register_pool(n), buyer), swap
                    yield self.get_token(n), block, log_index + 1, (TRANSFER, POOL_MANAGER, buyer), encode_words(10**22)
                    continue
                yield self.get_token(n), block, log_index, (TRANSFER, curve, buyer), encode_words(10**22)
                yield curve, block, log_index + 1, (BOUGHT, buyer, buyer), encode_words(paid, 10**22, 0, 0)

    def eth_call(self, call):
        data = call["params"][0]["data"][10:]

        def read_word(offset):
            return int(data[2 * offset : 2 * offset + 64], 16)

        offsets, results, size = [], [], 32 * read_word(32)
        for start in (64 + read_word(64 + 32 * index) for index in range(read_word(32))):
            calldata = data[2 * (start + 128) : 2 * (start + 128 + read_word(start + 96))]
            view = self._views.get(calldata[:8])
            return_data = view(read_word(start) % 2**32, int(calldata[8:][-8:] or "0", 16)) if view else ""
            results.append(encode_words(int(view is not None), 64, len(return_data) // 2) + return_data)
            offsets.append(size)
            size += len(results[-1]) // 2
        return {"result": "0x" + encode_words(32, len(results), *offsets) + "".join(results)}

    def _build_views(self):
        """Each view receives the numbers encoded in its target address and in its last argument."""

        def encode_launch(target, n):
            if target != int(self._get_factory(n)[-8:], 16):
                return encode_words(*[0] * 15)
            if self._get_factory(n) == V3_FACTORY:
                self._register_pool(n)
                addresses = (self.get_token(n), 0, self.get_creator(n), self.get_creator(n), self.get_pair(n))
                return encode_words(*addresses, 0, 0, 200, 100, 0, 2, 0, 0, 0, 1)
            addresses = (
                self.get_token(n),
                build_address("curve", n),
                self.get_creator(n),
                self.get_creator(n),
                self.get_pair(n),
            )
            return encode_words(
                *addresses, self.get_threshold(n), 0, 200, 100, 0, 2 * self.has_graduated(n), 0, 0, 0, 1
            )

        def encode_pool_record(_, pool_suffix):
            n = self._numbers_by_pool[pool_suffix]
            token, pair, creator = self.get_token(n), self.get_pair(n), self.get_creator(n)
            return encode_words(1, int(token < pair), token, pair, creator, creator, 100, 3000, 0, 100, 0, 0, 0)

        def encode_reserves(n, _):
            virtual = self.get_threshold(n) * 2 // 5
            return encode_words(virtual + self.get_raised(n), virtual * 10**27 // (virtual + self.get_raised(n)))

        def encode_string(text):
            return encode_words(32, len(text)) + text.encode().hex().ljust(64, "0")

        return {
            "getLaunchedToken(address)": encode_launch,
            "hookOf(address)": lambda *_: encode_words(V3_HOOK),
            "launches(bytes32)": encode_pool_record,
            "totalSupply()": lambda *_: encode_words(10**27),
            "getReserves()": encode_reserves,
            "realQuoteReserve()": lambda n, _: encode_words(self.get_raised(n)),
            "phantomQuote()": lambda n, _: encode_words(self.get_threshold(n) * 2 // 5),
            "launchSupply()": lambda *_: encode_words(10**27),
            "launchedAt()": lambda n, _: encode_words(_get_block_timestamp(self.get_launch_block(n))),
            "name()": lambda n, _: encode_string(self.get_name(n)),
            "symbol()": lambda n, _: encode_string(f"T{n}"),
            "getTokenInfo()": lambda *_: encode(
                ["address", "string", "string", "string[5]"], [ZERO_ADDRESS, "", "", [""] * 5]
            ).hex(),
            "balanceOf(address)": lambda *_: encode_words(10**22),
            "feeBps()": lambda *_: encode_words(100),
            "getLaunchFeePolicy(address)": lambda *_: encode_words(0, 3000, 5000, 100, 300),
            "snipeTaxSeconds()": lambda *_: encode_words(3),
            "currentSnipeTaxBps(address)": lambda *_: encode_words(0),
            "getCurrentBlockTimestamp()": lambda *_: encode_words(_get_block_timestamp(self.head)),
            "slot0()": lambda *_: encode_words(2**96 // 20_000),  # 2,500 USDG for an ETH
            "getSlot0(bytes32)": lambda *_: encode_words(SQRT_PRICE),
        }


def _get_block_timestamp(block):
    return HEAD_TIMESTAMP + (block - HEAD_BLOCK) // 10


def _get_event_range(first, last, per_day, count):
    """The numbers of evenly spaced events, with a margin of one at each end."""
    newest, oldest = ((HEAD_BLOCK - block) * per_day // BLOCKS_PER_DAY for block in (last, first - 1))
    return range(max(0, newest - 1), min(count, oldest + 2))
