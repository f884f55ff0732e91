import pytest

from fly.evm.erc20 import APPROVE
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.transaction import Step
from fly.rules.evaluate import SIGN, SpendTotals
from fly.rules.policy import EffectivePolicy, Policy
from tests.rules.fixtures import (
    CREATOR,
    ESTIMATE,
    ETH_CAP,
    ETH_LAUNCH,
    LAUNCH_FEE,
    MIN_OUT,
    NOW,
    PLANS,
    POLICY,
    POSITION_SIZE,
    SPEND_TOTALS,
    UNTRUSTED_ADDRESS,
    USDG,
    USDG_CAP,
    USDG_LAUNCH,
    V3_POOL,
    build_buy,
    build_launch,
    build_pons_v3_launch,
    build_pool_swap,
    build_sell,
    build_transfer,
    evaluate_plan,
)

GAS_CAP, RESERVE = POLICY.max_gas_per_day, POLICY.gas_reserve


def build_estimate(gas, **estimate_fields):
    return ESTIMATE._replace(gas_cost=gas, **estimate_fields)


# Each returns the verdict for a request that is `excess` base units over the limit.
BOUNDARY_CASES = {
    "per_tx_cap: ETH": lambda excess: evaluate_plan(build_buy(ETH_CAP + excess)),
    "per_tx_cap: USDG": lambda excess: evaluate_plan(build_buy(USDG_CAP + excess, USDG_LAUNCH)),
    "per_tx_cap: a swap": lambda excess: evaluate_plan(build_pool_swap(USDG, USDG_CAP + excess, V3_POOL)),
    "per_tx_cap: a transfer": lambda excess: evaluate_plan(build_transfer(USDG, USDG_CAP + excess)),
    "per_tx_cap: launch fee plus first buy": lambda excess: evaluate_plan(build_launch(ETH_CAP - LAUNCH_FEE + excess)),
    "per_tx_cap: a Pons V3 launch": lambda excess: evaluate_plan(build_pons_v3_launch(ETH_CAP - LAUNCH_FEE + excess)),
    "per_tx_cap: the fee of a USDG launch": lambda excess: evaluate_plan(
        build_launch(1, USDG), max_per_tx={ZERO_ADDRESS: LAUNCH_FEE - excess, USDG: 1}
    ),
    "per_tx_cap: a token with a cap of its own": lambda excess: evaluate_plan(
        build_sell(7 + excess), max_per_tx={ETH_LAUNCH.token: 7}, max_per_day={ETH_LAUNCH.token: 70}
    ),
    "daily_cap: ETH": lambda excess: evaluate_plan(build_buy(), SpendTotals({ZERO_ADDRESS: 9 * ETH_CAP + excess})),
    "daily_cap: USDG": lambda excess: evaluate_plan(
        build_buy(USDG_CAP, USDG_LAUNCH), SpendTotals({USDG: 9 * USDG_CAP + excess})
    ),
    "over_position: on the curve": lambda excess: evaluate_plan(build_sell(POSITION_SIZE + excess)),
    "over_position: in the pool": lambda excess: evaluate_plan(
        build_pool_swap(ETH_LAUNCH.token, POSITION_SIZE + excess, ETH_LAUNCH.pool)
    ),
    "slippage_cap": lambda excess: evaluate_plan(build_buy(min_out=MIN_OUT - excess)),
    "zero_minimum": lambda excess: evaluate_plan(
        build_buy(min_out=1 - excess), estimate=ESTIMATE._replace(expected_out=1)
    ),
    "impact_cap": lambda excess: evaluate_plan(build_buy(), estimate=ESTIMATE._replace(impact_bps=1000 + excess)),
    "deadline_too_far": lambda excess: evaluate_plan(
        build_pool_swap(ZERO_ADDRESS, 1, V3_POOL, deadline=NOW + 3600 + excess)
    ),
    "gas_cap: buying": lambda excess: evaluate_plan(
        build_buy(), SpendTotals(gas=GAS_CAP * 4 // 5 - 9), build_estimate(9 + excess)
    ),
    "gas_cap: selling": lambda excess: evaluate_plan(
        build_sell(), SPEND_TOTALS._replace(gas=GAS_CAP - 9), build_estimate(9 + excess)
    ),
    "gas_reserve: buying": lambda excess: evaluate_plan(
        build_buy(), estimate=build_estimate(9, eth_balance=ETH_CAP + 9 + RESERVE - excess)
    ),
    "gas_reserve: selling": lambda excess: evaluate_plan(
        build_sell(), estimate=build_estimate(9, eth_balance=9 - excess)
    ),
    "policy_expired": lambda excess: evaluate_plan(
        build_buy(), effective_policy=EffectivePolicy(POLICY, expires_at=NOW + 1 - excess)
    ),
    "confirm_above": lambda excess: evaluate_plan(build_buy(100 + excess), confirm_above={ZERO_ADDRESS: 100}),
}


@pytest.mark.parametrize("limit", BOUNDARY_CASES)
def test_exactly_at_a_limit_signs_and_one_unit_over_does_not(limit):
    at_limit, over_limit = map(BOUNDARY_CASES[limit], (0, 1))
    assert at_limit == SIGN
    assert over_limit[:2] == ("escalate" if limit == "confirm_above" else "reject", limit.partition(":")[0])


@pytest.mark.parametrize("kind", PLANS)
def test_every_kind_of_plan_is_signed_within_the_policy_and_escalates_if_configured(kind):
    assert evaluate_plan(PLANS[kind]) == SIGN
    assert evaluate_plan(PLANS[kind], confirm_above=None).needs == "person"


def test_rules_are_checked_in_their_documented_order():
    request = {"amount": ETH_CAP, "min_out": MIN_OUT}
    limits = {"confirm_above": None}
    estimate_fields = {"gas_cost": 1}
    violations = [
        ("confirm_above", limits, {}),
        ("gas_cap", limits, {"max_gas_per_day": 0}),
        ("daily_cap", limits, {"max_per_day": {ZERO_ADDRESS: 0}}),
        ("per_tx_cap", request, {"amount": ETH_CAP + 1}),
        ("impact_cap", estimate_fields, {"impact_bps": 9000}),
        ("slippage_cap", request, {"min_out": 1}),
        ("token_not_allowed", limits, {"allow_tokens": frozenset()}),
        ("recipient_not_allowed", request, {"recipient": UNTRUSTED_ADDRESS}),
        ("policy_expired", validity := {}, {"expires_at": NOW}),
        ("blocked", limits, {"block": frozenset({ETH_LAUNCH.curve})}),
    ]
    for code, target, overrides in violations:
        target.update(overrides)
        effective_policy = EffectivePolicy(POLICY._replace(**limits), **validity)
        assert (
            evaluate_plan(
                build_buy(**request), estimate=ESTIMATE._replace(**estimate_fields), effective_policy=effective_policy
            ).code
            == code
        )


def test_decoding_comes_after_the_blocklist_and_before_the_permission_flags():
    padded = [step._replace(data=step.data + b"\0") for step in build_launch()]
    assert evaluate_plan(build_launch(), allow_launch=False).code == "launch_not_allowed"
    assert evaluate_plan(padded, allow_launch=False).code == "undecodable"
    assert evaluate_plan(padded, block=frozenset({padded[0].to})).code == "blocked"


@pytest.mark.parametrize(
    ("code", "steps", "limits"),
    [
        ("no_cap", build_buy(1, USDG_LAUNCH), {"max_per_tx": {ZERO_ADDRESS: 1}}),
        ("no_cap", build_transfer(ETH_LAUNCH.token, 1), {}),
        ("per_tx_cap", build_buy(1), {"max_per_tx": {ZERO_ADDRESS: 0}}),
        ("recipient_not_allowed", build_transfer(ZERO_ADDRESS, 1), {"allow_other_recipient": frozenset()}),
        ("recipient_not_allowed", build_launch(fee_recipient=UNTRUSTED_ADDRESS), {}),
        ("blocked", build_buy(), {"block": frozenset({CREATOR})}),
        ("blocked", PLANS["pool buy"], {"block": frozenset({ETH_LAUNCH.token})}),
        (
            "blocked",
            build_transfer(ZERO_ADDRESS, 1, UNTRUSTED_ADDRESS),
            {"block": frozenset({UNTRUSTED_ADDRESS}), "allow_other_recipient": None},
        ),
        ("undecodable", build_transfer(USDG, 1, USDG), {"allow_other_recipient": None}),
        ("undecodable", build_buy() + build_buy(), {}),
        ("undecodable", build_sell()[:1], {}),
        ("undecodable", [Step(ETH_LAUNCH.token, APPROVE(ETH_LAUNCH.curve, POSITION_SIZE + 1)), build_sell()[1]], {}),
        ("undecodable", [Step(ETH_LAUNCH.token, APPROVE(UNTRUSTED_ADDRESS, POSITION_SIZE)), build_sell()[1]], {}),
        ("undecodable", [], {}),
    ],
)
def test_a_plan_outside_the_policy_is_rejected(code, steps, limits):
    assert evaluate_plan(steps, **limits)[:2] == ("reject", code)


def test_no_cap_allowlist_or_impact_blocks_an_exit():
    strictest_policy = Policy(allow_tokens=frozenset(), block=frozenset({CREATOR}), max_impact_bps=0)
    assert (
        evaluate_plan(
            build_sell(),
            estimate=ESTIMATE._replace(impact_bps=9900),
            effective_policy=EffectivePolicy(strictest_policy),
        )
        == SIGN
    )


def test_root_approval_can_override_a_cap_but_no_other_rule():
    signed_policy = EffectivePolicy(POLICY, root=UNTRUSTED_ADDRESS)
    assert evaluate_plan(build_buy(ETH_CAP + 1), effective_policy=signed_policy).needs == "root"
    assert evaluate_plan(build_buy(ETH_CAP + 1), estimate=build_estimate(GAS_CAP), effective_policy=signed_policy)[
        :2
    ] == ("reject", "gas_cap")


def test_a_refusal_names_the_setting_the_request_and_what_would_pass():
    assert evaluate_plan(build_buy(5_000_000 * 10**6, USDG_LAUNCH)).reason == (
        "FLY_MAX_PER_TX is 10 USDG and the request is 5000000 USDG. Up to 10 would pass. "
        'Amounts are in whole units: if that was base units, ask for "5".'
    )
