"""A pair's rate in the stable asset at past blocks. A public node keeps no old state, so it comes from swap logs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from fractions import Fraction
from itertools import batched

from fly.analytics.summaries import compute_path_rate
from fly.chain import ChainClient
from fly.evm.abi import Log, to_hex
from fly.evm.logs import LogFilter
from fly.evm.multicall import read_uint256
from fly.evm.rpc import BATCH_SIZE
from fly.index.database import get_log_key
from fly.index.market.log_queries import iter_responses
from fly.index.snapshot import IndexSnapshot
from fly.launchpads.pool_logs import read_int256
from fly.rules.decoders.universal_router import Hop, compute_pool_id
from fly.uniswap.routing import FEE_UNITS, V3_SWAPPED, V4_SWAPPED, convert_sqrt_price, list_paths, request_price

_SAMPLE_SECONDS = 3600
# A busy pool has a swap within this many blocks before any sample.
_LOOKBACK_BLOCKS = 600


class PastRates:
    """Rates are sampled once an hour, at fixed blocks, so that later calls reuse them."""

    def __init__(self, chain: ChainClient, snapshot: IndexSnapshot, pair: str) -> None:
        self._chain, self._snapshot, self._pair, self._deployment = chain, snapshot, pair, chain.deployment
        self._interval = max(1, _SAMPLE_SECONDS * 1000 // self._deployment.block_time_ms)

    def get_sample_block(self, block: int) -> int:
        """The latest that is not after `block`."""
        return max(self._snapshot.start_block, block - block % self._interval)

    def fetch_rates(self, samples: Collection[int]) -> dict[int, Fraction]:
        """By sample block. Omits those at which the pair had no price."""
        snapshot, paths = self._snapshot, list_paths(self._deployment, self._pair, self._deployment.stable.address)
        if not (paths and samples):
            return {}
        query = "SELECT block, rate FROM market_past_rates WHERE pair = ? AND block BETWEEN ? AND ?"
        rates = {block: Fraction(rate) for block, rate in snapshot.read(query, self._pair, min(samples), max(samples))}
        if missing := sorted(set(samples) - rates.keys()):
            prices = [self._fetch_prices(hop, missing) for hop in paths[0]]
            fetched = {block: rate for block in missing if (rate := compute_path_rate(each[block] for each in prices))}
            with snapshot.write_transaction() as database:
                rows = [
                    (self._pair, block, str(rate))
                    for block, rate in fetched.items()
                    if block <= snapshot.confirmed_block
                ]
                database.executemany("REPLACE INTO market_past_rates VALUES (?, ?, ?)", rows)
            rates |= fetched
        return rates

    def _fetch_prices(self, hop: Hop, samples: Sequence[int]) -> dict[int, Fraction | None]:
        """`samples` ascend. Only a swap moves the price, so a quiet pool's is that before its next swap, if any."""
        earlier = self._fetch_swaps(hop, {block: (max(0, block - _LOOKBACK_BLOCKS), block) for block in samples}, max)
        ends, later = dict(zip(samples, [*samples[1:], self._snapshot.head.number], strict=True)), dict[int, Log]()
        for start, stop in ((0, self._interval), (self._interval, self._snapshot.head.number)):
            quiet = [block for block in samples if block not in earlier and block not in later]
            ranges = {block: (block + start + 1, min(ends[block], block + stop)) for block in quiet}
            later |= self._fetch_swaps(hop, ranges, min)
        prices: dict[int, Fraction | None] = {}
        for block, end in reversed(ends.items()):
            if block in earlier:
                prices[block] = convert_sqrt_price(self._deployment, hop, read_uint256(earlier[block].data, 64))
            elif block in later:
                sqrt_price = _compute_earlier_sqrt_price(hop, later[block])
                prices[block] = convert_sqrt_price(self._deployment, hop, sqrt_price) if sqrt_price > 0 else None
            else:
                prices[block] = prices[end] if end in prices else self._fetch_current_price(hop)
        return prices

    def _fetch_swaps(
        self, hop: Hop, ranges: Mapping[int, tuple[int, int]], select: Callable[..., Log]
    ) -> dict[int, Log]:
        """By sample, for each range that has a swap. `select` is `min` for its first, or `max` for its last."""
        pool, swaps = hop.pool, dict[int, Log]()
        if pool.version == 3:
            log_filter = LogFilter(pool.address, [V3_SWAPPED.topic])
        else:
            topics = [V4_SWAPPED.topic, to_hex(compute_pool_id(pool))]
            log_filter = LogFilter(self._deployment.contracts["pool_manager"], topics)
        queries = {sample: (log_filter, first, last) for sample, (first, last) in ranges.items() if first <= last}
        for batch in batched(queries, BATCH_SIZE, strict=False):
            for logs in iter_responses(self._snapshot.index.logs, [queries[sample] for sample in batch]):
                for sample in batch:
                    if found := [log for log in logs if ranges[sample][0] <= log.block <= ranges[sample][1]]:
                        swaps[sample] = select(*found, swaps.get(sample, found[0]), key=get_log_key)
        self._snapshot.require_current_responders()
        return swaps

    def _fetch_current_price(self, hop: Hop) -> Fraction | None:
        price = request_price(batch := self._chain.create_batch(), self._deployment, hop)
        batch.execute()
        return price.get_result()


def _compute_earlier_sqrt_price(hop: Hop, swap: Log) -> int:
    """With constant liquidity it changes linearly with `amount1`, which is the pool's in v3 and the trader's in v4."""
    inflow = read_int256(swap.data, 32) * (1 if hop.pool.version == 3 else -1)
    sqrt_price, liquidity = read_uint256(swap.data, 64), read_uint256(swap.data, 96)
    net_inflow = inflow * (FEE_UNITS - hop.pool.fee) // FEE_UNITS if inflow > 0 else inflow
    return sqrt_price - (net_inflow << 96) // liquidity if liquidity else 0
