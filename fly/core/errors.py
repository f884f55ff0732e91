"""The one error type that reaches an agent or a user, and the class of each error code."""

from collections.abc import Callable
from enum import Flag, auto
from typing import Any

NOTHING_DEBITED = "No funds were debited."


class ErrorClass(Flag):
    """What a caller that retries needs to know. A code may be in several classes, or in none."""

    TRANSIENT = auto()  # clears by itself within seconds
    SUSPENDED = auto()  # signing is off until the operator acts
    SLOW_NODE = auto()
    CAP = auto()  # a limit rejects this amount at present
    PERMANENT = auto()  # a retry of the same request never succeeds
    TRANSACTION = auto()  # the transaction itself would fail, whatever the limits


_CODES = {
    ErrorClass.TRANSIENT: "busy ledger_busy pending strategy_stopped cancelled snipe_tax",
    ErrorClass.SUSPENDED: "stopped writes_off bad_setting policy_expired policy_superseded",
    ErrorClass.SLOW_NODE: "rpc_busy rpc_timeout timeout unknown",
    ErrorClass.CAP: "session_trade_cap per_tx_cap daily_cap gas_cap impact_cap no_cap session_cap approval_required "
    "exit_reserve too_many_strategies",
    ErrorClass.PERMANENT: "blocked token_not_allowed no_cap per_tx_cap session_trade_cap over_position "
    "session_launchpad",
    ErrorClass.TRANSACTION: "reverted price_moved insufficient_balance zero_minimum wrong_decimals wrong_nonce "
    "snipe_tax launch_closed no_route asset_paused wallet_frozen unpinned_hook unverified_launch unsellable "
    "unexpected_outcome",
}


def classify_code(code: str) -> ErrorClass:
    return ErrorClass(sum(error_class.value for error_class, codes in _CODES.items() if code in codes.split()))


class FlyError(Exception):
    """A failure with a stable code. `message` is written by Fly; untrusted text goes in `outside_text`."""

    def __init__(self, code: str, message: str, funds_moved: str = "no", **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.funds_moved = funds_moved
        self.details = details

    @property
    def error_class(self) -> ErrorClass:
        return classify_code(self.code)

    def to_result(self) -> dict[str, Any]:
        message = f"{self.message} {NOTHING_DEBITED}" if self.funds_moved == "no" else self.message
        details = {key: value for key, value in self.details.items() if value is not None}
        return {"error": self.code, "message": message, "funds_moved": self.funds_moved, **details}


class ParseError(ValueError):
    """The message is a predicate, such as "must be above zero". The caller supplies the field as its subject."""


def create_argument_error(name: str, problem: str) -> FlyError:
    return FlyError("invalid_argument", f"{name} {problem}.")


def parse_argument[S, T](name: str, parse: Callable[[S], T], text: S) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise create_argument_error(name, str(error)) from None
