"""The surroundings of a long computation: a progress line, and BLAS held to one thread."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from mcesid.base.checks import MOST_THREADS, whole_number

ProgressCallback = Callable[[str], None]

_QUIET_SECONDS = 0.5


class _Blas:
    """BLAS's thread count is the process's: the first fit sets it, and the last restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    @cached_property
    def _pools(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def held_to(self, threads: int) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._limit = self._pools.limit(limits=threads)
                self._release_controller()
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limit.restore_original_limits()
                    self._release_controller()

    def _release_controller(self) -> None:
        """threadpoolctl ignores other threads until the one that set a limit leaves a context."""
        with self._pools.limit():
            pass

    def reset_lock(self) -> None:
        """A forked child may inherit the lock from a thread that it does not have."""
        self._lock = threading.Lock()


_blas = _Blas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas.reset_lock)


def blas_held_to(threads: int = 1) -> AbstractContextManager[None]:
    """BLAS's idle threads spin, and take the cores from the kernels'."""
    return _blas.held_to(whole_number(threads, "threads", 1, MOST_THREADS))


@contextmanager
def _line(title: str, progress: bool | None, **form: Any) -> "Iterator[tqdm[Any]]":
    """With `progress` None, it shows on a terminal, once the work has taken a moment."""
    line = tqdm(
        desc=title,
        disable=None if progress is None else not progress,
        delay=_QUIET_SECONDS if progress is None else 0,
        miniters=0,
        leave=False,
        **form,
    )
    with line, nullcontext() if line.disable else _ticking(line):
        yield line


@contextmanager
def _ticking(line: "tqdm[Any]") -> Iterator[None]:
    """Keeps the line's clock running through one long call of a kernel."""
    finished = threading.Event()

    def tick() -> None:
        while not finished.wait(_QUIET_SECONDS):
            line.update(0)

    clock = threading.Thread(target=tick, daemon=True)
    clock.start()
    try:
        yield
    finally:
        finished.set()
        clock.join()


@contextmanager
def progress_bar(
    title: str, total: int, progress: bool | None
) -> Iterator[Callable[[int], object]]:
    """Gives a function that any thread may call with the number of items that it has finished."""
    with _line(title, progress, total=total) as line, blas_held_to(1):
        yield line.update


@contextmanager
def working(
    title: str, progress: bool | None = None, blas_threads: int = 1
) -> Iterator[ProgressCallback]:
    """Gives a function to call at each iteration, with what is being done."""
    form = "{desc}: {elapsed}{postfix}"
    with _line(title, progress, bar_format=form) as line, blas_held_to(blas_threads):

        def on_progress(stage: str) -> None:
            line.set_postfix_str(f"{line.n + 1} iterations, {stage}", refresh=False)
            line.update()

        yield on_progress
