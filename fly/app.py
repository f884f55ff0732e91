"""Builds each service on first use, from its dependencies. Only the tools and the commands receive an `App`."""

from functools import partial

from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.core.shared_property import shared_property
from fly.launchpads.registry import LaunchpadRegistry
from fly.settings import Settings
from fly.settings.watcher import SettingsWatcher
from fly.trading.arguments import ArgumentResolver
from fly.trading.hot_wallet import HotWallet
from fly.trading.pair_store import PairStore
from fly.trading.quoter import Quoter
lazy from fly.alerts.database import EventDatabase
lazy from fly.alerts.feed import EventFeed
lazy from fly.alerts.journal import Journal
lazy from fly.alerts.notifier import AlertNotifier
lazy from fly.alerts.runner import AlertRunner
lazy from fly.alerts.scanner import Scanner
lazy from fly.alerts.service import AlertService
lazy from fly.analytics.balances import BalanceService
lazy from fly.analytics.candles import PriceHistoryService
lazy from fly.analytics.launch_details import LaunchDetailsService
lazy from fly.analytics.launch_risk import LaunchRiskService
lazy from fly.analytics.market_stats import MarketStatsService
lazy from fly.analytics.portfolio import PortfolioService
lazy from fly.analytics.positions import PositionService
lazy from fly.analytics.prefetch import Prefetcher
lazy from fly.analytics.search import SearchService
lazy from fly.analytics.valuation import Valuer
lazy from fly.analytics.wallet_report import WalletReportService
lazy from fly.backtest.service import BacktestService
lazy from fly.detached import PAPER_EXITS
lazy from fly.execution.approval import ApprovalService
lazy from fly.execution.executor import Executor
lazy from fly.execution.external import ExternalSender
lazy from fly.execution.external_planner import ExternalPlanner
lazy from fly.execution.idempotency import OperationLog
lazy from fly.execution.metadata import MetadataPublisher
lazy from fly.execution.prepared_store import PreparedStore
lazy from fly.execution.sender import PlanSender
lazy from fly.execution.tracker import Tracker
lazy from fly.index.background import BackgroundFill
lazy from fly.index.history.locks import FillLocks
lazy from fly.index.snapshot import Index
lazy from fly.metadata.client import MetadataClient
lazy from fly.notifications.outbox import Outbox
lazy from fly.notifications.webhook import Webhook
lazy from fly.paper.chain import PaperChainClient
lazy from fly.paper.executor import PaperExecutor, PaperTracker
lazy from fly.paper.planning import PaperAccount, PaperSimulator
lazy from fly.paper.portfolio import PaperPortfolioService
lazy from fly.paper.quoter import PaperQuoter
lazy from fly.paper.real_exits import RealExitCheck
lazy from fly.paper.store import PaperStore
lazy from fly.strategies.activation import StrategyActivator
lazy from fly.strategies.advance_approvals import AdvanceApprovals
lazy from fly.strategies.alerts import UnsavedErrors
lazy from fly.strategies.attached_exit import AttachedExitService
lazy from fly.strategies.background import BackgroundLauncher
lazy from fly.strategies.bookkeeping import LegBookkeeper
lazy from fly.strategies.builder import StrategyBuilder
lazy from fly.strategies.evaluator import StrategyEvaluator
lazy from fly.strategies.event_log import EventLog
lazy from fly.strategies.exit_monitor import ExitMonitor
lazy from fly.strategies.exit_runner import ExitRunner
lazy from fly.strategies.ledger_sync import LedgerSync
lazy from fly.strategies.legs import LegSender
lazy from fly.strategies.liquidation.activation import Liquidator
lazy from fly.strategies.market_data import LiveMarket
lazy from fly.strategies.order_runner import OrderRunner
lazy from fly.strategies.own_wallet import OwnWalletService
lazy from fly.strategies.preflight import StrategyPreflight
lazy from fly.strategies.protection import ProtectionService
lazy from fly.strategies.scheduler import Scheduler
lazy from fly.strategies.service import StrategyService
lazy from fly.trading.account import Account
lazy from fly.trading.claim import ClaimPlanner
lazy from fly.trading.direct_account import DirectAccount
lazy from fly.trading.launch import LaunchPlanner
lazy from fly.trading.planner import Planner
lazy from fly.trading.session_account import SessionAccount
lazy from fly.trading.shares import ShareResolver
lazy from fly.trading.simulator import DraftSimulator
lazy from fly.trading.swap import OrderPlanner
lazy from fly.trading.transfer import TransferPlanner


class App:
    def __init__(self, chain: ChainClient, wallet: HotWallet) -> None:
        self.chain = chain
        self.wallet = wallet
        self.deployment = chain.deployment
        self.pair_store = PairStore(wallet)
        self.launchpads = LaunchpadRegistry(chain, self.pair_store.find_pair)
        self.quoter = self._create_quoter()
        self.resolver = ArgumentResolver(self.deployment, self.launchpads)
        self.unsaved_errors: UnsavedErrors = {}
        self.starts_background = False  # set by the server and the commands before any call, never by the Python API

    @staticmethod
    def from_settings(settings: Settings, caller: str = "program", exits_only: bool = False) -> App:
        chain = ChainClient.connect(settings.deployment, settings.rpc_urls, settings.logs_rpc_urls, settings.state_dir)
        return (PaperApp if settings.is_paper else App)(chain, HotWallet(SettingsWatcher(settings), caller, exits_only))

    @property
    def settings(self) -> Settings:
        return self.wallet.settings

    def _create_quoter(self) -> Quoter:
        return Quoter(self.chain, self.launchpads, self.wallet.policy.block)

    # Browsing

    @shared_property
    def index(self) -> Index:
        return Index(self.chain, self.launchpads, self.settings.state_dir, self.settings.index_max_mb * 10**6)

    @shared_property
    def search(self) -> SearchService:
        return SearchService(self.chain, self.index, self.resolver, self.prefetcher)

    @shared_property
    def market_stats(self) -> MarketStatsService:
        return MarketStatsService(self.chain, self.index, self.prefetcher)

    @shared_property
    def backtests(self) -> BacktestService:
        return BacktestService(self.chain, self.index, self.prefetcher)

    @shared_property
    def prefetcher(self) -> Prefetcher:
        return Prefetcher(self.chain, BackgroundFill(self.index, self.starts_background))

    @shared_property
    def launch_details(self) -> LaunchDetailsService:
        return LaunchDetailsService(self.chain, self.index, self.metadata_client)

    @shared_property
    def fill_locks(self) -> FillLocks:
        return FillLocks()

    @shared_property
    def launch_risk(self) -> LaunchRiskService:
        return LaunchRiskService(self.chain, self.index, self.fill_locks, self.quoter, self.account)

    @shared_property
    def price_history(self) -> PriceHistoryService:
        return PriceHistoryService(self.chain, self.index, self.fill_locks)

    @shared_property
    def balances(self) -> BalanceService:
        return BalanceService(self.chain, self.wallet, self.account)

    @shared_property
    def portfolios(self) -> PortfolioService:
        return PortfolioService(self.chain, Valuer(self.chain, self.launchpads, self.quoter))

    @shared_property
    def positions(self) -> PositionService:
        return PositionService(self.index, self.portfolios)

    @shared_property
    def wallet_reports(self) -> WalletReportService:
        return WalletReportService(self.index, self.portfolios)

    @shared_property
    def own_wallet(self) -> OwnWalletService:
        return OwnWalletService(self.chain, self.launchpads, self.wallet, self.account)

    @shared_property
    def metadata_client(self) -> MetadataClient | None:
        url = self.settings.details_url
        return MetadataClient(url, self.deployment.chain_id) if url else None

    # Planning

    @shared_property
    def account(self) -> Account:
        if self.settings.session:
            return SessionAccount(self.chain, self.wallet)
        return DirectAccount(self.launchpads, self.wallet)

    @shared_property
    def simulator(self) -> DraftSimulator:
        return DraftSimulator(self.chain, self.launchpads)

    @shared_property
    def planner(self) -> Planner:
        return Planner(self.chain, self.simulator, self.quoter, self.wallet, self.account)

    @shared_property
    def order_planner(self) -> OrderPlanner:
        return OrderPlanner(self.chain, self.launchpads, self.quoter, self.wallet, self.account, self.planner)

    @shared_property
    def shares(self) -> ShareResolver:
        return ShareResolver(self.chain, self.wallet)

    @shared_property
    def transfer_planner(self) -> TransferPlanner:
        return TransferPlanner(self.chain, self.launchpads, self.planner, self.shares)

    @shared_property
    def launch_planner(self) -> LaunchPlanner:
        return LaunchPlanner(self.chain, self.launchpads, self.wallet, self.planner)

    @shared_property
    def claim_planner(self) -> ClaimPlanner:
        return ClaimPlanner(self.chain, self.launchpads, self.planner)

    @shared_property
    def external_planner(self) -> ExternalPlanner:
        return ExternalPlanner(self.chain, self.launchpads, self.quoter, self.wallet, self.account, self.planner)

    # Sending

    @shared_property
    def prepared_store(self) -> PreparedStore:
        return PreparedStore()

    @shared_property
    def approvals(self) -> ApprovalService:
        return ApprovalService(self.wallet)

    @shared_property
    def operations(self) -> OperationLog:
        return OperationLog(self.wallet)

    @shared_property
    def tracker(self) -> Tracker:
        def restore_strategies(operation_id: str) -> None:
            self.event_log.restore_strategies(operation_id)

        return Tracker(self.chain, self.launchpads, self.wallet, restore_strategies)

    @shared_property
    def executor(self) -> Executor:
        return Executor(self.chain, self.launchpads, self.quoter, self.wallet, self.tracker, self.operations)

    @shared_property
    def sender(self) -> PlanSender:
        sending = (self.operations, self.tracker, self.executor)
        return PlanSender(self.wallet, self.prepared_store, self.approvals, *sending, self.attached_exits)

    @shared_property
    def external_sender(self) -> ExternalSender:
        planner = self.external_planner
        return ExternalSender(self.wallet, planner, self.prepared_store, self.approvals, self.tracker, self.sender)

    @shared_property
    def metadata_publisher(self) -> MetadataPublisher:
        if self.metadata_client is None:
            message = "Details are fixed at launch on this launchpad: FLY_DETAILS_URL names no site."
            raise FlyError("details_fixed", message)
        return MetadataPublisher(self.metadata_client, self.wallet, self.prepared_store, self.approvals)

    # Events and notifications

    @shared_property
    def webhook(self) -> Webhook | None:
        url = self.settings.notify_url
        return Webhook(url, self.settings.notify_format) if url else None

    @shared_property
    def journal(self) -> Journal:
        return Journal(EventDatabase(self.settings.state_dir, self.launchpads.storage_name))

    @shared_property
    def event_feed(self) -> EventFeed:
        return EventFeed(self.journal, Scanner(self.chain, self.index, self.journal))

    @shared_property
    def alerts(self) -> AlertService:
        destination, is_terminal = self.webhook.digest if self.webhook else "", self.wallet.caller == "terminal"
        return AlertService(
            self.settings, self.journal, destination, lambda: self.event_feed, self.starts_background, is_terminal
        )

    @shared_property
    def alert_runner(self) -> AlertRunner:
        if self.webhook is None:
            raise FlyError("bad_setting", "Alerts cannot run: FLY_NOTIFY_URL is not set.")
        notifier = AlertNotifier(self.settings, self.journal, self.webhook)
        return AlertRunner(self.journal, notifier, lambda: Scanner(self.chain, self.index, self.journal))

    # Strategies

    @shared_property
    def outbox(self) -> Outbox:
        return Outbox(self.wallet.ledger.database, self.webhook)

    @shared_property
    def event_log(self) -> EventLog:
        return EventLog(self.deployment, self.wallet.ledger.database, self.outbox)

    @shared_property
    def ledger_sync(self) -> LedgerSync:
        return LedgerSync(self.chain, self.wallet, self.tracker)

    @shared_property
    def market(self) -> LiveMarket:
        return LiveMarket(self.chain, self.launchpads, self.quoter, self.wallet, self.account)

    @shared_property
    def background(self) -> BackgroundLauncher:
        return BackgroundLauncher(self.wallet, self.starts_background)

    @shared_property
    def protection(self) -> ProtectionService:
        return ProtectionService(self.wallet, self.account, self.unsaved_errors, self.starts_background)

    @shared_property
    def strategy_builder(self) -> StrategyBuilder:
        return StrategyBuilder(self.chain, self.launchpads, self.quoter, self.wallet, self.account)

    @shared_property
    def attached_exits(self) -> AttachedExitService:
        planning = (self.market, self.planner, self.strategy_builder)
        return AttachedExitService(
            self.wallet, self.account, *planning, self.event_log, self.protection, self.background
        )

    @shared_property
    def strategies(self) -> StrategyService:
        return StrategyService(self.wallet, self.market, self.event_log, self.approvals, self.unsaved_errors)

    @shared_property
    def activator(self) -> StrategyActivator:
        preflight = StrategyPreflight(self.wallet, self.market, self.order_planner, self.protection)
        planning = (self.market, self.strategy_builder, preflight, self.protection)
        stores = (self.event_log, self.prepared_store, self.pair_store)
        return StrategyActivator(*planning, self.background, *stores, self.approvals)

    @shared_property
    def liquidator(self) -> Liquidator:
        return Liquidator(self.market, self.background, self.event_log, self.prepared_store, self.approvals)

    @shared_property
    def scheduler(self) -> Scheduler:
        create_exit_runner = partial(_create_exit_runner, self)
        create_order_runner = partial(_create_order_runner, self)
        return Scheduler(
            self.wallet, self.outbox, self.event_log, self.background, create_exit_runner, create_order_runner
        )


class PaperApp(App):
    """Under FLY_PAPER. These services are all that differs from real trading."""

    chain: PaperChainClient

    def __init__(self, chain: ChainClient, wallet: HotWallet) -> None:
        self.store = PaperStore(wallet.ledger.database, wallet.settings.paper_balances)
        super().__init__(PaperChainClient(chain, self.store), wallet)

    def _create_quoter(self) -> Quoter:
        return PaperQuoter(self.chain, self.launchpads, self.wallet.policy.block)

    @shared_property
    def portfolios(self) -> PortfolioService:
        return PaperPortfolioService(self.chain, Valuer(self.chain, self.launchpads, self.quoter), self.store)

    @shared_property
    def account(self) -> Account:
        return PaperAccount(self.launchpads, self.wallet)

    @shared_property
    def simulator(self) -> DraftSimulator:
        return PaperSimulator(self.chain, self.launchpads)

    @shared_property
    def tracker(self) -> Tracker:
        return PaperTracker(self.chain, self.launchpads, self.wallet, lambda _: None)

    @shared_property
    def executor(self) -> Executor:
        sending = (self.tracker, self.operations, self.store)
        return PaperExecutor(self.chain, self.launchpads, self.quoter, self.wallet, *sending)

    @shared_property
    def background(self) -> BackgroundLauncher:
        return BackgroundLauncher(self.wallet, self.starts_background, PAPER_EXITS)

    @shared_property
    def real_exits(self) -> RealExitCheck:
        return RealExitCheck(self.settings)


def _create_exit_runner(parent: App) -> ExitRunner:
    """On the same ledger, with a signer for exits alone and a client that paces a burst of sales."""
    app = type(parent)(parent.chain.create_paced_client(), parent.wallet.restrict_to_exits())
    app.outbox, app.event_log, app.unsaved_errors = parent.outbox, parent.event_log, parent.unsaved_errors
    monitor = ExitMonitor(app.wallet, app.event_log, app.unsaved_errors)
    approvals = AdvanceApprovals(app.chain, app.launchpads, app.wallet, app.planner, app.executor)
    evaluator, legs = _create_tick_services(app, is_for_exits=True)
    return ExitRunner(app.wallet, app.account, monitor, evaluator, legs, approvals, app.tracker, app.ledger_sync)


def _create_order_runner(app: App) -> OrderRunner:
    return OrderRunner(app.wallet, app.event_log, *_create_tick_services(app, is_for_exits=False))


def _create_tick_services(app: App, is_for_exits: bool) -> tuple[StrategyEvaluator, LegSender]:
    bookkeeper = LegBookkeeper(app.wallet, app.account, app.market, app.event_log)
    evaluator = StrategyEvaluator(app.wallet, app.market, app.event_log, bookkeeper, app.tracker, is_for_exits)
    sending = (app.operations, app.tracker, app.executor)
    return evaluator, LegSender(app.wallet, app.quoter, app.order_planner, app.attached_exits, bookkeeper, *sending)
