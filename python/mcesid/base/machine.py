"""The processors and the memory that this process may use, within any container or batch job."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import joblib

_ASSUMED_MEMORY = 16e9


@cache
def _cpu_quota() -> int:
    return int(joblib.cpu_count())


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):  # which a process may change as it runs
        return min(len(os.sched_getaffinity(0)), _cpu_quota())
    return _cpu_quota()


def group_memory(root: Path = Path("/")) -> float:
    """The least cap on this process's control group or any above it, in either version."""
    groups, caps = {"": "/", "memory": "/"}, []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
        groups |= {
            name: own[2]
            for own in (line.split(":", 2) for line in lines)
            for name in own[1].split(",")
        }
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        group = Path(groups[controller].lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such group, or "max"
                caps.append(int((root / "sys/fs/cgroup" / controller / folder / name).read_text()))
    return min(caps, default=math.inf)


@cache
def _machine_memory() -> float:
    return min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), group_memory())


def usable_memory() -> float:
    if sys.platform == "win32":
        return _ASSUMED_MEMORY
    import resource

    # Slurm states a job's memory as a limit on the resident set.
    kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_RSS
    caps = [cap for kind in kinds if (cap := resource.getrlimit(kind)[0]) > 0]
    return min([_machine_memory(), *caps])
