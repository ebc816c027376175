"""The memory and the cores that this process may use.

psutil knows the memory of every system, and loky a container's CPU quota. Neither follows control groups
that are nested, as those of systemd and Slurm are, so these are read here.
"""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def _group_folders(controller: str) -> list[Path]:
    """Those of this process's control group and of the groups above it, in versions 1 and 2."""
    folders = [_GROUPS, _GROUPS / controller]
    with suppress(OSError):
        for line in os.fsdecode(_MEMBERSHIP.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                folders += [_GROUPS / controllers / level for level in (group, *group.parents)]
    return folders


def _limit(*files: Path) -> list[int]:
    """The numbers in the files, or none where there is no limit: no file, "max" or -1."""
    try:
        numbers = [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number > 0 for number in numbers) else []


def memory_size() -> float:
    """The bytes that this machine has, or this container or job if it has fewer."""
    import psutil

    sizes = [int(psutil.virtual_memory().total)]
    for folder in _group_folders("memory"):
        sizes += _limit(folder / "memory.max") + _limit(folder / "memory.limit_in_bytes")
    return min(sizes)


@cache
def _cores_within_quota(affinity: int) -> int:
    import loky

    counts = [affinity, int(loky.cpu_count())]
    for folder in _group_folders("cpu"):
        share = _limit(folder / "cpu.max") or _limit(
            folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"
        )
        if share:
            quota, period = share
            counts.append(math.ceil(quota / period))
    return min(counts)


def core_count() -> int:
    """The cores in this process's affinity, or as many as its CPU quota keeps busy if that is fewer."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return _cores_within_quota(affinity)
