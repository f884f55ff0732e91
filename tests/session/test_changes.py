import pytest

from fly.evm.abi import Function
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.transaction import Step
from fly.sandbox.deploy import ETHER
from fly.sandbox.node_client import generate_address
from fly.session import contract, owner
from fly.session.terms import Limits, Rule, cap
from tests.support.sessions import DAY_SECONDS, SessionHarness, get_receipt_timestamp, simulate_revert

CAP = ETHER // 1000
HOUR_SECONDS = 3600


def simulate_step_revert(session, sender, step, at=None):
    return simulate_revert(session.chain, sender, step.to, step.data, at=at)


def test_widening_waits_for_the_delay_and_narrowing_cancels_it(isolated_chain, token):
    session = SessionHarness(isolated_chain, rules=[cap(ZERO_ADDRESS, CAP, 9 * CAP)], delay_s=2 * HOUR_SECONDS)
    apply_step = owner.apply_widening(session.address)
    ready_at = (
        get_receipt_timestamp(isolated_chain, session.set_limits(cap(ZERO_ADDRESS, 2 * CAP, 9 * CAP)))
        + 2 * HOUR_SECONDS
    )
    assert session.get_status().pending.ready_at == ready_at
    assert simulate_step_revert(session, session.owner, apply_step, at=ready_at - 1) == (
        "TooEarly",
        ready_at - 1,
        ready_at,
    )
    assert simulate_step_revert(session, session.owner, apply_step, at=ready_at) is None
    isolated_chain.advance_time(2 * HOUR_SECONDS)
    assert session.get_revert_error(token, "buy", 2 * CAP)[0] == "AboveTradeCap"
    session.send_as_owner(apply_step)
    assert session.trade(token, "buy", 2 * CAP)[0] == 2 * CAP

    session.set_limits(cap(ZERO_ADDRESS, 5 * CAP, 9 * CAP))
    session.set_limits(cap(ZERO_ADDRESS, CAP, CAP))
    assert session.get_status().pending is None
    assert session.get_revert_error(token, "buy", 1)[2:] == (1, 0)  # what was spent still counts
    assert simulate_step_revert(
        session, session.owner, apply_step, at=isolated_chain.get_timestamp() + DAY_SECONDS
    ) == ("NothingPending",)


def test_every_kind_of_widening_is_delayed(isolated_chain, token):
    rule, usdg = Rule(token, True, False, 5, 9, min_price=5, max_price=9), isolated_chain.resolve_asset("USDG")
    session = SessionHarness(isolated_chain, rules=[rule], listed_only=True)
    limits = session.get_status().limits
    numeric_fields = ("expiry", "trades_per_day", "max_slippage_bps", "max_impact_bps")
    for change in (*({name: getattr(limits, name) + 1} for name in numeric_fields), {"listed_only": False}):
        session.set_limits(**change)
        status = session.get_status()
        assert (status.limits, status.pending.limits) == (limits, limits._replace(**change))
    changes = {"listed": True}, {"per_trade": 6}, {"per_day": 10}, {"min_price": 4}, {"max_price": 10}, {"max_price": 0}
    for change in changes:
        session.set_limits(rule._replace(**change))
        status = session.get_status()
        assert (status.tokens[token].rule, status.pending.rules) == (rule, (rule._replace(**change),))

    session.set_limits(cap(usdg, 5, 5), rule._replace(capped=False, per_trade=0, per_day=0))
    tokens = session.get_status().tokens
    assert (tokens[usdg].rule, tokens[token].rule) == (cap(usdg, 0, 0), rule._replace(per_trade=0, per_day=0))


def test_a_mixed_change_narrows_now_and_a_replaced_key_stops_at_once(isolated_chain, token):
    session, new_key = SessionHarness(isolated_chain, rules=[cap(ZERO_ADDRESS, CAP, 9 * CAP)]), generate_address()
    session.set_limits(cap(ZERO_ADDRESS, 2 * CAP, 3 * CAP), key=new_key)
    status = session.get_status()
    assert (status.state, status.tokens[ZERO_ADDRESS].rule) == ("paused", cap(ZERO_ADDRESS, CAP, 3 * CAP))
    order = session.encode_order(token, "buy", CAP)
    for key in (session.key, new_key, ZERO_ADDRESS):
        assert simulate_revert(isolated_chain, key, session.address, order) == ("NotSessionKey", key)

    isolated_chain.advance_time(HOUR_SECONDS)
    session.send_as_owner(owner.apply_widening(session.address))
    assert session.get_status().tokens[ZERO_ADDRESS].rule == cap(ZERO_ADDRESS, 2 * CAP, 3 * CAP)
    assert simulate_revert(isolated_chain, new_key, session.address, order) is None
    assert session.get_revert_error(token, "buy", CAP) == ("NotSessionKey", session.key)


def test_revocation_is_immediate_and_permanent(isolated_chain, token):
    session = SessionHarness(isolated_chain, approve=[token])
    _, bought = session.trade(token, "buy", CAP)
    session.set_limits(trades_per_day=99)
    session.send_as_owner(owner.revoke(session.address))
    status = session.get_status()
    assert (status.state, status.pending) == ("revoked", None)
    assert {session.get_revert_error(token, "buy", CAP), session.get_revert_error(token, "sell", bought)} == {
        ("Revoked",)
    }
    set_limits_step = owner.set_limits(session.deployment, session.address, status.limits)
    assert simulate_step_revert(session, session.owner, set_limits_step) == ("Revoked",)
    assert simulate_step_revert(session, session.owner, owner.apply_widening(session.address)) == ("NothingPending",)


def test_the_key_can_call_no_function_of_the_owner_or_the_factory(isolated_chain):
    session = SessionHarness(isolated_chain)
    limits, address = session.get_status().limits, session.address
    steps = [
        owner.set_limits(session.deployment, address, limits),
        owner.rescue(session.deployment, address, ZERO_ADDRESS),
    ]
    steps.append(Step(address, contract.SET_LIMITS_WITH_PAIRS(limits, [], [])))
    for step in (*steps, owner.apply_widening(address), owner.revoke(address)):
        assert simulate_step_revert(session, session.key, step) == ("NotOwner", session.key)
    reopen = Function(f"open(uint32,{contract.SET_LIMITS_WITH_PAIRS.inputs})")(HOUR_SECONDS, limits, [], [])
    for caller in (session.key, session.owner):
        assert simulate_revert(isolated_chain, caller, address, reopen) == ("NotSessionFactory", caller)


@pytest.mark.parametrize(
    ("delay", "change", "rules", "error"),
    [
        (HOUR_SECONDS - 1, {}, [], ("DelayTooShort", HOUR_SECONDS - 1, HOUR_SECONDS)),
        (HOUR_SECONDS, {"key": "0x" + "22" * 20}, [], ("KeyIsOwner",)),
        (HOUR_SECONDS, {"trades_per_day": 1001}, [], ("LimitTooHigh", 1001, 1000)),
        (HOUR_SECONDS, {"max_slippage_bps": 10_000}, [], ("LimitTooHigh", 10_000, 9999)),
        (HOUR_SECONDS, {"max_impact_bps": 10_001}, [], ("LimitTooHigh", 10_001, 10_000)),
        (HOUR_SECONDS, {}, [cap(ZERO_ADDRESS, 1, 1)], ("BadRule", ZERO_ADDRESS)),
        (HOUR_SECONDS, {}, [Rule(contract.DEPLOYER, per_day=1)], ("BadRule", contract.DEPLOYER)),
    ],
)
def test_the_contract_rejects_invalid_terms(isolated_chain, factory, delay, change, rules, error):
    data = contract.CREATE(
        0, delay, Limits(generate_address(), 1)._replace(**change), rules, [ZERO_ADDRESS] * len(rules)
    )
    assert simulate_revert(isolated_chain, "0x" + "22" * 20, factory, data) == error
