"""The surroundings of a long computation: a progress line, and BLAS held to one thread."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from mcesid.checks import whole_number

Tick = Callable[[str], None]

_QUIET_SECONDS = 0.5


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def working(title: str, progress: bool | None, blas_threads: int = 1) -> Iterator[Tick]:
    """Gives a function to call at each iteration, with what is being done.

    With `progress` None, the line shows on a terminal, once the work has taken a moment.
    """
    line = tqdm(
        desc=title,
        bar_format="{desc}: {n_fmt} iterations, {elapsed}{postfix}",
        disable=None if progress is None else not progress,
        delay=_QUIET_SECONDS if progress is None else 0,
        miniters=1,
        leave=False,
    )

    def tick(stage: str) -> None:
        line.set_postfix_str(stage, refresh=False)
        line.update()

    # BLAS's idle threads spin, and take the cores from the kernels'.
    with line, _thread_pools().limit(limits=whole_number(blas_threads, "threads"), user_api="blas"):
        yield tick
