"""The only module that imports the extension: it picks the build that suits this CPU."""

import importlib.util
import os
from typing import TYPE_CHECKING

from mcesid import _core_baseline
from mcesid.base.checks import MOST_THREADS, whole_number
from mcesid.base.machine import usable_cpus

LEVEL_VARIABLE = "MCESID_KERNELS"


def available_levels() -> list[str]:
    """Those that were built and that this CPU runs, slowest first."""
    levels = _core_baseline.supported_levels()
    return [level for level in levels if importlib.util.find_spec(f"mcesid._core_{level}")]


def _choose_level() -> str:
    supported = available_levels()
    level = os.environ.get(LEVEL_VARIABLE) or supported[-1]
    if level not in supported:
        raise ImportError(
            f"{LEVEL_VARIABLE} is {level!r}, but this install has only {', '.join(supported)} "
            "for this CPU. Set it to one of those, or unset it."
        )
    return level


if TYPE_CHECKING:
    from mcesid import _core_baseline as core
else:
    core = importlib.import_module(f"mcesid._core_{_choose_level()}")

__all__ = ["core", "make_team"]


def make_team(threads: int | None = None) -> "core.Team":
    """By default, a thread for each CPU that this process may use."""
    if threads is not None:
        return core.Team(whole_number(threads, "threads", 1, MOST_THREADS))
    return core.Team(min(usable_cpus(), MOST_THREADS))
