"""Running independent tasks: on threads, or on a Dask client or a concurrent.futures executor."""

import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeAlias, TypeVar

from mcesid.base.errors import InputError

if TYPE_CHECKING:
    import distributed

Client: TypeAlias = "futures.Executor | distributed.Client"
"""Where to run independent tasks: a `concurrent.futures` executor or a Dask client."""

Item = TypeVar("Item")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

# An endless wait would not see Ctrl-C on every system.
_POLL_SECONDS = 0.1


class Executor:
    """Runs tasks on the client if there is one, and else on so many threads.

    The calling thread is one of those, so it hears Ctrl-C. With several threads, use the executor
    as a context: on leaving it, the others stop at their next progress callback.
    """

    def __init__(self, threads: int = 1, client: Any = None) -> None:
        if client is not None and not hasattr(client, "submit"):
            raise InputError(
                "client must be a Dask Client or a concurrent.futures executor, not "
                f"{type(client).__name__}."
            )
        self._client = client
        self._workers = threads - 1
        self._pool = futures.ThreadPoolExecutor(self._workers) if self._workers else None
        self._calling_thread = threading.get_ident()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        if self._pool is not None:
            self._pool.shutdown()

    def thread_safe(self, on_progress: Callable[Arguments, None]) -> Callable[Arguments, None]:
        """A progress callback that any of the threads may call, and that cancels the workers."""

        def callback(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
            if threading.get_ident() == self._calling_thread:
                on_progress(*arguments, **keywords)
            elif self._is_closed:
                raise futures.CancelledError

        return callback

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """The results, in the order of the items."""
        return list(self.stream(task, items))

    def stream(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The same one at a time, so that the caller need not hold them all."""
        if self._client is not None:
            return self._on_client(task, items)
        if self._pool is not None:
            return iter(self._on_threads(self._pool, task, list(items)))
        return map(task, items)

    def _on_threads(
        self, pool: futures.Executor, task: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        waiting = iter(range(len(items)))
        results: dict[int, Result] = {}

        def work() -> None:
            for index in waiting:
                results[index] = task(items[index])

        workers = [pool.submit(work) for _ in range(min(self._workers, len(items) - 1))]
        work()
        for worker in workers:
            while not worker.done():
                futures.wait([worker], _POLL_SECONDS)
            worker.result()
        return [results[index] for index in range(len(items))]

    def _on_client(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        # A task holds logs and lambdas. Dask gets it once, and plain pickle never sees inside.
        if hasattr(self._client, "scatter"):
            (sent,) = self._client.scatter([task], hash=False)
        else:
            import joblib

            sent = joblib.wrap_non_picklable_objects(task, keep_wrapper=False)
        pending = [self._client.submit(operator.call, sent, item) for item in items][::-1]
        try:
            while pending:
                yield pending[-1].result()
                pending.pop()
        finally:
            for future in pending:
                future.cancel()
