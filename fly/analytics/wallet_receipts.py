"""Reads the receipts of the transactions that a wallet's own logs do not explain: who traded, and who paid."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import partial
from heapq import nlargest
from itertools import batched
from typing import Any

from fly.analytics.wallet_history import TokenHistory, WalletTransaction
from fly.evm import methods
from fly.evm.abi import to_hex
from fly.evm.methods import Receipt
from fly.evm.rpc import BATCH_SIZE, RpcRequest
from fly.index.wallet_events import WalletEvent, WalletEventTable, WalletTrade
from fly.launchpads.payers import list_payment_assets, resolve_payers

# A batch of receipts is quick, so they are read until later than logs are.
_RESERVED_SECONDS = 10
# With more receipts to read than this, the transfers from and to addresses without code are first ruled out as trades.
_MAX_UNSCREENED_COUNT = 100

type _UnreadTransactions = dict[bytes, list[tuple[TokenHistory, WalletTransaction]]]  # by hash


class ReceiptReader:
    def __init__(self, table: WalletEventTable, launch_tokens: Container[str] = ()) -> None:
        """A transfer of one of `launch_tokens` from the wallet also shows that it paid."""
        self._table, self._snapshot, self._launch_tokens = table, table.snapshot, launch_tokens
        self._receipts: dict[bytes, Receipt] = {}  # fetched and not yet decoded

    def build_requests(self, histories: Iterable[TokenHistory], max_count: int) -> list[RpcRequest]:
        """For the latest unread transactions, to share another round trip. `read_receipts` uses their responses."""
        unread = _list_unread(histories)
        latest = nlargest(max_count, unread, lambda tx_hash: unread[tx_hash][0][1].event.key)
        return [self._record_response(tx_hash, methods.get_receipt(to_hex(tx_hash))) for tx_hash in latest]

    def decode_responses(self, histories: Iterable[TokenHistory]) -> None:
        self._decode_receipts(_list_unread(histories) if self._receipts else {})

    def read_receipts(self, histories: Sequence[TokenHistory]) -> None:
        """Until the deadline, the tokens that need fewest first. The trades are stored, so the next call continues."""
        if sum(map(_count_unread, histories)) > _MAX_UNSCREENED_COUNT:
            self._screen_transfers(histories)
        snapshot, unread = self._snapshot, _list_unread(sorted(histories, key=_count_unread))
        remaining_count, rpc = len(unread), snapshot.index.logs.rpc
        for hashes in batched(unread, BATCH_SIZE, strict=False):
            if not snapshot.has_time(_RESERVED_SECONDS):
                break
            rpc.request_batch(*(self._record_response(each, methods.get_receipt(to_hex(each))) for each in hashes))
            # A node may have pruned its index of transaction hashes.
            blocks = {each: unread[each][0][1].event.block for each in hashes if each not in self._receipts}
            requests = {each: methods.get_receipt_from_block(block, to_hex(each)) for each, block in blocks.items()}
            rpc.request_batch(*(self._record_response(*entry) for entry in requests.items()))
            self._decode_receipts(unread)
            remaining_count -= len(hashes)
            snapshot.report_progress(len(hashes), remaining_count, "Reading receipts")

    def _screen_transfers(self, histories: Sequence[TokenHistory]) -> None:
        """A venue or a router has code. A lagging backend may lack a new one, so only confirmed blocks are screened."""
        snapshot, by_counterparty = self._snapshot, defaultdict[str, list[WalletTransaction]](list)
        for transaction in (each for history in histories for each in history.transactions if each.trades is None):
            if transaction.change == transaction.event.tokens and transaction.event.block <= snapshot.confirmed_block:
                by_counterparty[self._table.read_counterparty(transaction.event)].append(transaction)
        for addresses in batched(by_counterparty, methods.MAX_CODE_HASH_COUNT, strict=False):
            if not snapshot.has_time(_RESERVED_SECONDS):
                break
            code_hashes = snapshot.index.logs.rpc.request(methods.get_code_hashes(addresses))
            without_code = (address for address in addresses if code_hashes[address] in methods.EMPTY_CODE_HASHES)
            transfers = [transaction for address in without_code for transaction in by_counterparty[address]]
            for transaction in transfers:
                transaction.trades = []
            self._table.store_trades(each.event._replace(trades=[]) for each in transfers)

    def _record_response(self, tx_hash: bytes, request: RpcRequest) -> RpcRequest:
        return request._replace(parse=partial(self._record_receipt, tx_hash, request))

    def _record_receipt(self, tx_hash: bytes, request: RpcRequest, response: Any) -> None:
        if (receipt := request.parse(response)) and receipt.logs:
            self._receipts[tx_hash] = receipt

    def _decode_receipts(self, unread: _UnreadTransactions) -> None:
        events = [
            self._decode_receipt(history, transaction, receipt)
            for tx_hash, receipt in self._receipts.items()
            for history, transaction in unread.get(tx_hash, ())
            if receipt.block == transaction.event.block  # otherwise it is from another fork
        ]
        self._receipts.clear()
        if events:
            self._table.store_trades(events)

    def _decode_receipt(self, history: TokenHistory, transaction: WalletTransaction, receipt: Receipt) -> WalletEvent:
        launchpad_logs = self._snapshot.index.events.by_launchpad[history.launch.launchpad]
        activity = launchpad_logs.decode_receipt(history.launch, receipt.logs, history.row.position)
        launch_tokens = (log.address for log in receipt.logs if log.address in self._launch_tokens)
        assets = list_payment_assets(self._snapshot.index.deployment, history.launch, launch_tokens)
        transaction.trades = [
            WalletTrade(trade.log_index, trade.tokens, trade.amount, trade.is_gift)
            for trade in resolve_payers(activity, receipt, assets)
            if trade.trader == self._table.wallet and trade.tokens
        ]
        timestamp = transaction.event.timestamp or receipt.logs[0].timestamp
        transaction.event = transaction.event._replace(timestamp=timestamp, trades=transaction.trades)
        return transaction.event


def _count_unread(history: TokenHistory) -> int:
    return sum(each.trades is None for each in history.transactions)


def _list_unread(histories: Iterable[TokenHistory]) -> _UnreadTransactions:
    unread: _UnreadTransactions = {}
    for history in histories:
        for transaction in history.transactions:
            if transaction.trades is None:
                unread.setdefault(transaction.event.tx_hash, []).append((history, transaction))
    return unread
