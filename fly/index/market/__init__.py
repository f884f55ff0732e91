"""The recent trades of all launches, with running totals. A market is one launch's curve and pool together."""
