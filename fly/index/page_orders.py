"""The order in which a list was first shown, so that its later pages keep it while prices move."""

from collections.abc import Sequence
from hashlib import blake2b

from fly.index.eviction import track_stream
from fly.index.snapshot import IndexSnapshot

_RETAINED_COUNT = 32


def compute_order_id(tokens: Sequence[str]) -> int:
    return int.from_bytes(blake2b(" ".join(tokens).encode(), digest_size=5).digest())


def store_order(snapshot: IndexSnapshot, tokens: Sequence[str]) -> None:
    """Its id serves as a stream, so the index's size limit can evict it."""
    with snapshot.write_transaction() as database:
        database.execute("REPLACE INTO page_orders VALUES (?, ?)", (compute_order_id(tokens), " ".join(tokens)))
        track_stream(database, compute_order_id(tokens))
        older = f"SELECT rowid FROM page_orders ORDER BY rowid DESC LIMIT -1 OFFSET {_RETAINED_COUNT}"
        database.execute(f"DELETE FROM page_orders WHERE rowid IN ({older})")


def find_order(snapshot: IndexSnapshot, order_id: int) -> list[str] | None:
    rows = snapshot.read("SELECT tokens FROM page_orders WHERE stream = ?", order_id)
    return rows[0][0].split() if rows else None
