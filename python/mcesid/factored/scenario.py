"""Where simulated episodes begin, and what their covariates do."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcesid.base.arrays import AnyArray, Ints, shape_of
from mcesid.base.errors import InputError, listing
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData, Starts
from mcesid.factored.schema import Schema

Given = Mapping[str, ArrayLike | None]
Initial = Mapping[str, ArrayLike] | ArrayLike


def _initial(schema: Schema, initial: object) -> dict[int, Any]:
    observations = schema.with_role("observation")
    if isinstance(initial, Mapping):
        named = {
            schema.column(name, "initial", "observation"): own for name, own in initial.items()
        }
    else:
        parts = initial if isinstance(initial, tuple) else (initial,)
        named = (
            dict(zip(observations, parts, strict=False)) if len(parts) == len(observations) else {}
        )
    if not named or not all(map(np.isscalar, named.values())):
        names = listing(schema.variables[own].name for own in observations)
        raise InputError(f"initial must map some of {names} to one value each, not {initial!r}.")
    return named


def _given(schema: Schema, given: Mapping[str, Any] | None, steps: int) -> dict[int, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError('given must map covariates to values, as in {"age": 30}.')
    found = {}
    for name, value in (given or {}).items():
        if schema.columns.get(name) in schema.with_role("observation"):
            raise InputError(
                f"given names {name!r}, which the model predicts. To start from a value of it, "
                "use initial=."
            )
        shape = shape_of(value)
        if len(shape) > 1 or (shape and shape[0] < max(steps, 1)):
            raise InputError(
                f"given has shape {shape} for {name!r}. Give one value, or one for each of the "
                f"{steps:,} steps."
            )
        found[schema.column(name, "given", "covariate")] = list(value) if shape else value
    return found


@dataclass(frozen=True, eq=False)
class Scenario:
    data: FactoredData
    starts: Starts
    steps: int
    firsts: dict[int, Any]  # values that replace the logged starts'
    schedules: dict[int, list[Any]]  # of covariates, with a value a step

    @classmethod
    def of(cls, data: FactoredData, steps: int, initial: object, given: Given | None) -> "Scenario":
        schema = data.schema
        named = _given(schema, given, steps)
        named |= {} if initial is None else _initial(schema, initial)
        for variable, value in named.items():
            own = schema.variables[variable]
            source = "given" if own.role == "covariate" else "initial"
            if (own.encode(value, source) == own.levels).any() and source == "initial":
                raise InputError(f"initial has no value for {own.name!r}. Give one.")
        schedules = {own: value for own, value in named.items() if isinstance(value, list)}
        firsts = named | {own: values[0] for own, values in schedules.items()}
        return cls(data, data.starts, steps, firsts, schedules)

    def first_batch(self, starts: Ints) -> CodedBatch:
        logged = self.starts
        batch = CodedBatch(
            self.data.schema,
            np.arange(len(starts)),
            {Input(own): codes[starts] for own, codes in logged.codes.items()},
            {own: numbers[starts] for own, numbers in logged.readings.items()},
        )
        for variable, value in self.firsts.items():
            batch.set(variable, value, "The start")
        return batch

    def first_outcomes(self, starts: Ints) -> AnyArray:
        """1 + the outcome of an episode that is over before its first step, and else 0."""
        is_moved = any(own in self.firsts for own in self.data.schema.with_role("observation"))
        return self.starts.outcomes[starts] * (not is_moved)

    def move_covariates(self, batch: CodedBatch) -> None:
        """From their values at the step before."""
        schema = self.data.schema
        for variable in schema.with_role("covariate"):
            if (values := self.schedules.get(variable)) is not None:
                batch.set(variable, values[min(batch.step, len(values) - 1)], "given")
            elif drift := schema.variables[variable].drift:
                batch.set(variable, batch.readings[variable] + drift, "A covariate")

    def doubts(self) -> list[str]:
        """About the start, and about covariates whose future is unknown or far from the logs."""
        schema, messages, held = self.data.schema, [], []
        for variable in schema.with_role("observation", "covariate"):
            own = schema.variables[variable]
            values = self.schedules.get(variable, self.firsts.get(variable))
            if own.role == "covariate" and own.drift is None and values is None:
                held.append(own.name)
            if own.drift and variable not in self.schedules and self.data.reads(variable):
                # Some logged episodes always start late, so the typical one is judged.
                first = np.nanmedian(self.starts.readings[variable]) if values is None else values
                values = own.numbers(first, "given") + own.drift * np.array([0, self.steps - 1])
            if values is not None:
                messages += own.far_values(values)
        if held:
            messages.append(
                f"The covariate {listing(held)} changes in the logs, and is held here at its "
                "starting value. Set it with given= (--given), or list it in observation= so that "
                "it is predicted too."
            )
        is_stated = all(own in self.firsts for own in schema.with_role("observation"))
        if not self.starts.are_known and not is_stated:
            messages.append(
                "The logs are transitions that do not follow on from one another, so each break "
                "was taken for a start. Give initial= (--initial)."
            )
        return messages
