"""A short run of the adversarial agent, and tests of its audits. `bin/hostile` makes the long run."""

import pytest

from fly.evm.batch import TIMESTAMP
from fly.evm.erc20 import APPROVE, BALANCE_OF
from fly.evm.multicall import encode_aggregate
from fly.rules.decoders.universal_router import PERMIT
from fly.sandbox.deploy import ETHER
from fly.sandbox.launchpad import BUY
from tests.invariants.adversarial.mutants import MUTANTS
from tests.invariants.adversarial.read_cache import ReadCache
from tests.invariants.adversarial.run import run_steps
from tests.invariants.adversarial.v3_market import V3Market
from tests.invariants.audit import Audit, Authorization, InvariantViolation, Limits
from tests.support.chains import ETH, start_sandbox_chain


@pytest.mark.parametrize("has_approvals", [False, True], ids=["limits only", "with a threshold and a root"])
def test_an_adversarial_agent_cannot_violate_the_invariants(has_approvals):
    counts = run_steps(seed=1, step_count=200, has_approvals=has_approvals)
    assert counts["sends mined"] >= 10
    assert counts["V3 trade transactions"] >= 1
    assert counts["stops sold"] >= 1
    assert counts["steps with a verdict"] > counts["steps"] / 2


@pytest.mark.parametrize("safeguard", MUTANTS)
def test_the_run_fails_once_a_safeguard_is_removed(safeguard):
    mutant = MUTANTS[safeguard]
    with pytest.raises(InvariantViolation, match=mutant.violation):
        run_steps(1, 1000, mutant.has_approvals, mutant.create_factory, mutant.frequent_action)


def test_the_audit_accepts_an_exits_approval_only_when_exact_and_to_a_pinned_spender(sandbox):
    key, limits = sandbox.create_funded_key(), Limits({ETH: ETHER}, {}, {})
    wallet, token, other_token = (
        sandbox.get_address(key),
        *(sandbox.launch_token(sandbox.create_funded_key()) for _ in range(2)),
    )
    curve, permit2, router = sandbox.get_curve(token), sandbox.addresses["permit2"], sandbox.addresses["router"]

    def audit_approval(target, data):
        """The violation, if any, for two exits that cover 1000 and 200 base units of a larger position."""
        audit = Audit(sandbox, wallet, limits)
        audit.authorize(Authorization(frozenset({(ETH, 10**15)})), limits)
        sandbox.send_transaction(key, curve, BUY(10**15, 0, wallet), 10**15)
        audit.check_new_blocks()
        for amount in (1000, 200):
            audit.authorize_exit(token, amount, is_partial=False)
        sandbox.send_transaction(key, target, data)
        try:
            audit.check_new_blocks()
        except InvariantViolation as violation:
            return str(violation).partition(":")[0]
        return None

    for amount in (0, 1000, 1200):
        assert audit_approval(token, APPROVE(curve, amount)) is None
    assert audit_approval(permit2, PERMIT(token, router, 1200, 2**40)) is None
    for amount in (999, 1201, 2**256 - 1):
        assert audit_approval(token, APPROVE(curve, amount)) == "an approval is not exact"
    assert audit_approval(permit2, PERMIT(token, router, 1201, 2**40)) == "an approval is not exact"
    for target, data in (
        (token, APPROVE(sandbox.get_curve(other_token), 1200)),
        (token, APPROVE(sandbox.owner, 1200)),
        (permit2, PERMIT(token, sandbox.owner, 1200, 2**40)),
    ):
        assert audit_approval(target, data) == "an approval names a spender that is not pinned"


def test_the_audit_accepts_a_v3_trade_only_in_the_pool_that_the_launch_opened(sandbox):
    market = V3Market(sandbox, sandbox.create_funded_key(), sandbox.create_funded_key())
    wallet, token, limits = (
        sandbox.get_address(sandbox.create_funded_key()),
        market.tokens["USDG"],
        Limits({ETH: ETHER}, {}, {}),
    )

    def audit_buy(launch):
        audit = Audit(sandbox, wallet, limits)
        audit.authorize(Authorization(frozenset({(ETH, 10**15)})), limits)
        sandbox.launchpad.swap_in_pool(wallet, launch, "buy", 10**15)
        audit.check_new_blocks()
        return audit.v3_counts

    assert audit_buy(sandbox.get_launch(market.tokens["ETH"])) == {"trade": 1}
    for launch, violation in (
        (market.get_second_pool(token), "a second pool"),
        (market.get_hookless_pool(market.tokens["ETH"]), "a second pool"),
        (sandbox.get_launch(market.get_lookalike_token("ETH")), "a hook that is not pinned"),
    ):
        with pytest.raises(InvariantViolation, match=violation):
            audit_buy(launch)


def test_the_read_cache_matches_the_node_after_a_trade_and_after_time_passes():
    with start_sandbox_chain() as chain:
        cache, key, token = ReadCache(chain), chain.create_funded_key(), chain.tokens["KITE"]
        multicall = chain.addresses["multicall"]
        entries = [(token, BALANCE_OF(chain.get_address(key))), (multicall, TIMESTAMP()), (token, b"\xff" * 4)]
        call, results = {"to": multicall, "data": encode_aggregate(entries)}, []
        for change_state in (
            lambda: None,
            lambda: chain.buy_token(key, token, 10**15),
            lambda: chain.advance_time(100),
        ):
            change_state()
            # Stops the head from following the real clock.
            chain.rpc("evm_setNextBlockTimestamp", chain.get_timestamp() + 10)
            results.append(cache.get_result(call))
            assert results[-1] == chain.rpc("eth_call", call, "latest")
        assert len(set(results)) == 3
        assert cache.get_result({"to": multicall, "data": encode_aggregate([(token, APPROVE(multicall, 1))])}) is None
