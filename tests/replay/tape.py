"""Expands a tape into the logs that its launches and trades imply, indexed by block, emitter and event.

A tape has no payers, transfers or transactions, so they are synthesised:

- Each trade is one transaction, sent and paid for by its recipient. A launch shares the transaction of its first buy,
  whose `buyer` is the forwarder.
- Where a seller's balance is too low, other holders transfer the deficit to it, each in a transaction of its own just
  before the sale: a holder of exactly that amount if there is one, otherwise the largest holders.
- Logs keep the tape's order, and are numbered consecutively in each block.
"""

import json
import lzma
import math
from collections import defaultdict
from itertools import islice
from typing import NamedTuple

from tests.replay.addresses import FACTORY, FORWARDER
from tests.replay.curve import SUPPLY, Curve
from tests.support.market import BOUGHT, LAUNCHED, SWEPT, TRANSFER, compute_topic, encode_words

SOLD = compute_topic("CurveSell(address,address,uint256,uint256,uint256,uint256)")
CURVE_COMPLETED = compute_topic("CurveCompleted(address,uint256,uint256)")


class Launch(NamedTuple):
    number: int  # 0 is the tape's first
    block: int
    token: int
    curve: int
    creator: int
    pair: int
    creator_tax_bps: int


class Log(NamedTuple):
    block: int
    log_index: int
    transaction_index: int
    emitter: int
    event: str  # topic 0
    addresses: tuple[int, ...]  # the other topics
    data: str  # hexadecimal, without a prefix

    def decode_words(self):
        return [int(self.data[start : start + 64], 16) for start in range(0, len(self.data), 64)]


class Tape:
    """Immutable once loaded, so servers can share one.

    `launch_count` keeps only the first launches, and `max_age_blocks` only the trades that soon after their launch.
    """

    def __init__(self, path, launch_count=None, max_age_blocks=math.inf):
        self.launches, self.logs = [], []
        self.logs_by_emitter, self.logs_by_event = defaultdict(list), defaultdict(list)
        with lzma.open(path, "rt", encoding="utf-8") as file:
            header = json.loads(file.readline())
            trades = self._read_launches(islice(file, launch_count), max_age_blocks)
        self.chain_id, self.first_block, self.last_block = (
            header[key] for key in ("chain_id", "first_block", "last_block")
        )
        self.launches_by_address = {address: each for each in self.launches for address in (each.token, each.curve)}
        self._block = self._log_index = self._transaction_index = 0
        self._expand_trades(trades)
        self.last_log_by_block = {log.block: log for log in self.logs}

    def _read_launches(self, lines, max_age_blocks):
        """Returns all trades, the newest first."""
        trades, wallets = [], {}
        for number, record in enumerate(map(json.loads, lines)):
            addresses = (int(record[key], 16) for key in ("token", "curve", "creator", "pair"))
            launch = Launch(number, record["block"], *addresses, record["creator_tax_bps"])
            self.launches.append(launch)
            if not record["trades"] or record["trades"][0][0] != launch.block:
                raise ValueError(f"launch {record['token']} has no trade in its block {launch.block}")
            for block, log_index, side, recipient, amount_in, amount_out, fee, tax in record["trades"]:
                if block - launch.block > max_age_blocks:
                    break
                # One tuple for each wallet, which all its trade logs share.
                parties = wallets.get(recipient) or wallets.setdefault(recipient, (int(recipient, 16),) * 2)
                amounts = int(amount_in), int(amount_out), int(fee), int(tax)
                trades.append((block, log_index, launch, side == "buy", parties, *amounts))
        trades.sort(key=lambda trade: trade[0] << 32 | trade[1], reverse=True)
        return trades

    def _expand_trades(self, trades):
        markets, emit_log = {}, self._emit_log
        while trades:  # consumed, so that the logs reuse its memory
            block, _, launch, is_buy, parties, amount_in, amount_out, fee, tax = trades.pop()
            if block != self._block:
                self._block, self._log_index, self._transaction_index = block, 0, 0
            wallet = parties[0]
            if launch.number not in markets:
                markets[launch.number] = Curve(launch.pair), defaultdict(int)
                self._emit_launch(launch, markets[launch.number][0])
                parties = (FORWARDER, wallet)
            curve, balances = markets[launch.number]
            if (expected := curve.apply_trade(is_buy, amount_in, fee, tax)) != amount_out:
                raise ValueError(f"a trade in block {block} has amount out {amount_out}; the curve gives {expected}")
            data = (amount_in.to_bytes(32) + amount_out.to_bytes(32) + fee.to_bytes(32) + tax.to_bytes(32)).hex()
            if is_buy:
                balances[wallet] += amount_out
                emit_log(launch.token, TRANSFER, (launch.curve, wallet), data[64:128])
                emit_log(launch.curve, BOUGHT, parties, data)
                if curve.swept_tokens:
                    self._emit_sweep(launch, curve)
            else:
                self._debit_seller(launch, balances, wallet, amount_in)
                emit_log(launch.token, TRANSFER, (wallet, launch.curve), data[:64])
                emit_log(launch.curve, SOLD, parties, data)
            self._transaction_index += 1

    def _emit_launch(self, launch, curve):
        self._emit_log(launch.token, TRANSFER, (0, launch.curve), encode_words(SUPPLY))
        data = encode_words(launch.pair, 0, curve.threshold)
        self._emit_log(FACTORY, LAUNCHED, (launch.token, launch.curve, launch.creator), data)

    def _emit_sweep(self, launch, curve):
        amounts = curve.swept_pair, curve.swept_tokens
        self._emit_log(launch.token, TRANSFER, (launch.curve, FACTORY), encode_words(curve.swept_tokens))
        self._emit_log(launch.curve, CURVE_COMPLETED, (), encode_words(FACTORY, *amounts))
        self._emit_log(FACTORY, SWEPT, (launch.token,), encode_words(*amounts))

    def _debit_seller(self, launch, balances, seller, amount):
        deficit = amount - balances.pop(seller, 0)
        if deficit < 0:
            balances[seller] = -deficit
        while deficit > 0:
            amounts = list(balances.values())
            sender = list(balances)[amounts.index(deficit if deficit in amounts else max(amounts))]
            balance = balances.pop(sender)
            if balance > deficit:
                balances[sender] = balance - deficit
            self._emit_log(launch.token, TRANSFER, (sender, seller), f"{min(balance, deficit):064x}")
            self._transaction_index += 1
            deficit -= balance

    def _emit_log(self, emitter, event, addresses, data):
        log = Log._make((self._block, self._log_index, self._transaction_index, emitter, event, addresses, data))
        self._log_index += 1
        self.logs.append(log)
        self.logs_by_emitter[emitter].append(log)
        self.logs_by_event[event].append(log)
