"""What the decoder refuses although the factory's record, which an upgrade can change, asks for it."""

import pytest

from fly.amounts import ETH
from fly.evm.erc20 import APPROVE
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.transaction import Step
from fly.rules.decoders import pons, pons_v3, session
from fly.rules.decoders.plan import decode_plan
from fly.rules.intent import DecodeError
from tests.rules.fixtures import (
    CONTRACTS,
    DEADLINE,
    DECODE_CONTEXT,
    DEPLOYMENT,
    ETH_CAP,
    LAUNCH_FEE,
    MIN_OUT,
    PLANS,
    PONS_V3_ESCROW,
    PONS_V3_ETH_LAUNCH,
    UNTRUSTED_ADDRESS,
    USDG,
    WALLET,
    build_buy,
    build_launch_params,
    build_pons_v3_launch,
    build_pool_swap,
    build_sell,
)

LAUNCH, TOKEN = PONS_V3_ETH_LAUNCH, PONS_V3_ETH_LAUNCH.token
PARAMS = build_launch_params(WALLET)
V3_FACTORY = CONTRACTS["pons-v3.factory"]
SESSION = "0x" + "d1" * 20
EXIT_CONTEXT = DECODE_CONTEXT._replace(is_exit_approval=True)


@pytest.mark.parametrize("kind", PLANS)
def test_only_a_v3_plan_is_attributed_to_v3(kind):
    assert (decode_plan(PLANS[kind], DECODE_CONTEXT).launchpad == "pons-v3") == kind.startswith("Pons V3")


def test_a_launch_spends_its_fee_and_its_first_buy():
    assert decode_plan(build_pons_v3_launch(7), DECODE_CONTEXT).spends == {ETH: LAUNCH_FEE + 7}
    assert decode_plan(build_pons_v3_launch(7, USDG), DECODE_CONTEXT).spends == {ETH: LAUNCH_FEE, DEPLOYMENT.stable: 7}


@pytest.mark.parametrize("hook", [UNTRUSTED_ADDRESS, ZERO_ADDRESS, CONTRACTS["hook"]], ids=["other", "none", "V2's"])
def test_a_record_that_names_another_hook_allows_no_trade(hook):
    pool = LAUNCH.pool._replace(hooks=hook)
    context = DECODE_CONTEXT._replace(launches={TOKEN: LAUNCH._replace(pool=pool)})
    for asset_in in (ZERO_ADDRESS, TOKEN):
        with pytest.raises(DecodeError, match=r"pinned hook|does not pin"):
            decode_plan(build_pool_swap(asset_in, ETH_CAP, pool), context)
    session_trade = [Step(SESSION, session.TRADE((TOKEN, True, ETH_CAP, MIN_OUT, 100, DEADLINE)))]
    assert decode_plan(session_trade, DECODE_CONTEXT._replace(session=SESSION)).launchpad == "pons-v3"
    with pytest.raises(DecodeError, match="does not pin"):
        decode_plan(session_trade, context._replace(session=SESSION))


@pytest.mark.parametrize(
    "pool",
    [
        LAUNCH.pool._replace(hooks=ZERO_ADDRESS),
        LAUNCH.pool._replace(fee=3000),
        LAUNCH.pool._replace(tick_spacing=60),
        LAUNCH.pool._replace(asset0=USDG),
    ],
    ids=["no hook", "fee", "tick spacing", "pair"],
)
def test_a_second_pool_of_the_token_is_refused(pool):
    with pytest.raises(DecodeError, match="neither listed nor a launch's own"):
        decode_plan(build_pool_swap(pool.asset0, 1, pool), DECODE_CONTEXT)


@pytest.mark.parametrize(
    "steps",
    [build_buy(launch=LAUNCH), build_sell(launch=LAUNCH), [Step(LAUNCH.curve, pons.SWEEP_CURVE(0))]],
    ids=["buy", "sell", "sweep"],
)
def test_the_zero_curve_is_no_target(steps):
    with pytest.raises(DecodeError, match=f"does not sign call 0x.* to {ZERO_ADDRESS}"):
        decode_plan(steps, DECODE_CONTEXT)


def test_the_zero_curve_is_no_spender():
    approval = Step(TOKEN, APPROVE(LAUNCH.curve, 5))
    with pytest.raises(DecodeError, match="to the contract that takes it"):
        decode_plan([approval, build_pool_swap(TOKEN, 5, LAUNCH.pool)[-1]], DECODE_CONTEXT)
    assert decode_plan([Step(TOKEN, APPROVE(CONTRACTS["permit2"], 5))], EXIT_CONTEXT).amount_in == 5
    with pytest.raises(DecodeError, match="an exit approves only its own token"):
        decode_plan([approval], EXIT_CONTEXT)


@pytest.mark.parametrize(
    "step",
    [
        Step(CONTRACTS["factory"], pons.GRADUATE(TOKEN)),
        Step(CONTRACTS["factory"], pons.CREATE_POOL(TOKEN)),
        Step(CONTRACTS["hook"], pons.SWEEP_POOL(pons.compute_pool_id(LAUNCH.pool), 0, 0)),
    ],
    ids=["graduate", "create the pool", "sweep the pool"],
)
def test_a_v2_call_cannot_name_a_v3_launch(step):
    with pytest.raises(DecodeError, match="a launch that the factory does not know"):
        decode_plan([step], DECODE_CONTEXT)


@pytest.mark.parametrize(
    "step",
    [
        Step(V3_FACTORY, pons.LAUNCH(PARAMS, 0, ZERO_ADDRESS), LAUNCH_FEE),
        Step(V3_FACTORY, pons.GRADUATE(TOKEN)),
        Step(CONTRACTS["pons-v3.hook"], pons.SWEEP_POOL(pons.compute_pool_id(LAUNCH.pool), 0, 0)),
        Step(CONTRACTS["factory"], pons_v3.LAUNCH(PARAMS, 0, ZERO_ADDRESS, 0, 0), LAUNCH_FEE),
    ],
    ids=["V2's launch", "V2's graduation", "V2's sweep", "V3's launch"],
)
def test_a_call_is_refused_on_the_other_launchpads_contract(step):
    with pytest.raises(DecodeError, match="does not sign call"):
        decode_plan([step], DECODE_CONTEXT)


@pytest.mark.parametrize(
    ("escrow", "target"),
    [(ZERO_ADDRESS, PONS_V3_ESCROW), (ZERO_ADDRESS, ZERO_ADDRESS), (PONS_V3_ESCROW, UNTRUSTED_ADDRESS)],
    ids=["no escrow", "the zero address", "another escrow"],
)
def test_a_claim_goes_only_to_the_escrow_of_the_context(escrow, target):
    with pytest.raises(DecodeError, match="does not sign call"):
        decode_plan([Step(target, pons.CLAIM())], DECODE_CONTEXT._replace(escrow=escrow))


def test_an_escrow_gets_no_eth_and_no_approval():
    claim = Step(PONS_V3_ESCROW, pons.CLAIM_TOKEN(USDG))
    with pytest.raises(DecodeError, match="carries ETH"):
        decode_plan([claim._replace(value=1)], DECODE_CONTEXT)
    with pytest.raises(DecodeError, match="to the contract that takes it"):
        decode_plan([Step(USDG, APPROVE(PONS_V3_ESCROW, 1)), claim], DECODE_CONTEXT)
