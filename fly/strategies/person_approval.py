"""Through a tool, what ends or changes an exit needs a person wherever FLY_CONFIRM_ABOVE is set at all."""

from collections.abc import Iterable

from fly.rules.evaluate import SIGN, Verdict
from fly.trading.hot_wallet import HotWallet
from fly.wallet.strategy_records import StrategyRecord


def check_person_approval(
    wallet: HotWallet, affected: Iterable[StrategyRecord], request_id: str, message: str, action: str
) -> Verdict:
    """By the running policy and those stored with `affected`. `action` completes "a person must approve"."""
    policies = (wallet.policy, *(policy for record in affected for policy in record.get_policies()))
    if wallet.caller == "terminal" or all(policy.confirm_above == {} for policy in policies):
        return SIGN
    if wallet.create_authorizer().is_message_approved(request_id, message):
        return SIGN
    reason = f"FLY_CONFIRM_ABOVE applies, so a person must approve {action}."
    return Verdict("escalate", "confirm_above", reason, "person")
