"""Finds the listed asset that a launch's name or symbol imitates."""

from functools import lru_cache

from fly.core.confusables import ConfusableMatcher
from fly.deployment import Deployment

_get_matcher = lru_cache(maxsize=4)(ConfusableMatcher)


def find_imitated_asset(deployment: Deployment, token: str, name: str | None, symbol: str | None) -> str | None:
    """The asset's symbol. A launch that is itself listed imitates nothing."""
    if token in deployment.assets:
        return None
    matcher = _get_matcher(tuple(asset.symbol for asset in deployment.assets.values()))
    return matcher.find_imitated_symbol(symbol or "", name or "")
