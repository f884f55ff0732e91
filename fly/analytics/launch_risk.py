"""The facts from which the user assesses a launch: figures, never a verdict."""

from collections.abc import Collection
from typing import NamedTuple

from fly.amounts import BPS, AmountSpec, Asset
from fly.analytics.coverage import Coverage, compute_coverage
from fly.analytics.downside import Downside, SaleModel
from fly.analytics.earlier_launches import (
    MAX_COUNTED_LAUNCHES,
    MAX_LISTED_LAUNCHES,
    EarlierLaunches,
    EarlierLaunchLoader,
)
from fly.analytics.holders import (
    TOP_WALLET_COUNT,
    Holders,
    Traders,
    assign_reserved_roles,
    fetch_early_buyers,
    fetch_traders,
    read_holders,
)
from fly.analytics.launch_rows import require_known_venue
from fly.analytics.summaries import LaunchSummary, LaunchSummaryLoader
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm import methods
from fly.evm.batch import CallBatch, Deferred
from fly.evm.bulk_calls import is_call_failure
from fly.evm.erc20 import TOTAL_SUPPLY
from fly.evm.rpc import RpcRequest
from fly.index.backfill import get_first_common_block
from fly.index.block_times import BlockClock, BlockTime
from fly.index.database import pack_log_key, unpack_log_key
from fly.index.history.aggregates import BuyerGroup
from fly.index.history.fill import TokenHistory
from fly.index.history.locks import FillLocks
from fly.index.launches import Catalog, LaunchRow
from fly.index.snapshot import Index, IndexSnapshot
from fly.launchpads.types import FeeRates, LaunchState
from fly.rules.decoders.universal_router import compute_pool_id
from fly.rules.intent import Launch
from fly.trading.account import Account
from fly.trading.plans import PLACEHOLDER_WALLET
from fly.trading.quoter import Order, Quote, Quoter
from fly.trading.restrictions import Restrictions
from fly.uniswap.routing import V4_LIQUIDITY

_SAMPLE_BUY_DIVISOR = 400  # the round trip buys with the opening market cap divided by this


class NameCollisions(NamedTuple):
    earlier_count: int
    later_count: int
    oldest: list[LaunchRow]
    coverage: Coverage


class RoundTrip(NamedTuple):
    """In the pair asset, without gas."""

    paid: int
    returned: int


class RiskReport(NamedTuple):
    id: str
    summary: LaunchSummary
    holders: Holders
    traders: Traders
    downside: Downside
    early_buyers: BuyerGroup | None  # None unless `coverage` is complete
    same_block_buyers: BuyerGroup | None  # likewise
    earlier_launches: EarlierLaunches
    fee_rates: FeeRates
    snipe_window_seconds: int
    name_collisions: NameCollisions
    round_trip: RoundTrip | FlyError
    coverage: Coverage


class _ChainReads(NamedTuple):
    """What an inspection reads from the contracts, in one round trip."""

    state: LaunchState
    loader: LaunchSummaryLoader
    fee_rates: FeeRates
    snipe_window_seconds: int
    round_trip: RoundTrip | FlyError
    earlier_launches: EarlierLaunches
    vault: str | None
    liquidity: int | None
    supply: int  # less what has been burnt since the launch
    balances: dict[str, int]  # of those addresses whose calls succeeded
    is_after_head: bool  # the chain had blocks that the query does not cover


class LaunchRiskService:
    def __init__(self, chain: ChainClient, index: Index, locks: FillLocks, quoter: Quoter, account: Account) -> None:
        self._chain = chain
        self._index = index
        self._locks = locks
        self._launchpads = index.launchpads
        self._quoter = quoter
        self._account = account

    def inspect_launch(self, launch: Launch) -> RiskReport:
        return self._index.run_query(lambda snapshot: self._build_report(snapshot, launch))

    def _build_report(self, snapshot: IndexSnapshot, launch: Launch) -> RiskReport:
        """A warm call takes three round trips: the head, the newest logs and the contracts' state."""
        catalog = Catalog(snapshot)
        with self._locks.lock_token(launch.token):
            row, launch = self._locate_launch(catalog, launch)
        history, earlier_loader = TokenHistory(snapshot, self._locks, launch, row), EarlierLaunchLoader(catalog, row)
        history.fetch_tail(earlier_loader.fetch_logs)
        history.fill_from(row.block)

        reserved = self._index.events.by_launchpad[launch.launchpad].get_reserved_holders(launch)
        roles = assign_reserved_roles(self._chain.deployment, launch, reserved, None)
        with history.read_store() as store:  # one more, since the vault's address has not been read yet
            wallets = {launch.creator, *store.aggregates.list_top_wallets("balance", TOP_WALLET_COUNT + 1, roles)}
        reads = self._fetch_chain_reads(snapshot, launch, row, earlier_loader, {*wallets, *reserved.values()})
        state, roles = reads.state, assign_reserved_roles(self._chain.deployment, launch, reserved, reads.vault)
        require_known_venue(state, row)

        with history.read_store() as store:
            coverage = compute_coverage(snapshot, store.range.first_block, row.block, store.range.last_block)
            holders = read_holders(store.aggregates, launch.creator, roles, reads.balances)
            bundles = store.aggregates.read_bundles()
            # Every trade after the head changes the venue's balance.
            checked = reads.balances.keys() & wallets if reads.is_after_head else reads.balances.keys()
            has_mismatch = any(store.aggregates.read_wallet(each).balance != reads.balances[each] for each in checked)
        if coverage.is_complete and has_mismatch:
            history.report_mismatch()
        if reads.vault:  # it may also have another role
            holders.reserved_balances.setdefault("vault", 0)

        with self._locks.lock_token(launch.token):
            launched_at = state.launched_at or _fetch_block_time(snapshot, row.block)
            early_buyers = fetch_early_buyers(snapshot, history, launched_at) if coverage.is_complete else None
            traders = fetch_traders(snapshot, history, launch.creator, roles)
            name_collisions = _find_name_collisions(catalog, row)
        return RiskReport(
            id=row.id,
            summary=reads.loader.build_summary(state, row.name, row.symbol, BlockTime(launched_at)),
            holders=holders,
            traders=traders,
            downside=SaleModel(self._launchpads, state, reads.liquidity).compute_downside(
                reads.supply, holders, early_buyers
            ),
            early_buyers=early_buyers,
            same_block_buyers=bundles if coverage.is_complete else None,
            earlier_launches=reads.earlier_launches,
            fee_rates=reads.fee_rates,
            snipe_window_seconds=reads.snipe_window_seconds,
            name_collisions=name_collisions,
            round_trip=reads.round_trip,
            coverage=coverage,
        )

    def _locate_launch(self, catalog: Catalog, launch: Launch) -> tuple[LaunchRow, Launch]:
        """The row has its names. A launch that cannot be decoded is refused before its first fill."""
        row = catalog.locate_launch(launch)
        if row.has_names and TokenHistory(catalog.snapshot, self._locks, launch, row).is_stored():
            return row, launch
        state = self._launchpads.request_state(batch := self._chain.create_batch(), launch)
        (row,) = catalog.load_names([row], batch.build_request())
        require_known_venue(state.get_result(), row)
        return row, state.get_result().launch

    def _fetch_chain_reads(
        self,
        snapshot: IndexSnapshot,
        launch: Launch,
        row: LaunchRow,
        earlier_loader: EarlierLaunchLoader,
        addresses: Collection[str],
    ) -> _ChainReads:
        loader = LaunchSummaryLoader(self._chain, self._launchpads)
        batch, adapter = loader.batch, self._launchpads.get_adapter(launch.launchpad)
        state = loader.request_state(launch)
        fee_rates = self._launchpads.request_fee_rates(batch, launch, state, PLACEHOLDER_WALLET)
        snipe_window, vault = adapter.request_snipe_window(batch, launch), adapter.logs.request_vault(batch)
        state_view = self._chain.deployment.contracts["state_view"]
        liquidity = batch.add_call(state_view, V4_LIQUIDITY, compute_pool_id(launch.pool))
        round_trip = self._request_round_trip(quote_batch := self._chain.create_batch(), launch, int(row.opening_value))
        supply = (token_batch := self._chain.create_batch()).add_call(launch.token, TOTAL_SUPPLY)
        balances = {address: token_batch.request_balance(launch.token, address) for address in addresses}
        latest_blocks, block_request = list[methods.Block](), methods.get_block()
        earlier_launches = earlier_loader.fetch_launches(
            loader,
            quote_batch.build_request(),
            token_batch.build_request(is_ignored=is_call_failure),
            RpcRequest(*block_request[:2], lambda result: latest_blocks.append(block_request.parse(result))),
        )
        return _ChainReads(
            state=state.get_result(),
            loader=loader,
            fee_rates=fee_rates.get_result(),
            snipe_window_seconds=snipe_window.get_result(),
            round_trip=round_trip.get_result(),
            earlier_launches=earlier_launches,
            vault=vault.value,
            liquidity=liquidity.value,
            supply=supply.value or state.get_result().supply,
            balances={address: call.value for address, call in balances.items() if call.value is not None},
            is_after_head=latest_blocks[-1].number > snapshot.head.number,
        )

    def _request_round_trip(
        self, batch: CallBatch, launch: Launch, opening_value: int
    ) -> Deferred[RoundTrip | FlyError]:
        """A small buy, and the sale of its output at the state that the buy leaves."""
        amount_spec = AmountSpec(max(1, opening_value // _SAMPLE_BUY_DIVISOR))
        order = Order(launch.pair, Asset(launch.token), amount_spec, PLACEHOLDER_WALLET, PLACEHOLDER_WALLET, launch)
        deferred_quote, owner = self._quoter.request_quote(batch, order), self._account.owner_address
        owner_restrictions = Restrictions(batch, (), [(launch.pair, owner)] if owner else ())

        def get_round_trip() -> RoundTrip | FlyError:
            try:
                buy = deferred_quote.get_result()
                restriction = buy.restriction or owner_restrictions.find_error(())
                return restriction or RoundTrip(buy.amount_in, self._compute_sale_output(buy))
            except FlyError as error:
                return error

        return Deferred(get_round_trip)

    def _compute_sale_output(self, buy: Quote) -> int:
        assert buy.state and buy.fee_rates
        if buy.fill:
            state = self._launchpads.get_curve_market(buy.state.launch).apply_fill("buy", buy.fill, buy.state)
            return (
                self._launchpads.get_curve_market(state.launch)
                .quote_trade("sell", buy.fill.received, state, buy.fee_rates)
                .received
            )
        # A quoter reverts its swap, so the sale is computed for constant liquidity.
        fee_bps = buy.fee_rates.pool_fee_bps + buy.fee_rates.creator_tax_bps
        if self._index.events.by_launchpad[buy.state.launch.launchpad].charges_buy_input:
            # Every token goes back, so the pool returns what it received.
            return buy.amount_in * max(0, BPS - fee_bps - buy.fee_rates.snipe_tax_bps) * (BPS - fee_bps) // BPS**2
        return buy.amount_in * (BPS - fee_bps) ** 2 // (BPS**2 - fee_bps * buy.impact_bps)


def _fetch_block_time(snapshot: IndexSnapshot, block: int) -> int:
    earliest, latest = BlockClock(snapshot).get_bounds(block)
    if earliest != latest:
        snapshot.fetch_blocks([block])
    return BlockClock(snapshot).estimate_time(block)


def _find_name_collisions(catalog: Catalog, row: LaunchRow) -> NameCollisions:
    snapshot = catalog.snapshot
    first_block = get_first_common_block(snapshot, catalog.build_lifecycle_ranges())
    first_named_block = unpack_log_key(catalog.backfill_names(pack_log_key(first_block), snapshot.end_key))[0]
    collisions = catalog.find_name_collisions(row, MAX_COUNTED_LAUNCHES)
    earlier_count = sum(other.key < row.key for other in collisions)
    coverage = compute_coverage(snapshot, first_named_block, snapshot.start_block)
    return NameCollisions(earlier_count, len(collisions) - earlier_count, collisions[:MAX_LISTED_LAUNCHES], coverage)
