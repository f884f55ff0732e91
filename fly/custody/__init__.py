"""The operator's withdrawals and adoptions. Only their commands import this package."""
