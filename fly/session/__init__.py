"""On-chain sessions: the contract's interface, the owner's unsigned calls and the status. No key is held here."""
