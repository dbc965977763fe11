"""Running independent tasks here, or on a Dask client or a concurrent.futures executor."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from mcesid.base.errors import InputError

T = TypeVar("T")


def run_each(task: Callable[[Any], T], items: Iterable[Any], client: Any) -> Iterator[T]:
    """The results, in the order of the items."""
    if client is None:
        yield from map(task, items)
        return
    if not hasattr(client, "submit"):
        raise InputError(
            "client must be a Dask Client or a concurrent.futures executor, not "
            f"{type(client).__name__}."
        )
    futures = [client.submit(task, item) for item in items][::-1]
    try:
        while futures:
            yield futures[-1].result()
            futures.pop()
    finally:
        for future in futures:
            future.cancel()
