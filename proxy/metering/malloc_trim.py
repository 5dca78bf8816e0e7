"""Keep the process small after it has needed much memory."""

import ctypes


def malloc_trim() -> None:
    """glibc keeps freed pages for reuse until it is asked. Other C libraries have no such call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
