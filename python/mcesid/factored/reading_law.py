"""How a real-valued column's reading is made from its mean and a level that its factor draws.

Most levels are stretches of the residual, each cut into slices in which it is uniform. The last are
atoms: readings that recur exactly, such as a dose of 0, or staying at the present one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.factored.inputs import NEXT, Input, Rows
from mcesid.factored.regression import Regression
from mcesid.factored.variables import Codes, Variable

STAYS = np.nan  # as an atom


@dataclass(frozen=True, eq=False)
class Slices:
    firsts: Ints  # of each level, and the end of the last
    shares: Floats  # of each slice in the logs
    centres: Floats
    half_widths: Floats

    @property
    def level_shares(self) -> Floats:
        return np.add.reduceat(self.shares, self.firsts[:-1])


@dataclass(frozen=True, eq=False)
class ReadingLaw(Fields):
    column: Variable
    target: Input
    mean: Regression
    level_edges: Floats  # between the stretches of the residual
    slices: Slices
    atoms: Floats
    bounds: tuple[float, float]
    decimals: int | None
    surprise: float  # the probability of a reading unlike any in the logs

    @property
    def levels(self) -> int:
        return len(self.level_edges) + 1 + len(self.atoms)

    @cached_property
    def kernel(self) -> "core.ReadingKernel":
        slices = self.slices
        return core.ReadingKernel(
            slices.firsts,
            slices.shares / slices.level_shares.repeat(np.diff(slices.firsts)),
            slices.centres,
            slices.half_widths,
            self.atoms.tolist(),
            np.asarray(self.column.axis.edges)[1:-1],
            *self.bounds,
            self.column.direction,
            0.0 if self.decimals is None else 10.0**self.decimals,
        )

    def levels_of(self, rows: Rows, team: "core.Team") -> Codes:
        """Of the readings that the rows show."""
        readings = rows.numbers(self.target)
        levels = np.searchsorted(self.level_edges, readings - self.mean.predict(rows, team))
        atoms = atom_of_each(self.atoms, readings, present_readings(self.target, rows))
        return np.where(atoms < 0, levels, len(self.level_edges) + 1 + atoms).astype(np.uint16)

    def draw(
        self, rows: Rows, levels: Codes, streams: AnyArray, key: int, team: "core.Team"
    ) -> tuple[Floats, Codes]:
        """A reading at each level, and its bin."""
        means, present = self.mean.predict(rows, team), present_readings(self.target, rows)
        return self.kernel.draw(means, present, levels, streams, key, team)

    def expectations(self, rows: Rows, of_levels: Floats, team: "core.Team") -> Floats:
        slices = self.slices
        sums = np.add.reduceat(slices.shares * slices.centres, slices.firsts[:-1])
        readings = self.mean.predict(rows, team)[:, None] + sums / slices.level_shares
        ordinary = of_levels[:, : len(sums)] * readings.clip(*self.bounds)
        return np.asarray(ordinary.sum(axis=1) + of_levels[:, len(sums) :] @ self.atoms)

    def bin_probabilities(self, rows: Rows, of_levels: Floats, team: "core.Team") -> Floats:
        """[rows, bins], from [rows, levels]."""
        means, present = self.mean.predict(rows, team), present_readings(self.target, rows)
        probabilities = self.kernel.bin_probabilities(means, present, of_levels, team)
        probabilities *= 1 - self.surprise
        probabilities += self.surprise / self.column.levels
        return probabilities


def present_readings(target: Input, rows: Rows) -> Floats:
    """NaN for an action or a reward, which does not move from one."""
    if target.lag == NEXT:
        return rows.numbers(Input(target.variable))
    return np.full(len(rows), np.nan)


def atom_of_each(atoms: Floats, readings: Floats, present: Floats) -> Ints:
    """-1 for a reading that is at none."""
    found = np.full(len(readings), -1)
    for index, atom in enumerate(atoms):
        found[readings == (present if np.isnan(atom) else atom)] = index
    return found
