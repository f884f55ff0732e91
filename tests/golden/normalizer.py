"""Replaces values that differ between runs with labels or type names. Key order is preserved."""

import re

from eth_utils import to_checksum_address

VOLATILE_KEY = re.compile(
    r"(^|_)(gas|block|time|timestamp|deadline|age|nonce)(_|$)|(^|_)at$|_in_s$|^median_.*_s$|^(expiry|serial)$"
)
GAS_SETTINGS = ("max_gas_per_day", "gas_reserve")
SUBSTITUTIONS = (
    (r"0x[0-9a-fA-F]{65,}", lambda match: f"{match[0][:10]}<calldata>"),
    (r"0x[0-9a-f]{64}\b", "<hash>"),
    (r"0x[0-9a-fA-F]{40}\b", "<address>"),
    (r"\bs-[0-9a-f]{10}\b", "<strategy-id>"),
    (r"\b([ae])-(?:[0-9a-f]{8}){1,2}\b", r"<\1-id>"),
    (r"^w[0-9a-f]{12}\.\d+\.\d+$", "<watch-cursor>"),
    (r":[0-9a-f]{20}\b", ":<random>"),
    (r"127\.0\.0\.1:\d+", "127.0.0.1:<port>"),
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?Z?", "<time>"),
    (r"\b(in|for) \d+ s\b", r"\1 <seconds> s"),
    (r"\bblock \d+", "block <number>"),
    (r"(serial |until=|^details:<[\w-]+>:)\d{10}\b", r"\1<time>"),
    (r"content 0x[0-9a-f]{16}\b", "content <hash>"),
    (r"^\d+-\d+$", "<launch-id>"),
    (r"^(new|trending|graduating|volume)(\.\d+)+$", r"\1.<cursor>"),
)


def describe_types(value):
    """A list is reduced to its distinct element types, since its length may vary too."""
    if isinstance(value, dict):
        return {key: describe_types(item) for key, item in value.items()}
    if isinstance(value, list):
        types = [describe_types(item) for item in value]
        return [item for index, item in enumerate(types) if item not in types[:index]]
    return f"<{type(value).__name__}>"


class Normalizer:
    def __init__(self):
        self._labels = {}

    def add_label(self, address, label, is_fixed=False):
        """Letter case is recorded only if `is_fixed`: a random address's checksum form can be all lower case."""
        self._labels[address.lower()] = f"<{label}:lowercase>" if is_fixed else f"<{label}>"
        self._labels[to_checksum_address(address)] = f"<{label}>"

    def normalize(self, value, key=""):
        if key == "candles":  # bucket boundaries depend on the wall clock
            return describe_types(value)
        if key == "halves":  # so does the split of a backtest, and with it which values are null
            return list(value[0])
        if isinstance(value, dict):
            return self._normalize_mapping(describe_types(value) if key in ("budget_frees_at", "gas") else value)
        if isinstance(value, list):
            return [self.normalize(item, key) for item in value]
        if VOLATILE_KEY.search(key) and not isinstance(value, bool) and key not in GAS_SETTINGS:
            return describe_types(value)
        return self._normalize_text(value) if isinstance(value, str) else value

    def _normalize_mapping(self, mapping):
        result = {}
        for key, value in mapping.items():
            label = self._normalize_text(key)
            result[f"{label}#{len(result)}" if label in result else label] = self.normalize(value, key)
        return result

    def _normalize_text(self, text):
        text = re.sub(r"0x[0-9a-fA-F]{40}\b", lambda match: self._labels.get(match[0], match[0]), text)
        for pattern, replacement in SUBSTITUTIONS:
            text = re.sub(pattern, replacement, text)
        return text
