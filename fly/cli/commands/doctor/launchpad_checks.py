"""Checks what Fly assumes about a launchpad that is not trusted, on its recent launches."""

from itertools import islice

from fly.amounts import ETH
from fly.api import Fly
from fly.cli.commands.doctor.report import Finding
from fly.core.errors import FlyError
from fly.evm import methods
from fly.evm.abi import Log
from fly.evm.hashing import to_checksum_address
from fly.evm.logs import LogFilter
from fly.launchpads.base import Launchpad
from fly.launchpads.types import FeeRates, LaunchRequest, LaunchState
from fly.trading.plans import PLACEHOLDER_WALLET

_RECENT_MS = 3_600_000
_MAX_LAUNCHES = 8
_NO_LAUNCH = Finding(
    "warn", "No ETH launch of the last hour is past its snipe window, so no trade is checked.", "Run this again later."
)


class LaunchpadChecks:
    def __init__(self, fly: Fly, adapter: Launchpad) -> None:
        self.token: str | None = None  # a tradable launch; set by `check_launches`
        self._adapter, self._chain, self._launchpads = adapter, fly.app.chain, fly.app.launchpads

    def check_terms(self) -> Finding:
        creator, batch = self._adapter.token_creator, self._chain.create_batch()
        terms = creator.request_terms(batch, PLACEHOLDER_WALLET, [*self._chain.deployment.assets.values()])
        texts = dict.fromkeys(creator.max_text_bytes, "")
        request = LaunchRequest(texts, ETH, 0, PLACEHOLDER_WALLET, 0, self._adapter.name)
        quote = creator.request_launch_quote(batch, PLACEHOLDER_WALLET, request)
        batch.execute()
        try:
            quote.get_result()  # raises for another hook before it does for closed launching
        except FlyError as error:
            if error.code != "launch_closed":
                raise
        fee, pairs = ETH.format_with_symbol(terms.get_result().launch_fee), terms.get_result().pairs
        detail = (
            f"New launches use the pinned hook, cost {fee} and pair with {', '.join(each.label for each in pairs)}."
        )
        return Finding("ok", detail if terms.get_result().is_open else f"{detail} Launching is not open to all.")

    def check_escrow(self) -> Finding:
        fees, deployment = self._adapter.creator_fees, self._chain.deployment
        deferred_escrow = fees.request_escrow(batch := self._chain.create_batch())
        batch.execute()
        if (escrow := deferred_escrow.get_result()) is None:
            raise FlyError("read_failed", "The factory names no fee escrow.")
        batch = self._chain.create_batch()
        balances = [fees.request_credited(batch, escrow, PLACEHOLDER_WALLET, each) for each in (ETH, deployment.stable)]
        batch.execute()
        for balance in balances:
            balance.get_result()
        return Finding("ok", f"{to_checksum_address(escrow)} reports credited fees.")

    def check_launches(self) -> Finding:
        head = self._chain.logs.rpc.request(methods.get_block())
        launches, window_seconds = self._fetch_launches(self._find_launch_logs(head.number))
        if not launches:
            return _NO_LAUNCH
        phases = [state.phase for _, state, _ in launches]
        if count := phases.count("unverified"):
            message = f"The factory's record and the hook's disagree for {count} of {len(phases)} recent launches."
            raise FlyError("unverified_launch", message)
        pinned = [(log, state, rates) for log, state, rates in launches if state.phase == "pool"]
        unpinned = f"{len(phases) - len(pinned)} of {len(phases)} recent launches have a hook that is not pinned."
        if not pinned:
            raise FlyError("unpinned_hook", unpinned)
        tradable = [state for _, state, rates in pinned if not rates.snipe_wait_s]
        if not tradable:
            log, _, rates = pinned[-1]
            age_seconds = head.timestamp - self._chain.logs.rpc.request(methods.get_block(log.block)).timestamp
            if age_seconds <= window_seconds:
                return _NO_LAUNCH
            excess = f"pays {rates.snipe_tax_bps} bps more than the hook's recorded fees"
            problem = excess if rates.snipe_tax_bps else "cannot be quoted"
            raise FlyError("unexpected_outcome", f"{age_seconds} s after a launch, a buy {problem}.")
        # The highest price is of a launch that has been bought, if any has.
        self.token = to_checksum_address(max(tradable, key=lambda state: state.price or 0).launch.token)
        detail = f"The factory's record and the hook's agree for {len(pinned)} recent launches."
        detail += f" The checks below use {self.token}."
        if len(pinned) < len(phases):
            return Finding("warn", f"{detail} {unpinned}", "Fly lists those launches and does not trade them.")
        return Finding("ok", detail)

    def _find_launch_logs(self, head: int) -> list[Log]:
        """Of the latest launches against ETH, the latest first."""
        adapter, deployment = self._adapter, self._chain.deployment
        first = max(deployment.launchpads[adapter.name].start_block, head - _RECENT_MS // deployment.block_time_ms)
        pages = self._chain.logs.iter_logs_descending(
            LogFilter(adapter.factory, [adapter.launch_event.topic]), first, head
        )
        logs = (log for page in pages for log in reversed(page.logs) if adapter.launch_event.matches(log))
        return list(islice((log for log in logs if adapter.decode_launch(log).pair == ETH), _MAX_LAUNCHES))

    def _fetch_launches(self, logs: list[Log]) -> tuple[list[tuple[Log, LaunchState, FeeRates]], int]:
        """The launches that the node knows, and the length of the snipe window in seconds."""
        batch, requested, launches, window_seconds = self._chain.create_batch(), [], [], 0
        for log in logs:
            launch = self._adapter.decode_launch(log)
            state = self._launchpads.request_state(batch, launch)
            rates = self._launchpads.request_fee_rates(batch, launch, state, PLACEHOLDER_WALLET)
            requested.append((log, state, rates, self._adapter.request_snipe_window(batch, launch)))
        batch.execute()
        for log, state, rates, window in requested:
            try:
                launches.append((log, state.get_result(), rates.get_result()))
                window_seconds = max(window_seconds, window.get_result())
            except FlyError as error:
                if error.code != "unknown_launch":  # which a lagging backend gives
                    raise
        return launches, window_seconds
