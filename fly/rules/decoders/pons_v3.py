"""The Pons V3 calls that Fly signs. Its trades go through the router."""

from fly.evm.abi import Function
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.transaction import Step
from fly.rules.decoders import pons
from fly.rules.intent import DecodeContext, Intent

NAME = "pons-v3"
LAUNCH = Function(f"launchTokenInstant({pons.LAUNCH_PARAMS},uint256,address,uint256,uint256)")


def decode_call(step: Step, context: DecodeContext) -> Intent | None:
    if (step.to, step.data[:4]) == (context.deployment.launchpads[NAME].contracts["factory"], LAUNCH.selector):
        params, config_id, pair, amount, min_out = LAUNCH.decode_arguments(step.data)
        first_buy = (amount, min_out, context.wallet, ()) if amount or min_out else ()
        return pons.decode_launch(NAME, step, context, params, config_id, pair, *first_buy)
    return pons.decode_claim(NAME, step, context) if step.to == context.escrow != ZERO_ADDRESS else None
