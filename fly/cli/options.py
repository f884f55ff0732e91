"""Argument parsers. A tool's options derive from its schema, and the tool validates them as it does an agent's."""

import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from typing import Any, NoReturn

from fly.cli import COMMANDS
from fly.mcp.tool import Tool
from fly.mcp.validation import is_placeholder
from fly.settings import Settings, load_settings
from fly.settings.state_dir import DEFAULT_STATE_DIR

DEFAULT_SETTINGS_PATH = os.path.join(DEFAULT_STATE_DIR, "settings.toml")


class RedactingParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse echoes the arguments, which may contain a private key.
        super().error(re.sub(r"(0x)?[0-9a-fA-F]{60,}", "[secret]", message))


def create_parser(command: str, description: str, with_settings: bool = True) -> ArgumentParser:
    parser = RedactingParser(prog=f"fly {command}", description=description, allow_abbrev=False)
    if with_settings:
        add_settings_option(parser)
    return parser


def add_settings_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--settings", metavar="FILE", help=f"a TOML file of settings; {DEFAULT_SETTINGS_PATH} by default"
    )


def find_settings_file(options: Namespace) -> str | None:
    default = os.path.expanduser(DEFAULT_SETTINGS_PATH)
    return str(options.settings) if options.settings is not None else default if os.path.exists(default) else None


def read_settings(options: Namespace) -> Settings:
    return load_settings(os.environ, find_settings_file(options))


def create_tool_parser(command: str, tool: Tool, **fixed: str) -> ArgumentParser:
    """`fixed` are arguments that the command implies. It needs no settings: the API rejects a disabled tool later."""
    return configure_tool_parser(
        create_parser(command, f"{COMMANDS[command][1]}, with {tool.name}", False), tool, **fixed
    )


def configure_tool_parser(parser: ArgumentParser, tool: Tool, **fixed: str) -> ArgumentParser:
    parser.set_defaults(tool=tool, **fixed)
    add_tool_options(parser, tool, fixed)
    parser.add_argument("--json", action="store_true", help="print the tool's result as JSON")
    add_settings_option(parser)
    return parser


def add_tool_options(parser: ArgumentParser, tool: Tool, excluded: Collection[str] = ()) -> None:
    for name, schema in tool.properties.items():
        if name in excluded:
            continue
        bounds = f"{schema['minimum']} to {schema['maximum']}" if {"minimum", "maximum"} <= schema.keys() else ""
        help_parts = (schema.get("description"), ", ".join(schema.get("enum", ())), bounds)
        help_text = "; ".join(filter(None, help_parts)).replace("%", "%%")
        flag = "--" + name.replace("_", "-")
        if name in tool.required:
            parser.add_argument(name, metavar=name.upper(), help=help_text)
        elif schema["type"] == "boolean":
            parser.add_argument(flag, action="store_true", default=None, help=help_text)
        elif schema["type"] == "array":
            parser.add_argument(flag, action="extend", nargs="+", help=help_text)
        else:
            parser.add_argument(flag, help=help_text)


def add_selection_options(parser: ArgumentParser) -> None:
    """For `fly watch` and `fly alerts add`."""
    types = "launch, graduation, trade, creator_sell, match; by default those that the other options imply"
    parser.add_argument("event_types", metavar="EVENT", nargs="*", help=types)
    for name, help_text in (
        ("events", "the same as EVENT"),
        ("filters", "for match, like 'market_cap_usdg>=50000'"),
        ("tokens", "addresses or launch ids"),
        ("wallets", "addresses, for trade"),
    ):
        parser.add_argument(f"--{name}", action="extend", nargs="+", default=[], help=help_text)


def get_selection_arguments(options: Namespace) -> dict[str, Any]:
    implied = ["match"] if options.filters else []
    implied += ["trade"] if options.wallets or (options.tokens and not options.filters) else []
    events = [*options.event_types, *options.events] or implied or ["launch", "graduation"]
    return {"events": events, "filters": options.filters, "tokens": options.tokens, "wallets": options.wallets}


def get_tool_arguments(options: Namespace, tool: Tool | None = None) -> dict[str, Any]:
    """Without placeholders, so that a retry that differs only in those is the same command."""
    tool = tool or options.tool
    values = {name: value for name, value in vars(options).items() if name in tool.properties}
    return {
        name: value
        for name, value in values.items()
        if name in tool.required or not is_placeholder(tool.properties[name], value)
    }
