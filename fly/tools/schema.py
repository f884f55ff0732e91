"""Argument schemas that several tools share. Every byte of them takes up the model's context."""

from typing import Any

from fly.deployment import LAUNCHPADS
from fly.mcp.tool import Schema


def string_schema(description: str = "", max_length: int = 0) -> Schema:
    described = {"description": description} if description else {}
    return Schema({"type": "string", **described, **({"maxLength": max_length} if max_length else {})})


def nonzero_schema(description: str = "") -> Schema:
    """An amount, a duration or a cursor, for which zero is a placeholder."""
    schema = string_schema(description)
    schema.excludes_zero = True
    return schema


def enum_schema(*values: str, description: str = "") -> Schema:
    return Schema(string_schema(description), enum=list(values))


def integer_schema(minimum: int, maximum: int, description: str = "", range_hint: str = "") -> Schema:
    schema = Schema(string_schema(description), type="integer", minimum=minimum, maximum=maximum)
    schema.range_hint = range_hint
    return schema


def array_schema(max_items: int, description: str = "") -> Schema:
    described = {"description": description} if description else {}
    return Schema(type="array", items={"type": "string"}, maxItems=max_items, **described)


TOKEN = string_schema("Address or launch id")
ASSET = string_schema("Listed symbol or address")
AMOUNT = string_schema('Whole units, "50%" or "all"')
WALLET = string_schema("Address; default own")
LAUNCHPAD = enum_schema(*LAUNCHPADS)
CURSOR = nonzero_schema("A next_cursor")
PREPARED_ID = string_schema(max_length=900)
LOGO = string_schema("ipfs:// or https:// URI, or a file in FLY_LOGO_DIR", 512)
DESCRIPTION = string_schema(max_length=2048)
LINKS = {name: string_schema(max_length=256) for name in ("website", "twitter", "telegram", "discord", "farcaster")}
EXIT_RULES: dict[str, dict[str, Any]] = {
    "stop_loss_pct": integer_schema(1, 99, "Below cost", "a positive whole percentage, so 20 sells 20% below cost"),
    "trailing_pct": integer_schema(
        1, 99, "Below the peak", "a positive whole percentage, so 20 sells 20% below the peak"
    ),
    "take_profit": array_schema(10, '"gain%:share%" levels, like ["50:25","200"]; no share sells the rest'),
    "recover_stake_pct": integer_schema(
        1,
        100_000,
        "Gain at which to sell enough to get the stake back",
        "a positive whole percentage, so 100 sells at twice the cost",
    ),
    "max_hold": nonzero_schema('Like "1h", from the buy'),
    "on_creator_sell": {"type": "boolean"},
    "at_graduation": {"type": "boolean"},
}
