"""Replays the market index through the live filters and exit rules."""
