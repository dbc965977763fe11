"""Fits that run side by side, each on a thread of its own."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Crew:
    """The calling thread works too, so it hears Ctrl-C. The others stop at their next tick."""

    def __init__(self, threads: int) -> None:
        self._helpers = threads - 1
        self._pool = ThreadPoolExecutor(self._helpers) if self._helpers else None
        self._caller, self._is_over = threading.get_ident(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        if self._pool is not None:
            self._pool.shutdown()

    def watching(self, tick: Callable[[], None]) -> Callable[[], None]:
        """A tick that any of the threads may call."""

        def watched() -> None:
            if threading.get_ident() == self._caller:
                tick()
            elif self._is_over:
                raise CancelledError

        return watched

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        waiting, results = iter(range(len(items))), {}

        def work() -> None:
            for index in waiting:
                results[index] = task(items[index])

        helpers = range(min(self._helpers, len(items) - 1))
        futures = [self._pool.submit(work) for _ in helpers] if self._pool else []
        work()
        for future in futures:
            future.result()
        return [results[index] for index in range(len(items))]
