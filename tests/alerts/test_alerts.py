"""Alerts, through real servers and commands, with a loopback webhook as the reference."""

import json
import sys
import threading

import pytest

from fly.alerts import runner
from fly.alerts.selection import Selection
from fly.app import App
from fly.sandbox.deploy import ETHER
from fly.sandbox.node_client import generate_address
from fly.settings import load_settings
from tests.alerts.harness import get_event_key, list_posted_events, wait_until
from tests.exits.harness import ExitHarness
from tests.exits.test_background import is_running
from tests.nodes.chain_control import BUSY_TRADE_COUNT, get_head, mine_buy_burst
from tests.support.webhook import WebhookRecorder


def wait_for_event(webhook, *event_key):
    wait_until(lambda: event_key in map(get_event_key, list_posted_events(webhook)))


@pytest.mark.skipif(sys.platform != "linux", reason="processes are inspected through /proc")
def test_a_keyless_process_outlives_the_client_and_ends_with_the_last_alert(event_chain, servers, webhook):
    chain, key = event_chain, event_chain.create_funded_key()
    environment = servers.build_environment(chain, key, BACKGROUND=None, NOTIFY_URL=webhook.url) | {"OTHER_KEY": key}
    server = servers.start_with_environment(environment)
    alert = server.call_tool_checked("set_alert", action="add", events=["launch"])
    pid = server.call_tool_checked("info")["alert_background"]["pid"]
    server.kill()

    assert "no key" in alert["message"]
    with open(f"/proc/{pid}/cmdline", "rb") as arguments, open(f"/proc/{pid}/environ", "rb") as variables:
        assert key[2:].encode() not in arguments.read() + variables.read()
    token = chain.launch_token(key, "@everyone", "MOON")
    notification = webhook.wait_for_notification(event="alert")
    assert "MOON" in notification["text"] and token in notification["text"].lower()
    assert "@everyone" not in json.dumps(notification) and notification["alerts"] == [alert["id"]]

    # The events of the time without a process follow its restart.
    servers.kill_background_processes()
    assert servers.run_json(environment, "alerts")["running"] is False
    token = chain.launch_token(key)
    server = servers.start_with_environment(environment)
    pid = wait_until(lambda: server.call_tool_checked("info").get("alert_background"))["pid"]
    server.kill()
    wait_for_event(webhook, "launch", token)
    assert alert["id"] in servers.run_command(environment, "alerts", "remove", alert["id"]).stdout
    wait_until(lambda: not is_running(pid))


def test_an_alert_goes_only_to_the_webhook_under_which_it_was_added(event_chain, servers, webhook):
    chain, key = event_chain, event_chain.create_funded_key()
    server = servers.start_server(chain, NOTIFY_URL=webhook.url)
    alert = server.call_tool_checked("set_alert", action="add", events=["launch"])
    assert "FLY_BACKGROUND is off" in alert["message"]
    webhook.start_outage()
    token = chain.launch_token(key)
    wait_until(lambda: "FLY_NOTIFY_URL" in server.call_tool_checked("set_alert", action="list").get("trouble", ""))
    server.kill()

    servers.advance_clocks(wall=3600)  # by now another webhook would take over an exit's notification
    with WebhookRecorder() as other_webhook:
        other = servers.start_server(chain, NOTIFY_URL=other_webhook.url)
        assert other.call_tool_checked("set_alert", action="list") == {"alerts": [], "other_webhook_ids": [alert["id"]]}
        assert other.call_tool("set_alert", action="remove", id=alert["id"])["error"] == "unknown_alert"
        other.call_tool_checked("set_alert", action="add", events=["trade"], tokens=[token])
        tx_hash = chain.buy_token(key, token, ETHER // 100)["transactionHash"]
        wait_for_event(other_webhook, "trade", tx_hash)
        webhook.end_outage()
        servers.start_server(chain, NOTIFY_URL=webhook.url)
        assert webhook.wait_for_notification(event="alert") == webhook.rejected[0]
    assert len(other_webhook.requests) == 1
    assert "fly_set_alert" not in servers.start_server(chain).list_tools()


def test_there_are_at_most_50_alerts_and_a_flood_becomes_a_digest(event_chain, servers, webhook):
    chain, key = event_chain, event_chain.create_funded_key()
    token, server = chain.launch_token(key), servers.start_server(chain, NOTIFY_URL=webhook.url)

    def add_alert(**selection):
        servers.advance_clocks(monotonic=1)  # past the node's rate budget
        return server.call_tool("set_alert", action="add", events=["trade"], **selection)

    alert_id = add_alert(tokens=[token])["id"]
    assert add_alert(tokens=[token])["id"] == alert_id
    ids = [add_alert(wallets=[generate_address() for _ in range(20)])["id"] for _ in range(49)]
    assert add_alert(wallets=[generate_address()])["error"] == "too_many_alerts"
    assert [row["id"] for row in server.call_tool_checked("set_alert", action="list")["alerts"]] == [alert_id, *ids]
    assert len(server.call_tool_checked("set_alert", action="list", id=ids[0])["alerts"][0]["wallets"]) == 20

    mine_buy_burst(chain, key, token)

    def count_posted_ids():
        servers.advance_clocks(monotonic=1)
        return len({event_id for body in [*webhook.notifications] for event_id in body["event_ids"]})

    wait_until(lambda: count_posted_ids() == BUSY_TRADE_COUNT)
    assert len(webhook.notifications) < 10
    assert all(len(body["content"]) <= 2000 for body in webhook.notifications)


def test_an_alert_stores_a_bounded_backlog_while_its_webhook_fails(event_chain, servers, webhook, monkeypatch):
    monkeypatch.setattr(runner, "MAX_EVENTS_PER_ALERT", 1)
    chain, key, stop_event = event_chain, event_chain.create_funded_key(), threading.Event()
    environment = servers.build_environment(chain, NOTIFY_URL=webhook.url, STATE_DIR=servers.state_directory)
    app = App.from_settings(load_settings(environment))
    for event_type in ("launch", "graduation"):
        app.alerts.add_alert(Selection([event_type], [], {}, []))
    webhook.start_outage()
    (thread := threading.Thread(target=app.alert_runner.run_alerts, args=(stop_event,))).start()
    try:
        tokens = []
        for _ in range(3):
            tokens.append(chain.launch_token(key))
            wait_until(lambda: app.alerts.list_alerts()[1].progress.scanned_block == get_head(chain))
        assert app.alerts.list_alerts()[0].event_count == 2  # one in the outbox, and one in the backlog
        webhook.end_outage()
        wait_for_event(webhook, "launch", tokens[-1])
    finally:
        stop_event.set()
        thread.join()
    assert [event["token"].lower() for event in list_posted_events(webhook)] == tokens


def test_after_a_429_reply_an_exits_notification_precedes_an_earlier_alert(
    event_chain, servers, proxy_factory, webhook, tmp_path
):
    harness = ExitHarness(event_chain, servers, proxy_factory(event_chain), webhook, tmp_path)
    server = harness.start_server()
    harness.buy_with_stop_loss()
    server.call_tool_checked("set_alert", action="add", events=["launch"])
    webhook.start_outage(429, b'{"ok":false,"parameters":{"retry_after":100}}')
    harness.launch_token()
    wait_until(lambda: webhook.rejected)
    harness.advance_clocks(50)
    harness.lower_price()
    harness.wait_until(lambda: len(webhook.rejected) == 2)
    webhook.end_outage()

    harness.advance_clocks(55)  # the alert's retry is due, and the exit's is not
    harness.wait_until(lambda: len(webhook.notifications) == 2, step_seconds=2)
    assert [body["event"] for body in webhook.rejected] == ["alert", "filled"]
    assert [body["event"] for body in webhook.notifications] == ["filled", "alert"]


def test_the_doctor_sends_a_test_and_reports_a_refusal(event_chain, servers, webhook):
    # The checks of the node are not under test, so its URL is one that fails at once.
    environment = servers.build_environment(event_chain, NOTIFY_URL=webhook.url)

    def get_finding():
        with WebhookRecorder() as node:
            completed = servers.run_command(environment | {"FLY_RPC_URL": node.url}, "doctor", "--notify", "--json")
        return next(check for check in json.loads(completed.stdout)["checks"] if check["check"] == "notify")

    assert get_finding()["status"] == "ok"
    assert [body["event"] for body in webhook.notifications] == ["test"]
    webhook.start_outage(404)
    assert (finding := get_finding())["status"] == "fail" and "HTTP 404" in finding["detail"]
