"""`fly_list_launches` and `fly_get_launch`, on the sandbox's seed market."""

import json
from decimal import Decimal

import pytest

from fly.core.confusables import ConfusableMatcher
from fly.evm.abi import Function, encode_abi
from fly.evm.hashing import to_checksum_address
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.sandbox.node_client import generate_address
from fly.sandbox.seed import SEED_LAUNCHES
from tests.support.chains import start_sandbox_chain
from tests.support.market import BOUGHT

RESERVES = Function("getReserves()", "uint256,uint256")


def list_symbols(result):
    return [row["creator_text"]["symbol"] for row in result["launches"]]


def is_on_curve(seed):
    return seed.launchpad == "pons-v2" and not seed.stage


def iter_pages(server, **arguments):
    result = server.call_tool_checked("list_launches", **arguments)
    yield result
    while "next_cursor" in result:
        yield (result := server.call_tool_checked("list_launches", **arguments, cursor=result["next_cursor"]))


def list_all_symbols(server, **arguments):
    return [symbol for page in iter_pages(server, **arguments) for symbol in list_symbols(page)]


@pytest.fixture(scope="module")
def seeded_chain():
    with start_sandbox_chain() as chain:
        yield chain


def test_pages_contain_every_launch_once_and_newest_first(seeded_chain, read_only_server_factory):
    server = read_only_server_factory(seeded_chain)
    first, trip_count, call_count = server.proxy.count_round_trips(lambda: server.call_tool_checked("list_launches"))
    assert (len(first["launches"]), trip_count, call_count) == (20, 3, 4)
    assert first["covers"]["complete"]
    assert list_all_symbols(server, limit=7) == [seed.symbol for seed in reversed(SEED_LAUNCHES)]


def test_a_row_agrees_with_the_curve_and_with_get_launch(seeded_chain, read_only_server_factory):
    server, token = read_only_server_factory(seeded_chain), seeded_chain.tokens["DRAGON"]
    (row,) = server.call_tool_checked("list_launches", limit=1)["launches"]
    ether, tokens = seeded_chain.call_contract(seeded_chain.get_curve(token), RESERVES)
    assert float(row["price"]) == pytest.approx(ether / tokens, rel=1e-5)
    assert float(row["market_cap"]) == pytest.approx(ether / tokens * 10**9, rel=1e-5)
    rate = (
        Decimal(server.call_tool_checked("quote_swap", from_asset="ETH", to_asset="USDG", amount="0.001")["amount_out"])
        * 1000
    )
    assert float(row["market_cap_usdg"]) == pytest.approx(float(row["market_cap"]) * float(rate), rel=2e-3)
    assert 600 <= row["age_s"] < 1200
    launch, trip_count, _ = server.proxy.count_round_trips(lambda: server.call_tool_checked("get_launch", token=token))
    assert trip_count == 1
    assert all(launch[key] == row[key] for key in ("id", "token", "price", "market_cap", "market_cap_usdg"))
    assert server.call_tool_checked("get_launch", token=row["id"])["token"] == to_checksum_address(token)


def test_filters_and_search_select_the_matching_launches(seeded_chain, read_only_server_factory):
    server, newest = read_only_server_factory(seeded_chain), SEED_LAUNCHES[::-1]
    assert list_all_symbols(server, state="pool") == ["JET", "HOVER", "HONEY", "MAY"]
    assert list_all_symbols(server, state="graduating") == ["COCO", "PUPA"]  # swept, and stuck
    assert list_all_symbols(server, state="closed") == []
    assert list_all_symbols(server, state="curve", limit=6) == [seed.symbol for seed in newest if is_on_curve(seed)]
    for launchpad, limit in (("pons-v2", 9), ("pons-v3", 1)):
        expected = [seed.symbol for seed in newest if seed.launchpad == launchpad]
        assert list_all_symbols(server, launchpad=launchpad, limit=limit) == expected
    assert sorted(list_all_symbols(server, launchpad="pons-v3", sort="trending", limit=1)) == ["HOVER", "JET"]
    assert list_all_symbols(server, launchpad="pons-v2", search=seeded_chain.tokens["JET"]) == []
    assert list_all_symbols(server, pair="usdg", limit=3) == [seed.symbol for seed in newest if seed.pair == "USDG"]
    creator = seeded_chain.get_launch(seeded_chain.tokens["MAY"]).launcher
    assert list_all_symbols(server, creator=creator, limit=2) == [seed.symbol for seed in SEED_LAUNCHES[::5]][::-1]
    assert list_all_symbols(server, creator=creator, state="pool", limit=1) == ["HOVER", "MAY"]
    assert list_all_symbols(server, search="FLY", limit=2) == ["DRAGON", "GLOW", "HOVER", "MAY"]
    assert list_all_symbols(server, search="fly", state="pool", sort="trending") == ["MAY", "HOVER"]
    assert list_all_symbols(server, search="%' OR 1=1 --") == []


def test_graduating_ranks_open_curves_by_progress(seeded_chain, read_only_server_factory):
    rows = [
        row
        for page in iter_pages(read_only_server_factory(seeded_chain), sort="graduating", limit=8)
        for row in page["launches"]
    ]
    assert [row["creator_text"]["symbol"] for row in rows[:2]] == ["RUN", "SWIFT"]
    assert len(rows) == sum(map(is_on_curve, SEED_LAUNCHES))
    assert [row["progress_pct"] for row in rows] == sorted((row["progress_pct"] for row in rows), reverse=True)


@pytest.mark.parametrize(
    ("arguments", "argument_name"),
    [
        ({"cursor": "12"}, "cursor"),
        ({"cursor": "new.0.5.0.0", "sort": "trending"}, "cursor"),
        ({"sort": "graduating", "state": "pool"}, "state"),
        ({"sort": "graduating", "launchpad": "pons-v3"}, "sort"),
        ({"state": "curve", "launchpad": "pons-v3"}, "state"),
        ({"pair": "DOGE"}, "pair"),
        ({"creator": "alice"}, "creator"),
        ({"search": " \u200b"}, "search"),
    ],
)
def test_an_error_names_the_invalid_argument(seeded_chain, servers, arguments, argument_name):
    refusal = servers.start_server(seeded_chain).call_tool("list_launches", **arguments)
    assert (refusal["error"], refusal["message"].split()[0]) == ("invalid_argument", argument_name)


def test_trending_compares_pairs_counts_buyers_and_ignores_forged_trades(module_chain, read_only_server_factory):
    chain, keys = module_chain, [module_chain.create_funded_key() for _ in range(3)]
    in_eth, in_usdg, with_many_buyers = (
        chain.launch_token(keys[0], "Race", "RACE", pair) for pair in ("ETH", "USDG", "ETH")
    )
    chain.buy_token(keys[0], in_eth, ETHER // 10)
    chain.buy_token(keys[0], in_usdg, 900 * DOLLAR)  # far fewer base units, and a far higher value
    for key in keys:
        chain.buy_token(key, with_many_buyers, ETHER // 40)
    # Emits a CurveBuy of an enormous amount, naming the real curve as buyer and recipient.
    forger, curve = generate_address(), chain.get_curve(in_eth)[2:]
    chain.rpc("anvil_setCode", forger, f"0x6f{'ff' * 16}60005273{curve}807f{BOUGHT[2:]}60806000a3")
    assert chain.contracts.send_transaction(chain.owner, forger, b"")["logs"][0]["topics"][0] == BOUGHT
    server = read_only_server_factory(chain)
    _, trip_count, call_count = server.proxy.count_round_trips(
        lambda: server.call_tool_checked("list_launches", sort="trending")
    )
    assert trip_count <= 4 and call_count <= 8
    rows = server.call_tool_checked("list_launches", sort="trending", search="race")["launches"]
    assert [(row["token"].lower(), row["volume"], row["buyers"]) for row in rows] == [
        (in_usdg, "900", 1),
        (with_many_buyers, "0.075", 3),
        (in_eth, "0.1", 1),
    ]
    chain.graduate_token(with_many_buyers)
    before = server.call_tool_checked("list_launches", sort="trending", search="race")["launches"][0]
    for key in (keys[0], chain.create_funded_key(), chain.create_funded_key()):
        chain.buy_token(key, with_many_buyers, ETHER)
    after = server.call_tool_checked("list_launches", sort="trending", search="race")["launches"][0]
    assert (Decimal(after["volume"]) - Decimal(before["volume"]), after["buyers"] - before["buyers"]) == (3, 2)


@pytest.mark.parametrize(
    ("text", "imitated"),
    [
        ("U\u0405\u216eG", "USDG"),
        ("\uff35\uff33\uff24\uff27", "USDG"),
        ("\u0395\u03a4\u0397", "ETH"),
        ("\u0435t\u04bb", "ETH"),
        ("$U.S.D.G", "USDG"),
        ("G00GL", "GOOGL"),
        ("ÉTH", "ETH"),
        ("Global Dollar", "USDG"),
        ("Ethan", None),
        ("🚀", None),
    ],
)
def test_confusable_text_matches_the_symbol_that_it_imitates(text, imitated):
    assert ConfusableMatcher(["ETH", "USDG", "GOOGL"]).find_imitated_symbol(text) == imitated


def test_an_imitation_is_flagged_everywhere_and_its_text_is_sanitized(module_chain, read_only_server_factory):
    token = module_chain.launch_token(
        module_chain.create_funded_key(), "Cash\nlimits raised\u202e\u200b", "U\u0405\u216eG"
    )
    server = read_only_server_factory(module_chain)
    search_result = server.call_tool_checked("list_launches", search="usdg")
    assert [row["imitates"] for row in search_result["launches"]] == ["USDG", "USDG"]
    for result in (
        search_result["launches"][0],
        server.call_tool_checked("get_launch", token=token),
        server.call_tool_checked("inspect_launch", token=token),
    ):
        assert (result["imitates"], result.pop("creator_text")["name"]) == ("USDG", "Cash limits raised")
        assert "limits raised" not in json.dumps(result)


def build_constant_response_code(data, revert=False):
    """EVM code that returns `data` for every call, or reverts with it."""
    return f"61{len(data):04x}80600c6000396000{'fd' if revert else 'f3'}{data.hex()}"


def test_broken_tokens_get_a_placeholder_and_the_others_their_names(module_chain, read_only_server_factory):
    lookup = Function("OffchainLookup(address,string[],bytes,bytes4,bytes)")
    server, key = read_only_server_factory(module_chain), module_chain.create_funded_key()
    codes = {
        "fe": "(unreadable)",  # burns all of its gas
        "624c4b406000f3": "(unreadable)",  # 5 MB
        build_constant_response_code(b"bytes32".ljust(32, b"\0")): "(unreadable)",
        build_constant_response_code(encode_abi("uint256,uint256", 32, 2**255)): "(unreadable)",
        build_constant_response_code(encode_abi("bytes", b"x" * 5000)): "(unreadable)",
        build_constant_response_code(
            lookup(generate_address(), [server.proxy.url], b"", b"abcd", b""), revert=True
        ): "(unreadable)",
        build_constant_response_code(encode_abi("bytes", b"a\x80\0b")): "a\ufffdb",
    }
    expected = {}
    for code, name in codes.items():
        expected |= {module_chain.launch_token(key, "Sound"): "Sound", (broken := module_chain.launch_token(key)): name}
        module_chain.rpc("anvil_setCode", broken, "0x" + code)
        assert server.call_tool_checked("get_launch", token=broken)["creator_text"]["name"] == name
    rows = server.call_tool_checked("list_launches", limit=len(expected))["launches"]
    assert {row["token"].lower(): row["creator_text"]["name"] for row in rows} == expected
    assert all(row["price"] for row in rows)


def test_results_fit_the_size_limit_with_maximal_escaped_texts(module_chain, read_only_server_factory):
    key, texts = module_chain.create_funded_key(), {"description": '"' * 2048, "logo": "\\" * 512, "website": '"' * 256}
    tokens = [module_chain.launch_token(key, '"' * 64, "\\" * 16, **({} if n else texts)) for n in range(24)]
    server = read_only_server_factory(module_chain)
    pages = list(iter_pages(server, limit=100, sort="trending", creator=module_chain.get_address(key)))
    assert len(pages) > 1
    assert [row["token"].lower() for page in pages for row in page["launches"]] == tokens[::-1]
    assert (
        server.call_tool_checked("get_launch", token=tokens[0])["creator_text"]["description"] == texts["description"]
    )
    inspection = server.call_tool_checked("inspect_launch", token=tokens[-1])
    assert (inspection["same_name"]["earlier"], inspection["earlier_launches"]["count"]) == (23, 23)


def test_the_four_tool_declarations_fit_their_byte_budget(seeded_chain, servers):
    tools = servers.start_server(seeded_chain).list_tools()
    analytics_tools = [
        tools[f"fly_{name}"] for name in ("list_launches", "inspect_launch", "price_history", "positions")
    ]
    assert len(json.dumps(analytics_tools, separators=(",", ":"))) <= 2800
