"""The only module that imports the extension: it picks the build that suits this CPU."""

import importlib
import os
from typing import TYPE_CHECKING

from mcesid import _core_baseline
from mcesid.checks import whole_number

LEVEL_VARIABLE = "MCESID_KERNELS"


def _choose_level() -> str:
    supported = _core_baseline.supported_levels()
    level = os.environ.get(LEVEL_VARIABLE) or supported[-1]
    if level not in supported:
        raise ImportError(
            f"{LEVEL_VARIABLE} is {level!r}, but this CPU runs only {', '.join(supported)}. "
            "Set it to one of those, or unset it."
        )
    return level


if TYPE_CHECKING:
    from mcesid import _core_baseline as core
else:
    core = importlib.import_module(f"mcesid._core_{_choose_level()}")

__all__ = ["core", "make_team"]


def make_team(threads: int | None = None) -> "core.Team":
    """By default, a thread for each CPU that this process may run on."""
    if threads is not None:
        return core.Team(whole_number(threads, "threads"))
    if hasattr(os, "sched_getaffinity"):
        return core.Team(len(os.sched_getaffinity(0)))
    return core.Team(os.cpu_count() or 1)
