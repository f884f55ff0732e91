import json

import pytest

from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm.abi import Function, encode_abi, from_hex
from fly.evm.batch import CHAINED_PLACEHOLDER, ChainedArgument, load_creation_code
from fly.evm.erc20 import BALANCE_OF
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.rules.policy import UNLIMITED
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.sandbox.node_client import generate_address
from fly.session import contract, owner
from fly.session.status import MAX_POSITIONS, fetch_status, request_status
from fly.session.terms import Limits, Rule, cap
from fly.tools.results.session import serialize_status
from tests.support.sessions import DAY_SECONDS, SessionHarness, load_chain_deployment, simulate_revert


def connect_chain(chain):
    return ChainClient.connect(load_chain_deployment(chain), [chain.env["FLY_RPC_URL"]])


def fetch_batched_status(chain, session, *assets, with_chained_call=False):
    batch = connect_chain(chain).create_batch()
    if with_chained_call:
        batch.add_call(
            chain.resolve_asset("USDG"),
            BALANCE_OF,
            f"0x{CHAINED_PLACEHOLDER:040x}",
            chained=ChainedArgument(batch.request_timestamp()),
        )
    status = request_status(batch, load_chain_deployment(chain), session, assets)
    batch.execute()
    return status.get_result()


def test_the_report_is_exact_and_names_what_is_missing_and_pending(isolated_chain, token):
    usdg, expiry = isolated_chain.resolve_asset("USDG"), 4_000_000_000
    rules = [
        cap(ZERO_ADDRESS, ETHER // 100, ETHER // 20),
        cap(usdg, 10 * DOLLAR, 25 * DOLLAR),
        Rule(token, min_price=10**21),
    ]
    session = SessionHarness(isolated_chain, rules=rules, wrap=ETHER, expiry=expiry)
    _, bought = session.trade(token, "buy", ETHER // 100)
    session.approve(usdg, 1_500_000)
    session.set_limits(cap(ZERO_ADDRESS, ETHER, 2 * ETHER), rules[1], trades_per_day=60)

    status = session.get_status()
    report, bought_text = (
        serialize_status(status, session.deployment),
        session.deployment.get_asset(token).format(bought),
    )
    assert json.loads(json.dumps(report)) == {
        "session": to_checksum_address(session.address),
        "state": "active",
        "owner": to_checksum_address(session.owner),
        "launchpads": ["pons-v2", "pons-v3"],
        "key": to_checksum_address(session.key),
        "expiry": "2096-10-02T07:06:40Z",
        "expires_in_s": expiry - status.now,
        "trades_per_day": 50,
        "trades_left_today": 49,
        "max_slippage_bps": 300,
        "max_impact_bps": 1000,
        "listed_only": False,
        "widening_delay_s": 3600,
        "caps": [
            {"asset": "ETH", "per_trade": "0.01", "per_day": "0.05", "left_today": "0.04", "owner_balance": "0.99"},
            {"asset": "USDG", "per_trade": "10", "per_day": "25", "left_today": "25", "owner_balance": "100000"},
        ],
        "token_rules": [
            {
                "asset": to_checksum_address(token),
                "capped": False,
                "listed": False,
                "pair": "ETH",
                "min_price": "0.000000001",
            }
        ],
        "positions": [{"asset": to_checksum_address(token), "bought": bought_text}],
        "positions_not_shown": 0,
        "missing_approvals": [
            {"asset": "USDG", "approved": "1.5", "needed": "10"},
            {"asset": to_checksum_address(token), "approved": "0", "needed": bought_text},
        ],
        "pending": {
            "ready_at": report["pending"]["ready_at"],
            "ready_in_s": status.pending.ready_at - status.now,
            "limits": {"trades_per_day": 60},
            "rules": [{"asset": "ETH", "per_trade": "1", "per_day": "2"}],
        },
    }


def test_many_positions_are_counted_and_the_report_fits_a_tool_result(isolated_chain, token_factory):
    session, tokens = SessionHarness(isolated_chain), [token_factory() for _ in range(MAX_POSITIONS + 2)]
    bought = {token: session.trade(token, "buy", ETHER // 1000)[1] for token in tokens}
    report = serialize_status(session.get_status(), session.deployment)
    assert (len(report["positions"]), report["positions_not_shown"]) == (MAX_POSITIONS, 2)
    assert len(json.dumps(report)) < 10_000
    for token in (tokens[0], tokens[-1], tokens[5]):
        session.approve(token)
        session.trade(token, "sell", bought.pop(token))
    assert {
        token: token_status.bought for token, token_status in session.get_status().tokens.items() if token_status.bought
    } == bought


def test_the_status_shares_a_round_trip_with_chained_calls(isolated_chain, token):
    session = SessionHarness(isolated_chain, wrap=ETHER)
    status = fetch_batched_status(isolated_chain, session.address, ZERO_ADDRESS, token, with_chained_call=True)
    assert (status.is_session, status.owner, list(status.tokens)) == (True, session.owner, [ZERO_ADDRESS, token])
    assert (status.tokens[ZERO_ADDRESS].balance, status.tokens[ZERO_ADDRESS].allowance) == (ETHER, UNLIMITED)
    assert (status.tokens[token].pair, status.tokens[token].allowance) == (ZERO_ADDRESS, 0)


def test_a_session_is_usable_only_by_its_key_and_while_active(isolated_chain):
    session = SessionHarness(isolated_chain)
    status = session.get_status()
    status.require_usable_by(session.key)
    with pytest.raises(FlyError, match=f"key is {to_checksum_address(session.key)}, not"):
        status.require_usable_by(session.owner)
    session.set_limits(expiry=status.now)
    with pytest.raises(FlyError, match="is expired"):
        session.get_status().require_usable_by(session.key)


def test_a_clone_with_the_same_code_is_not_a_session(isolated_chain, factory):
    chain, deployment, victim, key = (
        isolated_chain,
        load_chain_deployment(isolated_chain),
        generate_address(),
        generate_address(),
    )
    code = (
        from_hex(load_creation_code("Session"))
        + chain.contracts.encode_addresses(*contract.PINNED_CONTRACTS)
        + encode_abi("(address,address,uint24,int24),address,uint256", contract.get_v3_pins(deployment), victim, 0)
    )
    clone = chain.contracts.send_transaction(chain.owner, None, code)["contractAddress"].lower()
    open_call = Function(f"open(uint32,{contract.SET_LIMITS_WITH_PAIRS.inputs})")(
        3600, Limits(key, chain.get_timestamp() + DAY_SECONDS), [], []
    )
    chain.contracts.send_transaction(chain.owner, clone, open_call)

    status = fetch_batched_status(chain, clone)
    assert (status.is_session, status.state, status.owner) == (False, "active", victim)
    for action in (
        lambda: status.require_usable_by(key),
        lambda: serialize_status(status, deployment),
        lambda: fetch_status(connect_chain(chain), clone),
        lambda: fetch_batched_status(chain, generate_address()),
    ):
        with pytest.raises(FlyError, match="was not created by this deployment's session factory"):
            action()


def test_an_address_belongs_to_one_owner_and_salt(isolated_chain, factory):
    chain, deployment = isolated_chain, load_chain_deployment(isolated_chain)
    wallet, predicted = (
        chain.get_address(chain.create_funded_key()),
        chain.call_contract(factory, Function("predict(address,uint256)", "address"), chain.owner, 7),
    )
    assert predicted == owner.predict(deployment, chain.owner, 7)
    step = owner.create(deployment, Limits(generate_address(), chain.get_timestamp() + DAY_SECONDS), [], salt=7)
    chain.contracts.send_transaction(wallet, step.to, step.data)
    assert not chain.call_contract(factory, contract.IS_SESSION, predicted)
    assert simulate_revert(chain, wallet, step.to, step.data) == ("SessionExists", owner.predict(deployment, wallet, 7))
