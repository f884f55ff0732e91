"""The bundled deployment, two synthetic launches of each launchpad, and a plan of every kind that Fly signs."""

from fly.amounts import ETH
from fly.deployment import Pool, load_deployment
from fly.evm.erc20 import APPROVE, TRANSFER
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.transaction import Step
from fly.rules.decoders import pons, pons_v3
from fly.rules.decoders.universal_router import PERMIT, Hop, Swap, build_swap
from fly.rules.evaluate import ExecutionEstimate, SpendTotals, Verdict, decode_plan_or_reject, evaluate_intent
from fly.rules.intent import DecodeContext, Launch
from fly.rules.policy import EffectivePolicy, Policy

DEPLOYMENT = load_deployment("robinhood")
CONTRACTS = DEPLOYMENT.list_contracts()
USDG = DEPLOYMENT.stable.address
WALLET, ALLOWED_RECIPIENT, UNTRUSTED_ADDRESS, CREATOR = ("0x" + digits * 20 for digits in ("a1", "a2", "a3", "a4"))
NOW = 1_800_000_000
DEADLINE = NOW + 120
ETH_CAP, USDG_CAP, POSITION_SIZE, MIN_OUT, LAUNCH_FEE = 5 * 10**15, 10**7, 10**24, 9_700_000, 5 * 10**14


def create_launch(token, curve, pair, launchpad="pons-v2"):
    pool = Pool(4, *sorted((token, pair.address)), 0, 200, DEPLOYMENT.launchpads[launchpad].contracts["hook"])
    return Launch(token, curve, CREATOR, CREATOR, pair, pool, launchpad)


ETH_LAUNCH = create_launch("0x" + "b1" * 20, "0x" + "c1" * 20, ETH)
USDG_LAUNCH = create_launch("0x" + "b2" * 20, "0x" + "c2" * 20, DEPLOYMENT.stable)
PONS_V3_ETH_LAUNCH = create_launch("0x" + "b3" * 20, ZERO_ADDRESS, ETH, "pons-v3")
PONS_V3_USDG_LAUNCH = create_launch("0x" + "14" * 20, ZERO_ADDRESS, DEPLOYMENT.stable, "pons-v3")  # sorts before USDG
PONS_V3_ESCROW = "0x" + "e3" * 20
LAUNCHES = {launch.token: launch for launch in (ETH_LAUNCH, USDG_LAUNCH, PONS_V3_ETH_LAUNCH, PONS_V3_USDG_LAUNCH)}
DECODE_CONTEXT = DecodeContext(DEPLOYMENT, WALLET, LAUNCHES, escrow=PONS_V3_ESCROW)
V3_POOL, V4_POOL = DEPLOYMENT.pools[0], DEPLOYMENT.pools[3]
POLICY = Policy(
    max_per_tx={ZERO_ADDRESS: ETH_CAP, USDG: USDG_CAP},
    max_per_day={ZERO_ADDRESS: 10 * ETH_CAP, USDG: 10 * USDG_CAP},
    allow_launch=True,
    allow_other_recipient=frozenset({ALLOWED_RECIPIENT}),
)
SPEND_TOTALS = SpendTotals(positions=dict.fromkeys(LAUNCHES, POSITION_SIZE))
ESTIMATE = ExecutionEstimate(expected_out=10_000_000)  # MIN_OUT is 300 basis points less


def evaluate_plan(
    steps, spend_totals=SPEND_TOTALS, estimate=ESTIMATE, effective_policy=None, context=DECODE_CONTEXT, **limits
):
    effective_policy = effective_policy or EffectivePolicy(POLICY._replace(**limits))
    intent = decode_plan_or_reject(steps, context, effective_policy.policy)
    if isinstance(intent, Verdict):
        return intent
    return evaluate_intent(intent, context, effective_policy, spend_totals, estimate, NOW)


def build_payment(asset, amount, to, data, fee=0):
    if asset == ZERO_ADDRESS:
        return [Step(to, data, amount + fee)]
    return [Step(asset, APPROVE(to, amount)), Step(to, data, fee)]


def build_buy(amount=ETH_CAP, launch=ETH_LAUNCH, min_out=MIN_OUT, recipient=WALLET):
    return build_payment(launch.pair.address, amount, launch.curve, pons.BUY(amount, min_out, recipient))


def build_sell(amount=POSITION_SIZE, launch=ETH_LAUNCH):
    return build_payment(launch.token, amount, launch.curve, pons.SELL(amount, MIN_OUT, WALLET))


def build_pool_swap(asset, amount, *pools, deadline=DEADLINE):
    hops = []
    for pool in pools:
        hops.append(Hop(pool, hops[-1].asset_out if hops else asset))
    step = build_swap(Swap(hops, amount, MIN_OUT, WALLET, deadline), DEPLOYMENT)
    if asset == ZERO_ADDRESS:
        return [step]
    permit = Step(CONTRACTS["permit2"], PERMIT(asset, CONTRACTS["router"], amount, deadline))
    return [Step(asset, APPROVE(CONTRACTS["permit2"], amount)), permit, step]


def build_launch_params(fee_recipient):
    return ("Name", "SYM", "", "", ("",) * 5, fee_recipient, 100, False, b"\x01" * 32, b"\x02" * 32)


def build_launch(first_buy=0, pair=ZERO_ADDRESS, fee_recipient=WALLET):
    params = build_launch_params(fee_recipient)
    if not first_buy:
        return [Step(CONTRACTS["factory"], pons.LAUNCH(params, 0, pair), LAUNCH_FEE)]
    data = pons.LAUNCH_AND_BUY(params, 0, pair, first_buy, MIN_OUT, WALLET, [])
    return build_payment(pair, first_buy, CONTRACTS["forwarder"], data, LAUNCH_FEE)


def build_pons_v3_launch(first_buy=0, pair=ZERO_ADDRESS, fee_recipient=WALLET, min_out=MIN_OUT):
    data = pons_v3.LAUNCH(build_launch_params(fee_recipient), 0, pair, first_buy, min_out if first_buy else 0)
    return build_payment(pair if first_buy else ZERO_ADDRESS, first_buy, CONTRACTS["pons-v3.factory"], data, LAUNCH_FEE)


def build_transfer(asset, amount, recipient=ALLOWED_RECIPIENT):
    return [Step(recipient, b"", amount) if asset == ZERO_ADDRESS else Step(asset, TRANSFER(recipient, amount))]


# Each is at its cap and at the slippage limit, so that most changes in one direction break a rule.
PLANS = {
    "curve buy with ETH": build_buy(),
    "curve buy with USDG": build_buy(USDG_CAP, USDG_LAUNCH),
    "curve sell": build_sell(),
    "pool buy": build_pool_swap(ZERO_ADDRESS, ETH_CAP, ETH_LAUNCH.pool),
    "pool sell": build_pool_swap(USDG_LAUNCH.token, POSITION_SIZE, USDG_LAUNCH.pool),
    "buy through two pools": build_pool_swap(ZERO_ADDRESS, ETH_CAP, V3_POOL, USDG_LAUNCH.pool),
    "sell through two pools": build_pool_swap(USDG_LAUNCH.token, POSITION_SIZE, USDG_LAUNCH.pool, V3_POOL),
    "v3 swap from ETH": build_pool_swap(ZERO_ADDRESS, ETH_CAP, V3_POOL),
    "v3 swap to ETH": build_pool_swap(USDG, USDG_CAP, V3_POOL),
    "v4 swap": build_pool_swap(USDG, USDG_CAP, V4_POOL),
    "launch": build_launch(),
    "launch and buy with ETH": build_launch(ETH_CAP - LAUNCH_FEE),
    "launch and buy with USDG": build_launch(USDG_CAP, USDG),
    "ETH transfer": build_transfer(ZERO_ADDRESS, ETH_CAP),
    "USDG transfer": build_transfer(USDG, USDG_CAP),
    "sweep and claim": [Step(ETH_LAUNCH.curve, pons.SWEEP_CURVE(0)), Step(CONTRACTS["fee_escrow"], pons.CLAIM())],
    "pool sweep and claim": [
        Step(CONTRACTS["hook"], pons.SWEEP_POOL(pons.compute_pool_id(USDG_LAUNCH.pool), 0, 0)),
        Step(CONTRACTS["fee_escrow"], pons.CLAIM_TOKEN(USDG)),
    ],
    "graduation": [Step(CONTRACTS["factory"], call(ETH_LAUNCH.token)) for call in (pons.GRADUATE, pons.CREATE_POOL)],
    "Pons V3 buy with ETH": build_pool_swap(ZERO_ADDRESS, ETH_CAP, PONS_V3_ETH_LAUNCH.pool),
    "Pons V3 sell for ETH": build_pool_swap(PONS_V3_ETH_LAUNCH.token, POSITION_SIZE, PONS_V3_ETH_LAUNCH.pool),
    "Pons V3 buy with USDG": build_pool_swap(USDG, USDG_CAP, PONS_V3_USDG_LAUNCH.pool),
    "Pons V3 sell through two pools": build_pool_swap(
        PONS_V3_USDG_LAUNCH.token, POSITION_SIZE, PONS_V3_USDG_LAUNCH.pool, V3_POOL
    ),
    "Pons V3 launch": build_pons_v3_launch(),
    "Pons V3 launch and buy with ETH": build_pons_v3_launch(ETH_CAP - LAUNCH_FEE),
    "Pons V3 launch and buy with USDG": build_pons_v3_launch(USDG_CAP, USDG),
    "Pons V3 claim of ETH": [Step(PONS_V3_ESCROW, pons.CLAIM())],
    "Pons V3 claim of USDG": [Step(PONS_V3_ESCROW, pons.CLAIM_TOKEN(USDG))],
    "cleared approval": [Step(USDG, APPROVE(USDG_LAUNCH.curve, 0))],
}
