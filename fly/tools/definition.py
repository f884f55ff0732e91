"""A tool's one definition: its schema, the settings that enable it and its handler."""

from collections.abc import Callable, Mapping
from typing import Any, Concatenate, NamedTuple

from fly.mcp.tool import Tool
from fly.settings import Settings
from fly.tools.requirements import Requirement, check_nothing
lazy from fly.app import App

SPENDS_REAL_MONEY = "Spends real money: signs and sends"

type Arguments = Mapping[str, dict[str, Any]]
type Handler[**P, R] = Callable[Concatenate[App, P], R]


class Extension(NamedTuple):
    """Arguments that are published only where further settings allow them."""

    description: str
    arguments: Arguments
    requires: Requirement


class ToolDefinition[**P, R]:
    def __init__(
        self,
        tool: Tool,
        handler: Handler[P, R],
        requires: Requirement,
        extension: Extension | None,
        is_plan: bool,
        reads_positions: bool,
    ) -> None:
        self.name = tool.name
        self.tool = tool
        self.handler = handler
        self.requires = requires
        self.is_plan = is_plan
        self.reads_positions = reads_positions or is_plan
        self._extension = extension

    @property
    def extended_tool(self) -> Tool:
        if self._extension is None:
            return self.tool
        description = f"{self.tool.description} {self._extension.description}"
        return self.tool._replace(
            description=description, properties={**self.tool.properties, **self._extension.arguments}
        )

    def resolve_tool(self, settings: Settings) -> Tool:
        """The tool as `settings` publish it."""
        tool = self.extended_tool
        if self._extension and (reason := self._extension.requires(settings, False)):
            disabled = {name: (schema, reason) for name, schema in self._extension.arguments.items()}
            tool = self.tool._replace(disabled=disabled)
        if settings.is_paper:
            description = tool.description.replace(SPENDS_REAL_MONEY, "Paper trading, with no real money: fills")
            return tool._replace(description=description, result_fields={"paper": True})
        return tool


def define_tool[**P, R](
    name: str,
    description: str,
    arguments: Arguments | None = None,
    required: tuple[str, ...] = (),
    *,
    requires: Requirement = check_nothing,
    extension: Extension | None = None,
    destructive: bool = False,
    is_plan: bool = False,
    reads_positions: bool = False,
) -> Callable[[Handler[P, R]], ToolDefinition[P, R]]:
    """With `is_plan`, a rejection is a result. With that or `reads_positions`, the ledger is reconciled first."""
    tool = Tool(name, description, arguments or {}, required, destructive)
    return lambda handler: ToolDefinition(tool, handler, requires, extension, is_plan, reads_positions)
