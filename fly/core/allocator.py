"""Keeps the C allocator from retaining the buffers of large responses."""

import sys
from contextlib import suppress
from functools import cache
lazy import ctypes

_M_MMAP_THRESHOLD = -3
_MAX_RETAINED_BYTES = 256 * 1024


@cache
def release_large_buffers() -> None:
    """From now on. By default glibc keeps a freed buffer of up to 32 MB, in a separate heap for each thread."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):  # no ctypes, or another C library
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _MAX_RETAINED_BYTES)
