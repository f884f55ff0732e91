"""A strategy decides from `MarketData` alone, with no ledger, node or clock, so any market can drive it."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

from fly.amounts import Asset
from fly.evm.batch import Deferred
from fly.rules.intent import Launch
from fly.rules.policy import UNLIMITED
from fly.trading.positions import Position
from fly.trading.quoter import Order, Quote

# A strategy's state. It is stored as JSON, so its keys are frozen.
type Progress = Mapping[str, Any]


class Leg(NamedTuple):
    order: Order
    reason: str  # for the event log
    min_rate: Fraction = Fraction(0)  # base units out for each one in, which the on-chain minimum enforces
    is_urgent: bool = False  # takes all the slippage that the limits allow
    rule: str = ""  # a stable key, which `apply_fill` receives


class Decision(NamedTuple):
    progress: Progress
    leg: Leg | None = None
    final_state: str = ""  # done or expired
    note: str = ""  # for the event log
    blocking_reason: str = ""  # why it could not trade if it had to
    closing_sale: Order | None = None  # what an exit would send if a stop triggered now


class LegFill(NamedTuple):
    rule: str
    amount_in: int
    amount_out: int
    timestamp: int  # the chain's


class SaleLimit(NamedTuple):
    """What the limits allow an exit to sell of one token."""

    max_amount: int = UNLIMITED  # in one leg; a larger sale goes in parts
    blocking_reason: str = ""  # why the whole amount could not be sold


class AssetCatalog(Protocol):
    def is_listed(self, address: str) -> bool: ...
    def get_asset(self, address: str) -> Asset: ...
    def get_launch(self, token: str) -> Launch: ...


class PositionData(Protocol):
    """The part of a snapshot that an exit reads."""

    assets: AssetCatalog
    timestamp: int  # the chain's
    is_settled: bool  # balances include every transaction that was sent
    is_position_settled: bool  # positions include every transaction that was sent

    def build_order(self, token: str, side: str, amount: int) -> Order: ...
    def request_quote(self, token: str, side: str, amount: int) -> Deferred[Quote]:
        """What this trade would return after fees, tax and impact. Raises FlyError instead of returning zero."""

    def request_balance(self, asset: str, wallet: str | None = None) -> Deferred[int]: ...
    def request_sale_limit(self, token: str, amount: Deferred[int]) -> Deferred[SaleLimit]: ...
    def get_position(self, token: str) -> Position: ...
    def get_fill_shares(self, token: str) -> dict[int, int]:
        """By the nonce of each buy that has an exit of its own: the tokens that remain of it."""

    def has_unbooked_leg(self, token: str) -> bool: ...


class MarketData(PositionData, Protocol):
    """One snapshot. Its attributes and deferred results are valid once it has been fetched."""

    is_quiet: bool  # as `is_settled`, except for the transactions that were dropped and will not be resent

    def get_latest_time(self) -> float:
        """The later of the chain's time and the local clock."""

    def build_swap_order(self, asset_in: str, asset_out: str, amount: int) -> Order: ...
    def request_spot_price(self, asset: str, unit: str) -> Deferred[Fraction]:
        """Base units of `unit` for one of `asset`; zero where there is no price."""

    def get_gas_reserve(self) -> int:
        """The part of the ETH balance that no strategy may trade."""


class Strategy(Protocol):
    def describe_terms(self, assets: AssetCatalog) -> str: ...
    def list_id_fields(self, assets: AssetCatalog) -> list[str]:
        """For the prepared id: the terms, besides the totals, that change what can be lost."""

    def get_remaining_spend(self, assets: AssetCatalog, progress: Progress) -> dict[Asset, int]:
        """Empty once it has finished."""

    def request_decision(self, market: MarketData, progress: Progress) -> Deferred[Decision]:
        """The result raises FlyError where there is no price."""

    def apply_fill(self, progress: Progress, fill: LegFill) -> Progress: ...
