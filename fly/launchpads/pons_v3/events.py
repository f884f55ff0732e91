"""Filters and decoders for the logs of Pons V3's launches and trades."""

from collections.abc import Iterable, Iterator
from heapq import nlargest
from itertools import groupby
from operator import attrgetter

from fly.deployment import Deployment, Pool
from fly.evm.abi import Log, encode_address_topic, from_hex, to_hex
from fly.evm.batch import CallBatch, CallResult
from fly.evm.erc20 import TRANSFERRED
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.logs import LogFilter
from fly.evm.multicall import CallResults
from fly.launchpads.pons import abi as v2_abi
from fly.launchpads.pons.events import apply_hook_fee, build_hook_pool_filters, is_launch_record
from fly.launchpads.pons_v3 import abi
from fly.launchpads.pool_logs import SwapDecoder, apply_transfer, read_address, read_int256
from fly.launchpads.trades import TokenActivity, Trade, attribute_trades
from fly.launchpads.types import LaunchCreated, Phase
from fly.rules.decoders.pons_v3 import NAME
from fly.rules.decoders.universal_router import compute_pool_id
from fly.rules.intent import Launch

# The event has no supply. This one scales only rankings and the inspection's sample buy.
_NOMINAL_SUPPLY = 10**27
_MAX_TICK = 887_272


class PonsV3Logs:
    pool_charge_topic = v2_abi.HOOK_FEE.topic
    reports_launch_time = False
    charges_buy_input = True
    curves = None

    def __init__(self, deployment: Deployment) -> None:
        config = deployment.launchpads[NAME]
        self._factory, self._hook = config.contracts["factory"], config.contracts["hook"]
        self._pool_manager = deployment.contracts["pool_manager"]
        self._pool_terms = (config.launch["pool_fee"], config.launch["tick_spacing"], self._hook)
        # Without a topic, as V2's, so that one request can serve both factories.
        self.lifecycle_filter = LogFilter(self._factory, [])

    def build_creator_filter(self, creator: str) -> LogFilter:
        return LogFilter(self._factory, [abi.LAUNCHED.topic, None, encode_address_topic(creator)])

    def build_launch_filter(self, token: str) -> LogFilter:
        return LogFilter(self._factory, [abi.LAUNCHED.topic, encode_address_topic(token)])

    def build_pool_filters(self, launch: Launch) -> list[LogFilter]:
        return build_hook_pool_filters(launch, self._pool_manager, self._hook)

    def get_reserved_holders(self, launch: Launch) -> dict[str, str]:
        return {"pool": self._pool_manager, "fees": self._hook}

    def request_vault(self, batch: CallBatch) -> CallResult[str]:
        """No getter is published, so V2's is tried."""
        return batch.add_call(self._hook, v2_abi.BUYBACK_VAULT)

    def get_system_addresses(self, launch: Launch) -> set[str]:
        return {self._pool_manager, self._hook, self._factory, ZERO_ADDRESS}

    def decode_launches(self, logs: list[Log]) -> Iterator[LaunchCreated]:
        """The venue is the pool on the pinned hook, whatever hook the factory records."""
        for log in filter(abi.LAUNCHED.matches, logs):
            token, creator, pair = (read_address(log, index) for index in (1, 2, 3))
            pool_id = compute_pool_id(Pool.from_key(token, pair, *self._pool_terms))
            opening_value = _compute_opening_value(read_int256(log.data, 64))
            yield LaunchCreated(log, from_hex(token), pool_id, from_hex(creator), from_hex(pair), opening_value)

    def decode_receipt(self, launch: Launch, logs: list[Log], launch_position: tuple[int, int]) -> TokenActivity:
        return next(self.replay_logs(launch, logs, launch_position))

    def replay_logs(
        self, launch: Launch, logs: Iterable[Log], launch_position: tuple[int, int]
    ) -> Iterator[TokenActivity]:
        swaps, system_addresses = SwapDecoder(launch, self._pool_manager), self.get_system_addresses(launch)
        for (block, _), transaction_logs in groupby(logs, attrgetter("block", "tx_hash")):
            trades, fee_logs, changes = list[Trade](), list[Log](), dict[str, int]()
            for log in transaction_logs:
                if log.address == launch.token and TRANSFERRED.matches(log):
                    apply_transfer(changes, log)
                elif swaps.matches(log):
                    trades.append(swaps.decode_trade(log))
                elif log.address == self._hook and v2_abi.HOOK_FEE.matches(log) and log.topics[1] == swaps.pool_id:
                    fee_logs.append(log)
            for index, fee_log in _match_fee_logs(trades, fee_logs, self._hook):
                trades[index] = apply_hook_fee(trades[index], fee_log, launch.token)
            # The hook sends the creator's opening buy, which is the only swap that precedes the launch's event.
            trades = [
                trade._replace(trader=launch.creator)
                if trade.trader == self._hook and (trade.block, trade.log_index) < launch_position
                else trade
                for trade in trades
                if trade.tokens
            ]
            yield TokenActivity(block, attribute_trades(trades, changes, system_addresses), changes)

    def build_phase_calls(self, token: str) -> list[tuple[str, bytes]]:
        argument = from_hex(encode_address_topic(token))
        return [(self._factory, function.selector + argument) for function in (v2_abi.RECORD, abi.HOOK_OF)]

    def decode_phase(self, token: str, results: CallResults) -> Phase | None:
        record, hook = results
        if not is_launch_record(record, token):
            return None
        return "pool" if hook and to_hex(hook[12:32]) == self._hook else "unpinned_hook"


def _match_fee_logs(trades: list[Trade], fee_logs: list[Log], hook: str) -> Iterable[tuple[int, Log]]:
    """Pairs each of a transaction's fee logs with the index of its trade. A log may precede or follow its swap."""
    # The pool manager calls no hook for the hook's own swaps.
    charged = [index for index, trade in enumerate(trades) if trade.trader != hook]
    if not charged:
        return ()
    if len(fee_logs) <= len(charged):
        # Only a swap whose charges round to zero has no log.
        largest = nlargest(len(fee_logs), charged, lambda index: trades[index].amount)
        return zip(sorted(largest), fee_logs, strict=True)
    return [(min(charged, key=lambda index: abs(trades[index].log_index - log.log_index)), log) for log in fee_logs]


def _compute_opening_value(start_tick: int) -> int:
    """To three digits. A base unit of the token is worth less than one of the pair, whichever is currency0."""
    value = int(_NOMINAL_SUPPLY * 1.0001 ** -min(abs(start_tick), _MAX_TICK))
    return round(value, 3 - len(str(value)))
