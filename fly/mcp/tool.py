"""A tool's declaration. Arguments are validated against the published schema."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Schema(dict[str, Any]):
    """An argument's JSON Schema. Its attributes affect validation only and are not published."""

    excludes_zero = False  # for a string: "0" is out of range, and so a placeholder
    range_hint = ""  # replaces the bounds in a range error, where a bound is a harmful value


class Tool(NamedTuple):
    name: str
    description: str
    properties: Mapping[str, dict[str, Any]]
    required: tuple[str, ...] = ()
    destructive: bool = False
    # Unpublished arguments that other settings would enable, each with its schema and the reason.
    disabled: Mapping[str, tuple[dict[str, Any], str]] = {}
    result_fields: Mapping[str, Any] = {}  # added to every result, and to errors that precede the handler


def serialize_tool(tool: Tool, has_annotations: bool, ask_before_writes: bool) -> dict[str, Any]:
    """The tool's entry in `tools/list`. Every byte of it consumes the model's context."""
    schema = {"type": "object", "properties": tool.properties, "additionalProperties": False}
    if tool.required:
        schema["required"] = list(tool.required)
    entry: dict[str, Any] = {"name": tool.name, "description": tool.description, "inputSchema": schema}
    if has_annotations:
        entry["annotations"] = {"readOnlyHint": not tool.destructive}
        if tool.destructive:
            entry["annotations"]["destructiveHint"] = True
    if tool.destructive and ask_before_writes:
        entry["_meta"] = {"anthropic/requiresUserInteraction": True}
    return entry
