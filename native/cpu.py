"""How many threads this process can really run."""

import os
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
    """Cores in the affinity mask, within the cgroup quota. Spinning threads stall when throttled."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, MOST_BY_DEFAULT, *_quotas(root))))


def _quotas(root: Path) -> list[float]:
    """The quota, in cores, of this process's cgroup and of each above it."""
    membership = root / "proc/self/cgroup"
    quotas = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            files = [root / "sys/fs/cgroup" / controllers / level / name for name in names]
            if files[0].exists():
                quota, period = " ".join(file.read_text() for file in files).split()
                if quota not in ("max", "-1"):
                    quotas.append(int(quota) / int(period))
    return quotas
