"""The calldata decoder of each launchpad that a deployment may name."""

from fly.evm.transaction import Step
from fly.rules.decoders import pons, pons_v3
from fly.rules.intent import DecodeContext, Intent

_DECODERS = {pons.NAME: pons.decode_call, pons_v3.NAME: pons_v3.decode_call}


def decode_launchpad_call(step: Step, context: DecodeContext) -> Intent | None:
    """None where the step is no launchpad's call. The caller accounts for the step's value."""
    return next(filter(None, (_DECODERS[name](step, context) for name in context.deployment.launchpads)), None)


def decode_published_texts(step: Step) -> dict[str, str]:
    """The texts that a launch would store on chain. Empty for any other step."""
    return pons.decode_published_texts(step, (pons.LAUNCH, pons.LAUNCH_AND_BUY, pons_v3.LAUNCH))
