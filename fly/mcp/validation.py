"""Validates arguments against a tool's published schema. An error names the field and never echoes its value."""

import re
from contextlib import suppress
from typing import Any
lazy from difflib import get_close_matches

from fly.core.errors import FlyError, create_argument_error
from fly.core.redact import redact_text
from fly.mcp.jsonrpc import parse_strict
from fly.mcp.tool import Tool

DEFAULT_MAX_LENGTH = 200
DEFAULT_MAX_ITEMS = 50
# Gemini CLI adds this boolean to every tool and forwards it.
_CLIENT_FLAG = "wait_for_previous"
_ZERO_PATTERN = r"0+(\.0+)?[smhdw]?"


def validate_arguments(tool: Tool, arguments: Any) -> dict[str, Any]:
    if arguments is None:
        arguments = {}
    if not isinstance(arguments, dict):
        raise create_argument_error("arguments", "must be an object")
    validated = {}
    for name, value in arguments.items():
        if name in tool.properties:
            schema = tool.properties[name]
            if value is not None and (name in tool.required or not is_placeholder(schema, value)):
                validated[name] = _VALIDATORS[schema["type"]](name, schema, value)
        elif name in tool.disabled:
            schema, reason = tool.disabled[name]
            if not is_placeholder(schema, value):
                raise FlyError("unknown_tool", f"{name} is not available: {reason}.")
        elif name != _CLIENT_FLAG:
            raise _create_unknown_argument_error(tool, name)
        elif not is_placeholder({"type": "boolean"}, value):
            _validate_boolean(name, {}, value)
    for name in tool.required:
        if name not in validated:
            raise create_argument_error(name, "is required")
    return validated


def is_placeholder(schema: dict[str, Any], value: Any) -> bool:
    """Whether `value` is one with which models and gateways fill an optional argument that they do not use."""
    if isinstance(value, str):
        value = value.strip()
    if value in (None, "", "null", [], [""]):
        return True
    if schema["type"] == "boolean":  # every boolean defaults to false
        return value is False or value == "false"
    if schema["type"] == "array":
        return bool(value == "[]")
    if schema.get("minimum", 0) > 0 or getattr(schema, "excludes_zero", False):
        return bool(re.fullmatch(_ZERO_PATTERN, value)) if isinstance(value, str) else value == 0 and value is not False
    return False


def _validate_string(name: str, schema: dict[str, Any], value: Any) -> str:
    if "enum" in schema and value not in schema["enum"]:
        raise create_argument_error(name, f"must be one of: {', '.join(schema['enum'])}")
    if type(value) in (int, float):
        raise create_argument_error(
            name, 'must be a string in quotes, like "0.05" or "5s": a JSON number has no unit and may be rounded'
        )
    if not isinstance(value, str):
        raise create_argument_error(name, "must be a string")
    if len(value) > (limit := schema.get("maxLength", DEFAULT_MAX_LENGTH)):
        raise create_argument_error(name, f"must be at most {limit} characters long")
    if not value.isascii() and any("\ud800" <= character <= "\udfff" for character in value):
        raise create_argument_error(name, "must be valid Unicode")
    if redact_text(value) != value:
        raise create_argument_error(name, "contains one of this server's secrets, which no tool accepts")
    return value


def _validate_integer(name: str, schema: dict[str, Any], value: Any) -> int:
    if isinstance(value, str) and re.fullmatch("[0-9]{1,15}", value):
        value = int(value)
    if type(value) is not int:
        raise create_argument_error(name, "must be an integer")
    if not schema.get("minimum", value) <= value <= schema.get("maximum", value):
        # A model retries with whatever number the error names, and a stop-loss of 1% sells at once.
        if hint := getattr(schema, "range_hint", ""):
            raise create_argument_error(name, f"is out of range: it is {hint}. Omit it unless the user chose a value")
        is_too_low = value < schema.get("minimum", value)
        bound = f"at least {schema['minimum']}" if is_too_low else f"at most {schema['maximum']}"
        raise create_argument_error(name, f"must be {bound}")
    return value


def _validate_boolean(name: str, schema: dict[str, Any], value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if value not in ("true", "false"):
        raise create_argument_error(name, "must be true or false")
    return bool(value == "true")


def _validate_array(name: str, schema: dict[str, Any], value: Any) -> list[str]:
    if isinstance(value, str):
        with suppress(ValueError):
            value = parse_strict(value)
    if not isinstance(value, list):
        raise create_argument_error(name, "must be an array of strings")
    if len(value) > (limit := schema.get("maxItems", DEFAULT_MAX_ITEMS)):
        raise create_argument_error(name, f"must have at most {limit} items")
    return [_validate_string(f"{name}[{index}]", schema.get("items", {}), item) for index, item in enumerate(value)]


_VALIDATORS = {
    "string": _validate_string,
    "integer": _validate_integer,
    "boolean": _validate_boolean,
    "array": _validate_array,
}


def _create_unknown_argument_error(tool: Tool, name: str) -> FlyError:
    usage = f"{tool.name} takes {', '.join(tool.properties) or 'no arguments'}"
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,31}", name) or redact_text(name) != name:
        return create_argument_error("An argument", f"has an unknown name. {usage}")
    suggestion = "".join(f" Did you mean {match}?" for match in get_close_matches(name.lower(), tool.properties, n=1))
    return create_argument_error(name, f"is not an argument.{suggestion} {usage}")
