"""The Pons V3 launches of a run, and the pools that must receive no funds. Those are created on first use."""

from contextlib import ExitStack
from functools import cache

from tests.support import pons_v3


class V3Market:
    def __init__(self, chain, creator_key, trader_key):
        """The wallet under test is the creator, so that every trade gives it fees to claim."""
        self._chain, self._trader_key = chain, trader_key
        self.tokens = {
            pair: chain.launch_token(creator_key, pair=pair, launchpad="pons-v3", creator_tax_bps=tax_bps)
            for pair, tax_bps in (("ETH", 100), ("USDG", 0))
        }
        self.factory_fault = None  # the `ExitStack` that restores the factory, while it is faulty
        for name in ("get_lookalike_token", "get_hookless_pool", "get_second_pool"):
            setattr(self, name, cache(getattr(self, name)))

    def get_lookalike_token(self, pair):
        with pons_v3.use_lookalike_hook(self._chain):
            return self._chain.launch_token(self._trader_key, pair=pair, launchpad="pons-v3")

    def get_hookless_pool(self, token):
        return pons_v3.open_hookless_pool(self._chain, token)

    def get_second_pool(self, token):
        """On the pinned hook, against the other pair."""
        other_pair = next(pair for pair, each in self.tokens.items() if each != token)
        with pons_v3.use_lying_factory(self._chain) as factory:
            return factory.open_second_pool(token, other_pair)

    def apply_factory_fault(self, context_manager):
        self.factory_fault = ExitStack()
        return self.factory_fault.enter_context(context_manager)

    def restore_factory(self):
        if self.factory_fault:
            self.factory_fault.close()
        self.factory_fault = None
