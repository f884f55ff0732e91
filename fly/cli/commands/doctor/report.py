"""Runs checks and collects their findings, each failure with the setting that corrects it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fly.cli.output import print_line
from fly.cli.text import get_terminal_width, make_displayable, wrap_text
from fly.core.errors import FlyError
from fly.core.redact import redact_text
from fly.core.request_context import RequestContext

RPC_SETTING, LOGS_SETTING = "FLY_RPC_URL", "FLY_LOGS_RPC_URL"
MIN_LOG_SPAN = 1000
NODE_ADVICE = "Set {setting} to a working node of the deployment's chain."
LOGS_ADVICE = (
    f"Set {LOGS_SETTING} to a node that serves eth_getLogs for at least {MIN_LOG_SPAN:,} blocks a request and back to "
    "the first launch, such as the deployment's public RPC."
)
# These take precedence over a check's own advice.
_ADVICE_BY_ERROR_CODE = {
    "rpc_certificate": "Set SSL_CERT_FILE to a PEM file with the issuer's root certificate, or correct {setting}.",
    "rpc_proxy": "Correct HTTPS_PROXY or HTTP_PROXY, or add the host of {setting} to NO_PROXY.",
    "rpc_busy": "Set {setting} to a node with a higher rate limit, or stop other programs that use this one.",
    "log_span_too_small": LOGS_ADVICE,
    "wrong_chain": "Set {setting} to a node of the deployment's chain, or correct FLY_DEPLOYMENT.",
}
_JSON_KEYS = {"advice": "mend"}
_NAME_WIDTH = 11


class Finding(NamedTuple):
    status: str  # ok, warn or fail
    detail: str
    advice: str = ""
    outside_text: str = ""
    limits: Mapping[str, float] = {}


class UrlEntry(NamedTuple):
    """One URL of a setting's list."""

    setting: str
    number: int  # from 1
    url: str  # may hold a credential, so it is never shown
    is_labelled: bool  # the printed finding names the setting and the number


class Report:
    def __init__(self, prints_findings: bool) -> None:
        self.checks: list[dict[str, Any]] = []
        self._prints_findings = prints_findings

    def run_check(
        self, name: str, check: Callable[[], Finding], advice: str, entry: UrlEntry | None = None, launchpad: str = ""
    ) -> bool:
        """False if it fails. `advice` is for a FlyError whose code has no advice of its own."""
        try:
            with RequestContext():
                finding = check()
        except FlyError as error:
            setting = entry.setting if entry else LOGS_SETTING if LOGS_SETTING in error.message else RPC_SETTING
            finding = describe_error(error, advice, setting)
        self.add_finding(name, finding, entry, launchpad)
        return finding.status != "fail"

    def add_finding(self, name: str, finding: Finding, entry: UrlEntry | None = None, launchpad: str = "") -> None:
        location = {"setting": entry.setting, "entry": entry.number} if entry else {}
        location |= {"launchpad": launchpad} if launchpad else {}
        fields = {_JSON_KEYS.get(name, name): value for name, value in finding._asdict().items() if value}
        self.checks.append({"check": name, **location, **fields})
        if self._prints_findings:
            prefix = f"{entry.setting} entry {entry.number}: " if entry and entry.is_labelled else ""
            prefix += f"{launchpad}: " if launchpad else ""
            heading = f"{finding.status:<5} {name:<{_NAME_WIDTH}} "
            quoted = f"Untrusted text: {finding.outside_text}" if finding.outside_text else ""
            for text in filter(None, (prefix + finding.detail, make_displayable(quoted), finding.advice)):
                # Redacted first, since a secret that wrapping splits would not be found.
                print_line("\n".join(wrap_text(redact_text(text), get_terminal_width(), heading)))
                heading = " " * len(heading)

    def has_failed(self, *names: str, launchpad: str = "") -> bool:
        """Whether a check of one of these names has failed; without `names`, any check.

        With `launchpad`, the checks of other launchpads do not count.
        """
        failures = (check for check in self.checks if check["status"] == "fail")
        relevant = (check for check in failures if not launchpad or check.get("launchpad", launchpad) == launchpad)
        return any(not names or check["check"] in names for check in relevant)


def describe_error(error: FlyError, advice: str, setting: str) -> Finding:
    code = "rpc_proxy" if "through the proxy" in error.message else error.code
    advice = _ADVICE_BY_ERROR_CODE.get(code, advice).replace("{setting}", setting)
    return Finding("fail", error.message, advice, error.details.get("outside_text") or "")
