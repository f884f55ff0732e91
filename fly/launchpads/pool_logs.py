"""Decodes the logs that launches of every launchpad share: token transfers and Uniswap v4 swaps.

Fields are sliced from the bytes, since eth-abi is too slow for thousands of logs.
"""

from fly.evm.abi import Log, to_hex
from fly.evm.multicall import read_uint256
from fly.launchpads.trades import PRICE_UNIT, Trade
from fly.rules.decoders.universal_router import compute_pool_id
from fly.rules.intent import Launch
from fly.uniswap.routing import V4_SWAPPED


class SwapDecoder:
    """For the swaps of one launch's pool. Amounts exclude the hook's charges."""

    def __init__(self, launch: Launch, pool_manager: str) -> None:
        self.pool_id = to_hex(compute_pool_id(launch.pool))
        self._pool_manager = pool_manager
        self._is_token_first = launch.token == launch.pool.asset0

    def matches(self, log: Log) -> bool:
        return log.address == self._pool_manager and V4_SWAPPED.matches(log) and log.topics[1] == self.pool_id

    def decode_trade(self, log: Log) -> Trade:
        amount0, amount1 = read_int256(log.data, 0), read_int256(log.data, 32)
        sqrt_price, liquidity = read_uint256(log.data, 64), read_uint256(log.data, 96)
        tokens, amount = (amount0, abs(amount1)) if self._is_token_first else (amount1, abs(amount0))
        if liquidity:
            # With constant liquidity, the square root of the price changes linearly with `amount1`.
            before = self._convert_price(max(1, sqrt_price + (amount1 << 96) // liquidity))
            after = self._convert_price(sqrt_price)
        else:  # it left the liquidity's range, and may have continued to its price limit
            before, after = 0, amount * PRICE_UNIT // abs(tokens) if tokens else 0
        caller = read_address(log, 2)
        return Trade(log.block, log.log_index, log.tx_hash, "pool", caller, tokens, amount, before, after)

    def _convert_price(self, sqrt_price: int) -> int:
        return sqrt_price**2 * PRICE_UNIT >> 192 if self._is_token_first else (PRICE_UNIT << 192) // sqrt_price**2


def apply_transfer(balance_changes: dict[str, int], log: Log) -> None:
    sender, recipient, amount = read_address(log, 1), read_address(log, 2), read_uint256(log.data)
    balance_changes[sender] = balance_changes.get(sender, 0) - amount
    balance_changes[recipient] = balance_changes.get(recipient, 0) + amount


def read_address(log: Log, topic_index: int) -> str:
    return "0x" + log.topics[topic_index][-40:]


def read_int256(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 32], signed=True)
