"""The replay node's data and limits, through a plain JSON-RPC client."""

import json
import lzma
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from eth_abi import decode, encode

from fly.evm.batch import load_creation_code
from fly.evm.methods import get_code_hashes
from fly.sandbox.node.errors import NodeError
from tests.replay.reference import ETH, SUPPLY, USDG
from tests.replay.server import ReplayServer
from tests.replay.tape import SOLD
from tests.support.chains import HttpRpc
from tests.support.market import BOUGHT, FACTORY, LAUNCHED, MAINNET, SWEPT, TRANSFER, compute_topic, encode_words
from tests.support.shared_data import ROOT

HEAD = 73_520_000


@contextmanager
def connect_node(tape, **options):
    with ReplayServer(tape, is_limited=False, **options) as node, closing(HttpRpc(node.url)) as rpc:
        yield node, rpc


def fetch_logs(rpc, first_block=HEAD - 29_999, last_block=HEAD, **query):
    return rpc("eth_getLogs", {"fromBlock": hex(first_block), "toBlock": hex(last_block), **query})


def encode_call(signature, *arguments):
    return compute_topic(signature)[:10] + encode_words(*arguments)


def call_view(rpc, target, signature, *arguments):
    return decode_words(rpc("eth_call", {"to": target, "data": encode_call(signature, *arguments)}, "latest"))


def decode_words(data):
    return [int(data[start : start + 64], 16) for start in range(2, len(data), 64)]


def post_batch(url, call_count):
    """Returns the HTTP status."""
    calls = [{"jsonrpc": "2.0", "id": index, "method": "eth_chainId"} for index in range(call_count)]
    try:
        response = build_opener(ProxyHandler({})).open(url, json.dumps(calls).encode(), timeout=10)
    except HTTPError as error:
        response = error
    with response:
        return response.status


def test_each_copy_has_the_reference_totals_and_no_negative_balance(tape, reference):
    totals, launches = reference.compute_totals(HEAD), reference.compute_launches(HEAD)
    with connect_node(tape, scale=2, head=HEAD) as (node, rpc):
        trades, transfers = fetch_logs(rpc, topics=[[BOUGHT, SOLD]]), fetch_logs(rpc, topics=[TRANSFER])
        assert len(trades) == 2 * totals.trade_count
        assert len({log["topics"][2] for log in trades}) == 2 * totals.trader_count
        volume = sum(decode_words(log["data"])[log["topics"][0] == SOLD] for log in trades)
        assert volume == 2 * (totals.volumes[ETH] + totals.volumes[USDG])
        assert len(fetch_logs(rpc, address=FACTORY, topics=[LAUNCHED])) == 2 * totals.launch_count
        assert len(fetch_logs(rpc, address=FACTORY, topics=[SWEPT])) == 2 * totals.graduation_count == 2
        positions = [(int(log["blockNumber"], 16), int(log["logIndex"], 16)) for log in transfers]
        assert positions == sorted(set(positions))

        balances = Counter()
        for log in transfers:
            (_, sender, recipient), amount = log["topics"], int(log["data"], 16)
            balances[log["address"], sender] -= amount
            balances[log["address"], recipient] += amount
            assert balances[log["address"], sender] >= 0 or (int(sender, 16), amount) == (0, SUPPLY)
        for (token, holder), balance in islice(balances.items(), 0, None, 25):
            assert call_view(rpc, token, "balanceOf(address)", holder) == [max(0, balance)]

        launch = next(iter(launches.values()))
        token_info = bytes.fromhex(encode_words(*call_view(rpc, launch.token, "getTokenInfo()")))
        assert decode(["address", "string", "string", "string[5]"], token_info) == (launch.creator, "", "", ("",) * 5)
        token, creator = (node.get_copy_address(address, 1) for address in (launch.token, launch.creator))
        (log,) = fetch_logs(rpc, topics=[None, "0x" + encode_words(token), None, "0x" + encode_words(creator)])
        receipt = rpc("eth_getTransactionReceipt", log["transactionHash"])
        block = rpc("eth_getBlockByNumber", log["blockNumber"], False)
        assert (log["blockTimestamp"], log["blockHash"], receipt["from"]) == ("0x0", block["hash"], creator)
        assert log | {"blockTimestamp": block["timestamp"]} in receipt["logs"]
        assert block["transactions"].index(log["transactionHash"]) == int(log["transactionIndex"], 16) > 0
        assert rpc("eth_getTransactionByHash", "0x" + "12" * 32) is None


def test_logs_and_state_follow_the_head(tape, reference):
    launch = next(each for each in reference.compute_launches(HEAD).values() if each.graduation_block)
    with connect_node(tape, head=launch.graduation_block - 1) as (node, rpc):
        block = rpc("eth_getBlockByNumber", "latest", False)
        assert int(block["timestamp"], 16) == pytest.approx(time.time(), abs=10)
        pair_reserve, token_reserve = call_view(rpc, launch.curve, "getReserves()")
        assert reference.compute_launches(node.head)[launch.token].price * token_reserve == pair_reserve
        assert fetch_logs(rpc, topics=[SWEPT]) == []

        node.advance_head(launch.graduation_block)
        assert len(fetch_logs(rpc, topics=[SWEPT])) == 1
        assert call_view(rpc, FACTORY, "getLaunchedToken(address)", launch.token)[10] == 1  # the phase
        assert rpc("eth_getBlockByNumber", block["number"], False) == block
        assert rpc("eth_getBlockByNumber", "latest", False)["parentHash"] == block["hash"]
        assert rpc("eth_getBlockByNumber", hex(node.head + 1), False) is None


def test_creation_code_chains_calls_and_reads_code_hashes(tape):
    quoter, weth = (MAINNET["contracts"][name]["address"] for name in ("v3_quoter", "weth"))
    signature = "quoteExactInputSingle((address,address,uint256,uint24,uint160))"
    buy, sell = (
        bytes.fromhex(encode_call(signature, *arguments, 100, 0)[2:])
        for arguments in ((weth, USDG, 10**18), (USDG, weth, 0))
    )
    calls = [(quoter, buy, 0, 0, 0), (quoter, sell, 1, 68, 5000), (quoter, b"", 0, 0, 0), (quoter, sell, 3, 68, 1)]
    data = load_creation_code("Chain") + encode(["(address,bytes,uint256,uint256,uint256)[]"], [calls]).hex()
    with connect_node(tape) as (_, rpc):
        (results,) = decode(["(bool,bytes)[]"], bytes.fromhex(rpc("eth_call", {"data": data}, "latest")[2:]))
        amounts = [int.from_bytes(output[:32]) if is_success else None for is_success, output in results]
        assert amounts == [2_499_750_000, 1_249_750_012 * 10**12 // 2500, None, None]
        request = get_code_hashes([USDG])
        assert request.parse(rpc(request.method, *request.params)) == {USDG: MAINNET["assets"][1]["code_hash"]}


def test_log_and_state_limits_are_enforced(tape):
    with connect_node(tape, scale=10, head=HEAD) as (_, rpc):
        for max_span, query in (
            (30_000, {"topics": [SWEPT]}),
            (100_000, {"address": FACTORY, "topics": [[LAUNCHED, SWEPT]]}),
            (10_000_000, {"address": FACTORY, "topics": [SWEPT]}),
        ):
            assert fetch_logs(rpc, HEAD - max_span + 1, **query)
            with pytest.raises(NodeError, match=f"query spans {max_span + 1} blocks .* only {max_span} are allowed"):
                fetch_logs(rpc, HEAD - max_span, **query)
        with pytest.raises(NodeError, match="logs matched by query exceeds limit of 10000"):
            fetch_logs(rpc, topics=[])
        with pytest.raises(NodeError, match="historical state"):
            rpc("eth_getCode", FACTORY, hex(HEAD - 5001))
        with pytest.raises(NodeError, match="invalid argument"):
            rpc("eth_getLogs", {"fromBlock": "yesterday"})


@pytest.mark.parametrize(
    ("batch_sizes", "accepted_count"), [([1] * 6, 5), ([8] * 4, 3), ([9], 0)], ids=["requests", "calls", "batch"]
)
def test_latency_and_rate_limits_are_enforced(tape, batch_sizes, accepted_count):
    with ReplayServer(tape) as node, ThreadPoolExecutor(len(batch_sizes)) as pool:
        started_at = time.monotonic()
        statuses, counters = node.measure_action(lambda: list(pool.map(lambda n: post_batch(node.url, n), batch_sizes)))
        assert time.monotonic() - started_at >= 0.1
    assert sorted(statuses) == [200] * accepted_count + [429]
    assert (counters.round_trip_count, counters.call_count) == (len(batch_sizes), sum(batch_sizes))
    assert counters.errors == ["Too Many Requests"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_the_command_prints_its_environment_and_ends_on_sigterm(tape_path, tmp_path):
    marker_file = ROOT / ".venv" / "installed-dev"
    if not marker_file.exists() or marker_file.read_bytes() != (ROOT / "pyproject.toml").read_bytes():
        pytest.skip("bin/replay would install packages; run bin/test first")
    with lzma.open(tape_path) as source:
        (tmp_path / "short.jsonl.xz").write_bytes(lzma.compress(b"".join(islice(source, 3))))
    command = [sys.executable, ROOT / "bin" / "replay", "short.jsonl.xz", "--unlimited", "--scale=3", f"--head={HEAD}"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            env = json.loads(process.stdout.readline())["env"]
            assert Path(env["FLY_DEPLOYMENT"]).exists()
            with closing(HttpRpc(env["FLY_RPC_URL"])) as rpc:
                assert rpc("eth_blockNumber") == hex(HEAD)
                assert len(fetch_logs(rpc, topics=[LAUNCHED])) == 6
        finally:
            process.send_signal(signal.SIGTERM)
        assert (process.wait(10), process.stdout.read()) == (0, b"")
    assert not Path(env["FLY_DEPLOYMENT"]).exists()
