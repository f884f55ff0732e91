"""`fly watch` streams events, as lines for people or as JSON lines."""

import json
import math
import signal
import time
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fly.cli import output
from fly.cli.commands.read import call_read_tool, create_api
from fly.cli.numbers import format_compact
from fly.cli.options import add_selection_options, add_settings_option, create_parser, get_selection_arguments
from fly.cli.styles import Style, apply_style
from fly.cli.symbols import SymbolFormatter
from fly.cli.text import get_terminal_width, measure_width, truncate_text
from fly.core.errors import FlyError
from fly.core.redact import log_warning, redact_json
from fly.tools.watch import MAX_WAIT_SECONDS, watch_events
lazy from fly.alerts.feed import parse_cursor
lazy from fly.api import Fly

_RETRY_SECONDS = 2
# Of errors that the node or the disk causes, which do not end a stream that has started.
_TRANSIENT_CODE_PREFIXES = ("rpc_", "timeout", "chain_moved", "not_indexed", "read_failed", "events_unavailable")
_SYMBOL_WIDTH, _ID_WIDTH = 12, 12
_HEADING = f"{'TIME':<8} {'EVENT':<12} {'SYMBOL*':<{_SYMBOL_WIDTH}} {'ID':<{_ID_WIDTH}} DETAIL"
_STYLES: dict[str, Style] = {"buy": "gain", "sell": "loss", "creator_sell": "warning", "match": "strong"}


def run(argv: list[str]) -> int:
    parser = create_parser("watch", "Print events as they happen, until Ctrl-C.", with_settings=False)
    add_selection_options(parser)
    parser.add_argument("--cursor", help="continue from a next_cursor")
    parser.add_argument("--wait-s", type=int, help="end after this many seconds; 0 prints only what has happened")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each event")
    add_settings_option(parser)
    options = parser.parse_args(argv)
    if options.wait_s is not None and options.wait_s < 0:
        parser.error("--wait-s must be at least 0")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stream = _EventStream(create_api(options), options)
    try:
        with suppress(KeyboardInterrupt):
            stream.print_events()
    except FlyError as error:
        if options.json:
            output.print_line(_format_json_line(error.to_result()))
        raise
    finally:
        if stream.cursor and stream.has_started:
            log_warning(f"To continue from here, add --cursor {stream.cursor}")
    return 0


class _EventStream:
    def __init__(self, fly: Fly, options: Namespace) -> None:
        self.cursor: str | None = options.cursor
        self.has_started = False
        self._fly, self._is_json, self._arguments = fly, options.json, get_selection_arguments(options)
        self._deadline = time.monotonic() + (math.inf if options.wait_s is None else options.wait_s)
        self._symbols, self._last_warning = SymbolFormatter(), ""
        self._printed_footnotes: list[str] = []

    def print_events(self) -> None:
        """Until the deadline has passed with no event left, or stdout is closed."""
        while True:
            is_last = time.monotonic() >= self._deadline
            if result := self._fetch_page(is_last):
                if not self.has_started:
                    self._announce_start(result)
                if not self._print_page(result) or (is_last and not result["events"] and "catching_up" not in result):
                    return

    def _fetch_page(self, is_last: bool) -> dict[str, Any] | None:
        wait_seconds = min(MAX_WAIT_SECONDS, max(0, self._deadline - time.monotonic())) if self.has_started else 0
        arguments = self._arguments | {"cursor": self.cursor, "wait_s": math.ceil(wait_seconds)}
        try:
            result = call_read_tool(self._fly, watch_events.name, arguments)
        except FlyError as error:
            if is_last or not (self.has_started and error.code.startswith(_TRANSIENT_CODE_PREFIXES)):
                raise
            self._warn_once(f"Retrying; no event is lost. {error.message}")
            time.sleep(_RETRY_SECONDS)
            return None
        self._warn_once(result.get("partial", ""))
        return result

    def _announce_start(self, result: Mapping[str, Any]) -> None:
        self.has_started = True
        log_warning(f"Watching {', '.join(self._arguments['events'])}. Ctrl-C ends it.")
        for token in result.get("already_matching", ()):
            log_warning(f"{token} matches already.")
        for token in result.get("unknown_tokens", ()):
            log_warning(f"{token} cannot match yet: a field is unknown.")
        if not self._is_json:
            log_warning("* A symbol is untrusted text. Commands take the id.")
            output.print_line(apply_style(_HEADING, "dim"))

    def _print_page(self, result: Mapping[str, Any]) -> bool:
        events, end = result["events"], parse_cursor(result["next_cursor"])
        for number, event in enumerate(events, 1):
            cursor = str(end.rewind_before(events[number:]))
            line = _format_json_line(event | {"next_cursor": cursor}) if self._is_json else self._format_line(event)
            if not output.print_line(line):
                return False
            self.cursor = cursor
        self.cursor = str(end)
        for footnote in self._symbols.list_footnotes():
            if footnote not in self._printed_footnotes:
                self._printed_footnotes.append(footnote)
                log_warning(footnote)
        return True

    def _format_line(self, event: Mapping[str, Any]) -> str:
        label, symbol = event["side"] if event["type"] == "trade" else event["type"], self._symbols.create_cell(event)
        cells: list[tuple[str, Style | None]] = [
            (time.strftime("%H:%M:%S", time.localtime(event["at"])), "dim"),
            (f"{label:<12}", _STYLES.get(label)),
            (symbol.text + " " * (_SYMBOL_WIDTH - measure_width(symbol.text)), symbol.style),
            (f"{event['launch_id']:<{_ID_WIDTH}}", None),
        ]
        detail, max_width = _describe_detail(event), get_terminal_width()
        if max_width:
            detail = truncate_text(detail, max(1, max_width - sum(measure_width(text) + 1 for text, _ in cells)))
        return " ".join((*(apply_style(text, style) for text, style in cells), detail)).rstrip()

    def _warn_once(self, message: str) -> None:
        if message and message != self._last_warning:
            log_warning(message)
        self._last_warning = message


def _format_json_line(value: dict[str, Any]) -> str:
    return json.dumps(redact_json(value), separators=(",", ":"))


def _describe_detail(event: Mapping[str, Any]) -> str:
    pair = _shorten_address(event["pair"])
    if "figures" in event:
        return ", ".join(f"{field} {format_compact(value)}" for field, value in event["figures"].items())
    if "amount" in event:
        trader = f" by {_shorten_address(event['wallet'])}" if event["wallet"] and event["type"] == "trade" else ""
        return f"{format_compact(event['amount'])} {pair}{trader}"
    creator = f" by {_shorten_address(event['creator'])}" if "creator" in event else ""
    return f"{event['launchpad']}, {pair}{creator}"


def _shorten_address(text: str) -> str:
    return f"{text[:6]}..{text[-4:]}" if text.startswith("0x") else text
