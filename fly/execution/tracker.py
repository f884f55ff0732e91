"""Follows signed transactions until they settle. It looks up Fly's own hashes and resends only the same bytes."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.core.request_context import get_current_request
from fly.evm import methods
from fly.evm.abi import AbiError
from fly.evm.methods import Block, Receipt
from fly.evm.rpc import RpcError
from fly.launchpads.registry import LaunchpadRegistry
from fly.rules.evaluate import is_selling
from fly.rules.plan import EXIT_APPROVAL, EXIT_SALE
from fly.trading.hot_wallet import HotWallet
from fly.wallet.kill_switch import get_stop_reason
from fly.wallet.records import TransactionRecord, TransactionStatus
from fly.wallet.replacement import MAX_FEE_RAISES, can_exit_follow, is_overdue

_RESPONSE_MARGIN_SECONDS = 1.5
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 0.5
_LOOKUP_INTERVAL_SECONDS = 1.0
_MAX_RESENDS = 3
_BROADCAST_BACKOFF_SECONDS = (0.2, 0.3, 0.5)


class Tracker:
    def __init__(
        self, chain: ChainClient, launchpads: LaunchpadRegistry, wallet: HotWallet, on_reorg: Callable[[str], None]
    ) -> None:
        """`on_reorg` receives the id of each reopened operation, inside the ledger transaction that reopens it."""
        self._chain = chain
        self._rpc = chain.rpc
        self._launchpads = launchpads
        self._wallet = wallet
        self._on_reorg = on_reorg

    def broadcast_and_wait(self, record: TransactionRecord, is_first: bool = False, is_exit: bool = False) -> None:
        """Returns once the ledger has the outcome, or when a longer wait would not help."""
        request, poll_seconds, resend_count = get_current_request(), _MIN_POLL_SECONDS, 0
        if self._broadcast(record, is_first):
            return None
        lookup_at = time.monotonic() + _LOOKUP_INTERVAL_SECONDS
        while request.get_remaining_seconds() > _RESPONSE_MARGIN_SECONDS and not request.cancelled.is_set():
            with suppress(FlyError):  # whatever the node returns now, the transaction may be pending
                # A receipt's logs carry its time; a plain transfer has none.
                head_request = [methods.get_block()] if record.kind in ("transfer", "withdraw") else []
                receipt, *head = self._rpc.request_batch(methods.get_receipt(record.hash), *head_request, retry=False)
                if receipt:
                    return self._settle(record, receipt, head[0] if head else None)
                if time.monotonic() >= lookup_at:
                    lookup_at = time.monotonic() + _LOOKUP_INTERVAL_SECONDS
                    is_known, _ = self._look_up(record)
                    if not self._is_unsettled(record):
                        return None
                    if not is_known:
                        if resend_count == _MAX_RESENDS or not self._resend(record):
                            return None
                        resend_count += 1
            if is_exit and is_overdue(record, time.time()):  # the exit loop replaces it
                return None
            request.cancelled.wait(poll_seconds)
            poll_seconds = min(2 * poll_seconds, _MAX_POLL_SECONDS)
        return None

    def reconcile_transactions(self, resend: bool = False, wait: bool = True) -> list[TransactionRecord]:
        """Settles what the chain has decided. Returns what may still be mined and so blocks the wallet."""
        ledger, blocking, unused_nonces = self._wallet.ledger, set(), Counter[int]()
        for record in reversed(ledger.list_transactions_to_poll(time.time())):
            is_known = False
            # A long outage leaves many attempts at one nonce. While it is unused, a node holds only one of the latest.
            is_superseded = unused_nonces[record.nonce] > (0 if record.is_rejected else MAX_FEE_RAISES + 1)
            try:
                if not is_superseded and ledger.get_transaction(record.hash) == record:
                    is_known, is_nonce_used = self._look_up(record)
                    unused_nonces[record.nonce] += not is_nonce_used
                    if resend and not is_known and self._may_resend(record):
                        (self.broadcast_and_wait if wait else self._broadcast)(record)
            except FlyError:
                is_known = not record.is_rejected  # a failed lookup is no evidence of absence
            if is_known or not ledger.is_abandoned(record, time.time()):
                blocking.add(record.hash)
        return [record for record in ledger.list_unsettled_transactions() if record.hash in blocking]

    def select_nonce(self, transaction_count: int, exit_op_id: str | None = None) -> int:
        """From the chain and the ledger together, since a node may lag and a chain may be reorganised.

        An abandoned nonce is used again, so that at most one of the two transactions is mined.
        """
        ledger = self._wallet.ledger
        last = ledger.get_last_mined()
        # Where two were signed with one nonce, one can replace the other without changing the count.
        if last and (transaction_count <= last.nonce or ledger.count_signed_from_nonce(last.nonce) > 1):
            self.reset_reorged_transactions()
            last = ledger.get_last_mined()
        nonce = max(transaction_count, last.nonce + 1 if last else 0)
        for record in ledger.list_unsettled_transactions():
            if record.nonce < nonce and not (exit_op_id and can_exit_follow(ledger, record, exit_op_id, time.time())):
                message = f"Transaction {record.hash} (nonce {record.nonce}) is being mined. Check fly_get_operation."
                raise FlyError("pending", message, "unknown")
        return nonce

    def reset_reorged_transactions(self) -> None:
        """Reopens the latest transactions whose blocks have left the chain. A null lookup is no evidence of that."""
        ledger = self._wallet.ledger
        while (last := ledger.get_last_mined()) and self._has_left_chain(last):
            receipt = self._rpc.request(methods.get_receipt(last.hash))
            if receipt and receipt.block_hash == last.block_hash:
                return  # the node's backends disagree
            reopened = last._replace(status="unknown", block=0, block_hash="")  # it may be mined again in any block
            with ledger.database.write_transaction():
                if ledger.get_last_mined() != last:
                    continue
                ledger.update_transaction_status(reopened)
                self._on_reorg(last.operation)
                if not receipt:
                    ledger.set_reported(last.operation, False)
            if receipt:
                self._settle(reopened, receipt, None)
                return

    def fetch_transaction_state(self, tx_hash: str) -> tuple[Block, int, bool, Receipt | None]:
        """The head, the transaction count, whether the node has `tx_hash`, and its receipt, from one node."""
        chain_id, head, transaction_count, is_known, receipt = self._rpc.request_batch(
            methods.get_chain_id(),
            methods.get_block(),
            methods.get_transaction_count(str(self._wallet.address)),
            methods.has_transaction(tx_hash),
            methods.get_receipt(tx_hash),
        )
        self._chain.require_chain_id(chain_id)  # another chain's responses would free a budget that is spent
        return head, transaction_count, is_known, receipt

    def _has_left_chain(self, mined: TransactionRecord) -> bool:
        if mined.block_hash:
            chain_id, block_hash = self._rpc.request_batch(methods.get_chain_id(), methods.get_block_hash(mined.block))
            self._chain.require_chain_id(chain_id)
            return block_hash not in (None, mined.block_hash)
        # Format 1 stored no block hash. The evidence is then a later block in which the nonce is still unused.
        head, transaction_count, is_known, receipt = self.fetch_transaction_state(mined.hash)
        if is_known or receipt or head.number < mined.block or transaction_count > mined.nonce:
            return False
        return self._fetch_transaction_count(head.number) <= mined.nonce

    def _look_up(self, record: TransactionRecord) -> tuple[bool, bool]:
        """Updates the ledger. Returns whether the node may hold `record`, and whether its nonce is used."""
        ledger = self._wallet.ledger
        head, transaction_count, is_known, receipt = self.fetch_transaction_state(record.hash)
        if not receipt and transaction_count > record.nonce and not is_known and record.status == "unknown":
            block, is_consumer = self._find_nonce_consumer(record, head)
            if is_consumer:
                receipt = self._rpc.request(methods.get_receipt_from_block(block, record.hash))
            if is_consumer is False or (is_consumer is None and record.is_rejected):
                ledger.update_transaction_status(record._replace(status="replaced"))
            elif not receipt and ledger.is_abandoned(record, time.time()):
                # It may just have been mined, so it counts from now.
                ledger.update_transaction_status(record._replace(status="lost", block_time=head.timestamp))
            is_known = True
        if receipt:
            self._settle(record, receipt, None)
        return bool(receipt or is_known), bool(receipt) or transaction_count > record.nonce

    def _find_nonce_consumer(self, record: TransactionRecord, head: Block) -> tuple[int, bool | None]:
        """The block in which the nonce was used, and whether `record` used it: None if the node cannot show that."""
        low, high = record.block, head.number
        with suppress(FlyError):
            if self._fetch_transaction_count(low) > record.nonce:
                return low, False
            while high - low > 1:
                middle = (low + high) // 2
                is_used = self._fetch_transaction_count(middle) > record.nonce
                low, high = (low, middle) if is_used else (middle, high)
            if consumer := self._rpc.request(methods.get_hash_at_nonce(high, str(self._wallet.address), record.nonce)):
                return high, consumer == record.hash
        return high, None

    def _fetch_transaction_count(self, block: int) -> int:
        return self._rpc.request(methods.get_transaction_count(str(self._wallet.address), block))

    def _settle(self, record: TransactionRecord, receipt: Receipt, head: Block | None) -> None:
        block_time = max((log.timestamp for log in receipt.logs), default=0)
        if not block_time:
            block = (
                head if head and head.number >= receipt.block else self._rpc.request(methods.get_block(receipt.block))
            )
            block_time = block.timestamp
        status: TransactionStatus = "ok" if receipt.succeeded else "reverted"
        mined = record._replace(status=status, block=receipt.block, block_time=block_time, gas=receipt.gas_cost)
        mined = mined._replace(block_hash=receipt.block_hash, is_rejected=False)
        operation = self._wallet.ledger.get_operation(record.operation)
        if receipt.succeeded and operation and record.step == operation.steps - 1 and not operation.intent.is_approval:
            with suppress(AbiError):  # a token's malformed log must not keep the nonce unsettled
                trade = self._launchpads.decode_trade_result(operation.intent, receipt.logs)
                mined = mined._replace(amount_in=trade.amount_in, amount_out=trade.amount_out)
                mined = mined._replace(asset_out=trade.asset_out, launch_state=trade.launch_state)
        self._wallet.ledger.update_transaction_status(mined)

    def _is_unsettled(self, record: TransactionRecord) -> bool:
        stored = self._wallet.ledger.get_transaction(record.hash)
        return stored is not None and stored.status == "unknown"

    def _may_resend(self, record: TransactionRecord) -> bool:
        """Only what no later transaction has superseded, and what could be signed now."""
        ledger = self._wallet.ledger
        settings, operation = self._wallet.watcher.reload(), ledger.get_operation(record.operation)
        if operation is None or ledger.is_abandoned(record, time.time()) or ledger.is_superseded(record):
            return False
        if self._wallet.signs_withdrawals or record.kind == "withdraw":
            # No other process resends a withdrawal: the operator may have interrupted it on purpose.
            is_own = self._wallet.signs_withdrawals and record.kind == "withdraw"
            return is_own and self._is_unsettled(record) and not settings.dry_run
        is_exit = operation.caller in (EXIT_SALE, EXIT_APPROVAL)
        if settings.dry_run or settings.why_no_writes or (settings.file_error and not is_exit):
            return False
        is_sale = is_selling(operation.intent, self._wallet.policy, operation.intent.recipient)
        is_stopped = get_stop_reason(is_exit or (is_sale and operation.caller == "terminal"))
        return self._is_unsettled(record) and not is_stopped

    def _resend(self, record: TransactionRecord) -> bool:
        if may_resend := self._may_resend(record):
            self._broadcast(record)
        return may_resend

    def _broadcast(self, record: TransactionRecord, is_first: bool = False) -> bool:
        """True for a definite rejection. No other error proves that the node did not accept the transaction."""
        for backoff_seconds in _BROADCAST_BACKOFF_SECONDS:
            try:
                self._rpc.request(methods.send_raw_transaction(record.raw), retry=False)
            except RpcError as error:
                return self._record_node_error(record, error, is_first)
            except FlyError as error:
                if error.code == "rpc_busy" or len(self._rpc.nodes) > 1:  # the next attempt goes to the next URL
                    is_first = False
                    get_current_request().cancelled.wait(backoff_seconds)
                    continue
            break
        return False

    def _record_node_error(self, record: TransactionRecord, error: RpcError, is_first: bool) -> bool:
        is_rejected = is_first and error.kind == "rejection"
        with suppress(FlyError):  # a provider may have passed it to one backend before another refused it
            is_rejected = is_rejected and not self._look_up(record)[0]
        with suppress(FlyError):
            self._wallet.ledger.set_node_error(record.hash, error.details["outside_text"], is_rejected)
            return is_rejected
        return False
