"""Refuses a model that this machine cannot hold, where the kernel would otherwise kill the process."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from earful.native.cpu import cgroups
from earful.native.errors import ModelError

BITS = {"f32": 32, "f16": 16, "int8": 8, "int8s": 8, "q8_0": 8.5, "q6_k": 6.5625, "q5_k": 5.5, "q4_k": 4.5, "q4_0": 4.5}


def weight_bytes(parameters: int, precision: str) -> int:
    return round(parameters * BITS[precision] / 8)


def require_memory(needed: int) -> None:
    free, limited_by = free_memory()
    if needed > free:
        raise ModelError(
            f"this model needs {needed / 1e9:.1f} GB of memory, and {limited_by} has {max(0, free) / 1e9:.1f} GB free:"
            " free some, or use a smaller model or format"
        )


def free_memory(root: Path = Path("/")) -> tuple[int, str]:
    """Bytes, and what limits them. Cached files count as free; swap does not, as every step reads all the weights."""
    available = _field(root / "proc/meminfo", "MemAvailable:")
    machine = 1024 * available or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([(machine, "this machine"), *((free, "this process's cgroup") for free in _free_in_cgroups(root))])


def _free_in_cgroups(root: Path) -> Iterator[int]:
    for folder in cgroups(root):
        for limit, used in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
            if (folder / limit).exists() and (text := (folder / limit).read_text().strip()) != "max":
                yield int(text) - _field(folder / "memory.stat", used)


def _field(file: Path, name: str) -> int:
    """Zero where the system does not give it."""
    found = re.search(rf"^{name}\s+(\d+)", file.read_text() if file.exists() else "", re.MULTILINE)
    return int(found[1]) if found else 0
