"""Running independent tasks here, or on a Dask client or a concurrent.futures executor."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import joblib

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
    # A task holds logs and users' lambdas. Dask gets it once, and plain pickle never sees inside.
    sent = joblib.wrap_non_picklable_objects(task, keep_wrapper=False)
    if hasattr(client, "scatter"):
        (sent,) = client.scatter([task], hash=False)
    futures = [client.submit(operator.call, sent, item) for item in items][::-1]
    try:
        while futures:
            yield futures[-1].result()
            futures.pop()
    finally:
        for future in futures:
            future.cancel()
