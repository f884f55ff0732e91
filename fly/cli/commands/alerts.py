"""`fly alerts` lists, adds and removes alerts, and can run them in the foreground."""

import signal
import threading
from argparse import Namespace
from contextlib import suppress
from typing import Any

from fly.cli import COMMANDS, output
from fly.cli.commands.read import call_read_tool, create_api
from fly.cli.options import (
    add_selection_options,
    add_settings_option,
    create_parser,
    get_selection_arguments,
    read_settings,
)
from fly.cli.text import get_terminal_width, wrap_text
from fly.core.redact import log_warning
from fly.tools.watch import set_alert
lazy from fly.app import App

_ACTIONS = {
    "list": "show the alerts, and whether a process checks them",
    "add": "send these events to FLY_NOTIFY_URL",
    "remove": "delete an alert",
    "run": "check the alerts in the foreground, for a service manager",
}


def run(argv: list[str]) -> int:
    parser = create_parser("alerts", COMMANDS["alerts"][1], with_settings=False)
    subparsers = parser.add_subparsers(dest="action", required=True)
    for name, help_text in _ACTIONS.items():
        subparser = subparsers.add_parser(name, help=help_text, description=help_text, allow_abbrev=False)
        add_settings_option(subparser)
        if name != "run":
            subparser.add_argument("--json", action="store_true", help="print the tool's result as JSON")
    add_selection_options(subparsers.choices["add"])
    subparsers.choices["list"].add_argument("id", metavar="ID", nargs="?")
    subparsers.choices["remove"].add_argument("id", metavar="ID")
    is_action_omitted = not argv or (argv[0].startswith("-") and argv[0] not in ("-h", "--help"))
    options = parser.parse_args(["list", *argv] if is_action_omitted else argv)
    return _run_alerts(options) if options.action == "run" else _print_result(options)


@output.print_json_errors
def _print_result(options: Namespace) -> int:
    arguments = get_selection_arguments(options) if options.action == "add" else {"id": options.id}
    result = call_read_tool(create_api(options), set_alert.name, {"action": options.action, **arguments})
    if options.json:
        output.print_result(options, result)
    else:
        for prefix, text in _describe_result(result):
            output.print_line("\n".join(wrap_text(text, get_terminal_width(), prefix)))
    return 0


def _describe_result(result: dict[str, Any]) -> list[tuple[str, str]]:
    """Each paragraph with its prefix."""
    if result.get("state") == "removed":
        return [("", f"Removed {result['id']}.")]
    alerts = result.get("alerts", [result])
    sentences = [] if alerts else ["No alert is set. Add one with `fly alerts add`."]
    sentences += [result[key] for key in ("message", "trouble", "partial", "unwatched", "unprotected") if key in result]
    sentences += [
        f"{token} matches already, so it must first stop matching." for token in result.get("already_matching", ())
    ]
    sentences += [f"{token} cannot match yet: a field is unknown." for token in result.get("unknown_tokens", ())]
    if foreign_ids := result.get("other_webhook_ids"):
        sentences.append(f"These alerts go to another FLY_NOTIFY_URL: {', '.join(foreign_ids)}.")
    return [*((f"{alert['id']}  ", _describe_alert(alert)) for alert in alerts), *(("", each) for each in sentences)]


def _describe_alert(alert: dict[str, Any]) -> str:
    parts = [", ".join(alert["events"])]
    parts += [f"{key} {' '.join(alert[key])}" for key in ("filters", "tokens", "wallets") if key in alert]
    return "; ".join([*parts, *([f"events so far: {alert['event_count']}"] if alert.get("event_count") else [])])


def _run_alerts(options: Namespace) -> int:
    app = App.from_settings(read_settings(options))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    runner, alert_count = app.alert_runner, len(app.alerts.list_alerts())
    log_warning(f"Fly has {alert_count} alerts and checks them whenever no other process does. Ctrl-C ends it.")
    with suppress(KeyboardInterrupt):
        runner.run_alerts(threading.Event())
    return 0
