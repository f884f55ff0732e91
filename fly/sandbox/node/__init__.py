"""A JSON-RPC node on py-evm, driven at its state level: no tries, no consensus, one transaction a block."""
