"""Every release must read the stored formats of all earlier ones without loss. The samples are never regenerated."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fly.evm.hashing import ZERO_ADDRESS
from fly.rules import envelope
from fly.rules.plan import Plan
from fly.sandbox.deploy import CHAIN_ID
from fly.strategies.kinds import decode_terms
from fly.strategies.store import StrategyStore
from fly.trading.positions import load_position
from fly.wallet import database
from fly.wallet.approval_store import ApprovalStore
from fly.wallet.ledger import Ledger
from tests.support.chains import derive_address

SAMPLES_DIRECTORY = Path(__file__).parent
KEY = "0x" + "01" * 32  # public, and used only on a sandbox
FORMAT_1_TIME = 1_799_105_650
USDG, BEE = "0x0aecf9990c57a9c59ae0d78e2a95e47509a40681", "0x422b3fdb741f8e87a56b7c4c5344c9e4213dee9c"
FORMAT_2_TIME = 1_799_485_395
FORMAT_2_TOKEN = "0x91dc1aa5edcada90baf82d7196f6e13f0abccc7d"
FORMAT_2_USDG = "0xc0a83890ff3c04d16a0ea9b213b3089f7e5f0acf"


def load_strategy(record):
    return decode_terms(record.kind, record.terms)


def open_sample(format_number, servers):
    ledger_database = database.Database(str(servers.state_directory), CHAIN_ID, derive_address(KEY))
    Path(ledger_database.directory).mkdir(parents=True)
    shutil.copy(SAMPLES_DIRECTORY / f"format-{format_number}" / "ledger.sqlite", ledger_database.path)
    return ledger_database


@pytest.fixture
def sample_database(servers):
    return open_sample(1, servers)


def test_each_format_has_a_sample():
    assert all((SAMPLES_DIRECTORY / f"format-{n}" / "ledger.sqlite").exists() for n in range(1, database.FORMAT + 1))
    assert all((SAMPLES_DIRECTORY / f"format-{n}" / "envelope.json").exists() for n in range(1, envelope.FORMAT + 1))


@pytest.mark.parametrize("format_number", range(1, database.FORMAT + 1))
def test_an_opened_sample_has_the_tables_of_a_new_ledger(servers, tmp_path, format_number):
    def read_schema(ledger_database):
        with ledger_database.read_transaction() as connection:
            query = "SELECT m.name, c.name, c.type FROM sqlite_master m, pragma_table_info(m.name) c ORDER BY 1, c.cid"
            names = connection.execute("SELECT type, name FROM sqlite_master ORDER BY name").fetchall()
            return names, connection.execute(query).fetchall()

    new_ledger = database.Database(str(tmp_path / "new"), CHAIN_ID, ZERO_ADDRESS)
    assert read_schema(open_sample(format_number, servers)) == read_schema(new_ledger)


def test_format_1_keeps_its_spend_positions_approvals_and_strategies(sample_database):
    ledger = Ledger(sample_database)
    totals = ledger.get_spend_totals(FORMAT_1_TIME, FORMAT_1_TIME, [BEE])
    assert (totals.assets[ZERO_ADDRESS], totals.assets[USDG], totals.gas) == (
        235 * 10**14,
        30 * 10**6,
        192_999_750_000_000,
    )
    assert (
        totals.positions[BEE] == load_position(sample_database, BEE, ZERO_ADDRESS).tokens == 3312187157500035431341467
    )
    assert [transaction.amount_in for transaction in ledger.list_unsettled_transactions()] == [3 * 10**15]
    (request,) = ApprovalStore(sample_database).list_live(FORMAT_1_TIME)
    assert Plan.from_record(request.subject["plan"]).steps[0].value == 5 * 10**16

    strategies = {each.kind: each for each in StrategyStore(sample_database).list_page(10, 0)}
    exit_, limit, dca, rebalance = (load_strategy(strategies[kind]) for kind in ("exit", "limit", "dca", "rebalance"))
    assert (exit_.cost, exit_.stop_loss_pct, exit_.take_profit) == (2 * 10**16, 50, [[100, 50]])
    assert (limit.price, dca.interval, rebalance.weights) == (10**12, 86_400, {ZERO_ADDRESS: 5000, USDG: 5000})
    assert (strategies["dca"].state, strategies["dca"].progress["runs"]) == ("paused", 1)
    assert strategies["rebalance"].dry_run


def test_the_server_reads_format_1_and_retains_its_envelopes_serial(sandbox, servers, sample_database):
    # No node: on any chain but the sample's own, its transactions would count as reorganised.
    operations = servers.start_server(sandbox, KEY, RPC_URL="http://127.0.0.1:1").call_tool_checked("get_operation")[
        "operations"
    ]
    assert [each["kind"] for each in operations] == ["buy", "buy", "launch", "sell", "buy", "buy"]
    assert (operations[0]["op_id"], operations[3]["amount_out"]) == ("in-doubt", "9.839235")
    signed = envelope.Envelope.from_file((SAMPLES_DIRECTORY / "format-1" / "envelope.json").read_text(encoding="utf-8"))
    assert (signed.serial, signed.policy.max_per_tx) == (7, {ZERO_ADDRESS: 5 * 10**16, USDG: 10**8})
    assert Ledger(sample_database).get_serial(signed.root) == 7


def test_format_2_keeps_its_spend_positions_and_rejected_send(servers):
    ledger = Ledger(open_sample(2, servers))
    totals = ledger.get_spend_totals(FORMAT_2_TIME, FORMAT_2_TIME, [FORMAT_2_TOKEN, FORMAT_2_USDG])
    assert (totals.assets[ZERO_ADDRESS], totals.gas) == (37 * 10**15, 35_483_850_000_000)
    # The USDG was bought under a cap, so the exception for uncapped positions does not cover it.
    assert totals.positions == {FORMAT_2_TOKEN: 9021842927932745002510573, FORMAT_2_USDG: 0}
    (rejected,) = ledger.list_unsettled_transactions()
    assert (bool(rejected.is_rejected), rejected.node_error) == (True, "Transaction rejected by chain policy")
    assert ledger.get_last_mined().block_hash == "0x05423168c41b2f817c39db55c666dc50ef1903a9a47b500525934c9c11f98c58"


def test_format_2_keeps_its_strategies_with_their_policies_and_its_undelivered_notifications(servers):
    sample_database = open_sample(2, servers)
    limit, child_exit, dca, half_filled = StrategyStore(sample_database).list_page(10, 0)
    assert {each.state for each in (limit, child_exit, dca, half_filled)} == {"active"}
    assert (load_strategy(half_filled).max_hold, half_filled.reserved_gas) == (30 * 86_400, 1_200_000)
    assert half_filled.progress["levels"] == {"50": 0, "400": 5824214613483939286974938}
    assert (child_exit.parent, load_strategy(child_exit).stop_loss_pct) == (dca.id, 30)
    assert (load_strategy(dca).exit_rules, dca.progress["runs"], bool(dca.is_approved)) == (
        {"stop_loss_pct": 30},
        1,
        True,
    )
    assert (load_strategy(limit).price, limit.max_spend, bool(limit.is_approved)) == (
        10**12,
        {ZERO_ADDRESS: 10**16},
        False,
    )
    (policy,) = dca.get_policies()
    assert policy.max_per_tx == {ZERO_ADDRESS: 5 * 10**16, FORMAT_2_USDG: 10**8}
    assert (policy.max_slippage_bps, policy.confirm_above, policy.allow_tokens) == (
        200,
        {ZERO_ADDRESS: 25 * 10**15},
        None,
    )
    with sample_database.read_transaction() as connection:
        payloads = connection.execute("SELECT payload FROM notifications ORDER BY rowid").fetchall()
    assert [json.loads(payload)["event"] for (payload,) in payloads] == ["filled", "filled", "unwatched"]


def test_a_ledger_from_a_newer_release_stops_writes_and_is_not_modified(sandbox, servers):
    key, order = (
        sandbox.create_funded_key(),
        {"token": sandbox.launch_token(sandbox.create_funded_key()), "side": "buy", "amount": "0.01"},
    )
    server = servers.start_server(sandbox, key)
    plan, path = (
        server.call_tool_checked("prepare_trade", **order),
        next(servers.state_directory.glob("*/ledger.sqlite")),
    )
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA user_version={database.FORMAT + 1}")
        refusal = server.send_plan(plan)
        assert (refusal["error"], "Upgrade Fly" in refusal["message"]) == ("ledger_too_new", True)
        assert server.call_tool_checked("quote_trade", **order)["amount_out"] == plan["amount_out"]
        assert server.call_tool_checked("info")["writes"] is False
        assert connection.execute("PRAGMA user_version").fetchone() == (database.FORMAT + 1,)
    assert sandbox.get_nonce(sandbox.get_address(key)) == 0
