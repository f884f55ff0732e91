"""Parsers for setting values. An error states the expected format and never the value, which may be secret."""

import os
import re
from collections.abc import Callable
lazy import json
lazy import shlex
lazy from urllib.parse import urlsplit

from fly.core.errors import ParseError
from fly.core.redact import protect_key, protect_url

_FLAG_VALUES = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}
_URL = re.compile(
    r"(?ai)https?://(?:[^/?#@]*@)?(?:[a-z0-9_-]+(?:\.[a-z0-9_-]+)*\.?|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?(?:[/?].*)?"
)
# eth-keys has this constant too, but importing it would slow the server's start.
_CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141


def is_flag(text: str) -> bool:
    return text.lower() in _FLAG_VALUES


def parse_flag(text: str) -> bool:
    if not is_flag(text):
        raise ParseError("must be 1 or 0, true or false, yes or no, on or off")
    return _FLAG_VALUES[text.lower()]


def parse_notify_format(text: str) -> str:
    if text.lower() not in ("json", "text"):
        raise ParseError("must be json or text")
    return text.lower()


def build_integer_parser(maximum: int, minimum: int = 0) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch("[0-9]{1,18}", text) or not minimum <= int(text) <= maximum:
            raise ParseError(f"must be an integer from {minimum} to {maximum}")
        return int(text)

    return parse


def parse_list(text: str) -> list[str]:
    """A list with commas, semicolons or line breaks between its items, in JSON brackets or not."""
    if text[:1] + text[-1:] == "[]":
        text = text[1:-1]
    items = [item for part in re.split(r"[,;\r\n]", text) if (item := part.strip().strip("\"'").strip())]
    if not items:
        raise ParseError("is an empty list; name at least one item or leave it unset")
    return items


def parse_url(text: str) -> str:
    match = _URL.fullmatch(text) if re.fullmatch("[!-~]{1,2000}", text) else None
    if not match or int(match[1] or 0) > 65535 or not _has_valid_brackets(text):
        raise ParseError("must be an http:// or https:// URL")
    protect_url(text)
    return text


def parse_urls(text: str) -> tuple[str, ...]:
    """A URL may contain a comma, so the list is split only where the next one begins."""
    if text[:1] + text[-1:] == "[]":
        text = text[1:-1]
    items = re.split(r"[\"']?(?:\s*[,;]\s*|\s+)[\"']?(?=(?ai:https?)://)", text.strip(" \t\r\n,\"'"))
    try:
        return tuple(dict.fromkeys([parse_url(item) for item in items]))
    except ValueError as error:
        raise ParseError(f"{error}, or several with commas between them") from None


def _has_valid_brackets(url: str) -> bool:
    """urlsplit raises for brackets around anything but an IPv6 address, and its error repeats part of the URL."""
    if "[" not in url and "]" not in url:
        return True
    try:
        return bool(urlsplit(url).hostname)
    except ValueError:
        return False


def parse_path(text: str) -> str:
    if "\0" in text:
        raise ParseError("must be a path")
    return os.path.expanduser(text)


def parse_directory(text: str) -> str:
    """Clients start servers in any working directory, so a relative path would name another directory each time."""
    text = parse_path(text)
    if not os.path.isabs(text) or os.path.dirname(os.path.realpath(text)) == os.path.realpath(text):
        raise ParseError("must be the absolute path of a directory other than the root")
    return os.path.normpath(text)


def parse_command(text: str) -> list[str]:
    """A JSON array, or arguments with shell quoting. Only a leading `~` in the program's path is expanded."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt":
        lexer.escape = ""  # the backslash separates paths
    try:
        arguments = json.loads(text) if text.startswith("[") else list(lexer)
        is_valid = arguments and arguments[0] and not any(b"\0" in os.fsencode(argument) for argument in arguments)
    except ValueError, TypeError, RecursionError:
        is_valid = False
    if not is_valid:
        raise ParseError("must be a program and its arguments, with balanced quotes or as an array of strings")
    return [os.path.expanduser(arguments[0]), *arguments[1:]]


def parse_private_key(text: str) -> bytes:
    digits = text[2:] if text[:2].lower() == "0x" else text
    if not re.fullmatch("[0-9a-fA-F]{64}", digits) or not 0 < int(digits, 16) < _CURVE_ORDER:
        raise ParseError("must be a private key: 64 hexadecimal digits, with or without 0x")
    protect_key(bytes.fromhex(digits))
    return bytes.fromhex(digits)
