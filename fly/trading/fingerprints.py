"""Identifies a request, so that an op_id can tell a retry from a conflict.

Ledgers store these digests, so every format here is frozen: a change makes a retry across an upgrade conflict.
"""

from collections.abc import Sequence

from fly.amounts import Asset
from fly.deployment import LAUNCHPADS
from fly.evm.abi import to_hex
from fly.evm.hashing import keccak
from fly.evm.transaction import Step
from fly.launchpads.types import LaunchRequest
lazy from fly.trading.quoter import Order


def compute_fingerprint(wallet: str, request_key: str) -> str:
    return to_hex(keccak(f"({wallet!a}, {request_key})".encode())[:16])


def format_request_key(*values: str | int) -> str:
    return ascii(values)


def format_order_key(order: Order) -> str:
    spec = order.amount_spec
    amount = (0, order.requested_share_bps) if order.requested_share_bps else (spec.amount, spec.share_bps)
    return ascii((order.asset_in.address, order.asset_out.address, amount, order.recipient))


def format_launch_key(request: LaunchRequest) -> str:
    pair = f"Asset(address={request.pair.address!a}, decimals={request.pair.decimals}, symbol={request.pair.symbol!a})"
    terms = f"{request.creator_tax_bps}, {request.fee_recipient!a}, {request.first_buy}"
    terms += "" if request.launchpad == LAUNCHPADS[0] else f", {request.launchpad!a}"
    return f"('launch', {dict(request.texts)!a}, {pair}, {terms})"


def format_claim_key(asset: Asset, launchpad: str) -> str:
    return format_request_key("claim", asset.address, *([] if launchpad == LAUNCHPADS[0] else [launchpad]))


def format_steps_key(steps: Sequence[Step]) -> str:
    """Gas limits are left out, since a retry may estimate them again."""
    return ascii([(step.to, step.data, step.value) for step in steps])
