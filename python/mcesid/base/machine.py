"""The processors and the memory that this process may use, within any container or batch job."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_ASSUMED_MEMORY = 16e9


@cache
def _cpu_quota() -> int:
    import joblib

    return int(joblib.cpu_count())


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):  # which a process may change as it runs
        return min(len(os.sched_getaffinity(0)), _cpu_quota())
    return _cpu_quota()


def _control_groups(root: Path) -> dict[str, str]:
    """This process's cgroup under each controller. That of cgroup v2 has the empty name."""
    groups = {}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for controller in controllers.split(","):
                groups[controller] = group
    return groups


def group_memory(root: Path = Path("/")) -> float:
    """The least cap on this process's control group or any above it, in cgroup v2 or v1."""
    groups = _control_groups(root)
    caps = []
    for controller, file_name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        mount = root / "sys/fs/cgroup" / controller
        group = Path(groups.get(controller, "/").lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such group, or "max"
                caps.append(int((mount / folder / file_name).read_text()))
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
    soft_limits = [resource.getrlimit(kind)[0] for kind in kinds]
    caps = [limit for limit in soft_limits if limit > 0]
    return min([_machine_memory(), *caps])
