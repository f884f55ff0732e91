"""The gas that a step typically uses, for a trade that no node can simulate."""

GAS_BY_KIND = {"approve": 46_000, "permit": 47_000, "transfer": 52_000, "graduate": 400_000}
ETH_TRANSFER_GAS = 21_000
_CURVE_TRADE_GAS, _FIRST_HOP_GAS, _NEXT_HOP_GAS = 102_000, 180_000, 100_000


def estimate_trade_gas(is_on_curve: bool, hop_count: int = 1) -> int:
    return _CURVE_TRADE_GAS if is_on_curve else _FIRST_HOP_GAS + _NEXT_HOP_GAS * (hop_count - 1)


def estimate_approval_gas(is_on_curve: bool) -> int:
    """For an input other than ETH. The router takes it through Permit2."""
    return GAS_BY_KIND["approve"] + (0 if is_on_curve else GAS_BY_KIND["permit"])
