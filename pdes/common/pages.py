"""Arrays that take memory only for the pages that are written."""

import ctypes
import mmap
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

CACHE_LINE_BYTES = 64
# A larger array is mapped. The allocator would give it recycled pages, and write zeros to them.
MAPPED_FROM_BYTES = 1 << 17
HUGE_PAGE_BYTES = 1 << 21


def zero_bytes(count: int) -> NDArray[np.uint8]:
    """They start on a cache line."""
    if count < MAPPED_FROM_BYTES:
        raw = np.zeros(count + CACHE_LINE_BYTES, np.uint8)
        start = -raw.ctypes.data % CACHE_LINE_BYTES
        return raw[start : start + count]
    # Linux starts a mapping on a huge page only if it is a whole number of them.
    is_huge = count >= 2 * HUGE_PAGE_BYTES
    try:
        pages = mmap.mmap(-1, count + -count % HUGE_PAGE_BYTES * is_huge, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"no room for a table of {count:,} bytes") from error
    if is_huge:
        with suppress(AttributeError, OSError):  # not every system has them
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(count, np.uint8, pages)


def move_bytes(source: NDArray[np.uint8], target: NDArray[np.uint8]) -> None:
    """Move the start of one array of `zero_bytes` to a new one, without ever holding both."""
    pages: object = source
    while isinstance(pages, np.ndarray):
        pages = pages.base
    for start in range(0, len(source), HUGE_PAGE_BYTES):
        piece = source[start : start + HUGE_PAGE_BYTES]
        if np.count_nonzero(piece):
            target[start : start + len(piece)] = piece
        if isinstance(pages, mmap.mmap):
            pages.madvise(mmap.MADV_DONTNEED, start, len(piece))


def return_freed_pages() -> None:
    """The allocator keeps the pages of freed arrays, and mapped ones can never reuse them."""
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
