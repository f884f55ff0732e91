"""The index file is only a cache: results stay correct after damage to it and after a reorganisation."""

import json
import os
import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from fly.amounts import format_amount
from fly.sandbox.deploy import ETHER
from tests.support.market import LOW_LAUNCH_RATE, SyntheticMarket

requires_posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions and deleting open files")


@pytest.fixture
def market(tmp_path):
    with SyntheticMarket(LOW_LAUNCH_RATE, 300, tmp_path, limited=False) as synthetic_market:
        yield synthetic_market


def list_names(server, **arguments):
    return [
        row["creator_text"]["name"]
        for row in server.call_tool_checked("list_launches", limit=3, **arguments)["launches"]
    ]


def get_newest_names(market):
    return [market.get_name(number) for number in range(3)]


def set_unknown_format(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript("DROP TABLE launches; PRAGMA user_version=99")


def corrupt_pages(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with path.open("r+b") as file:
        file.seek(8192)
        file.write(b"\xff" * (path.stat().st_size - 8192))


def replace_with_text(path):
    shutil.rmtree(path.parent)
    path.parent.mkdir()
    path.write_text("not a database" * 100)


@pytest.mark.parametrize("damage", [set_unknown_format, corrupt_pages, replace_with_text])
def test_a_damaged_file_is_rebuilt(servers, market, damage):
    first = servers.start_server(market)
    list_names(first)
    first.kill()
    (path,) = servers.state_directory.glob("index/*.sqlite")
    damage(path)
    assert list_names(servers.start_server(market)) == get_newest_names(market)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM launches").fetchone()[0] >= 3


@requires_posix
def test_the_index_is_private_and_can_be_deleted_under_a_running_server(servers, market):
    server = servers.start_server(market)
    for _ in range(2):
        assert list_names(server) == get_newest_names(market)
        modes = {
            (p.is_dir(), stat.S_IMODE(p.stat().st_mode))
            for p in (servers.state_directory, *servers.state_directory.rglob("*"))
        }
        assert modes == {(True, 0o700), (False, 0o600)}
        shutil.rmtree(servers.state_directory)


def test_without_a_usable_directory_lists_work_and_sync_reports_the_cause(servers, market, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "index").write_text("in the way")
    server = servers.start_server(market, STATE_DIR=tmp_path / "state")
    assert list_names(server) == get_newest_names(market)
    assert list_names(server, search=market.get_name(250)) == [market.get_name(250)]
    completed = servers.run_command(server.env, "sync")
    assert completed.returncode == 1 and "FLY_STATE_DIR" in completed.stderr


def test_several_instances_backfill_one_file_concurrently(servers, market):
    instances = [servers.start_server(market) for _ in range(3)]
    with ThreadPoolExecutor() as executor:
        results = list(executor.map(lambda server: list_names(server, search=market.get_name(299)), instances))
    assert results == [[market.get_name(299)]] * 3
    later_server = servers.start_server(market)
    assert market.count_round_trips(lambda: list_names(later_server, search=market.get_name(298)))[1:] == (3, 4)


def test_new_contracts_under_the_same_chain_id_start_empty(servers, market, tmp_path):
    assert list_names(servers.start_server(market)) == get_newest_names(market)
    deployment = json.loads(Path(market.env["FLY_DEPLOYMENT"]).read_text())
    for index, launchpad in enumerate(deployment["launchpads"].values()):
        launchpad["contracts"]["factory"]["address"] = "0x" + f"1{index}" * 20
    (tmp_path / "restarted.json").write_text(json.dumps(deployment))
    result = servers.start_server(market, DEPLOYMENT=tmp_path / "restarted.json").call_tool_checked("list_launches")
    assert (result["launches"], result["covers"]["complete"], "next_cursor" in result) == ([], True, False)


def test_deployments_with_other_launchpads_do_not_share_their_rows(servers, market, tmp_path):
    for launchpads in (["pons-v2"], ["pons-v2", "pons-v3"], ["pons-v3"]):
        deployment = json.loads(Path(market.env["FLY_DEPLOYMENT"]).read_text())
        deployment["launchpads"] = {name: deployment["launchpads"][name] for name in launchpads}
        (tmp_path / "subset.json").write_text(json.dumps(deployment))
        server = servers.start_server(market, DEPLOYMENT=tmp_path / "subset.json")
        expected = [market.get_name(number) for number in range(20) if market.get_launchpad(number) in launchpads]
        assert list_names(server) == expected[:3]
    refusal = server.call_tool("list_launches", launchpad="pons-v2")
    assert (refusal["error"], refusal["message"].split()[0]) == ("invalid_argument", "launchpad")


@pytest.mark.parametrize("new_blocks", [0, 80])
def test_a_reorganisation_removes_its_launches_and_trades(servers, anvil, new_blocks):
    key, server = anvil.create_funded_key(), servers.start_server(anvil)
    token, wallet = anvil.launch_token(key, "Stays"), anvil.get_address(key)
    anvil.buy_token(key, token, ETHER // 10)
    list_names(server)
    snapshot = anvil.rpc("evm_snapshot")
    anvil.launch_token(key, "Orphan")
    anvil.buy_token(key, token, ETHER)
    anvil.rpc("anvil_mine", hex(40), "0x0")  # deeper than the blocks that every call refetches

    def get_snapshot():
        volume = server.call_tool_checked("list_launches", sort="trending", creator=wallet)["launches"][0]["volume"]
        trades = [trade["amount"] for trade in server.call_tool_checked("price_history", token=token)["trades"]]
        bought = server.call_tool_checked("inspect_launch", token=token)["creator"]["bought"]
        assert bought == format_amount(anvil.get_balance(wallet, token), 18)
        return (
            list_names(server, creator=wallet),
            volume,
            trades,
            server.call_tool_checked("positions", wallet=wallet)["positions"][0]["cost"],
        )

    assert get_snapshot() == (["Orphan", "Stays"], "1.1", ["1", "0.1"], "1.1")
    assert anvil.rpc("evm_revert", snapshot)
    anvil.buy_token(key, token, ETHER // 2)
    anvil.launch_token(key, "Winner")
    anvil.rpc("anvil_mine", hex(new_blocks), "0x0")
    assert get_snapshot() == (["Winner", "Stays"], "0.6", ["0.5", "0.1"], "0.6")
