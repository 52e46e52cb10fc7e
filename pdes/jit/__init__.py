"""How Python becomes machine code. No other package imports Numba.

With NUMBA_DISABLE_JIT=1 every kernel runs as plain Python, for debugging and coverage.
"""

from pdes.jit.decorators import (
    c_hook,
    entry,
    hook,
    inline,
    kernel,
    precompile,
    routine,
    switch,
)
from pdes.jit.primitives import (
    address_of,
    bit_length,
    call_hook,
    copy_record,
    copy_words,
    new_record,
    prefetch,
    quotient,
    size_of,
    view,
    word_at,
    wrapping_product,
)
from pdes.jit.settings import COMPILED
from pdes.jit.state import State, Table

__all__ = [
    "COMPILED",
    "State",
    "Table",
    "address_of",
    "bit_length",
    "c_hook",
    "call_hook",
    "copy_record",
    "copy_words",
    "entry",
    "hook",
    "inline",
    "kernel",
    "new_record",
    "precompile",
    "prefetch",
    "quotient",
    "routine",
    "size_of",
    "switch",
    "view",
    "wrapping_product",
    "word_at",
]
