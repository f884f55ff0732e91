"""Universal Router calls. Fly signs one form, so a decoded call is verified by encoding it again."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fly.deployment import Deployment, Pool
from fly.evm.abi import Function, decode_abi, encode_abi, from_hex, to_hex
from fly.evm.hashing import ZERO_ADDRESS, keccak
from fly.evm.transaction import Step
from fly.rules.intent import DecodeContext, DecodeError, Intent, IntentKind

EXECUTE = Function("execute(bytes,bytes[],uint256)")
PERMIT = Function("approve(address,address,uint160,uint48)")

_V3_SWAP, _SWEEP, _WRAP, _UNWRAP, _V4_SWAP = 0x00, 0x04, 0x0B, 0x0C, 0x10
# Settle, swap, take. Settling first makes the call revert if the pool cannot use the whole input.
_V4_ACTIONS = bytes([0x0B, 0x07, 0x0E])
_V3_FIELDS = "address,uint256,uint256,bytes,bool,uint256[]"
# The multi-hop form: the single-hop one differs between router versions.
_V4_FIELDS = "(address,(address,uint24,int24,address,bytes)[],uint256[],uint128,uint128)"
_CALLER, _ROUTER = f"0x{1:040x}", f"0x{2:040x}"
_ENTIRE_BALANCE = 2**255
_MAX_HOPS = 3


class Hop(NamedTuple):
    pool: Pool
    asset_in: str

    @property
    def asset_out(self) -> str:
        return self.pool.get_other_asset(self.asset_in)


class Swap(NamedTuple):
    hops: Sequence[Hop]
    amount_in: int
    min_out: int
    recipient: str
    deadline: int


@lru_cache(maxsize=2048)
def compute_pool_id(pool: Pool) -> bytes:
    key = (pool.asset0, pool.asset1, pool.fee, pool.tick_spacing, pool.hooks)
    return keccak(encode_abi("address,address,uint24,int24,address", *key))


def build_swap(swap: Swap, deployment: Deployment) -> Step:
    return _encode_swap(
        swap._replace(hops=tuple(swap.hops)), deployment.contracts["router"], deployment.contracts["weth"]
    )


@lru_cache(maxsize=32)
def _encode_swap(swap: Swap, router: str, weth: str) -> Step:
    commands: list[tuple[int, bytes]] = []
    for index, hop in enumerate(swap.hops):
        is_first, is_last = index == 0, index == len(swap.hops) - 1
        encode_hop = _encode_v3_hop if hop.pool.version == 3 else _encode_v4_hop
        commands += encode_hop(
            hop,
            swap.amount_in if is_first else _ENTIRE_BALANCE,
            is_first and hop.asset_in != ZERO_ADDRESS,
            swap.recipient if is_last else _ROUTER,
            swap.min_out if is_last else 0,
            weth,
        )
    data = EXECUTE(bytes(code for code, _ in commands), [inputs for _, inputs in commands], swap.deadline)
    value = swap.amount_in if swap.hops[0].asset_in == ZERO_ADDRESS else 0
    return Step(router, data, value)


def _encode_v3_hop(
    hop: Hop, amount: int, pull: bool, recipient: str, min_out: int, weth: str
) -> list[tuple[int, bytes]]:
    wraps, unwraps = hop.asset_in == ZERO_ADDRESS, hop.asset_out == ZERO_ADDRESS
    path = from_hex(weth if wraps else hop.asset_in) + hop.pool.fee.to_bytes(3)
    path += from_hex(weth if unwraps else hop.asset_out)
    commands = [(_WRAP, encode_abi("address,uint256", _ROUTER, amount))] if wraps else []
    commands.append(
        (_V3_SWAP, encode_abi(_V3_FIELDS, _ROUTER if unwraps else recipient, amount, min_out, path, pull, []))
    )
    if unwraps:
        commands.append((_UNWRAP, encode_abi("address,uint256", recipient, min_out)))
    # A v3 pool that runs out of liquidity takes less than it is offered; the rest must not stay in the router.
    if wraps:
        commands.append((_UNWRAP, encode_abi("address,uint256", _CALLER, 0)))
    elif not pull:
        commands.append((_SWEEP, encode_abi("address,address,uint256", hop.asset_in, _CALLER, 0)))
    return commands


def _encode_v4_hop(hop: Hop, amount: int, pull: bool, recipient: str, min_out: int, _: str) -> list[tuple[int, bytes]]:
    path = [(hop.asset_out, hop.pool.fee, hop.pool.tick_spacing, hop.pool.hooks, b"")]
    # An amount of zero means all that was just settled, or all that the swap gave.
    params = [
        encode_abi("address,uint256,bool", hop.asset_in, amount, pull),
        encode_abi(_V4_FIELDS, (hop.asset_in, path, [], 0, min_out)),
        encode_abi("address,address,uint256", hop.asset_out, recipient, 0),
    ]
    return [(_V4_SWAP, encode_abi("bytes,bytes[]", _V4_ACTIONS, params))]


def decode_swap(step: Step, context: DecodeContext) -> Intent:
    swap = _parse_swap(step, context)
    if build_swap(swap, context.deployment) != step._replace(gas=0):
        raise DecodeError("the router call holds commands or values that Fly does not use")
    assets = [swap.hops[0].asset_in, *(hop.asset_out for hop in swap.hops)]
    is_contiguous = all(hop.asset_in == asset for hop, asset in zip(swap.hops, assets, strict=False))
    traded = [asset for asset in assets if asset in context.launches and asset not in context.deployment.assets]
    if not is_contiguous or len(set(assets)) != len(assets) or traded not in ([], assets[:1], assets[-1:]):
        raise DecodeError("the route is not one path with at most one launch, at its end")
    launch = context.launches[traded[0]] if traded else None
    kind: IntentKind = "swap" if not launch else "sell" if launch.token == assets[0] else "buy"
    contracts = context.deployment.contracts
    pools = [hop.pool.address if hop.pool.version == 3 else contracts["pool_manager"] for hop in swap.hops]
    pools += [hop.pool.hooks for hop in swap.hops]
    sellers = (launch.creator, launch.fee_recipient, launch.curve) if launch and kind == "buy" else ()
    return Intent(
        kind,
        swap.recipient,
        context.get_spendable_asset(assets[0]),
        swap.amount_in,
        context.deployment.get_asset(assets[-1]),
        swap.min_out,
        spender=contracts["permit2"],
        token=launch.token if launch else ZERO_ADDRESS,
        pair=launch.pair.address if launch else ZERO_ADDRESS,
        deadline=swap.deadline,
        counterparties=(step.to, *pools, *assets[1:], *sellers),
    )


def _parse_swap(step: Step, context: DecodeContext) -> Swap:
    """Lenient: `decode_swap` verifies the result by encoding it again."""
    commands, inputs, deadline = EXECUTE.decode_arguments(step.data)
    hops: list[Hop] = []
    amounts: list[int] = []
    recipient, min_out = ZERO_ADDRESS, 0
    for command, data in zip(commands, inputs, strict=True):
        if command == _V3_SWAP:
            recipient, amount, min_out, path, _, _ = decode_abi(_V3_FIELDS, data)
            ends = [to_hex(end) for end in (path[:20], path[23:])]
            asset_in, asset_out = (ZERO_ADDRESS if end == context.deployment.contracts["weth"] else end for end in ends)
            hops.append(
                _find_known_hop(context, asset_in, asset_out, (3, int.from_bytes(path[20:23]), 0, ZERO_ADDRESS))
            )
            amounts.append(amount)
        elif command == _V4_SWAP:
            settle, exact_input, take = decode_abi("bytes,bytes[]", data)[1]
            asset_in, ((asset_out, *key, _),), _, _, min_out = decode_abi(_V4_FIELDS, exact_input)[0]
            hops.append(_find_known_hop(context, asset_in, asset_out, (4, *key)))
            amounts.append(decode_abi("address,uint256,bool", settle)[1])
            recipient = decode_abi("address,address,uint256", take)[1]
        elif command == _UNWRAP and hops and hops[-1].asset_out == ZERO_ADDRESS:
            recipient = decode_abi("address,uint256", data)[0]
    if not 0 < len(hops) <= _MAX_HOPS:
        raise DecodeError(f"a route has 1 to {_MAX_HOPS} pools")
    return Swap(hops, amounts[0], min_out, recipient, deadline)


def _find_known_hop(context: DecodeContext, asset_in: str, asset_out: str, key: tuple[object, ...]) -> Hop:
    for pool in (*context.deployment.pools, *(launch.pool for launch in context.launches.values())):
        has_both_assets = {asset_in, asset_out} == {pool.asset0, pool.asset1}
        is_pinned = pool in context.deployment.pools or pool.hooks in context.deployment.launchpads_by_hook
        if has_both_assets and is_pinned and key == (pool.version, pool.fee, pool.tick_spacing, pool.hooks):
            return Hop(pool, asset_in)
    raise DecodeError("the route uses a pool that is neither listed nor a launch's own on a pinned hook")
