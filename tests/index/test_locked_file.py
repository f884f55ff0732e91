"""An index file that another instance keeps locked."""

import sqlite3
import time
from contextlib import closing

import pytest

from fly.index.database import IndexDatabase


def test_the_file_is_used_again_after_a_fallback_to_memory(tmp_path, monkeypatch):
    database, query = IndexDatabase(str(tmp_path), "chain", "fingerprint"), "SELECT block FROM market_rates"
    with database.write_transaction() as connection, closing(sqlite3.connect(database.path, timeout=0)) as other:
        connection.execute("INSERT INTO market_rates VALUES (1, '{}')")
        with pytest.raises(sqlite3.OperationalError) as busy:
            other.execute("BEGIN IMMEDIATE")
    database.recover_from_error(busy.value, use_memory=True)
    database.close_if_replaced()
    assert database.read(query) == []
    later = time.monotonic() + 31
    monkeypatch.setattr(time, "monotonic", lambda: later)
    database.close_if_replaced()
    assert database.read(query) == [(1,)]
    database.recover_from_error(busy.value, use_memory=False)  # closes the connection
