"""How fast an event is noticed behind the public RPC's limits, and what 50 alerts cost. On anvil, with real clocks."""

import random
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from fly.sandbox.deploy import ETHER
from fly.sandbox.node_client import generate_address
from tests.alerts.harness import get_event_key, list_posted_events, wait_until
from tests.bench.timing import print_table
from tests.mcp.harness import build_request, parse_tool_result
from tests.support.anvil import start_anvil_chain
from tests.support.rate_limiter import RateLimitedProxy
from tests.support.servers import ServerFactory
from tests.support.webhook import WebhookRecorder

ALERT_COUNT, TRIAL_COUNT, IDLE_SECONDS = 50, 8, 15
MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 2.0, 3.5  # before each event, so that it falls anywhere between two scans


def build_selections(token, wallet):
    """Every event type, for the whole market, for tokens and for wallets."""
    selections = [{"events": ["launch", "graduation", "creator_sell"]}, {"events": ["trade"], "wallets": [wallet]}]
    for number in range(ALERT_COUNT // 3):
        selections += [
            {"events": ["trade"], "wallets": [generate_address()]},
            {"events": ["match"], "filters": [f"buyers>={100 + number}", "creator_sold_pct=0"]},
            {"events": ["match"], "filters": [f"market_cap_usdg>={10**7 + number}"], "tokens": [token]},
        ]
    assert len(selections) == ALERT_COUNT
    return selections


def measure_latencies(chain, key, token, wait_for_event):
    """From each event's receipt until `wait_for_event` returns. Launches and buys alternate."""
    latencies = []
    for number in range(TRIAL_COUNT):
        time.sleep(random.uniform(MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS))
        if number % 2:
            event_key = "trade", chain.buy_token(key, token, ETHER // 1000)["transactionHash"]
        else:
            event_key = "launch", chain.launch_token(key, skip_snipe_tax=False)
        mined_at = time.monotonic()
        wait_for_event(event_key)
        latencies.append(time.monotonic() - mined_at)
    return latencies


def measure_phase(label, proxy, action):
    first_index, started_at = len(proxy.exchanges), time.monotonic()
    latencies = action()
    exchanges, seconds = proxy.exchanges[first_index:], time.monotonic() - started_at
    rates = (len(exchanges) / seconds, sum(len(each.calls) for each in exchanges) / seconds)
    times = [f"{each(latencies):.2f}" if latencies else "-" for each in (median, max)]
    return [label, *times, *(f"{rate:.2f}" for rate in rates), sum(each.is_refused for each in exchanges)]


def measure_long_poll(chain, server, proxy, key, token):
    selection = {"events": ["launch", "trade"], "wallets": [chain.get_address(key)]}

    def start_call(cursor):
        arguments = selection | {"cursor": cursor, "wait_s": 40}
        server.send_message(build_request(1, "tools/call", name="fly_watch", arguments=arguments))

    def wait_for_event(event_key):
        result = parse_tool_result(server.read_message())
        assert list(map(get_event_key, result["events"])) == [event_key], result
        start_call(result["next_cursor"])

    start_call(server.call_tool_checked("watch", **selection, wait_s=0)["next_cursor"])
    return measure_phase("fly_watch", proxy, lambda: measure_latencies(chain, key, token, wait_for_event))


def iter_rows():
    with (
        start_anvil_chain() as chain,
        tempfile.TemporaryDirectory() as directory,
        closing(RateLimitedProxy(chain.env["FLY_RPC_URL"])) as proxy,
        WebhookRecorder() as webhook,
        ServerFactory(Path(directory)) as servers,
    ):
        key, settings = chain.create_funded_key(), proxy.build_settings(chain, Path(directory))
        token = chain.launch_token(chain.create_funded_key())
        server = servers.start_server(chain, **settings)
        yield measure_long_poll(chain, server, proxy, key, token)
        server.kill()

        # The rate limit would slow the set-up.
        server = servers.start_server(chain, NOTIFY_URL=webhook.url)
        for selection in build_selections(token, chain.get_address(key)):
            servers.advance_clocks(monotonic=1)
            server.call_tool_checked("set_alert", action="add", **selection)
        server.kill()
        server = servers.start_server(chain, NOTIFY_URL=webhook.url, BACKGROUND=None, **settings)
        wait_until(lambda: "alert_background" in server.call_tool_checked("info"))
        server.kill()

        def wait_for_event(event_key):
            wait_until(lambda: event_key in map(get_event_key, list_posted_events(webhook)))

        wait_for_event(("launch", chain.launch_token(key)))
        yield measure_phase(f"{ALERT_COUNT} alerts, no event", proxy, lambda: time.sleep(IDLE_SECONDS))
        yield measure_phase(
            f"{ALERT_COUNT} alerts, to the webhook", proxy, lambda: measure_latencies(chain, key, token, wait_for_event)
        )


def run_benchmark():
    print_table(["Case", "Median s", "Max s (target 2)", "Requests/s (target 1)", "Calls/s", "Refused"], iter_rows())
