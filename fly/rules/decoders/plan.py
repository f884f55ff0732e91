"""Decodes a plan from the bytes that would be signed, and refuses what it cannot fully decode."""

from collections.abc import Sequence

from fly.amounts import ETH, MAX_AMOUNT
from fly.evm.erc20 import APPROVE, TRANSFER
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.evm.transaction import Step
from fly.rules.decoders.registry import decode_launchpad_call
from fly.rules.decoders.session import TRADE, decode_trade
from fly.rules.decoders.universal_router import EXECUTE, PERMIT, decode_swap
from fly.rules.intent import DecodeContext, DecodeError, Intent

MAX_STEPS = 12
MAX_CALLDATA_BYTES = 16_384
_PREPARATORY_KINDS = ("approve", "permit", "sweep", "graduate")
# Precompiles, and the addresses that the router interprets as its caller and as itself.
_MIN_WALLET_ADDRESS = 0x200


def decode_plan(steps: Sequence[Step], context: DecodeContext) -> Intent:
    """The intent of the last step, once every step before it is shown to serve that one and no other."""
    if not 0 < len(steps) <= MAX_STEPS:
        raise DecodeError(f"a plan has 1 to {MAX_STEPS} steps")
    *earlier, main = (decode_step(step, context) for step in steps)
    if context.is_exit_approval:
        return _decode_exit_approval([*earlier, main], context)
    if main.is_approval and main.amount_in:
        raise DecodeError("an approval must be followed by the trade that uses it")
    for step in earlier:
        if step.kind not in _PREPARATORY_KINDS:
            raise DecodeError("a plan moves funds in its last step only")
        if step.amount_in and not _is_exact_approval(step, main, context):
            raise DecodeError("an approval must be for exactly the trade's input and to the contract that takes it")
    counterparties = [each for step in (*earlier, main) for each in step.counterparties if each != ZERO_ADDRESS]
    return main._replace(counterparties=tuple(dict.fromkeys(counterparties)))


def decode_step(step: Step, context: DecodeContext) -> Intent:
    if len(step.data) > MAX_CALLDATA_BYTES:
        raise DecodeError(f"calldata is limited to {MAX_CALLDATA_BYTES:,} bytes")
    try:
        intent = _decode_call(step, context)
    except DecodeError:
        raise
    except Exception as error:  # any failure to decode untrusted calldata is a rejection
        raise DecodeError("the calldata is not the standard encoding of a known call") from error
    if context.operator_action:
        intent = _decode_operator_action(intent, context)
    if context.session != ZERO_ADDRESS and intent.session == ZERO_ADDRESS and intent.kind not in ("graduate", "adopt"):
        raise DecodeError("with FLY_SESSION set, Fly only buys and sells launches for their pair, through the session")
    if launch := context.launches.get(intent.token):
        if context.deployment.launchpads_by_hook.get(launch.pool.hooks) != launch.launchpad:
            raise DecodeError("the launch's pool has a hook that the deployment does not pin")
        intent = intent._replace(launchpad=launch.launchpad)
    if step.value != intent.value:
        raise DecodeError("the call carries ETH that it does not account for")
    if intent.amount_in > MAX_AMOUNT or (intent.kind in ("buy", "sell", "swap", "transfer") and not intent.amount_in):
        raise DecodeError("the amount is zero or out of range")
    for payee in (intent.recipient, *intent.beneficiaries):
        if _is_invalid_recipient(payee, context):
            raise DecodeError(f"{to_checksum_address(payee)} is no wallet, and what is sent there is lost", payee)
    return intent


def _decode_call(step: Step, context: DecodeContext) -> Intent:
    contracts, selector = context.deployment.contracts, step.data[:4]
    if context.session != ZERO_ADDRESS and (step.to, selector) == (context.session, TRADE.selector):
        return decode_trade(step, context)
    if not step.data:
        return Intent("transfer", step.to, ETH, step.value)
    if intent := decode_launchpad_call(step, context):
        return intent
    if (step.to, selector) == (contracts["router"], EXECUTE.selector):
        return decode_swap(step, context)
    if (step.to, selector) == (contracts["permit2"], PERMIT.selector):
        token, spender, amount, expiry = PERMIT.decode_arguments(step.data)
        asset = context.get_spendable_asset(token)
        return Intent("permit", context.wallet, asset, amount, spender=spender, deadline=expiry)
    if step.to != ZERO_ADDRESS and selector == APPROVE.selector:
        spender, amount = APPROVE.decode_arguments(step.data)
        return Intent("approve", context.wallet, context.get_spendable_asset(step.to), amount, spender=spender)
    if step.to != ZERO_ADDRESS and selector == TRANSFER.selector:
        recipient, amount = TRANSFER.decode_arguments(step.data)
        asset = context.get_spendable_asset(step.to)
        return Intent("transfer", recipient, asset, amount, asset)
    raise DecodeError(f"Fly does not sign call 0x{selector.hex()} to {to_checksum_address(step.to)}")


def _decode_operator_action(transfer: Intent, context: DecodeContext) -> Intent:
    """An adoption is never signed. Its step, a transfer to the holder itself, only names the token and the amount."""
    token, is_adoption = transfer.asset_in.address, context.operator_action == "adopt"
    if transfer.kind != "transfer" or not transfer.amount_in or (transfer.recipient == context.wallet) != is_adoption:
        raise DecodeError("a withdrawal is one transfer to another wallet, and an adoption one to the holder")
    if is_adoption and token not in context.launches:
        raise DecodeError("only a launch's token can be adopted")
    if is_adoption:
        return transfer._replace(kind="adopt", token=token, counterparties=(token,))
    return transfer._replace(kind="withdraw")


def _decode_exit_approval(steps: Sequence[Intent], context: DecodeContext) -> Intent:
    """The step with the largest allowance, once all are shown to name one launch and a contract that sells it."""
    contracts, launch = context.deployment.contracts, context.launches.get(steps[0].asset_in.address)
    if launch is None:
        raise DecodeError("an exit approves only a launch's token")
    allowed = {("approve", launch.curve), ("approve", contracts["permit2"]), ("permit", contracts["router"])}
    allowed -= {("approve", ZERO_ADDRESS)}
    if any(step.asset_in.address != launch.token or (step.kind, step.spender) not in allowed for step in steps):
        raise DecodeError("an exit approves only its own token, for its curve, Permit2 or the router")
    return max(steps, key=lambda step: step.amount_in)


def _is_exact_approval(approval: Intent, main: Intent, context: DecodeContext) -> bool:
    # By address: a launch that the deployment also lists has a symbol in one step and none in the other.
    is_same_input = (approval.asset_in.address, approval.amount_in) == (main.asset_in.address, main.amount_in)
    if not main.is_trade or main.asset_in == ETH or not is_same_input:
        return False
    if approval.kind == "approve":
        return approval.spender == main.spender
    contracts = context.deployment.contracts
    is_through_router = (main.spender, approval.spender) == (contracts["permit2"], contracts["router"])
    return is_through_router and approval.deadline == main.deadline


def _is_invalid_recipient(address: str, context: DecodeContext) -> bool:
    is_launch = any(address in (launch.token, launch.curve) for launch in context.launches.values())
    return is_launch or int(address, 16) < _MIN_WALLET_ADDRESS or context.deployment.is_contract(address)
