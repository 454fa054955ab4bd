"""How many threads this process can really run."""

import os
from collections.abc import Iterator
from pathlib import Path

from earful.native.errors import OptionError

MOST_BY_DEFAULT = 8
MOST_THREADS = 256


def thread_count(asked: int | None) -> int:
    """The argument, or else EARFUL_THREADS, or else the default."""
    value = str((os.environ.get("EARFUL_THREADS") or default_threads()) if asked is None else asked)
    if not value.isdecimal() or not 1 <= int(value) <= MOST_THREADS:
        raise OptionError(f"threads must be from 1 to {MOST_THREADS}, not {value}")
    return int(value)


def default_threads(root: Path = Path("/")) -> int:
    return min(MOST_BY_DEFAULT, usable_cores(root))


def usable_cores(root: Path = Path("/")) -> int:
    """Those in the affinity mask, within the cgroup quota. Spinning threads stall when throttled."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min([cores, *_quotas(root)])))


def cgroups(root: Path) -> Iterator[Path]:
    """The folder of each cgroup of this process, of either version, and of each above it."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        yield from (root / "sys/fs/cgroup" / controllers / level for level in (own, *own.parents))


def _quotas(root: Path) -> Iterator[float]:
    """In cores."""
    for folder in cgroups(root):
        files = [folder / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
        if numbers := [number for file in files if file.exists() for number in file.read_text().split()]:
            quota, period = numbers
            if quota not in ("max", "-1"):
                yield int(quota) / int(period)
