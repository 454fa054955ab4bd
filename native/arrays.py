"""Array types, and memory that comes straight from the operating system."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from earful.native.kernels import ffi, lib

Floats = NDArray[np.float32]
Array = NDArray[Any]


def page_aligned(size: int, *, huge: bool = False) -> NDArray[np.uint8]:
    """Zeroed bytes that take no memory until written, and give it back when dropped."""
    memory = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    array = np.frombuffer(memory, np.uint8, size)
    if huge:
        lib.ef_advise_huge_pages(ffi.from_buffer(array), size)
    return array
