import os
from pathlib import Path

import numpy as np
import pytest

from pdes.common.pages import CACHE_LINE_BYTES, HUGE_PAGE_BYTES, move_bytes, zero_bytes


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("count", [1, 1000, 200_001, 3 * HUGE_PAGE_BYTES + 5])
def test_bytes_survive_a_move(count):
    source, target = zero_bytes(count), zero_bytes(2 * count)
    assert source.ctypes.data % CACHE_LINE_BYTES == 0 and not source.any()
    source[:] = expected = np.random.default_rng(count).integers(0, 256, count, np.uint8)
    move_bytes(source, target)
    assert np.array_equal(target[:count], expected) and not target[count:].any()


def test_a_move_takes_no_more_memory():
    source, target = zero_bytes(32 * HUGE_PAGE_BYTES), zero_bytes(64 * HUGE_PAGE_BYTES)
    source[: len(source) // 2] = 1
    before = resident_bytes()
    move_bytes(source, target)
    assert resident_bytes() - before < 4 * HUGE_PAGE_BYTES
