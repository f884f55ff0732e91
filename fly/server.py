"""Connects the protocol to the API. The API is loaded at the first call, so that `tools/list` does not wait for it."""

import threading
from collections.abc import Callable
from typing import Any

from fly.mcp.stdio import serve_stdio
from fly.settings import Settings
from fly.settings.paper import PAPER_NOTICE
from fly.tools import INSTRUCTIONS, describe_disabled_tools, list_enabled_tools
lazy from fly.api import Fly

# The client's opening requests come first.
_SCHEDULER_DELAY_SECONDS = 0.5
_SHUTDOWN_SECONDS = 2.0  # to notify that exits are no longer watched


def serve_fly(settings: Settings, wait_for_settings: Callable[[], Settings] | None = None) -> None:
    """With `wait_for_settings`, tools run on what it returns, and `settings` only decides which are listed."""
    lock, shutdown = threading.Lock(), threading.Event()
    instances: list[Fly] = []

    def get_api() -> Fly:
        ready_settings = wait_for_settings() if wait_for_settings else settings
        with lock:
            if not instances:
                instances.append(Fly(ready_settings, "agent"))
                instances[0].app.wallet.has_own_scheduler = settings.runs_strategies
                instances[0].app.starts_background = True
        return instances[0]

    def call_tool(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return get_api().dispatch(name, arguments)

    def run_background_work() -> None:
        if shutdown.wait(_SCHEDULER_DELAY_SECONDS):
            return
        fly = get_api()
        if settings.runs_strategies:
            fly.app.scheduler.run_strategies(shutdown)
        else:
            fly.app.outbox.run_worker(shutdown)
        fly.app.wallet.has_own_scheduler = False

    def run_alerts() -> None:
        if not shutdown.wait(_SCHEDULER_DELAY_SECONDS):
            app = get_api().app
            app.alerts.serve_alerts(app.alert_runner, shutdown)

    if settings.notify_url:
        threading.Thread(target=run_alerts, daemon=True).start()
    thread = threading.Thread(target=run_background_work, daemon=True)
    if settings.runs_strategies or (settings.key and settings.notify_url):
        thread.start()
    try:
        serve_stdio(
            list_enabled_tools(settings),
            call_tool,
            f"{INSTRUCTIONS} {PAPER_NOTICE} Tell the user so." if settings.is_paper else INSTRUCTIONS,
            not settings.unattended,
            describe_disabled_tools(settings),
        )
    finally:
        shutdown.set()
        if settings.runs_strategies:
            thread.join(_SHUTDOWN_SECONDS)
