"""Turns candidates into events: the chain's state confirms each launch, and a receipt shows who traded."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fly.alerts.candidates import Candidate, IndexedTrade
from fly.alerts.events import Event, EventDetails, build_event
from fly.alerts.lookups import LaunchLookup, ReceiptLookup
from fly.alerts.selection import Selection
from fly.amounts import UNLISTED_DECIMALS, format_amount
from fly.evm.abi import from_hex, to_hex
from fly.evm.hashing import to_checksum_address
from fly.evm.methods import Receipt
from fly.evm.rpc import RpcRequest
from fly.index.database import pack_log_key
from fly.index.launches import Catalog, LaunchRow
from fly.launchpads.payers import list_payment_assets, resolve_payers
from fly.launchpads.trades import Trade
from fly.rules.intent import Launch

# For one scan. A backlog of more trades than this would take too long to attribute, so only wallets' are.
_MAX_LOOKUP_COUNT = 200


class Resolution(NamedTuple):
    events: list[Event]
    skipped_blocks: dict[str, int]  # by id
    first_pending_block: int | None  # of a candidate that a later scan must resolve
    is_truncated: bool  # by `_MAX_LOOKUP_COUNT`


class EventResolver:
    """For one scan, whose subscriptions share its requests."""

    def __init__(self, catalog: Catalog, launches: LaunchLookup, receipts: ReceiptLookup) -> None:
        self._catalog, self._snapshot = catalog, catalog.snapshot
        self._launch_lookup, self._receipt_lookup = launches, receipts
        self._rows: dict[bytes, LaunchRow] = {}  # by venue
        self._graduates: dict[bytes, LaunchRow] = {}  # by token
        self._receipts: dict[int, Receipt] = {}  # by key
        self._receipt_keys: set[int] = set()
        self._end_key = self._snapshot.end_key  # later candidates wait for the next scan

    def fetch_details(self, candidates: Iterable[Candidate], optional_requests: Sequence[RpcRequest]) -> None:
        """Of every subscription. Usually one round trip, which `optional_requests` share, and none without an event."""
        ordered, catalog = sorted(candidates, key=lambda each: each.key), self._catalog
        self._rows = catalog.find_rows_by_venue({each.venue for each in ordered if each.venue})
        if blocks := {each.token: each.block for each in ordered if not each.venue}:
            located = self._launch_lookup.locate_graduates(catalog, blocks)
            self._graduates = {from_hex(token): row for token, row in located.items()}
        is_backlog = len({each.key for each in ordered if each.trade}) > _MAX_LOOKUP_COUNT
        unloaded: dict[bytes, LaunchRow] = {}
        for candidate in ordered:
            if len(unloaded) + len(self._receipt_keys) >= _MAX_LOOKUP_COUNT:
                self._end_key = min(self._end_key, pack_log_key(candidate.block + 1))
            if candidate.key >= self._end_key:
                break
            if (row := self._get_row(candidate)) and not self._launch_lookup.get_summary(row):
                unloaded[row.venue] = row
            if candidate.trade and not (is_backlog and candidate.trade.is_token_selected):
                self._receipt_keys.add(candidate.key)
        requests = self._receipt_lookup.build_requests(self._snapshot, self._receipt_keys)
        if requests or unloaded:
            requests += optional_requests
        self._launch_lookup.load_summaries(catalog, unloaded.values(), *requests)
        self._receipts = self._receipt_lookup.collect_receipts(self._snapshot)

    def resolve_events(self, selection: Selection, candidates: Sequence[Candidate]) -> Resolution:
        """`candidates` are in chain order."""
        events, skipped_blocks, pending_blocks = list[Event](), dict[str, int](), list[int]()
        for candidate in candidates:
            row = self._get_row(candidate)
            summary = self._launch_lookup.get_summary(row) if row else None
            if not summary and self._launch_lookup.is_unverifiable(candidate.token):
                skipped_blocks[candidate.id] = candidate.block
            elif not (row and summary) or self._is_pending(candidate):
                pending_blocks.append(candidate.block)
            elif (details := self._build_details(selection, candidate, row, summary.state.launch)) is None:
                skipped_blocks[candidate.id] = candidate.block
            else:
                events.append(
                    build_event(self._snapshot, candidate.id, candidate.type, candidate.block, row, summary, details)
                )
        is_truncated = any(candidate.key >= self._end_key for candidate in candidates[-1:])
        return Resolution(events, skipped_blocks, min(pending_blocks, default=None), is_truncated)

    def _get_row(self, candidate: Candidate) -> LaunchRow | None:
        return self._rows.get(candidate.venue) if candidate.venue else self._graduates.get(candidate.token)

    def _is_pending(self, candidate: Candidate) -> bool:
        key = candidate.key
        lacks_receipt = key in self._receipt_keys and key not in self._receipts
        return key >= self._end_key or (lacks_receipt and not self._receipt_lookup.is_unavailable(key))

    def _build_details(
        self, selection: Selection, candidate: Candidate, row: LaunchRow, launch: Launch
    ) -> EventDetails | None:
        """None where the receipt shows that the trade is not one that `selection` follows."""
        if not (indexed := candidate.trade):
            return {"creator": to_checksum_address(to_hex(row.creator))} if candidate.type == "launch" else {}
        trade = self._find_receipt_trade(candidate, row, launch)
        transaction: EventDetails = {"tx_hash": trade.tx_hash} if trade else {}
        if candidate.type == "creator_sell":
            creator, tokens = to_hex(row.creator), indexed.creator_tokens
            if trade and not indexed.is_routed:
                tokens = indexed.tokens if trade.trader == creator else 0
            return {**_serialize_trade(indexed, creator, tokens, launch), **transaction} if tokens else None
        if trade is None:
            return _serialize_trade(indexed, None, indexed.tokens, launch)
        if indexed.is_buy and trade.is_gift:
            recipient: EventDetails = {"recipient": to_checksum_address(trade.trader)}
            details = _serialize_trade(indexed, trade.payer, indexed.tokens, launch)
            return {**details, **recipient, **transaction} if indexed.is_token_selected else None
        if indexed.is_token_selected or trade.trader in selection.wallets:
            return {**_serialize_trade(indexed, trade.trader, indexed.tokens, launch), **transaction}
        return None

    def _find_receipt_trade(self, candidate: Candidate, row: LaunchRow, launch: Launch) -> Trade | None:
        if not (receipt := self._receipts.get(candidate.key)):
            return None
        index = self._snapshot.index
        activity = index.events.by_launchpad[launch.launchpad].decode_receipt(launch, receipt.logs, row.position)
        trades = resolve_payers(activity, receipt, list_payment_assets(index.deployment, launch))
        return next((each for each in trades if pack_log_key(each.block, each.log_index) == candidate.key), None)


def _serialize_trade(trade: IndexedTrade, wallet: str | None, tokens: int, launch: Launch) -> EventDetails:
    """`tokens` is less than the trade's where a router sold for several wallets."""
    return {
        "side": "buy" if trade.is_buy else "sell",
        "wallet": wallet and to_checksum_address(wallet),
        "amount": launch.pair.format(trade.amount * tokens // trade.tokens if trade.tokens else trade.amount),
        "tokens": format_amount(tokens, UNLISTED_DECIMALS),
    }
