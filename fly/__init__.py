"""Fly: browse a token launchpad and trade on it within an operator's limits."""

__version__ = "0.1.0"
