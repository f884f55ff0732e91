"""Checks of the key, the ledger, the permission to send, the balance and the live exits."""

from fly.amounts import ETH
from fly.api import Fly
from fly.app import App, PaperApp
from fly.cli.commands.doctor.report import Finding
from fly.core.errors import FlyError
from fly.evm import methods
from fly.evm.hashing import to_checksum_address
from fly.settings.paper import PAPER_NOTICE
from fly.strategies.alerts import collect_alerts


def check_key(app: App) -> Finding:
    if app.settings.is_paper:
        return Finding("ok", f"None is loaded. {PAPER_NOTICE}")
    if key := app.settings.key:
        return Finding("ok", f"It unlocks, for {to_checksum_address(key.unlock())}.")
    return Finding("ok", "None is set, so Fly only reads.")


def check_ledger(app: App) -> Finding:
    if app.settings.key is None:
        return Finding("ok", "None is kept without a key.")
    ledger = app.wallet.ledger
    with ledger.database.write_transaction():
        unsettled = ledger.list_unsettled_transactions()
    if unsettled:
        return Finding("warn", f"{unsettled[0].hash} is unsettled, and blocks new sends.", "Run `fly history`.")
    if isinstance(app, PaperApp) and (notice := app.store.describe_changed_setting()):
        return Finding("warn", notice, "Run `fly paper reset`, or restore FLY_PAPER.")
    return Finding("ok", f"{ledger.database.path} is readable and writable.")


def check_exits(app: App) -> Finding:
    """Reads what the exit loop has stored, so it needs no node."""
    if app.settings.key is None:
        return Finding("ok", "No exit is blocked.")
    if isinstance(app, PaperApp) and (warning := app.real_exits.describe_unprotected()):
        return Finding("fail", warning, "Run `fly doctor` without FLY_PAPER.")
    alerts = collect_alerts(app.wallet, app.unsaved_errors)
    if alerts.unprotected:
        advice = "Correct that cause, or stop the exit. `fly strategies` shows every exit's status."
        return Finding("fail", alerts.unprotected, advice)
    if alerts.unwatched:
        return Finding("warn", alerts.unwatched, "Start `fly run` or a server with those settings.")
    return Finding("ok", "No exit is blocked.")


def check_sending(fly: Fly) -> Finding:
    info = fly.info()
    if info["writes"]:
        return Finding("ok", ("FLY_DRY_RUN is on. " if info["dry_run"] else "") + info["worst_case"])
    if fly.app.wallet.can_send:
        raise FlyError("writes_off", info["why_no_writes"])
    return Finding("ok", f"It is off: {info['why_no_writes'].removesuffix('.')}.")


def check_balance(app: App) -> Finding:
    if app.wallet.address is None:
        return Finding("ok", "No wallet is set.")
    if isinstance(app, PaperApp):
        return _check_paper_balance(app)
    balance, reserve = app.chain.rpc.request(methods.get_balance(app.wallet.address)), app.wallet.policy.gas_reserve
    detail = f"{to_checksum_address(app.wallet.address)} holds {ETH.format_with_symbol(balance)}."
    if app.wallet.can_send and balance <= reserve:
        advice = (
            f"Send it ETH on {app.deployment.name}: more than the {ETH.format_with_symbol(reserve)} of FLY_GAS_RESERVE."
        )
        return Finding("fail", detail, advice)
    return Finding("ok", detail)


def _check_paper_balance(app: PaperApp) -> Finding:
    balance, reserve = app.store.load_state().get_balance(ETH.address), app.wallet.policy.gas_reserve
    detail = f"The paper wallet holds {ETH.format_with_symbol(balance)}."
    if app.wallet.can_send and balance <= reserve:
        advice = f"Give it more than {ETH.format_with_symbol(reserve)} in FLY_PAPER, and run `fly paper reset`."
        return Finding("fail", detail, advice)
    return Finding("ok", detail)
