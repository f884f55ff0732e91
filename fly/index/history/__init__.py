"""One token's history: its decoded transactions, their aggregates, and the fill that extends them."""
