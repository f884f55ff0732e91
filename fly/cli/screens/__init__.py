"""The terminal's layout of each tool's result."""
