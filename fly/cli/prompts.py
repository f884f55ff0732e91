"""Reads answers and passwords from the user."""

import sys
lazy from getpass import getpass

from fly.cli.text import get_terminal_width, replace_tool_names, wrap_paragraphs
from fly.core.errors import create_argument_error
from fly.core.redact import log_warning, protect_password, redact_text
from fly.settings import read_password


def print_message(message: str) -> None:
    """On stderr. A terminal gets it wrapped, and a pipe as it is."""
    if sys.stderr.isatty():
        message = wrap_paragraphs(replace_tool_names(redact_text(message)), get_terminal_width(sys.stderr))
    log_warning(message)


def read_answer(prompt: str) -> str:
    """Returns an empty string at EOF."""
    return read_line(prompt).strip()


def read_line(prompt: str) -> str:
    """Prompts on stderr, so that stdout holds only the result."""
    if sys.stderr.isatty():
        prompt = wrap_paragraphs(prompt, get_terminal_width(sys.stderr))
    print(prompt, end=" ", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    if sys.stderr.isatty() and not (sys.stdin.isatty() and line.endswith("\n")):  # no newline was echoed
        print(file=sys.stderr)
    return line


def request_confirmation(prompt: str) -> bool:
    return read_answer(f"{prompt} [y/N]").lower() in ("y", "yes")


def request_password(file: str | None, prompt: str = "Keystore password: ") -> str:
    try:
        value = read_password(file) if file else getpass(prompt)
    except ValueError as error:
        raise create_argument_error("--password-file", str(error)) from None
    except EOFError:
        raise create_argument_error(
            "The password", "was not entered; without a terminal, use --password-file"
        ) from None
    protect_password(value)
    return value
