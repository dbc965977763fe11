"""The mean of a real-valued column's next reading: a sum of products of linear splines."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.factored.inputs import Input, Rows


class Spline(NamedTuple):
    """A hat function at each knot, and one for no value.

    With two knots it is a line that goes on beyond them. With more it is flat there.
    """

    input: Input
    knots: tuple[float, ...]


SplineTerm = tuple[Spline, ...]


def inputs_in(terms: tuple[SplineTerm, ...]) -> list[Input]:
    return list(dict.fromkeys(spline.input for term in terms for spline in term))


def spline_design(terms: tuple[SplineTerm, ...]) -> "core.SplineDesign":
    """Its columns are the terms' inputs, in the order of `inputs_in`."""
    inputs = inputs_in(terms)
    return core.SplineDesign(
        [[(inputs.index(spline.input), spline.knots) for spline in term] for term in terms]
    )


@dataclass(frozen=True, eq=False)
class Regression(Fields):
    terms: tuple[SplineTerm, ...]
    theta: Floats
    origin: Input | None  # the present value, if the terms give the change from it
    adjusting: int = 0  # the last terms, which are there only to remove confounding

    @cached_property
    def inputs(self) -> list[Input]:
        return inputs_in(self.terms)

    @cached_property
    def found_inputs(self) -> list[Input]:
        return inputs_in(self.terms[: len(self.terms) - self.adjusting])

    @cached_property
    def kernel(self) -> "core.SplineDesign":
        return spline_design(self.terms)

    def predict(self, rows: Rows, team: "core.Team") -> Floats:
        columns = list(map(rows.numbers, self.inputs))
        fitted = self.kernel.predict(columns, len(rows), self.theta, team)
        return fitted if self.origin is None else fitted + np.nan_to_num(rows.numbers(self.origin))
