"""The blocks, transactions and logs of `scale` copies of a tape. Copies are derived on demand and take no memory.

In each block, all transactions of copy 0 precede those of copy 1. A hash is a position times an odd constant modulo
2**256, so it is stable, cheap and invertible.
"""

import json
import time
from bisect import bisect_left, bisect_right
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from tests.replay.addresses import ETH, FORWARDER, format_address, shift_address
from tests.replay.curve import LAUNCH_FEE
from tests.replay.tape import SOLD
from tests.support.market import BOUGHT, LAUNCHED, compute_topic, encode_words

BLOCKS_PER_SECOND = 10
BASE_FEE = 5 * 10**7
_GAS_USED = 102_294  # a recorded buy's, for every transaction
_HASH_MASK = 2**256 - 1
_HASH_FACTOR = int(compute_topic("replay"), 16) | 1
_HASH_INVERSE = pow(_HASH_FACTOR, -1, _HASH_MASK + 1)
_TRANSACTION_BITS = 32
_TRADE_SELECTORS = {BOUGHT: "0x59a87bc1", SOLD: "0xd04c6983"}
_get_block = itemgetter(0)


def compute_hash(block, transaction_index=-1):
    """The default `transaction_index` gives the block's own hash."""
    position = (block << _TRANSACTION_BITS) + transaction_index + 1
    return "0x" + (position * _HASH_FACTOR & _HASH_MASK).to_bytes(32).hex()


def invert_hash(hash_text):
    """The arguments of `compute_hash`. An unknown hash gives a block far beyond any head."""
    block, offset = divmod(int(hash_text, 16) * _HASH_INVERSE & _HASH_MASK, 1 << _TRANSACTION_BITS)
    return block, offset - 1


def slice_logs(logs, first_block, last_block):
    return logs[bisect_left(logs, first_block, key=_get_block) : bisect_right(logs, last_block, key=_get_block)]


@lru_cache(maxsize=2**14)
def _render_emitter(emitter, event, copy_index):
    return f'{{"address":"{format_address(shift_address(emitter, copy_index))}","topics":["{event}"'


@lru_cache(maxsize=2**16)
def _render_topics(addresses, copy_index):
    return "".join([f',"0x{shift_address(address, copy_index):064x}"' for address in addresses])


class Chain:
    def __init__(self, tape, scale, head):
        if scale < 1:
            raise ValueError(f"scale must be at least 1, not {scale}")
        self.tape, self.scale, self.head = tape, scale, tape.first_block
        self.advance_head(tape.last_block if head is None else head)
        self._initial_head, self._initial_timestamp = self.head, int(time.time())

    def advance_head(self, block):
        if not self.head <= block <= self.tape.last_block:
            raise ValueError(f"head must be from {self.head} to {self.tape.last_block}, not {block}")
        self.head = block

    def get_timestamp(self, block):
        """The initial head is the last block of the second in which the chain was created."""
        return self._initial_timestamp - (self._initial_head - block) // BLOCKS_PER_SECOND

    def find_launch(self, address, block):
        """The launch and the copy index of a token or a curve that exists at `block`, or None."""
        for copy_index in range(self.scale):
            launch = self.tape.launches_by_address.get(shift_address(address, -copy_index))
            if launch and launch.block <= block:
                return launch, copy_index
        return None

    def find_logs(self, first_block, last_block, emitters, topics):
        """For each copy, its matching logs. `emitters` and each topic are lists of alternatives; empty matches all."""
        events, *address_topics = topics or [[]]
        return [
            self._find_copy_logs(first_block, last_block, emitters, events, address_topics, copy_index)
            for copy_index in range(self.scale)
        ]

    def _find_copy_logs(self, first_block, last_block, emitters, events, address_topics, copy_index):
        def parse_addresses(values):
            return {shift_address(int(value, 16), -copy_index) for value in values}

        if emitters:
            sources = [self.tape.logs_by_emitter.get(emitter, []) for emitter in parse_addresses(emitters)]
        else:
            sources = [self.tape.logs_by_event.get(event, []) for event in set(events)] or [self.tape.logs]
        logs = [log for source in sources for log in slice_logs(source, first_block, last_block)]
        if emitters and events:
            logs = [log for log in logs if log.event in events]
        # As in geth, a log with fewer topics than the filter never matches, even where the filter has a wildcard.
        for index, values in enumerate(map(parse_addresses, address_topics)):
            logs = [
                log for log in logs if index < len(log.addresses) and (not values or log.addresses[index] in values)
            ]
        return logs

    def render_logs(self, logs_by_copy, timestamp=0):
        """A JSON array in chain order. The public RPC's eth_getLogs gives 0 as each `blockTimestamp`."""
        entries = sorted((log[0], copy_index, log) for copy_index, logs in enumerate(logs_by_copy) for log in logs)
        fragments, timestamp_field = [], f'"blockTimestamp":"{timestamp:#x}"'
        for block, block_entries in groupby(entries, _get_block):
            log_count, transaction_count = self._count_block_items(block) if self.scale > 1 else (0, 0)
            block_fields = f'"blockNumber":"{hex(block)}","blockHash":"{compute_hash(block)}",{timestamp_field}'
            for _, copy_index, (_, log_index, transaction_index, emitter, event, addresses, data) in block_entries:
                transaction_index += copy_index * transaction_count
                fragments.append(
                    f"{_render_emitter(emitter, event, copy_index)}{_render_topics(addresses, copy_index)}],"
                    f'"data":"0x{data}",{block_fields},"transactionHash":"{compute_hash(block, transaction_index)}",'
                    f'"transactionIndex":"{hex(transaction_index)}",'
                    f'"logIndex":"{hex(log_index + copy_index * log_count)}","removed":false}}'
                )
        return f"[{','.join(fragments)}]".encode()

    def count_transactions(self, block):
        return self.scale * self._count_block_items(block)[1] if block <= self.head else 0

    def build_block(self, block, has_full_transactions):
        if block > self.head:
            return None
        build_entry = self.build_transaction if has_full_transactions else compute_hash
        transactions = [build_entry(block, index) for index in range(self.count_transactions(block))]
        return {
            "number": hex(block),
            "hash": compute_hash(block),
            "parentHash": compute_hash(block - 1),
            "timestamp": hex(self.get_timestamp(block)),
            "baseFeePerGas": hex(BASE_FEE),
            "gasLimit": hex(2**50),
            "gasUsed": hex(_GAS_USED * len(transactions)),
            "transactions": transactions,
        }

    def build_transaction(self, block, index):
        """A launch's input is only its selector, and each nonce is 0."""
        if not 0 <= index < self.count_transactions(block):
            return None
        copy_index, logs = self._find_transaction_logs(block, index)
        # The first log is always a Transfer; only a plain transfer has no other.
        log = next((log for log in logs if log.event in (BOUGHT, SOLD)), logs[0])
        sender, recipient = (shift_address(address, copy_index) for address in log.addresses)
        target, amount = shift_address(log.emitter, copy_index), log.decode_words()[0]
        is_eth_buy = log.event == BOUGHT and self.tape.launches_by_address[log.emitter].pair == ETH
        value = amount if is_eth_buy else 0
        if any(each.event == LAUNCHED for each in logs):
            sender, target, value, calldata = recipient, FORWARDER, value + LAUNCH_FEE, "0xf85f8e41"  # launchAndBuy
        elif log.event in _TRADE_SELECTORS:
            calldata = _TRADE_SELECTORS[log.event] + encode_words(amount, 0, recipient)
        else:
            calldata = "0xa9059cbb" + encode_words(recipient, amount)  # transfer
        return {
            "hash": compute_hash(block, index),
            "blockNumber": hex(block),
            "blockHash": compute_hash(block),
            "transactionIndex": hex(index),
            "type": "0x2",
            "from": format_address(sender),
            "to": format_address(target),
            "value": hex(value),
            "input": calldata,
            "nonce": "0x0",
            "gas": hex(_GAS_USED),
            "gasPrice": hex(BASE_FEE),
            "chainId": hex(self.tape.chain_id),
        }

    def build_receipt(self, block, index):
        if not (transaction := self.build_transaction(block, index)):
            return None
        copy_index, logs = self._find_transaction_logs(block, index)
        return {
            key: transaction[key] for key in ("blockNumber", "blockHash", "transactionIndex", "type", "from", "to")
        } | {
            "transactionHash": transaction["hash"],
            "status": "0x1",
            "gasUsed": hex(_GAS_USED),
            "cumulativeGasUsed": hex(_GAS_USED * (index + 1)),
            "effectiveGasPrice": hex(BASE_FEE),
            "contractAddress": None,
            "logs": json.loads(self.render_logs([*[[]] * copy_index, logs], self.get_timestamp(block))),
        }

    def _count_block_items(self, block):
        """One copy's log count and transaction count."""
        last_log = self.tape.last_log_by_block.get(block)
        return (last_log.log_index + 1, last_log.transaction_index + 1) if last_log else (0, 0)

    def _find_transaction_logs(self, block, index):
        copy_index, index = divmod(index, self._count_block_items(block)[1])
        return copy_index, [log for log in slice_logs(self.tape.logs, block, block) if log.transaction_index == index]
