"""Tells a router, which trades for its recipient, from a wallet that names another recipient: only one has code."""

from itertools import batched

from fly.evm import methods
from fly.evm.abi import from_hex, to_hex
from fly.evm.rpc import BATCH_SIZE, RpcRequest
from fly.index.database import pack_log_key
from fly.index.market.trades import mark_changed
from fly.index.snapshot import IndexSnapshot


def resolve_senders(snapshot: IndexSnapshot) -> None:
    """All that are unknown, in round trips of their own."""
    while (senders := SenderLookup(snapshot)).requests:
        snapshot.index.rpc.request_batch(*senders.requests)
        senders.store_results()


class SenderLookup:
    """Send `requests`, then call `store_results`. Until then a sender counts as a router."""

    def __init__(self, snapshot: IndexSnapshot) -> None:
        self._snapshot, self._code_hashes = snapshot, dict[str, str]()
        # A lagging backend lacks a new contract, so an address without code is read again once it is confirmed.
        self._confirmed_key = pack_log_key(snapshot.confirmed_block + 1)
        query = "SELECT address FROM market_senders WHERE NOT is_final AND (is_wallet IS NULL OR first_key < ?) LIMIT ?"
        rows = snapshot.read(query, self._confirmed_key, methods.MAX_CODE_HASH_COUNT * BATCH_SIZE)
        batches = batched((to_hex(address) for (address,) in rows), methods.MAX_CODE_HASH_COUNT, strict=False)
        self.requests = [self._build_request(methods.get_code_hashes(batch)) for batch in batches]

    def store_results(self) -> bool:
        """True if a trade is now credited to another wallet."""
        if not self._code_hashes:
            return False
        changed_keys: dict[bytes, int] = {}
        with self._snapshot.write_transaction() as database:
            for address, code_hash in zip(map(from_hex, self._code_hashes), self._code_hashes.values(), strict=True):
                is_wallet = code_hash in methods.EMPTY_CODE_HASHES
                query = (
                    "SELECT address, first_key FROM market_senders WHERE address = ? AND coalesce(is_wallet, 0) != ?"
                )
                changed_keys.update(database.execute(query, (address, is_wallet)))
                update = (
                    "UPDATE market_senders SET is_wallet = ?1, is_final = NOT ?1 OR first_key < ?2 WHERE address = ?3"
                )
                database.execute(update, (is_wallet, self._confirmed_key, address))
            if changed_keys:
                senders = ",".join("?" * len(changed_keys))
                query = (
                    f"SELECT market, min(key) FROM market_trades NOT INDEXED WHERE key >= ? AND sender IN ({senders})"
                )
                parameters = (min(changed_keys.values()), *changed_keys)
                for market_id, key in database.execute(f"{query} GROUP BY market", parameters).fetchall():
                    mark_changed(database, market_id, key)
        return bool(changed_keys)

    def _build_request(self, request: RpcRequest) -> RpcRequest:
        return request._replace(parse=lambda response: self._code_hashes.update(request.parse(response)))
