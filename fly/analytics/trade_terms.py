"""The terms that price a launch's trades. They are fixed at launch, so the index stores them."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from fly.evm.batch import CallBatch, Deferred
from fly.index.launches import LaunchRow
from fly.index.snapshot import IndexSnapshot
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import LaunchState
from fly.rules.intent import Launch


class TradeTerms(NamedTuple):
    curve_fee_bps: int
    pool_fee_bps: int
    reserved_tokens: int  # of the curve
    snipe_taxes: list[int | None]  # as `Launchpad.request_snipe_taxes` returns them


def request_trade_terms(
    launchpads: LaunchpadRegistry, batch: CallBatch, launch: Launch, state: Deferred[LaunchState]
) -> Deferred[TradeTerms]:
    fee_rates = launchpads.request_fee_rates(batch, launch, state, None)
    snipe_taxes = launchpads.get_adapter(launch.launchpad).request_snipe_taxes(batch, launch)

    def build_terms(state: LaunchState) -> TradeTerms:
        rates, reserved_tokens = fee_rates.get_result(), state.curve.reserved_tokens if state.curve else 0
        return TradeTerms(rates.curve_fee_bps, rates.pool_fee_bps, reserved_tokens, snipe_taxes.get_result())

    return state.map(build_terms)


def list_rows_without_terms(snapshot: IndexSnapshot, rows: Sequence[LaunchRow]) -> list[LaunchRow]:
    query = f"SELECT venue FROM markets WHERE venue IN ({','.join('?' * len(rows))}) AND trade_terms NOT NULL"
    stored = {venue for (venue,) in snapshot.read(query, *(row.venue for row in rows))}
    return [row for row in rows if row.venue not in stored]


def store_trade_terms(snapshot: IndexSnapshot, terms: Mapping[LaunchRow, TradeTerms]) -> None:
    if terms:
        with snapshot.write_transaction() as database:
            rows = [(json.dumps(each), row.venue) for row, each in terms.items()]
            database.executemany("UPDATE markets SET trade_terms = ? WHERE venue = ?", rows)


@lru_cache(maxsize=64)  # most launches have the same terms
def parse_trade_terms(text: str) -> TradeTerms:
    return TradeTerms._make(json.loads(text))
