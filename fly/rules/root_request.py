"""A plan encoded for the root: one line of text that fits a QR code and holds calldata, never a description."""

import zlib
from base64 import b32decode, b32encode
from typing import NamedTuple

from fly.amounts import UNLISTED_DECIMALS
from fly.core.errors import ParseError
from fly.deployment import Deployment, Pool
from fly.evm.abi import decode_exact, encode_abi
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.transaction import Step
from fly.rules.intent import Launch
from fly.rules.plan import Plan

# Base 32 keeps to the characters that a QR code packs most tightly, and zlib's checksum catches a damaged copy.
PREFIX = "FLY1:"
_STEP, _LAUNCH = "(address,bytes,uint256)", "(address,address,address,address,address,uint24,int24)"
_FIELDS = f"uint64,uint48,string,address,address,address,{_STEP}[],{_LAUNCH}[]"
_MAX_DECOMPRESSED_BYTES = 250_000


class RootRequest(NamedTuple):
    plan: Plan
    expires_at: int

    def to_text(self, chain_id: int) -> str:
        plan = self.plan
        steps = [(step.to, step.data, step.value) for step in plan.steps]
        launches = [_encode_launch(launch) for launch in plan.launches.values()]
        fields = (chain_id, self.expires_at, plan.id, plan.wallet, plan.session, plan.owner, steps, launches)
        return PREFIX + b32encode(zlib.compress(encode_abi(_FIELDS, *fields), 9)).decode().rstrip("=")

    @classmethod
    def from_text(cls, text: str, deployment: Deployment) -> RootRequest:
        """Symbols, decimals and contracts come from the local `deployment`, never from `text`."""
        line, decompressor = "".join(text.split()).upper(), zlib.decompressobj()
        digits = line.removeprefix(PREFIX)
        try:
            packed = decompressor.decompress(b32decode(digits + "=" * (-len(digits) % 8)), _MAX_DECOMPRESSED_BYTES)
            if digits == line or not decompressor.eof or decompressor.unused_data:
                raise ValueError("incomplete")
            chain_id, expires_at, request_id, wallet, session, owner, steps, claimed_launches = decode_exact(
                _FIELDS, packed
            )
        except ValueError, zlib.error:
            raise ParseError(f"is not one complete request from `fly approve`, which begins with {PREFIX}") from None
        if chain_id != deployment.chain_id:
            raise ParseError(f"is for chain {chain_id}, and FLY_DEPLOYMENT is on {deployment.chain_id}")
        launches = {}
        for token, venue, creator, fee_recipient, pair, fee, tick_spacing in claimed_launches:
            # It would be shown with a launch's decimals, and so as a far smaller amount.
            if deployment.get_asset(token).decimals != UNLISTED_DECIMALS:
                raise ParseError("declares a listed asset as a launch")
            name = deployment.launchpads_by_hook.get(venue, deployment.default_launchpad)
            hook = deployment.launchpads[name].contracts["hook"]
            curve, pool = ZERO_ADDRESS if venue == hook else venue, Pool.from_key(token, pair, fee, tick_spacing, hook)
            launches[token] = Launch(token, curve, creator, fee_recipient, deployment.get_asset(pair), pool, name)
        steps = tuple(Step(to, data, value) for to, data, value in steps)
        return cls(Plan(request_id, wallet, steps, launches, session=session, owner=owner), expires_at)


def _encode_launch(launch: Launch) -> tuple[str | int, ...]:
    venue = launch.curve if launch.has_curve else launch.pool.hooks  # a hook identifies its launchpad
    addresses = (launch.token, venue, launch.creator, launch.fee_recipient, launch.pair.address)
    return (*addresses, launch.pool.fee, launch.pool.tick_spacing)
