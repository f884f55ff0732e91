"""The pair against which Fly first used each token. An untrusted factory could later name a second pool."""

from contextlib import suppress

from fly.core.bounded_cache import BoundedCache
from fly.core.errors import FlyError
from fly.trading.hot_wallet import HotWallet

_FIRST_PURCHASE = (
    "SELECT operation FROM transactions WHERE asset_out = ? AND +status = 'ok' "
    "AND kind IN ('buy', 'launch', 'adopt') ORDER BY +rowid LIMIT 1"
)


class PairStore:
    def __init__(self, wallet: HotWallet) -> None:
        self._wallet = wallet
        self._pairs: BoundedCache[str, str] = BoundedCache(2000)  # by token

    def find_pair(self, token: str) -> str | None:
        """None where the ledger has neither a strategy for `token` nor a purchase of it."""
        if self._pairs.get(token) is None and self._wallet.settings.key:
            with suppress(FlyError):  # a damaged ledger stops writes, not reads
                if self._wallet.ledger.database.exists() and (pair := self._load_pair(token)):
                    self._pairs.put(token, pair)
        return self._pairs.get(token)

    def save_pair(self, token: str, pair: str) -> None:
        """For a strategy, whose amounts and prices are in `pair` before it has made any trade."""
        with self._wallet.ledger.database.write_transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO meta VALUES (?, ?)", (f"pair:{token}", pair))

    def _load_pair(self, token: str) -> str | None:
        ledger = self._wallet.ledger
        with ledger.database.read_transaction() as connection:
            if saved := connection.execute("SELECT value FROM meta WHERE key = ?", (f"pair:{token}",)).fetchone():
                return str(saved[0])
            purchase = connection.execute(_FIRST_PURCHASE, (token,)).fetchone()
        operation = ledger.get_operation(purchase[0]) if purchase else None
        return operation.intent.pair if operation else None
