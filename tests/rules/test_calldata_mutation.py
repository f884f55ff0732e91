import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fly.evm.abi import from_hex
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.transaction import Step
from fly.rules.decoders.plan import MAX_CALLDATA_BYTES, MAX_STEPS
from fly.rules.evaluate import SIGN, Verdict, decode_plan_or_reject
from fly.rules.intent import Intent
from tests.rules.fixtures import (
    ALLOWED_RECIPIENT,
    CONTRACTS,
    DECODE_CONTEXT,
    ETH_CAP,
    ETH_LAUNCH,
    LAUNCH_FEE,
    MIN_OUT,
    PLANS,
    POLICY,
    PONS_V3_ESCROW,
    PONS_V3_ETH_LAUNCH,
    PONS_V3_USDG_LAUNCH,
    POSITION_SIZE,
    UNTRUSTED_ADDRESS,
    USDG,
    USDG_CAP,
    USDG_LAUNCH,
    V3_POOL,
    WALLET,
    build_buy,
    build_launch,
    build_pons_v3_launch,
    build_pool_swap,
    build_sell,
    evaluate_plan,
)
from tests.rules.oracle import assert_within_policy

KNOWN_ADDRESSES = [
    *CONTRACTS.values(),
    *ETH_LAUNCH[:2],
    *USDG_LAUNCH[:2],
    PONS_V3_ETH_LAUNCH.token,
    PONS_V3_USDG_LAUNCH.token,
    PONS_V3_ESCROW,
    ZERO_ADDRESS,
    USDG,
    WALLET,
    ALLOWED_RECIPIENT,
    UNTRUSTED_ADDRESS,
]
TARGETS = st.sampled_from(KNOWN_ADDRESSES) | st.binary(min_size=20, max_size=20).map(lambda data: "0x" + data.hex())
NUMBERS = st.sampled_from([0, 1, 2, 32, ETH_CAP + 1, 2**127, 2**255, 2**256 - 1]) | st.integers(0, 2**256 - 1)
WORDS = TARGETS.map(lambda address: from_hex(address).rjust(32, b"\0")) | NUMBERS.map(
    lambda number: number.to_bytes(32)
)


def overwrite_calldata(step, offset, patch):
    return step._replace(data=step.data[:offset] + patch + step.data[offset + len(patch) :])


def build_mutation_strategy(step):
    size = len(step.data)
    return st.one_of(
        st.builds(overwrite_calldata, st.just(step), st.integers(0, size), st.binary(min_size=1, max_size=1)),
        st.builds(overwrite_calldata, st.just(step), st.integers(0, size // 32).map(lambda word: 4 + 32 * word), WORDS),
        st.integers(0, size).map(lambda end: step._replace(data=step.data[:end])),
        (NUMBERS | st.just(step.value + 1)).map(lambda value: step._replace(value=value)),
        TARGETS.map(lambda to: step._replace(to=to)),
    )


def assert_safe_if_signed(plan, index, mutated_step):
    plan = [*plan[:index], mutated_step, *plan[index + 1 :]]
    if evaluate_plan(plan) == SIGN:
        assert_within_policy(plan)


@pytest.mark.parametrize("kind", PLANS)
@settings(max_examples=30, deadline=None)
@given(st.data())
def test_a_mutated_plan_is_signed_only_if_it_is_within_the_policy(kind, data):
    for index, step in enumerate(PLANS[kind]):
        assert_safe_if_signed(PLANS[kind], index, data.draw(build_mutation_strategy(step)))


@pytest.mark.parametrize("kind", PLANS)
def test_a_plan_with_a_flipped_bit_in_any_byte_is_signed_only_if_it_is_within_the_policy(kind):
    assert_within_policy(PLANS[kind])
    for index, step in enumerate(PLANS[kind]):
        for offset, byte in enumerate(step.data):
            assert_safe_if_signed(PLANS[kind], index, overwrite_calldata(step, offset, bytes([byte ^ 1])))


@pytest.mark.parametrize(
    "plan",
    [
        build_buy(ETH_CAP + 1),
        build_buy(min_out=MIN_OUT - 1),
        build_buy(recipient=UNTRUSTED_ADDRESS),
        build_sell(POSITION_SIZE + 1),
        build_sell()[:1],
        build_pool_swap(USDG, USDG_CAP + 1, V3_POOL),
        build_pool_swap(ZERO_ADDRESS, 1, ETH_LAUNCH.pool._replace(hooks=UNTRUSTED_ADDRESS)),
        build_launch(fee_recipient=UNTRUSTED_ADDRESS),
        build_pool_swap(ZERO_ADDRESS, 1, PONS_V3_ETH_LAUNCH.pool._replace(hooks=CONTRACTS["hook"])),
        build_pons_v3_launch(fee_recipient=UNTRUSTED_ADDRESS),
        build_pons_v3_launch(ETH_CAP - LAUNCH_FEE + 1),
        build_pons_v3_launch(USDG_CAP + 1, USDG),
        build_pons_v3_launch(1, min_out=MIN_OUT - 1),
        [Step(PONS_V3_ESCROW, PLANS["Pons V3 claim of ETH"][0].data, 1)],
    ],
)
def test_the_oracle_detects_a_policy_violation(plan):
    with pytest.raises(AssertionError):
        assert_within_policy(plan)


VALID_PREFIXES = st.sampled_from([(step.to, step.data[:4]) for plan in PLANS.values() for step in plan])
SUFFIXES = st.binary(max_size=200) | st.lists(WORDS, max_size=8).map(b"".join)
STEPS = st.builds(
    lambda prefix, suffix, value: Step(prefix[0], prefix[1] + suffix, value),
    VALID_PREFIXES | st.tuples(TARGETS, st.just(b"")),
    SUFFIXES,
    NUMBERS,
)


@settings(max_examples=200, deadline=None)
@given(st.lists(STEPS, max_size=3))
def test_random_calldata_decodes_or_is_rejected_without_raising(steps):
    result = decode_plan_or_reject(steps, DECODE_CONTEXT, POLICY)
    assert isinstance(result, Intent) or (isinstance(result, Verdict) and result.outcome == "reject")


@pytest.mark.parametrize(
    ("steps", "expected_message"),
    [
        (PLANS["cleared approval"] * 10 * MAX_STEPS, "1 to 12 steps"),
        ([Step(CONTRACTS["router"], bytes(10 * MAX_CALLDATA_BYTES))], "16,384 bytes"),
    ],
)
def test_ten_times_the_size_limits_is_refused(steps, expected_message):
    assert expected_message in evaluate_plan(steps).reason
