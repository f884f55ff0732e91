"""Reads raw settings from the environment and a TOML file, and detects misspelt names."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any
lazy import json
lazy import tomllib
lazy from difflib import get_close_matches

from fly.core.errors import FlyError, ParseError
from fly.core.files import read_text_file
from fly.rules.policy import POLICY_KEYS

POLICY_SETTINGS = tuple(f"FLY_{key.upper()}" for key in POLICY_KEYS.values())
PATH_SETTINGS = ("FLY_KEYSTORE", "FLY_KEYSTORE_PASSWORD_FILE", "FLY_LOGO_DIR", "FLY_POLICY", "FLY_STATE_DIR")
SETTING_NAMES = (
    *("FLY_RPC_URL", "FLY_LOGS_RPC_URL", "FLY_DEPLOYMENT", "FLY_PRIVATE_KEY", "FLY_KEYSTORE_PASSWORD", "FLY_WALLET"),
    *("FLY_ENABLE_WRITES", "FLY_DETAILS_URL", "FLY_IPFS_URL", "FLY_NOTIFY_URL", "FLY_ROOT_ADDRESS"),
    *("FLY_REQUIRE_ENVELOPE", "FLY_SESSION", "FLY_DRY_RUN", "FLY_UNATTENDED", "FLY_BACKGROUND", "FLY_NOTIFY_FORMAT"),
    *("FLY_KEYSTORE_PASSWORD_COMMAND", "FLY_INDEX_MAX_MB", "FLY_PAPER"),
    *POLICY_SETTINGS,
    *PATH_SETTINGS,
)
# Some clients pass a blank field on as its placeholder. For these, unset grants fewer permissions, not more.
_KEY_SETTINGS = ("FLY_PRIVATE_KEY", *(name for name in SETTING_NAMES if name.startswith("FLY_KEYSTORE")))
MAX_VALUE_LENGTH = 100_000
# tomllib's running time is quadratic in the number of dots in a key.
_MAX_DOTS = 2000


def create_setting_error(name: str, problem: str) -> FlyError:
    return FlyError("bad_setting", f"{name} {problem}.")


class UnreadableFileError(FlyError):
    def __init__(self, problem: str) -> None:
        super().__init__("bad_setting", f"The settings file {problem}.")


class SettingsSource:
    # The file's paths as written. `resolve_state_dir` selects the directory that the relative ones start from.
    raw_paths: Mapping[str, str] = {}

    def __init__(
        self, environment: Mapping[str, str], file: str | None = None, names: Collection[str] = SETTING_NAMES
    ) -> None:
        """The environment overrides the file. Settings outside `names` are neither read nor validated."""
        self.file = os.path.abspath(os.path.expanduser(file)) if file else None
        file_values, raw_paths = _read_file(self.file, names) if self.file else ({}, {})
        self.values = _normalize_values(file_values)
        for name in environment:
            if name not in SETTING_NAMES and (suggested_name := _suggest_setting(name)) in names:
                raise create_setting_error(
                    _format_setting_name(name), f"is not a setting; did you mean {suggested_name}"
                )
        self.environment = {name: environment[name] for name in names if name in environment}
        overrides = _normalize_values(self.environment)
        self.values |= overrides
        self.raw_paths = {name: path for name, path in raw_paths.items() if name not in overrides}

    def remove_key_settings(self) -> None:
        self.values = {name: value for name, value in self.values.items() if name not in _KEY_SETTINGS}
        self.environment = {name: value for name, value in self.environment.items() if name not in _KEY_SETTINGS}

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def get[T](self, name: str, parse: Callable[[str], T], default: T) -> T:
        if name not in self.values:
            return default
        try:
            return parse(self.values[name])
        except ValueError as error:
            raise create_setting_error(name, str(error)) from None


def _normalize_values(values: Mapping[str, str]) -> dict[str, str]:
    normalized = {}
    for name, raw in values.items():
        if len(raw) > MAX_VALUE_LENGTH:
            raise create_setting_error(name, f"is longer than {MAX_VALUE_LENGTH:,} characters")
        value = raw.replace("\ufeff", "").replace("\u200b", "").strip()
        if len(value) > 1 and value[0] + value[-1] in ('""', "''", "\u201c\u201d"):
            value = value[1:-1].strip()
        if re.fullmatch(r"\$\{[^}]*\}", value):
            if name in _KEY_SETTINGS:
                continue
            raise create_setting_error(name, "holds a ${...} placeholder that the client did not fill in")
        if name == "FLY_KEYSTORE_PASSWORD":
            value = raw  # spaces and quotes may be part of it
        if name == "FLY_KEYSTORE_PASSWORD_COMMAND" and value:
            value = raw.strip()  # quotes delimit its arguments
        if value:
            normalized[name] = value
    return normalized


def _suggest_setting(name: str) -> str | None:
    """Fly.io uses the prefix too, so only names that resemble a setting are matched."""
    compact_name = re.sub("[^A-Z0-9]", "", name[:100].upper())
    if not compact_name.startswith("FLY") or len(compact_name) < 6:
        return None
    suffix, known = compact_name[3:], {known[4:].replace("_", ""): known for known in SETTING_NAMES}
    has_known_prefix = suffix.startswith(("MAX", "ALLOW", "ENABLE", "CONFIRM", "DAILY", "SLIPPAGE", "GAS", "WRITES"))
    has_known_prefix = has_known_prefix or any(key.startswith(suffix) or suffix.startswith(key) for key in known)
    matches = get_close_matches(suffix, known, 1, 0 if has_known_prefix else 0.8)
    return known[matches[0]] if matches else None


def _format_setting_name(name: str) -> str:
    # A pasted key can end up in a name as well.
    return name if re.fullmatch(r"[A-Za-z_ .-]{1,40}[0-9]?", name) else "One name"


def _read_file(path: str, names: Collection[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the values, and the paths among them as written."""
    values, raw_paths = {}, {}
    for name, value in _read_toml(path).items():
        if name not in SETTING_NAMES:
            suggested_name = _suggest_setting(name) or _suggest_setting(f"FLY_{name}")
            if suggested_name in names or names == SETTING_NAMES:
                suggestion = f"; did you mean {suggested_name}" if suggested_name else ""
                raise create_setting_error(_format_setting_name(name), f"in the file is not a setting{suggestion}")
        if name not in names:
            continue
        values[name] = _format_toml_value(name, value)
        stripped = values[name].strip()
        if stripped and (name in PATH_SETTINGS or (name == "FLY_DEPLOYMENT" and not stripped.isalnum())):
            if "\0" in stripped:
                raise create_setting_error(name, "must be a path")
            values[name] = os.path.join(os.path.dirname(path), os.path.expanduser(stripped))
            raw_paths[name] = stripped
    return values, raw_paths


def _read_toml(path: str) -> dict[str, Any]:
    try:
        text = read_text_file(path)
        if text.count(".") > _MAX_DOTS:
            raise UnreadableFileError(f"holds more than {_MAX_DOTS:,} dots, far more than settings need")
        # Floats stay strings: amounts are never rounded.
        return tomllib.loads(text, parse_float=str)
    except ParseError as error:
        raise UnreadableFileError(str(error)) from None
    except (ValueError, RecursionError) as error:
        position = re.search(r"\(at [a-z0-9, ]+\)$", str(error))
        hint = "Write NAME = \"value\" once for each name, and Windows paths in 'single quotes'"
        raise UnreadableFileError(f"is not TOML {position[0] if position else 'throughout'}. {hint}") from None


def _format_toml_value(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if name == "FLY_KEYSTORE_PASSWORD_COMMAND" and isinstance(value, list):
        return json.dumps([_format_toml_scalar(name, item) for item in value])
    if name in (*PATH_SETTINGS, "FLY_KEYSTORE_PASSWORD", "FLY_KEYSTORE_PASSWORD_COMMAND"):
        raise create_setting_error(name, "must be in quotes")
    if isinstance(value, list):
        # An address without quotes is a number to TOML, and the number 1 would read as "on".
        if any(isinstance(item, int) for item in value):
            raise create_setting_error(name, "must have each of its items in quotes")
        text = ",".join(_format_toml_scalar(name, item) for item in value)
    elif isinstance(value, dict):
        text = ",".join(f"{key}={_format_toml_scalar(name, item)}" for key, item in value.items())
    else:
        return _format_toml_scalar(name, value)
    if name == "FLY_ALLOW_TOKENS" and not _normalize_values({name: text}):
        raise create_setting_error(name, "is an empty list, which could mean none or any; list tokens or leave it out")
    return text


def _format_toml_scalar(name: str, value: Any) -> str:
    if isinstance(value, list | dict):
        raise create_setting_error(name, "has a table or list inside another")
    if isinstance(value, int) and value >= 2**63:
        raise create_setting_error(name, "must be in quotes, or TOML reads it as a number")
    return str(value)
