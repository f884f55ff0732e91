"""The fields that positions and wallet reports share."""

from collections.abc import Callable, Mapping
from typing import TypedDict

from fly.amounts import Asset
from fly.analytics.portfolio import Portfolio
from fly.analytics.positions import Totals
from fly.evm.hashing import to_checksum_address
from fly.index.wallet_events import MAX_EVENT_COUNT
from fly.tools.results.summary import compute_percent

# A launchpad may allow any pair, and a result's size is limited.
_MAX_PAIR_COUNT = 6
_MAX_UNREADABLE_TOKENS = 5
_UNREADABLE_HINT = (
    "The totals leave out the tokens in unreadable_count: FLY_DEPLOYMENT lacks their launchpad, "
    "or Fly cannot verify their pool. fly_balances gives their balances."
)


class ExcludedAmounts(TypedDict, total=False):
    """What the profit leaves out."""

    unknown_cost_proceeds: str
    unknown_cost_value: str
    moved_out_cost: str
    no_exit_cost: str


class ProgressFields(TypedDict, total=False):
    omitted_pair_count: int
    pending_count: int
    unreadable_count: int
    unreadable_tokens: list[str]
    hint: str


def serialize_totals[T](totals: Mapping[Asset, Totals], serialize: Callable[[Totals, Asset], T]) -> dict[str, T]:
    """By label. ETH and the other listed assets come first."""
    pairs = sorted(totals, key=lambda pair: (not pair.symbol, pair.symbol not in ("ETH", "USDG"), pair.label))
    return {pair.label: serialize(totals[pair], pair) for pair in pairs[:_MAX_PAIR_COUNT]}


def serialize_excluded(totals: Totals, pair: Asset) -> ExcludedAmounts:
    amounts: ExcludedAmounts = {}
    if totals.unknown_cost_proceeds:
        amounts["unknown_cost_proceeds"] = pair.format(totals.unknown_cost_proceeds)
    if totals.unknown_cost_value:
        amounts["unknown_cost_value"] = pair.format(totals.unknown_cost_value)
    if totals.moved_out_cost:
        amounts["moved_out_cost"] = pair.format(totals.moved_out_cost)
    if totals.no_exit_cost:
        amounts["no_exit_cost"] = pair.format(totals.no_exit_cost)
    return amounts


def compute_return_pct(totals: Totals) -> float | None:
    """Realised and unrealised profit, over the cost of the tokens that they concern."""
    cost = totals.sold_cost + totals.cost - totals.no_exit_cost
    return compute_percent(totals.realised + totals.unrealised, cost) if cost else None


def serialize_progress(
    portfolio: Portfolio, requested_block: int, pair_count: int, older_tokens_hint: str
) -> ProgressFields:
    """What the totals lack, and what to do about it."""
    fields, hints = ProgressFields(), []
    if pair_count > _MAX_PAIR_COUNT:
        fields["omitted_pair_count"] = pair_count - _MAX_PAIR_COUNT
    if portfolio.is_truncated:
        hints.append(f"Only the wallet's latest {MAX_EVENT_COUNT:,} events in each direction are read.")
    elif portfolio.first_block > requested_block:
        hints.append("The window's earlier blocks have not been read yet.")
    if portfolio.pending_count:
        fields["pending_count"] = portfolio.pending_count
        hints.append("The totals leave out the tokens in pending_count, whose history has not been read yet.")
    if portfolio.pending_count or (hints and not portfolio.is_truncated):
        hints.append("Repeat the call, without a cursor, to continue.")
    if portfolio.may_lack_older_tokens and not hints:
        hints.append(f"{older_tokens_hint} To find it, pass a longer window, such as 30d or all.")
    if tokens := portfolio.unreadable_tokens:
        fields["unreadable_count"] = len(tokens)
        fields["unreadable_tokens"] = list(map(to_checksum_address, tokens[:_MAX_UNREADABLE_TOKENS]))
        hints.append(_UNREADABLE_HINT)
    return fields | {"hint": " ".join(hints)} if hints else fields
