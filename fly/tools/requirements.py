"""The settings that tools require. Each check returns why its tools are disabled, or None."""

from collections.abc import Callable

from fly.settings import Settings

# The second argument is whether the caller is the terminal.
type Requirement = Callable[[Settings, bool], str | None]


def check_nothing(settings: Settings, is_terminal: bool) -> None:
    return None


def check_key(settings: Settings, is_terminal: bool) -> str | None:
    return None if settings.key else settings.why_no_signatures


def check_writes(settings: Settings, is_terminal: bool) -> str | None:
    return settings.why_no_writes


def check_transfers(settings: Settings, is_terminal: bool) -> str | None:
    return _describe_missing("FLY_ALLOW_OTHER_RECIPIENT", settings.effective_policy.policy.allows_transfers)


def check_details(settings: Settings, is_terminal: bool) -> str | None:
    if settings.is_paper:
        return "FLY_PAPER is set, and details need the signature of a real token's creator"
    is_allowed = settings.effective_policy.policy.allow_details
    return _describe_missing("FLY_ALLOW_DETAILS", is_allowed, check_key(settings, is_terminal))


def check_strategies(settings: Settings, is_terminal: bool) -> str | None:
    is_allowed = settings.effective_policy.policy.allow_strategies
    return _describe_missing("FLY_ALLOW_STRATEGIES", is_allowed, settings.why_no_writes)


def check_strategy_management(settings: Settings, is_terminal: bool) -> str | None:
    """The terminal can list and stop strategies whatever the settings allow."""
    return (check_key if is_terminal else check_strategies)(settings, is_terminal)


def check_notifications(settings: Settings, is_terminal: bool) -> str | None:
    """The terminal can list and remove alerts without a webhook."""
    return _describe_missing("FLY_NOTIFY_URL", is_terminal or settings.notify_url is not None)


def check_session(settings: Settings, is_terminal: bool) -> str | None:
    return _describe_missing("FLY_SESSION", settings.session is not None)


def _describe_missing(setting: str, is_set: bool, other_reason: str | None = None) -> str | None:
    return ", and ".join(filter(None, ("" if is_set else f"it needs {setting}", other_reason))) or None
