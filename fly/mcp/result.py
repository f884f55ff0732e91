"""Serializes a tool's result or error as the single text block that the model reads."""

import json
from typing import Any

from fly.core.errors import FlyError
from fly.core.redact import redact_json
from fly.core.sanitize import add_untrusted_note
from fly.mcp.tool import Tool

MAX_RESULT_CHARACTERS = 10_000
_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def serialize_result(result: dict[str, Any]) -> str:
    text = _ENCODER.encode(add_untrusted_note(redact_json(result)))
    # A lone surrogate would make a strict client drop the whole response.
    return text if text.isascii() else text.encode(errors="replace").decode()


def build_tool_result(tool: Tool, result: dict[str, Any], is_error: bool = False) -> dict[str, Any]:
    text = serialize_result({**result, **tool.result_fields})
    if len(text) >= MAX_RESULT_CHARACTERS:
        error = FlyError(
            "result_too_large",
            f"The result has {len(text)} characters and must stay under {MAX_RESULT_CHARACTERS}.",
            result.get("funds_moved", _get_default_funds_moved(tool)),
            status=result.get("status"),
            tx_hash=result.get("tx_hash"),
        )
        text, is_error = serialize_result({**error.to_result(), **tool.result_fields}), True
    return {"content": [{"type": "text", "text": text}], **({"isError": True} if is_error else {})}


def build_error_result(tool: Tool, error: FlyError) -> dict[str, Any]:
    return build_tool_result(tool, error.to_result(), is_error=True)


def build_crash_result(tool: Tool) -> dict[str, Any]:
    """Omits the exception, whose message may be secret or untrusted."""
    message = "Fly had an internal error. The details are in the server's log."
    return build_error_result(tool, FlyError("internal", message, _get_default_funds_moved(tool)))


def _get_default_funds_moved(tool: Tool) -> str:
    return "unknown" if tool.destructive else "no"
