"""The paper wallet's token histories, from its ledger. Positions and reports derive from them as from real ones."""

from collections import defaultdict
from collections.abc import Collection

from fly.analytics.portfolio import Holding, Portfolio, PortfolioService, compute_sort_key, select_valued
from fly.analytics.valuation import Valuer
from fly.analytics.wallet_history import TokenHistory, WalletTransaction
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm.abi import from_hex
from fly.index.database import LOG_INDEX_BITS, pack_log_key
from fly.index.launches import Catalog
from fly.index.snapshot import IndexSnapshot
from fly.index.wallet_events import WalletEvent, WalletTrade
from fly.paper.store import PaperStore
from fly.rules.intent import Launch
from fly.settings.paper import PAPER_WALLET
from fly.wallet.key import PAPER_PREFIX

_MOVEMENTS = (
    "SELECT hash, kind, nonce, block, block_time, asset_in, amount_in, asset_out, amount_out FROM transactions "
    "WHERE status = 'ok' AND (kind IN ('sell', 'transfer') OR (kind = 'buy' AND opens_position)) ORDER BY nonce"
)


class PaperPortfolioService(PortfolioService):
    def __init__(self, chain: ChainClient, valuer: Valuer, store: PaperStore) -> None:
        super().__init__(chain, valuer)
        self._store = store

    def fetch_portfolio(
        self, snapshot: IndexSnapshot, holder: str, first_block: int, bought_tokens: Collection[str]
    ) -> Portfolio:
        if holder != PAPER_WALLET:
            return super().fetch_portfolio(snapshot, holder, first_block, bought_tokens)
        transactions = self._load_transactions() if self._store.database.exists() else {}
        launches = _fetch_launches(snapshot, transactions)
        rows = Catalog(snapshot).locate_tokens({token: launch.launchpad for token, launch in launches.items()})
        histories = {
            token: TokenHistory(row, launches[token], transactions[token], True) for token, row in rows.items()
        }
        state = self._store.load_state()
        balances = {token: state.get_balance(token) for token in histories}
        valuations = self._fetch_valuations(snapshot, holder, select_valued(histories.values(), balances), balances)
        holdings = [Holding(history, balances[token], valuations.get(token)) for token, history in histories.items()]
        unreadable = [token for token in transactions if token not in histories]
        return Portfolio(
            holdings=sorted(holdings, key=compute_sort_key, reverse=True),
            dust_count=0,
            pending_count=sum(each.is_pending for each in holdings),
            unreadable_tokens=unreadable + [each.history.launch.token for each in holdings if each.is_unreadable],
            first_block=min(first_block, snapshot.start_block),
            is_truncated=False,
            may_lack_older_tokens=False,
        )

    def _load_transactions(self) -> dict[str, list[WalletTransaction]]:
        """By token, the oldest first. The nonce stands for the log index, so that each has a key of its own."""
        by_token: defaultdict[str, list[WalletTransaction]] = defaultdict(list)
        with self._store.database.read_transaction() as connection:
            pair_amounts = self._store.load_pair_amounts()
            for tx_hash, kind, nonce, block, timestamp, *sides in connection.execute(_MOVEMENTS).fetchall():
                asset_in, amount_in, asset_out, amount_out = sides
                is_buy, log_index = kind == "buy", nonce % (1 << LOG_INDEX_BITS)
                token, change = (asset_out, int(amount_out)) if is_buy else (asset_in, -int(amount_in))
                if is_buy or token in by_token:
                    amount = pair_amounts.get(tx_hash, int(amount_in if is_buy else amount_out))
                    trades = [] if kind == "transfer" else [WalletTrade(log_index, change, amount)]
                    key, hash_bytes = pack_log_key(block, log_index), from_hex(tx_hash.removeprefix(PAPER_PREFIX))
                    event = WalletEvent(key, 0, hash_bytes, b"", timestamp, change, None, trades)
                    by_token[token].append(WalletTransaction(event, change, trades))
        return by_token


def _fetch_launches(snapshot: IndexSnapshot, tokens: Collection[str]) -> dict[str, Launch]:
    """Omits a token that no factory of the deployment records."""
    launches = {}
    for token, record in snapshot.index.launchpads.fetch_launches(tokens).items():
        try:
            launches[token] = record.get_result()
        except FlyError as error:
            if error.code != "unknown_launch":
                raise
    return launches
