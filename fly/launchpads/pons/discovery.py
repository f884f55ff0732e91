"""Finds the tokens of the curves and pools that another program's calls name."""

from collections.abc import Sequence

from fly.chain import ChainClient
from fly.evm.abi import Function
from fly.evm.transaction import Step
from fly.rules.decoders import pons as calls

_CURVE_TOKEN = Function[str]("token()", "address")
# A prefix of the hook's record.
_POOL_TOKEN = Function[tuple[bool, bool, str]]("launches(bytes32)", "bool,bool,address")
_CURVE_CALLS = (calls.BUY, calls.SELL, calls.SWEEP_CURVE)


def find_venue_tokens(chain: ChainClient, hook: str, steps: Sequence[Step]) -> list[str]:
    batch = chain.create_batch()
    curve_steps = [step for step in steps if any(step.data[:4] == function.selector for function in _CURVE_CALLS)]
    pool_steps = [step for step in steps if step.data[:4] == calls.SWEEP_POOL.selector and len(step.data) >= 36]
    curves = [batch.add_call(step.to, _CURVE_TOKEN) for step in curve_steps]
    pools = [batch.add_call(hook, _POOL_TOKEN, step.data[4:36]) for step in pool_steps]
    batch.execute()
    return [call.value for call in curves if call.value] + [call.value[2] for call in pools if call.value]
