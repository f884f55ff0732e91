"""What each chat service receives, the budget of messages, and what a detached process is given. No request is sent."""

import json
import os
from bisect import bisect_left

import pytest

from fly.alerts.notifier import compute_interval, raise_level
from fly.detached import ALERTS, PAPER_EXITS, build_handover
from fly.notifications.webhook import build_request, find_configuration_problem
from fly.settings import load_settings

PAYLOAD = {"id": "n-1", "text": "a < b & c", "content": "a < b & c", "events": [{}], "event_ids": ["e-1"]}
SLACK_URL, DISCORD_URL = "https://hooks.slack.com/services/T/B/x", "https://discord.com/api/webhooks/1/x"
TELEGRAM_URL, NTFY_URL = "https://api.telegram.org/bot1:x/sendMessage", "https://ntfy.sh/topic"


def test_each_service_gets_the_fields_that_it_documents():
    slack, discord, telegram = (build_request(url, "json", PAYLOAD) for url in (SLACK_URL, DISCORD_URL, TELEGRAM_URL))
    assert json.loads(slack.body)["text"] == "a &lt; b &amp; c"
    assert json.loads(telegram.body)["text"] == json.loads(discord.body)["content"] == "a < b & c"
    assert (discord.query, json.loads(discord.body)["allowed_mentions"]) == ("wait=true", {"parse": []})
    assert build_request(f"{DISCORD_URL}?wait=true", "json", PAYLOAD).query == ""
    assert all("event_ids" not in each.body for each in (slack, discord, telegram))
    assert json.loads(build_request("http://127.0.0.1/", "json", PAYLOAD).body).items() >= PAYLOAD.items()
    assert build_request(NTFY_URL, "text", PAYLOAD).body == "a < b & c [n-1]"


@pytest.mark.parametrize(
    ("url", "body_format", "expected_text"),
    [
        (NTFY_URL, "json", "to text"),
        (SLACK_URL, "text", "to json"),
        (TELEGRAM_URL, "json", "chat_id"),
        (f"{TELEGRAM_URL}?chat_id=5", "json", None),
        (NTFY_URL, "text", None),
    ],
)
def test_a_format_or_url_that_a_service_cannot_use_is_named(url, body_format, expected_text):
    problem = find_configuration_problem(url, body_format)
    assert expected_text in problem if expected_text else problem is None


@pytest.mark.parametrize("has_quiet_alert", [False, True])
def test_an_endless_flood_leaves_a_third_of_ntfys_daily_messages(has_quiet_alert):
    times, level = [0.0], 1.0
    while times[-1] < 3 * 86_400:
        interval = compute_interval(level, has_quiet_alert)
        times.append(times[-1] + interval)
        level = raise_level(level, interval)

    def count_max_messages(seconds):
        return max(bisect_left(times, start + seconds) - index for index, start in enumerate(times))

    assert count_max_messages(60) < 20 and count_max_messages(86_400) <= 160


@pytest.mark.parametrize("role", [ALERTS, PAPER_EXITS])
def test_a_keyless_role_receives_no_secret(tmp_path, role):
    key, password = os.urandom(32).hex(), "throwaway-password"
    settings = load_settings({"FLY_PRIVATE_KEY": key, "FLY_STATE_DIR": str(tmp_path)})
    for values in (settings.source.values, settings.source.environment):
        values |= {"FLY_KEYSTORE": "keystore.json", "FLY_KEYSTORE_PASSWORD": password}
    handover = json.dumps(build_handover(role, settings, "background.lock"))
    assert not any(secret in handover for secret in (key, password, "keystore.json"))
