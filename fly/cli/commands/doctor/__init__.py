"""`fly doctor`: runs the browse and send paths short of signing, and names the setting that corrects each failure."""

from argparse import Namespace
from functools import partial

from fly.api import Fly
from fly.app import App
from fly.cli import COMMANDS, EXIT_FAILED
from fly.cli.commands.doctor import node_checks, wallet_checks
from fly.cli.commands.doctor.browse_checks import BrowseChecks
from fly.cli.commands.doctor.contract_checks import ContractChecks
from fly.cli.commands.doctor.launchpad_checks import LaunchpadChecks
from fly.cli.commands.doctor.notification_checks import NOTIFY_ADVICE, check_webhook
from fly.cli.commands.doctor.report import (
    LOGS_ADVICE,
    LOGS_SETTING,
    NODE_ADVICE,
    RPC_SETTING,
    Finding,
    Report,
    UrlEntry,
)
from fly.cli.commands.doctor.send_checks import BROADCAST_ADVICE, SendChecks
from fly.cli.options import create_parser, find_settings_file, read_settings
from fly.cli.output import print_result
from fly.core.errors import FlyError
from fly.settings import Settings

_KEY_ADVICE = "Check FLY_KEYSTORE, and FLY_KEYSTORE_PASSWORD or its _FILE or _COMMAND form."
_LEDGER_ADVICE = "Check that FLY_STATE_DIR is writable, and that its disk has free space."
_CONTRACTS_ADVICE = "Do not trade. Check FLY_DEPLOYMENT, and compare with another node in FLY_RPC_URL."
_CLOCK_ADVICE = f"Turn on automatic time. If the clock is right, the node lags. {NODE_ADVICE}"
_SENDING_ADVICE = "Nothing is sent until that is corrected; `fly info` shows when it is."
_SEND_PREREQUISITES = ("key", "ledger", "contracts", "sending", "balance")


def run(argv: list[str]) -> int:
    parser = create_parser("doctor", COMMANDS["doctor"][1])
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument("--notify", action="store_true", help="also send a test message to FLY_NOTIFY_URL")
    options = parser.parse_args(argv)
    report = Report(prints_findings=not options.json)
    if app := _check_settings(report, options):
        if options.notify:
            report.run_check("notify", partial(check_webhook, app), NOTIFY_ADVICE)
        _run_checks(report, app)
    if options.json:
        print_result(options, {"checks": report.checks})
    return EXIT_FAILED if report.has_failed() else 0


def _check_settings(report: Report, options: Namespace) -> App | None:
    file = find_settings_file(options)
    source = f"{file} and the environment" if file else "the environment"
    try:
        app = Fly(read_settings(options)).app
    except FlyError as error:
        alternative = ", or move the file away and run `fly init`" if file else ""
        report.add_finding("settings", Finding("fail", error.message, f"Correct it in {source}{alternative}."))
        return None
    report.add_finding("settings", Finding("ok", f"Read from {source}."))
    return app


def _run_checks(report: Report, app: App) -> None:
    report.run_check("key", partial(wallet_checks.check_key, app), _KEY_ADVICE)
    if report.run_check("ledger", partial(wallet_checks.check_ledger, app), _LEDGER_ADVICE):
        report.run_check("exits", partial(wallet_checks.check_exits, app), _LEDGER_ADVICE)
    settings = app.settings
    nodes = _check_nodes(report, settings, RPC_SETTING, settings.rpc_urls)
    logs_nodes = _check_nodes(report, settings, LOGS_SETTING, settings.logs_rpc_urls)
    logs_urls = tuple(
        entry.url
        for entry, node in (logs_nodes if settings.logs_rpc_urls else nodes).items()
        if report.run_check("logs", partial(node_checks.check_logs, node), LOGS_ADVICE, entry)
    )
    if not nodes:
        return
    # Without the URLs that have failed, whose errors would only be repeated.
    urls = tuple(entry.url for entry in nodes)
    is_separate = bool(settings.logs_rpc_urls) or logs_urls != urls
    fly = Fly(settings._replace(rpc_urls=urls, logs_rpc_urls=logs_urls if is_separate else ()))
    report.run_check("sending", partial(wallet_checks.check_sending, fly), _SENDING_ADVICE)
    report.run_check("balance", partial(wallet_checks.check_balance, fly.app), NODE_ADVICE)
    if not logs_urls:
        detail = "Browsing and trading are not checked, since no node serves their logs."
        report.add_finding("list", Finding("warn", detail, f"Correct {LOGS_SETTING} and run this again."))
    else:
        browse = BrowseChecks(fly)
        tokens = _check_browsing(report, fly, browse)
        for entry, node in nodes.items():
            _check_trading(report, node, entry, tokens, browse.tx_hash)
    for entry, node in (nodes | logs_nodes).items():
        report.run_check("limits", partial(node_checks.describe_limits, node), NODE_ADVICE, entry)


def _check_nodes(report: Report, settings: Settings, setting: str, urls: tuple[str, ...]) -> dict[UrlEntry, App]:
    """Each URL on its own, so that failover hides no failure. Returns those that serve the deployment's chain."""
    nodes, is_logs_only = {}, setting == LOGS_SETTING
    for number, url in enumerate(urls, 1):
        entry = UrlEntry(setting, number, url, is_labelled=is_logs_only or len(urls) > 1)
        if is_logs_only:
            node = App.from_settings(settings._replace(logs_rpc_urls=(url,)))
        else:
            node = App.from_settings(settings._replace(rpc_urls=(url,), logs_rpc_urls=()))
        if not report.run_check("node", partial(node_checks.check_chain_id, node), NODE_ADVICE, entry):
            continue
        nodes[entry] = node
        report.run_check("clock", partial(node_checks.check_clock, node), _CLOCK_ADVICE, entry)
        if not is_logs_only:
            _check_contracts(report, node, entry)
            report.run_check("simulation", partial(node_checks.check_simulation, node), NODE_ADVICE, entry)
    return nodes


def _check_contracts(report: Report, node: App, entry: UrlEntry) -> None:
    checks = ContractChecks(node)
    report.run_check("contracts", checks.check_shared_contracts, _CONTRACTS_ADVICE, entry)
    for name, adapter in node.launchpads.adapters.items() if checks.code_hashes else ():
        check = partial(checks.check_launchpad_contracts, name, adapter.list_required_contracts(uses_pools=True))
        # Every trade relies on the default launchpad's contracts.
        is_default = name == node.deployment.default_launchpad
        report.run_check(
            "contracts", check, _CONTRACTS_ADVICE if is_default else _format_advice(node, name), entry, name
        )


def _check_browsing(report: Report, fly: Fly, checks: BrowseChecks) -> dict[str, str]:
    """Returns a tradable token of each launchpad that has one, by launchpad."""
    tokens = {}
    if report.run_check("list", checks.check_list, NODE_ADVICE):
        report.run_check("ranking", checks.check_ranking, NODE_ADVICE)
        report.run_check("positions", checks.check_positions, NODE_ADVICE)
    for name, adapter in fly.app.launchpads.adapters.items():
        token = checks.token if adapter.curve_market else _check_assumptions(report, fly, name)
        if token:
            tokens[name], advice = token, _format_advice(fly.app, name)
            report.run_check("inspection", partial(checks.check_inspection, token), advice, launchpad=name)
            report.run_check("prices", partial(checks.check_price_history, token), advice, launchpad=name)
    return tokens


def _check_assumptions(report: Report, fly: Fly, name: str) -> str | None:
    """Returns a tradable token of that launchpad, if there is one."""
    if report.has_failed("contracts", launchpad=name):
        return None
    checks, advice = LaunchpadChecks(fly, fly.app.launchpads.get_adapter(name)), _format_advice(fly.app, name)
    report.run_check("terms", checks.check_terms, _format_advice(fly.app, name, "launch"), launchpad=name)
    report.run_check("escrow", checks.check_escrow, _format_advice(fly.app, name, "claim fees"), launchpad=name)
    report.run_check("launches", checks.check_launches, advice, launchpad=name)
    return checks.token


def _check_trading(report: Report, node: App, entry: UrlEntry, tokens: dict[str, str], tx_hash: str | None) -> None:
    sendable = []
    for name, token in tokens.items():
        checks = SendChecks(node, token, tx_hash)
        check = checks.check_trade if node.launchpads.get_adapter(name).is_trusted else checks.check_probed_buy
        is_planned = report.run_check("trade", check, _format_advice(node, name), entry, name)
        if is_planned and node.wallet.can_send and not report.has_failed(*_SEND_PREREQUISITES, launchpad=name):
            sendable.append(checks)
    for checks in sendable[:1]:  # these test the node, so one launchpad is enough
        if not node.settings.is_paper:
            report.run_check("send", checks.check_send, NODE_ADVICE, entry)
            report.run_check("broadcast", checks.check_broadcast, BROADCAST_ADVICE, entry)
        report.run_check("exit_poll", checks.check_exit_poll, NODE_ADVICE, entry)


def _format_advice(app: App, launchpad: str, action: str = "trade") -> str:
    advice = f"{NODE_ADVICE} If it fails on every node, {launchpad} is not what Fly expects: do not {action} on it."
    others = [name for name in app.deployment.launchpads if name != launchpad]
    return f"{advice} This finding does not affect {' or '.join(others)}." if others else advice
