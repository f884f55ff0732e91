"""Paper trading: the balances, quotes, execution and positions that replace the real ones under FLY_PAPER."""
