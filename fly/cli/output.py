"""Prints the results and errors of commands, with secrets redacted."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, TextIO

from fly.cli.tables import render_result
from fly.cli.text import get_terminal_width, make_encodable, wrap_paragraphs
from fly.core.errors import FlyError
from fly.core.redact import redact_json, redact_text
from fly.core.sanitize import add_untrusted_note
lazy from fly.cli.lookups import Lookups
lazy from fly.cli.screens.screen import Layout, Screen


def print_line(text: str) -> bool:
    """Returns False if stdout is closed, as after `| head`."""
    try:
        print(make_encodable(redact_text(text)), flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails again as it exits
        return False
    return True


def print_prose(text: str) -> bool:
    """Wraps `text` on a terminal. A command to copy needs `print_line` instead."""
    return print_line(wrap_paragraphs(redact_text(text), get_terminal_width()) if sys.stdout.isatty() else text)


def print_result(options: Namespace, result: dict[str, Any], hidden_keys: Collection[str] = ()) -> bool:
    result = add_untrusted_note(redact_json(result))
    return print_line(json.dumps(result, indent=2) if options.json else render_result(result, hidden_keys))


def print_screen(
    options: Namespace, result: dict[str, Any], layout: Layout, lookups: Lookups, hidden_keys: Collection[str] = ()
) -> bool:
    """A terminal gets `layout`. A pipe and --json get every digit, as from `print_result`."""
    if options.json or get_terminal_width() is None:
        return print_result(options, result, hidden_keys)
    return print_line(render_screen(result, layout, lookups, sys.stdout))


def render_screen(result: dict[str, Any], layout: Layout, lookups: Lookups, stream: TextIO) -> str:
    screen = Screen(redact_json(result), lookups, stream)
    layout(screen)
    return screen.render()


def print_json_errors(command: Callable[[Namespace], int]) -> Callable[[Namespace], int]:
    """With --json, an error is also printed in the tool's JSON format."""

    @wraps(command)
    def wrapper(options: Namespace) -> int:
        try:
            return command(options)
        except FlyError as error:
            if options.json:
                print_result(options, error.to_result())
            raise

    return wrapper
