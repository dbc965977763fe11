"""What each parameter of a user's function is given. docs/what-if.md states the rule."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.errors import InputError
from mcesid.specs.batch import ModelColumns

# What an optional second or third parameter may be called, to be given the action or next state.
_USUAL_NAMES = {
    1: {"a", "act", "action", "u"},
    2: {"n", "nxt", "next", "next_state", "next_observation", "s2", "o2", "s_next", "next_s"},
}

_Argument = str | tuple[str, ...]  # a column, or the columns of a label


@dataclass(frozen=True)
class Signature:
    """With no arguments at all, the function is given the row itself."""

    positional: Sequence[_Argument] = ()
    keywords: Sequence[str] = ()

    @property
    def takes_row(self) -> bool:
        return not self.positional and not self.keywords

    @property
    def columns(self) -> set[str]:
        names = set(self.keywords)
        for argument in self.positional:
            names.update([argument] if isinstance(argument, str) else argument)
        return names

    def call(self, function: Callable[..., Any], row: Mapping[str, Any]) -> Any:
        if self.takes_row:
            return function(row)
        arguments = [
            row[names] if isinstance(names, str) else tuple(row[name] for name in names)
            for names in self.positional
        ]
        return function(*arguments, **{name: row[name] for name in self.keywords})

    def call_each(
        self, function: Callable[..., Any], columns: Mapping[str, list[Any]]
    ) -> Iterator[Any]:
        """The result for each row of these columns, with far less work a call than `call`."""
        if self.keywords:
            rows = zip(*columns.values(), strict=True)
            return (self.call(function, dict(zip(columns, row, strict=True))) for row in rows)
        arguments = [
            columns[names]
            if isinstance(names, str)
            else zip(*(columns[name] for name in names), strict=True)
            for names in self.positional
        ]
        return map(function, *arguments)


def signature_of(
    function: Callable[..., Any], columns: ModelColumns, labels: int | None
) -> Signature:
    """`labels` is how many of (state, action, next state) it takes by position, or None for any."""
    unwrapped = getattr(function, "pyfunc", function)  # from np.vectorize
    try:
        parameters = inspect.signature(unwrapped).parameters.values()
    except ValueError:  # a built-in that does not say
        return _by_position(columns, labels or 1)
    positional = [
        parameter for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    required = [parameter.name for parameter in positional if parameter.default is parameter.empty]
    keywords = [
        parameter.name
        for parameter in parameters
        if parameter.kind == parameter.KEYWORD_ONLY and parameter.default is parameter.empty
    ]
    known = {*columns.before_action, *columns.after_action}
    if required == ["row"] and not keywords and "row" not in known:
        return Signature()
    count = len(required)
    if labels is None and not keywords:
        count = _count_with_defaults(positional, max(count, 1), columns)
    given = [parameter.name for parameter in positional[:count]]
    if (given or keywords) and known.issuperset([*given, *keywords]):
        return Signature(given, keywords)
    return _by_position(columns, labels or (count if positional else 3))


def _by_position(columns: ModelColumns, count: int) -> Signature:
    if not columns.passes_labels:
        return Signature()
    groups = columns.observations, columns.action_columns, columns.next_observations
    return Signature([names[0] if len(names) == 1 else tuple(names) for names in groups[:count]])


def _count_with_defaults(
    parameters: Sequence[inspect.Parameter], required: int, columns: ModelColumns
) -> int:
    """One with a default may be a constant, as in `lambda s, cost=cost`, so its name decides."""
    after_action = {name.lower() for name in columns.after_action}
    for position, parameter in list(enumerate(parameters))[required:]:
        if parameter.name.lower() not in after_action | _USUAL_NAMES.get(position, set()):
            _require_unlike_label(parameter, position, columns)
            return position
    return max(len(parameters), required)


def _require_unlike_label(
    parameter: inspect.Parameter, position: int, columns: ModelColumns
) -> None:
    default = parameter.default
    if position not in _USUAL_NAMES or not (default is None or np.isscalar(default)):
        return
    if position == 1:
        noun, is_label = "action", columns.actions.find(default) >= 0
    else:
        noun, is_label = "next state", columns.is_state(default)
    if default is None or is_label:
        raise InputError(
            f"The function's parameter {parameter.name!r} could be the {noun} or a constant. "
            f"Remove its default to be given the {noun}, or put it after a * to keep the default."
        )
