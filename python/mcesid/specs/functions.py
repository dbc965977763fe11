"""The one way in which a user's function of labels is called.

A function means what it returns for one label at a time. Calling it on arrays is a short cut, taken
where that agrees with single calls on a sample, or where only arrays work.
"""

import dis
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.checks import as_floats
from mcesid.base.errors import InputError, warn
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Space

TransitionFunction = Callable[[Any, Any, Any], Any]
Arguments = Sequence[tuple[Space, Ints]]  # each one's space, and its index in every call

_SAMPLE = 300
_MOST_SINGLE_CALLS = 20_000_000


@dataclass(frozen=True)
class ResultForm:
    """How results become rows. Either raises for a result that it cannot use."""

    of_one: Callable[[Any], Any]
    of_many: Callable[[Any, int], AnyArray]


def _uses_tilde(function: Any, depth: int = 2) -> bool:
    code = getattr(function, "__code__", None)
    if code is None:
        inner = getattr(function, "func", None)
        return inner is not None and _uses_tilde(inner, depth)
    if any(step.opname == "UNARY_INVERT" for step in dis.get_instructions(code)):
        return True
    helpers = [function.__globals__.get(name) for name in code.co_names]
    with suppress(ValueError):  # a variable that is not yet set
        helpers += [cell.cell_contents for cell in function.__closure__ or ()]
    return depth > 0 and any(
        _uses_tilde(own, depth - 1) for own in helpers if inspect.isfunction(own)
    )


def _labels(function: Any, arguments: Arguments, calls: Ints) -> Iterator[tuple[Label, ...]]:
    """Python's own values, except for a function with `~`, which negates only NumPy's booleans."""
    listed = list if _uses_tilde(function) else np.ndarray.tolist
    columns = []
    for space, indices in arguments:
        values = space.values(indices[calls])
        columns.append(
            zip(*map(listed, values), strict=True) if space.width > 1 else listed(values)
        )
    return zip(*columns, strict=True)


def _sample(calls: Ints, many: AnyArray | None = None) -> Ints:
    """Calls from all over, among them one for each of the first different results."""
    if len(calls) <= _SAMPLE:
        return calls
    chosen = [np.random.default_rng(0).choice(calls, _SAMPLE), calls[[0, -1]]]
    if many is not None and many.dtype.kind in "biuf":
        chosen += [calls[many[calls].argmin(axis=0)], calls[many[calls].argmax(axis=0)]]
    return np.unique(np.concatenate(chosen, axis=None))


def _agree(one: Any, many: AnyArray) -> bool:
    one = np.asarray(one)
    if one.shape != np.shape(many):
        return False
    if one.dtype.kind in "biuf" and np.asarray(many).dtype.kind in "biuf":
        return bool(np.all((np.abs(one * 1.0 - many) <= 1e-6 * np.abs(one * 1.0)) | (one == many)))
    return one.astype(str).tolist() == np.asarray(many).astype(str).tolist()


def _is_spread(result: Any) -> bool:
    """Whether an array call gave one value, which says nothing of any one label."""
    if isinstance(result, tuple | list):
        return all(map(_is_spread, result))
    return np.ndim(result) == 0


def tabulate(
    function: Callable[..., Any],
    arguments: Arguments,
    form: ResultForm,
    name: str,
    is_needed: Bools | None = None,
) -> AnyArray:
    """A row for each call. Those that are not needed may hold anything."""
    count = len(arguments[0][1])
    calls = np.arange(count) if is_needed is None else np.flatnonzero(is_needed)
    try:
        result = function(*(space.values(indices) for space, indices in arguments))
        many, is_spread = form.of_many(result, count), _is_spread(result)
    except Exception:  # it is not vectorised, or the single calls will show what is wrong
        many, is_spread = None, False
    if many is not None:
        agreed, sample = [], _sample(calls, many)
        for call, labels in zip(sample, _labels(function, arguments, sample), strict=True):
            with suppress(Exception):  # it may need arrays
                agreed.append(_agree(form.of_one(function(*labels)), many[call]))
        if not agreed or (all(agreed) and not is_spread):
            return many
        if (
            is_spread
            and all(agreed)
            and not any(arguments_read(function, [own for own, _ in arguments]))
        ):
            return many
    return _singly(function, arguments, calls, form, name)


def _singly(
    function: Callable[..., Any], arguments: Arguments, calls: Ints, form: ResultForm, name: str
) -> AnyArray:
    if len(calls) > _MOST_SINGLE_CALLS:
        raise InputError(
            f"{name} would be called {len(calls):,} times, past the limit of "
            f"{_MOST_SINGLE_CALLS:,}. Make it work on arrays: use np.where in place of `if`."
        )
    rows = []
    for call, labels in zip(calls, _labels(function, arguments, calls), strict=True):
        try:
            rows.append(form.of_one(function(*labels)))
        except Exception as error:
            given = ", ".join(f"{space.role} {space.text(own[call])}" for space, own in arguments)
            cause = (
                str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}."
            )
            raise InputError(f"{name} failed for {given}. {cause}") from error
    try:
        table = np.array(rows)
    except ValueError:
        raise InputError(
            f"{name} gives more values for some labels than for others. Give as many for all."
        ) from None
    result = np.zeros((len(arguments[0][1]), *table.shape[1:]), table.dtype)
    result[calls] = table
    return result


class _WasReadError(Exception):
    pass


class _Sealed:
    """Stands in for a label, and tells if the function makes any use of it."""

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise _WasReadError

    __array__ = __array_ufunc__ = __bool__ = __contains__ = __eq__ = __ne__ = __hash__ = _refuse
    __float__ = __format__ = __getattr__ = __getitem__ = __index__ = __int__ = __iter__ = _refuse
    __len__ = __lt__ = __le__ = __gt__ = __ge__ = __str__ = __neg__ = __abs__ = __invert__ = _refuse


def _reads(
    function: Callable[..., Any], spaces: Sequence[Space], sealed: Sequence[Sequence[int]]
) -> bool:
    """Whether the function uses any of the `sealed` columns of its arguments."""

    def attempt(labels: Sequence[Any]) -> bool | None:
        """Whether it does so here; None if it fails even with nothing sealed."""
        hidden = [
            tuple(_Sealed() if i in columns else part for i, part in enumerate(label))
            if space.width > 1
            else (_Sealed() if columns else label)
            for space, label, columns in zip(spaces, labels, sealed, strict=True)
        ]
        try:
            function(*labels)
        except Exception:
            return None
        try:
            result = function(*hidden)
        except Exception:
            return True
        return any(isinstance(own, _Sealed) for own in _leaves(result))

    size = max(_SAMPLE, *map(len, spaces))
    rng = np.random.default_rng(0)
    arguments = [(space, rng.permutation(size) % len(space)) for space in spaces]
    on_arrays = attempt([space.values(indices) for space, indices in arguments])
    singles = map(attempt, _labels(function, arguments, np.arange(_SAMPLE)))
    # A function with branches may use a column for only a few labels, which no sample would show.
    return on_arrays is not False or any(singles)


def arguments_read(function: Callable[..., Any], spaces: Sequence[Space]) -> tuple[bool, ...]:
    """Whether the result may depend on each argument."""
    return tuple(
        _reads(function, spaces, [range(own.width * (i == index)) for i, own in enumerate(spaces)])
        for index in range(len(spaces))
    )


def warn_of_bin_numbers(function: Callable[..., Any], spaces: Sequence[Space], name: str) -> None:
    unstated = [
        [
            i
            for i, axis in enumerate(space.axes)
            if axis.edges is not None and axis.bin_labels is None
        ]
        for space in spaces
    ]
    if any(unstated) and _reads(function, spaces, unstated):
        space, column = next((s, own[0]) for s, own in zip(spaces, unstated, strict=True) if own)
        axis = space.axes[column]
        warn(
            f"{name} is given column {[*space.columns(np.zeros(0, dtype=np.int64))][column]!r} as "
            f"bin numbers from 0 ({axis.text(0)}) to {len(axis) - 1}, and not as readings. Read "
            "the logs with "
            'bin_labels="values" (--bin-labels) for readings, or with bin_labels="numbers" to keep '
            "these."
        )


def _leaves(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in _leaves(part)]
    return [result]


def _columns_of_one(result: Any) -> Any:
    cells = [cell for leaf in _leaves(result) for cell in np.ravel(leaf).tolist()]
    return np.array(cells, dtype=object) if None in cells else cells


def _columns_of_many(result: Any, count: int) -> AnyArray:
    columns = [np.asarray(leaf) for leaf in _leaves(result)]
    if len(columns) == 1 and columns[0].ndim == 2:
        return np.broadcast_to(columns[0], (count, columns[0].shape[1]))
    return np.stack([np.broadcast_to(column, count) for column in columns]).T


def _one_number(result: Any) -> float:
    if isinstance(result, str) or np.size(result) != 1:
        raise InputError(f"It must return one number, not {result!r}.")
    return float(result if np.isscalar(result) else np.ravel(result)[0])  # type: ignore[arg-type]


def _numbers(result: Any, count: int) -> Floats:
    return as_floats(_columns_of_many(result, count), "The result").reshape(count)


COLUMNS = ResultForm(_columns_of_one, _columns_of_many)
NUMBER = ResultForm(_one_number, _numbers)


def call(
    function: TransitionFunction, states: Space, actions: Space, o: Ints, a: Ints, n: Ints
) -> list[AnyArray]:
    """The columns that a function of (state, action, next state) gives for these transitions."""
    name = "A function of (state, action, next state)"
    return list(tabulate(function, [(states, o), (actions, a), (states, n)], COLUMNS, name).T)


def arguments_used(function: TransitionFunction, states: Space, actions: Space) -> tuple[bool, ...]:
    spaces = states, actions, states
    warn_of_bin_numbers(function, spaces, "A feature's function")
    return arguments_read(function, spaces)
