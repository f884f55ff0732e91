"""`fly withdraw`: the operator takes funds out of the hot wallet, outside the agent's limits."""

from argparse import Namespace
from contextlib import suppress
from functools import partial
from typing import Any, cast

from fly.amounts import ETH, Asset
from fly.app import App
from fly.cli import COMMANDS, EXIT_FAILED, EXIT_UNKNOWN_STATUS
from fly.cli.grid import Cell, Column
from fly.cli.lookups import Lookups
from fly.cli.numbers import abbreviate_amounts, format_compact
from fly.cli.operator_session import create_operator_app, create_root_error, print_operator_screen, require_typed_word
from fly.cli.options import create_parser
from fly.cli.output import print_json_errors, print_screen
from fly.cli.screens.operations import build_operation
from fly.cli.screens.phrases import format_count, format_quantity
from fly.cli.screens.screen import Screen
from fly.cli.symbols import SYMBOL_COLUMN
from fly.core.errors import FlyError, create_argument_error
from fly.core.redact import log_warning
from fly.core.request_context import RequestContext
from fly.custody.adoption import is_search_complete, iter_open_pages
from fly.custody.operator_wallet import OperatorWallet, fetch_current_balances
from fly.custody.withdrawal import PreparedWithdrawal, WithdrawalRequest, Withdrawer
from fly.custody.withdrawal_warnings import compute_remaining_eth, fetch_recipient_warning, list_warnings
from fly.evm.hashing import to_checksum_address
from fly.execution.reports import OperationReport
from fly.rules.intent import Launch
from fly.tools.results.operation import serialize_report
from fly.trading.arguments import normalize_asset_name, parse_amount_argument, parse_recipient
from fly.wallet.ledger import DAY_SECONDS

_DISCOVERY_WINDOW_SECONDS, _DISCOVERY_TIMEOUT_SECONDS = 30 * DAY_SECONDS, 60
_TOKEN_TRANSFER_GAS = 100_000
_MAX_LISTED_TOKENS = 10


def run(argv: list[str]) -> int:
    parser = create_parser("withdraw", COMMANDS["withdraw"][1])
    parser.add_argument("asset", metavar="ASSET", help="a listed asset's symbol, or a token's address or launch id")
    parser.add_argument("amount", metavar="AMOUNT", help="whole units, a share such as 50%%, or all")
    parser.add_argument("recipient", metavar="RECIPIENT", help="an address on this chain")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")
    return _run_withdrawal(parser.parse_args(argv))


@print_json_errors
def _run_withdrawal(options: Namespace) -> int:
    app = create_operator_app("withdraw", options)
    sending = (app.approvals, app.operations, app.tracker, app.executor)
    withdrawer = Withdrawer(app.chain, app.launchpads, cast("OperatorWallet", app.wallet), *sending)
    with RequestContext() as context:
        if undelivered := withdrawer.find_undelivered_report():
            return _print_outcome(app, options, undelivered, context)
        prepared = withdrawer.prepare_withdrawal(_resolve_request(app, options))
    print_operator_screen(partial(_build_plan, app, prepared), Lookups(app))
    if prepared.needs_root:
        raise create_root_error()
    require_typed_word("withdraw")
    with RequestContext() as context:
        try:
            report = withdrawer.send_withdrawal(prepared)
        except KeyboardInterrupt:
            log_warning("\nfly: Interrupted. It may have been sent; check `fly history` before you try again.")
            raise
        return _print_outcome(app, options, report, context)


def _resolve_request(app: App, options: Namespace) -> WithdrawalRequest:
    recipient = parse_recipient("recipient", options.recipient)
    if recipient == app.wallet.address:
        raise create_argument_error("recipient", "is this wallet itself")
    asset, launch = _resolve_asset(app, options.asset)
    amount_spec = parse_amount_argument(options.amount, asset, may_be_share=True)
    payee_launch = app.launchpads.request_launch(batch := app.chain.create_batch(), recipient)
    batch.execute()
    app.transfer_planner.require_wallet_recipient(payee_launch.get_result())
    return WithdrawalRequest(asset, amount_spec, recipient, launch)


def _resolve_asset(app: App, text: str) -> tuple[Asset, Launch | None]:
    """A sale's proceeds can be in an unlisted pair, which a launch that Fly traded identifies."""
    try:
        return app.resolver.resolve_asset_or_launch("asset", text)
    except FlyError as error:
        tokens = app.wallet.ledger.list_bought_tokens() if error.code == "unknown_launch" else []
        for deferred in app.launchpads.fetch_launches(tokens).values():
            with suppress(FlyError):
                if (launch := deferred.get_result()).pair.address == normalize_asset_name("asset", text).lower():
                    return launch.pair, launch
        raise


def _build_plan(app: App, prepared: PreparedWithdrawal, screen: Screen) -> None:
    asset, intent, remaining_eth = prepared.request.asset, prepared.intent, compute_remaining_eth(prepared)
    screen.add_summary(intent.describe())
    screen.add_field("from", to_checksum_address(prepared.plan.wallet))
    screen.add_field("network", f"{app.deployment.name}, chain {app.deployment.chain_id}")
    remaining = remaining_eth if asset == ETH else prepared.balance - intent.amount_in
    screen.add_field(
        "keeps", screen.shorten_sentence(f"{asset.format(remaining)} of {asset.format_with_symbol(prepared.balance)}")
    )
    screen.add_field("gas", f"up to {format_quantity(ETH.format(prepared.gas_cost_limit), 'ETH')}")
    if prepared.request.is_all_eth:
        screen.add_field("amount", "follows the gas price; any gas that the chain refunds stays in the wallet")
    if app.settings.dry_run:
        screen.add_notice("FLY_DRY_RUN is on, so nothing will be signed.")
    with suppress(FlyError), RequestContext():  # a warning must not prevent a withdrawal
        screen.add_notice(fetch_recipient_warning(app.chain, intent.recipient))
    if asset == ETH and remaining_eth < _TOKEN_TRANSFER_GAS * prepared.base_fee:
        _add_stranded_tokens(app, screen)
    for warning in list_warnings(app.wallet, prepared):
        screen.add_notice(warning)


def _add_stranded_tokens(app: App, screen: Screen) -> None:
    """The non-zero balances of the listed assets, the ledger's tokens and those that discovery finds."""
    holder, tokens = str(app.wallet.address), app.wallet.ledger.list_bought_tokens()
    balances, is_complete = dict[str, int](), False
    with suppress(FlyError), RequestContext(_DISCOVERY_TIMEOUT_SECONDS):
        balances |= fetch_current_balances(app.chain, app.wallet, holder, (*app.deployment.assets, *tokens)).balances
        pages = list(iter_open_pages(app.positions, holder, _DISCOVERY_WINDOW_SECONDS, tokens))
        balances |= {token: amount for page in pages for token, amount in page.open_balances.items()}
        is_complete = is_search_complete(pages[0])
    assets = [app.deployment.get_asset(each) for each, amount in balances.items() if amount and each != ETH.address]
    listed = assets[:_MAX_LISTED_TOKENS]
    named = screen.load_tokens(asset.label for asset in listed)
    rows: list[list[Cell | str]] = [
        [
            asset.label,
            screen.symbols.create_cell(named[asset.label]) if asset.label in named else "",
            format_compact(asset.format(balances[asset.address])),
        ]
        for asset in listed
    ]
    screen.add_grid([Column("LEFT WITHOUT GAS"), SYMBOL_COLUMN, Column("BALANCE", True)], rows)
    if assets:
        count = format_count(len(assets), "token")
        screen.add_notice(f"No gas is left to move {count}. Withdraw or sell tokens first, and ETH last.")
    if not is_complete:
        screen.add_notice("The search for tokens did not finish, so check `fly positions` first.")


def _build_outcome(screen: Screen) -> None:
    build_operation(screen)
    if screen.result["status"] == "ok":
        remaining = screen.take_value("remaining")
        screen.add_field("remaining", abbreviate_amounts(remaining) if remaining else "unknown; run `fly balances`")


def _print_outcome(app: App, options: Namespace, report: OperationReport, context: RequestContext) -> int:
    result: dict[str, Any] = dict(serialize_report(report, app.deployment))
    if report.status == "ok":
        asset, result["remaining"] = report.operation.intent.asset_in, None
        with suppress(FlyError):  # no error may come between a send and its result
            balances = fetch_current_balances(app.chain, app.wallet, str(app.wallet.address), [asset.address]).balances
            result["remaining"] = asset.format(balances[asset.address]) if balances else None
    if print_screen(options, result, _build_outcome, Lookups(app)):
        context.mark_delivered()
    if report.funds_moved == "unknown":
        return EXIT_UNKNOWN_STATUS
    return 0 if report.status in ("ok", "dry_run") and not report.notice else EXIT_FAILED
