"""Fly's imports from eth-abi and eth-keys, loaded without the parts of their dependencies that it never calls."""

import inspect  # noqa: F401  Loaded below, it would lose its own lazy imports.
import sys

__all__ = [
    "BACKEND",
    "SECPK1_N",
    "AddressDecoder",
    "AddressEncoder",
    "BadSignature",
    "ContextFramesBytesIO",
    "DecodingError",
    "EncodingError",
    "PrivateKey",
    "Signature",
    "ValidationError",
    "registry",
]

# These would cost half of a first call's latency, and 10 MB. They still load if another package uses them.
_DEFERRED = {
    *("eth_utils.pydantic", "eth_utils.humanize", "eth_utils.network", "eth_typing.networks"),
    *("eth_hash.auto", "eth_utils.logging", "_colorize"),
}

_mode, _filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
sys.set_lazy_imports_filter(lambda _importer, imported, _names: imported in _DEFERRED)
sys.set_lazy_imports("all")
try:
    from eth_abi.decoding import AddressDecoder, ContextFramesBytesIO
    from eth_abi.encoding import AddressEncoder
    from eth_abi.exceptions import DecodingError, EncodingError
    from eth_abi.registry import registry
    from eth_keys.backends import get_backend
    from eth_keys.constants import SECPK1_N
    from eth_keys.datatypes import PrivateKey, Signature
    from eth_keys.exceptions import BadSignature
    from eth_utils.exceptions import ValidationError
finally:
    sys.set_lazy_imports(_mode)
    sys.set_lazy_imports_filter(_filter)

# Unless it is given one, eth-keys searches for a backend each time that it signs or recovers.
BACKEND = get_backend()
