"""A liquidation is a record of kind `liquidate` with one exit for each token, so its sales run as any exit's do."""
