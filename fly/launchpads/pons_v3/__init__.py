"""The adapter for Pons V3, whose tokens start in a Uniswap v4 pool. It reuses the parts of V2 that V3 keeps."""
