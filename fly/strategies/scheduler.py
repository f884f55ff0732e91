"""Runs the strategies of one ledger. Exits and other orders each run in whichever process holds their lock."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from fly.core.errors import FlyError
from fly.core.redact import log_crash, log_warning
from fly.core.request_context import RequestContext
from fly.notifications.outbox import Outbox
from fly.strategies.background import BackgroundLauncher
from fly.strategies.event_log import EventLog
from fly.strategies.exit_runner import ExitRunner
from fly.strategies.locks import get_partition_lock_path
from fly.strategies.order_runner import OrderRunner
from fly.trading.hot_wallet import HotWallet
from fly.wallet.locks import is_locked, try_lock

_LOCK_WAIT_SECONDS = 1.0


class Scheduler:
    def __init__(
        self,
        wallet: HotWallet,
        outbox: Outbox,
        event_log: EventLog,
        background: BackgroundLauncher,
        create_exit_runner: Callable[[], ExitRunner],
        create_order_runner: Callable[[], OrderRunner],
    ) -> None:
        self._wallet = wallet
        self._outbox = outbox
        self._event_log = event_log
        self._background = background
        self._create_exit_runner = create_exit_runner
        self._create_order_runner = create_order_runner

    def run_strategies(self, stop_event: threading.Event) -> None:
        """For a server and `fly run`. Returns once `stop_event` is set."""
        _start_thread(lambda: self._run_loop("scheduler", self._create_order_runner(), stop_event))
        _start_thread(lambda: self._background.supervise_process(stop_event))
        try:
            self.run_exits(stop_event, stop_event.wait)
        finally:
            self.notify_if_unwatched()

    def run_exits(self, stop_event: threading.Event, wait: Callable[[], object]) -> None:
        """Runs exits and delivers notifications until `wait` returns."""
        runner = self._create_exit_runner()

        def set_leader(is_leader: bool) -> None:
            runner.monitor.is_leader = is_leader

        _start_thread(lambda: self._outbox.run_worker(stop_event))
        _start_thread(lambda: runner.monitor.run_watchdog(stop_event))
        _start_thread(lambda: self._run_loop("exits", runner, stop_event, set_leader))
        try:
            # Shared by every process that would take over, so that a handover does not read as `unwatched`.
            with try_lock(self._get_lock_path("standby"), shared=True, timeout=_LOCK_WAIT_SECONDS):
                wait()
        except FlyError as error:
            log_warning(f"Fly cannot run its strategies: {error.message}")
        finally:
            stop_event.set()

    def notify_if_unwatched(self) -> None:
        partition = self._wallet.started_partition
        with suppress(FlyError):
            exits = [each for each in self._event_log.store.list_live(partition) if each.is_exit and not each.dry_run]
            if exits and not is_locked(self._get_lock_path("standby")):
                message = f"NOTHING IS WATCHING: the last process that ran exits has ended. Live exits: {len(exits)}."
                self._event_log.record_event(exits[0], "unwatched", message)
                self._outbox.deliver_due()

    def _get_lock_path(self, name: str) -> str:
        return get_partition_lock_path(self._wallet.ledger.database, name, self._wallet.started_partition)

    def _run_loop(
        self,
        lock_name: str,
        runner: ExitRunner | OrderRunner,
        stop_event: threading.Event,
        set_leader: Callable[[bool], None] = lambda _: None,
    ) -> None:
        """Keeps the lock while this instance may sign. No error ends the loop."""
        last_message = ""
        while not stop_event.is_set():
            try:
                with try_lock(self._get_lock_path(lock_name), timeout=_LOCK_WAIT_SECONDS) as is_held:
                    set_leader(is_held)
                    while is_held and not stop_event.is_set():
                        started_at = time.monotonic()
                        with RequestContext() as request:
                            request.cancelled = stop_event
                            if not runner.run_tick():
                                break
                        last_message = ""
                        stop_event.wait(min(runner.tick_seconds, started_at + runner.tick_seconds - time.monotonic()))
                    else:
                        continue
            except FlyError as error:
                if error.message != last_message:
                    log_warning(f"Fly cannot run its strategies: {(last_message := error.message)}")
            except Exception:
                log_crash()
            stop_event.wait(runner.tick_seconds)


def _start_thread(target: Callable[[], None]) -> None:
    def run_logged() -> None:
        try:
            target()
        except FlyError as error:
            log_warning(f"Fly cannot run its strategies: {error.message}")
        except Exception:
            log_crash()  # through the redaction filter, which the thread's own traceback would skip

    threading.Thread(target=run_logged, daemon=True).start()
