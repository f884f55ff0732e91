"""Filters and decoders for the logs of Pons V2's launches and trades.

Fields are sliced from the bytes, since eth-abi is too slow for thousands of logs.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from fly.deployment import Deployment
from fly.evm.abi import Event, Log, encode_address_topic, from_hex, to_hex
from fly.evm.batch import CallBatch, CallResult
from fly.evm.bulk_calls import call_contracts
from fly.evm.erc20 import TRANSFERRED
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.logs import LogFilter
from fly.evm.multicall import CallResults, read_uint256
from fly.evm.rpc import RpcClient
from fly.launchpads.pons import abi
from fly.launchpads.pool_logs import SwapDecoder, apply_transfer, read_address
from fly.launchpads.trades import TokenActivity, Trade, attribute_trades
from fly.launchpads.types import CurveFill, LaunchCreated, Phase, PhaseChanged
from fly.rules.decoders.pons import NAME
from fly.rules.decoders.universal_router import compute_pool_id
from fly.rules.intent import Launch
from fly.uniswap.routing import V4_SWAPPED

_PHASES: dict[int, Phase] = {abi.ON_CURVE: "curve", abi.SWEPT: "graduating", abi.IN_POOL: "pool", abi.RESCUED: "closed"}
_PHASE_EVENTS: tuple[tuple[Event, Phase], ...] = (
    (abi.LAUNCH_SWEPT, "graduating"),
    (abi.POOL_OPENED, "pool"),
    (abi.LAUNCH_RESCUED, "closed"),
)
_PHASE_OFFSET, _EXISTS_OFFSET = (32 * abi.LaunchRecord._fields.index(field) for field in ("phase", "exists"))
# The market cap at launch equals the curve's virtual reserve, which the event omits. Pons sets it to this share.
_OPENING_PCT_OF_THRESHOLD = 40


class PonsLogs:
    pool_charge_topic = abi.HOOK_FEE.topic
    reports_launch_time = True
    charges_buy_input = False

    def __init__(self, deployment: Deployment) -> None:
        contracts = deployment.launchpads[NAME].contracts
        self._factory, self._hook, self._locker = contracts["factory"], contracts["hook"], contracts["locker"]
        self._pool_manager = deployment.contracts["pool_manager"]
        # All of the factory's events: naming several would cut the span that the public RPC allows a hundredfold.
        self.lifecycle_filter = LogFilter(self._factory, [])
        self.curves = PonsCurveLogs(deployment.contracts["multicall"])

    def build_creator_filter(self, creator: str) -> LogFilter:
        return LogFilter(self._factory, [abi.LAUNCHED.topic, None, None, encode_address_topic(creator)])

    def build_launch_filter(self, token: str) -> LogFilter:
        return LogFilter(self._factory, [abi.LAUNCHED.topic, encode_address_topic(token)])

    def build_pool_filters(self, launch: Launch) -> list[LogFilter]:
        return build_hook_pool_filters(launch, self._pool_manager, self._hook)

    def get_reserved_holders(self, launch: Launch) -> dict[str, str]:
        """The hook holds fees until they are swept."""
        return {"curve": launch.curve, "pool": self._pool_manager, "locker": self._locker, "fees": self._hook}

    def request_vault(self, batch: CallBatch) -> CallResult[str]:
        return batch.add_call(self._hook, abi.BUYBACK_VAULT)

    def get_system_addresses(self, launch: Launch) -> set[str]:
        return {*self.get_reserved_holders(launch).values(), self._factory, ZERO_ADDRESS}

    def decode_launches(self, logs: list[Log]) -> Iterator[LaunchCreated]:
        for log in filter(abi.LAUNCHED.matches, logs):
            token, curve, creator = (bytes.fromhex(topic[-40:]) for topic in log.topics[1:])
            threshold = read_uint256(log.data, 64)
            opening_value = threshold * _OPENING_PCT_OF_THRESHOLD // 100
            yield LaunchCreated(log, token, curve, creator, log.data[12:32], opening_value, threshold)

    def replay_logs(
        self, launch: Launch, logs: Iterable[Log], launch_position: tuple[int, int]
    ) -> Iterator[TokenActivity]:
        decoder = _TradeLogDecoder(launch, self._pool_manager, self._hook)
        system_addresses = self.get_system_addresses(launch)
        for (block, _), transaction_logs in groupby(logs, attrgetter("block", "tx_hash")):
            trades, balance_changes = decoder.decode_transaction(transaction_logs)
            yield TokenActivity(block, attribute_trades(trades, balance_changes, system_addresses), balance_changes)

    def decode_receipt(self, launch: Launch, logs: list[Log], launch_position: tuple[int, int]) -> TokenActivity:
        return next(self.replay_logs(launch, logs, launch_position))

    def build_phase_calls(self, token: str) -> list[tuple[str, bytes]]:
        return [(self._factory, abi.RECORD.selector + from_hex(encode_address_topic(token)))]

    def decode_phase(self, token: str, results: CallResults) -> Phase | None:
        (record,) = results
        return _PHASES[read_uint256(record, _PHASE_OFFSET)] if record and is_launch_record(record, token) else None


class PonsCurveLogs:
    trade_topics: Sequence[str] = (abi.BOUGHT.topic, abi.SOLD.topic, abi.BOUGHT_BACK.topic)

    def __init__(self, multicall: str) -> None:
        self._multicall = multicall

    def build_filter(self, launch: Launch) -> LogFilter:
        return LogFilter(launch.curve, [])

    def decode_phase_changes(self, logs: list[Log]) -> Iterator[PhaseChanged]:
        for event, phase in _PHASE_EVENTS:
            for log in filter(event.matches, logs):
                yield PhaseChanged(log, bytes.fromhex(log.topics[1][-40:]), phase)

    def decode_fill(self, log: Log) -> CurveFill | None:
        data, is_buy = log.data, abi.BOUGHT.matches(log)
        amount_in, amount_out = read_uint256(data), read_uint256(data, 32)
        if not (is_buy or abi.SOLD.matches(log)):
            return CurveFill(True, None, None, amount_in, amount_out, 0) if abi.BOUGHT_BACK.matches(log) else None
        amount, tokens = (amount_in, amount_out) if is_buy else (amount_out, amount_in)
        sender, recipient = bytes.fromhex(log.topics[1][-40:]), bytes.fromhex(log.topics[2][-40:])
        return CurveFill(is_buy, sender, recipient, amount, tokens, read_uint256(data, 64) + read_uint256(data, 96))

    def fetch_raised_amounts(self, rpc: RpcClient, curves: Sequence[str]) -> list[int]:
        results = call_contracts(rpc, self._multicall, [(curve, abi.RAISED.selector) for curve in curves])
        return [read_uint256(result or b"") for result in results]


class _TradeLogDecoder:
    def __init__(self, launch: Launch, pool_manager: str, hook: str) -> None:
        self._launch, self._hook = launch, hook
        self._swaps = SwapDecoder(launch, pool_manager)

    def decode_transaction(self, logs: Iterable[Log]) -> tuple[list[Trade], dict[str, int]]:
        """The trades, and each address's balance change."""
        trades: list[Trade] = []
        changes: dict[str, int] = {}
        token, pool_id = self._launch.token, self._swaps.pool_id
        for log in logs:
            if log.address == token and TRANSFERRED.matches(log):
                apply_transfer(changes, log)
            elif log.address == self._launch.curve:
                trades += self._decode_curve_trades(log)
            elif self._swaps.matches(log):
                trades.append(self._swaps.decode_trade(log))
            elif log.address == self._hook and abi.HOOK_FEE.matches(log) and log.topics[1] == pool_id and trades:
                trades[-1] = apply_hook_fee(trades[-1], log, token)
        return trades, changes

    def _decode_curve_trades(self, log: Log) -> list[Trade]:
        amount_in, amount_out = read_uint256(log.data), read_uint256(log.data, 32)
        fees = read_uint256(log.data, 64) + read_uint256(log.data, 96)
        if abi.BOUGHT.matches(log):
            trader, tokens, amount, inflow = read_address(log, 2), amount_out, amount_in, amount_in - fees
        elif abi.SOLD.matches(log):
            trader, tokens, amount, inflow = read_address(log, 1), -amount_in, amount_out, -amount_out - fees
        elif abi.BOUGHT_BACK.matches(log):
            trader, tokens, amount, inflow = log.address, amount_out, amount_in, amount_in
        else:
            return []
        caller = read_address(log, 1) if len(log.topics) > 1 else trader
        position = (log.block, log.log_index, log.tx_hash)
        return [Trade(*position, "curve", trader, tokens, amount, 0, 0, caller, reserve_change=inflow)]


def build_hook_pool_filters(launch: Launch, pool_manager: str, hook: str) -> list[LogFilter]:
    pool_id = to_hex(compute_pool_id(launch.pool))
    return [LogFilter(pool_manager, [V4_SWAPPED.topic, pool_id]), LogFilter(hook, [abi.HOOK_FEE.topic, pool_id])]


def apply_hook_fee(trade: Trade, log: Log, token: str) -> Trade:
    """The Swap event excludes the hook's fee and tax. `log` names their currency."""
    fee = read_uint256(log.data, 32) + read_uint256(log.data, 64)
    if to_hex(log.data[12:32]) == token:
        return trade._replace(tokens=trade.tokens - fee)
    return trade._replace(amount=trade.amount + (fee if trade.tokens > 0 else -fee))


def is_launch_record(record: bytes | None, token: str) -> bool:
    """For the raw result of `abi.RECORD`."""
    return record is not None and to_hex(record[12:32]) == token and read_uint256(record, _EXISTS_OFFSET) == 1
