"""Starts the Fly MCP server on stdio. With arguments it is the `fly` command."""

import sys

from fly.cli import main_mcp

if __name__ == "__main__":
    sys.exit(main_mcp())
