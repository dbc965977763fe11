"""The one way in which a user's function is called, in every family.

A function means what it returns for one row at a time. Calling it on a whole batch is a short cut,
which is checked against single rows. If the batch changes a row's result, the function is refused.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Ints
from mcesid.base.errors import InputError, listing
from mcesid.logs.columns import combinations
from mcesid.specs.batch import ModelColumns, StepBatch
from mcesid.specs.results import Parsed, ResultForm, agree, arrays_by_row, cells_of, leaves
from mcesid.specs.signatures import signature_of

# Rows that are checked in a function's first batch, and in each later one.
_FIRST_SAMPLE = 300
_LATER_SAMPLE = 2
_MOST_SINGLE_CALLS = 20_000_000
_FAILED = object()


class _ColumnsRead(Mapping[str, Any]):
    """A batch's columns by name. It keeps those that were read.

    The `unlisted` ones must be asked for by name, so a loop over the row does not meet them.
    """

    def __init__(
        self, batch: StepBatch, readable: Sequence[str], unlisted: Sequence[str], reader: str
    ) -> None:
        self.batch = batch
        self.arrays: dict[str, AnyArray] = {}
        self._listed = readable
        self._readable = [*readable, *unlisted]
        self._reader = reader

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def __len__(self) -> int:
        return len(self._listed)

    def __contains__(self, name: object) -> bool:
        return name in self._readable or self.batch.remembers(name)

    def __getitem__(self, name: str) -> AnyArray:
        if name not in self.arrays:
            self.batch.require_readable(name, self._readable, self._reader)
            self.arrays[name] = self.batch.values(name)
        return self.arrays[name]


class Row(Mapping[str, Any]):
    """What a function of a `row` is given: each column, converted to an array or to one value."""

    def __init__(self, row: _ColumnsRead, convert: Callable[[str, AnyArray], Any]) -> None:
        self._row = row
        self._convert = convert

    def __iter__(self) -> Iterator[str]:
        return iter(self._row)

    def __len__(self) -> int:
        return len(self._row)

    def __contains__(self, name: object) -> bool:
        return name in self._row

    def __getitem__(self, name: str) -> Any:
        return self._convert(name, self._row[name])


class _ProbeError(BaseException):
    """A probe was touched. It is no `Exception`, so that a user's `except` lets it through."""


class _NegationProbe(np.ndarray[Any, Any]):
    """An array that tells when it, or a comparison of it, is negated with `~`."""

    def __invert__(self) -> Any:
        raise _ProbeError


class _NumpyText(str):
    """Text whose comparisons give NumPy's booleans. Those of `np.str_` give Python's."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> Any:
        return np.bool_(str(self) == other)

    def __ne__(self, other: object) -> Any:
        return np.bool_(str(self) != other)


def _negatable(value: Any) -> Any:
    """The value in a type for which `~` of a comparison means "not". Python's ~True is -2."""
    if isinstance(value, str):
        return _NumpyText(value)
    return np.array(value)[()] if isinstance(value, int | float) else value


class _UseProbe:
    """Stands in for a value, and tells if the function makes any use of it."""

    def _touch(self, *_: Any, **__: Any) -> Any:
        raise _ProbeError

    __array__ = __array_ufunc__ = __bool__ = __contains__ = __eq__ = __ne__ = __hash__ = _touch
    __float__ = __format__ = __getattr__ = __getitem__ = __index__ = __int__ = __iter__ = _touch
    __len__ = __lt__ = __le__ = __gt__ = __ge__ = __str__ = __neg__ = __abs__ = __invert__ = _touch


class RowFunction:
    """A user's function of some of a model's columns.

    Attributes:
        name: What messages call it.
        columns_read: The columns that it has been given so far.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        columns: ModelColumns,
        name: str,
        labels: int | None,
        unlisted: Sequence[str] = (),
    ) -> None:
        """`labels` is how many of (state, action, next state) it may see: None for up to all."""
        self.name = name
        self._function = function
        self._signature = signature_of(function, columns, labels)
        self._readable = list(columns.before_action)
        if labels != 1:
            self._readable += columns.action_columns if labels == 2 else columns.after_action
        self._unlisted = unlisted
        self.columns_read = self._signature.columns
        self._step_names = columns.step_names
        self._sample_size = _FIRST_SAMPLE
        self._negates = False

    @property
    def reads_step(self) -> bool:
        """Whether it has been given the step so far."""
        return not self.columns_read.isdisjoint(self._step_names)

    @property
    def takes_row(self) -> bool:
        """Whether only its calls can show what it reads."""
        return self._signature.takes_row

    def __call__(self, batch: StepBatch, form: ResultForm[Parsed]) -> Parsed:
        row = _ColumnsRead(batch, self._readable, self._unlisted, self.name)
        try:
            parsed = self._on_batch(row, form)
            return self._row_by_row(row, form) if parsed is None else parsed
        finally:
            self.columns_read |= set(row.arrays)
            self._sample_size = max(self._sample_size - len(batch), _LATER_SAMPLE)

    def uses(self, names: Collection[str], batch: StepBatch) -> bool:
        """Whether its results on this batch may depend on any of those columns."""
        row = _ColumnsRead(batch, self._readable, self._unlisted, self.name)
        if self._signature.takes_row:
            if self._attempt(row) is _FAILED:
                with suppress(InputError):  # it is raised again when the results are wanted
                    self._distinct_results(row, lambda result: result)
            self.columns_read |= set(row.arrays)
            return not self.columns_read.isdisjoint(names)
        if self.columns_read.isdisjoint(names):
            return False
        # A function with branches may use a column in only a few rows, which no sample would show.
        if self._attempt(row) is _FAILED or self._touches(row, names):
            return True
        singles = (self._single(row, index) for index in _spread(len(batch), _FIRST_SAMPLE))
        return any(
            self._touches(single, names) and self._attempt(single) is not _FAILED
            for single in singles
        )

    def _attempt(self, row: Mapping[str, Any]) -> Any:
        try:
            return self._signature.call(self._function, row)
        except Exception:  # it takes only arrays or only single values, or a later call says why
            return _FAILED

    def _touches(self, row: Mapping[str, Any], names: Collection[str]) -> bool:
        hidden = {name: _UseProbe() if name in names else row[name] for name in self.columns_read}
        try:
            result = self._attempt(hidden)
        except _ProbeError:
            return True
        return result is _FAILED or any(isinstance(leaf, _UseProbe) for leaf in leaves(result))

    def _single(self, row: _ColumnsRead, index: int) -> Row:
        if self._negates:
            return Row(row, lambda _, values: _negatable(values.item(index)))
        return Row(row, lambda _, values: values.item(index))

    def _look_for_negation(self, row: _ColumnsRead, index: int) -> None:
        probe = Row(row, lambda _, values: values[[index]].view(_NegationProbe))
        try:
            self._attempt(probe)
        except _ProbeError:
            self._negates = True

    def _on_batch(self, row: _ColumnsRead, form: ResultForm[Parsed]) -> Parsed | None:
        """None unless one call gives what calls on single rows would."""
        count = len(row.batch)
        # A copy, so that a function that changes its argument cannot spoil the checks.
        result = self._attempt(Row(row, lambda _, values: values.copy()))
        if result is _FAILED:
            return None
        arrays = arrays_by_row(result, count)
        if arrays is None:
            return self._as_constant(row, result, form)
        self._look_for_negation(row, 0)  # on arrays, every row takes the same path
        for index in _representatives(arrays, self._sample_size):
            if not self._holds_for(row, index, cells_of([array[index] for array in arrays])):
                return None
        try:
            return form.of_batch(result, count)
        except (ValueError, TypeError):  # single rows may give a form that can be used
            return None

    def _as_constant(
        self, row: _ColumnsRead, result: Any, form: ResultForm[Parsed]
    ) -> Parsed | None:
        """One answer for a whole batch says nothing of any one row, unless it used none of them."""
        if self._signature.takes_row or self.uses(list(row.arrays), row.batch):
            return None
        try:
            constant = form.of_row(result)
        except InputError:
            return None
        self._require_repeatable(row, 0, form)
        return form.stacked([constant], np.zeros(len(row.batch), dtype=np.int64))

    def _holds_for(self, row: _ColumnsRead, index: int, in_batch: list[Any]) -> bool:
        """Whether a row alone gets what it got in the batch. Refuses if the others changed that."""
        single = self._attempt(self._single(row, index))
        if single is not _FAILED and agree(cells_of(single), in_batch):
            return True
        alone = self._attempt(Row(row, lambda _, values: values[[index]]))
        arrays = None if alone is _FAILED else arrays_by_row(alone, 1)
        if arrays is not None and agree(cells_of([array[0] for array in arrays]), in_batch):
            return single is _FAILED
        if arrays is None and single is not _FAILED:
            return False  # it was one answer, which happened to be as long as the batch
        raise InputError(
            f"{self.name} must mean what it returns for one row at a time, but its result for "
            f"{row.batch.describe(index, list(row.arrays))} changes when that row is given alone. "
            "Replace any mean, ranking or position among the rows by fixed numbers, and any "
            "random draw by its probabilities."
        )

    def _require_repeatable(self, row: _ColumnsRead, index: int, form: ResultForm[Any]) -> None:
        """Rows that are alike share one call, which would freeze a random draw."""
        results = [self._attempt(self._single(row, index)) for _ in range(self._sample_size)]
        cells = [cells_of(form.of_row(result)) for result in results if result is not _FAILED]
        if not all(agree(cells[0], other) for other in cells[1:]):
            raise InputError(
                f"{self.name} gives different results for one row. Return the probabilities of the "
                "actions, or the expected reward, in place of a random draw."
            )

    def _row_by_row(self, row: _ColumnsRead, form: ResultForm[Parsed]) -> Parsed:
        sample = _spread(len(row.batch), self._sample_size)
        for index in sample:
            self._look_for_negation(row, index)
        results, places = self._distinct_results(row, form.of_row)
        for index in sample[:: max(len(sample) // 4, 1)]:
            self._require_repeatable(row, index, form)
        return form.stacked(results, places)

    def _distinct_results(
        self, row: _ColumnsRead, parse: Callable[[Any], Any]
    ) -> tuple[list[Any], Ints]:
        """A result for each combination of the columns that it reads, and each row's place."""
        while True:
            columns_read = len(row.arrays)
            codes = [pd.factorize(values)[0] + 1 for values in row.arrays.values()]
            examples, places = combinations(codes or [np.zeros(len(row.batch), dtype=np.int64)])
            if len(examples) > _MOST_SINGLE_CALLS:
                raise InputError(
                    f"{self.name} would be called {len(examples):,} times, past the limit of "
                    f"{_MOST_SINGLE_CALLS:,}. Make it work on arrays, with np.where for `if`."
                )
            results = self._results_for(row, examples, parse)
            if len(row.arrays) == columns_read:
                return results, places

    def _results_for(
        self, row: _ColumnsRead, indices: Ints, parse: Callable[[Any], Any]
    ) -> list[Any]:
        results: list[Any] = []
        try:
            if self._signature.takes_row:
                for index in indices.tolist():
                    results.append(parse(self._function(self._single(row, index))))
            else:
                cells = {name: row[name][indices].tolist() for name in self._signature.columns}
                if self._negates:
                    cells = {name: list(map(_negatable, column)) for name, column in cells.items()}
                for result in self._signature.call_each(self._function, cells):
                    results.append(parse(result))
        except Exception as error:
            place = row.batch.describe(indices[len(results)], list(row.arrays))
            raise InputError(f"{self.name} failed for {place}. {self._cause(error)}") from error
        return results

    def _cause(self, error: Exception) -> str:
        if isinstance(error, InputError):
            return str(error)
        cause = f"{type(error).__name__}: {error}."
        if isinstance(error, TypeError | IndexError | AttributeError):
            cause += (
                " To be given columns, name every parameter for one, or take one parameter named "
                f"row and read row[name]. The columns are {listing(self._readable, 40)}."
            )
        return cause


def _spread(count: int, most: int) -> list[int]:
    """Rows from all over a batch, among them its first and its last."""
    if count <= most:
        return list(range(count))
    drawn = np.random.default_rng(0).choice(count, most - 2)
    return sorted({0, count - 1, *drawn.tolist()})


def _representatives(arrays: list[AnyArray], most: int) -> list[int]:
    """Rows from all over, and rows with unlike results, since those show the effect of a batch."""
    rows = set(_spread(len(arrays[0]), most))
    for array in arrays:
        values = array.reshape(len(array), -1)
        if values.dtype.kind in "biuf":
            rows.update(values.argmin(axis=0).tolist(), values.argmax(axis=0).tolist())
        else:
            rows.update((values != values[0]).argmax(axis=0).tolist())
    return sorted(rows)
