"""What `diagnose` gives: the tests for memory, and current practice beside what the logs did."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, Ints, ratio, totals
from mcesid.base.kernels import core
from mcesid.base.wording import number
from mcesid.decisions.experience import Experience
from mcesid.decisions.memory_tests import REMEDIES, Finding, warnings_of
from mcesid.spaces.bins import midpoints
from mcesid.spaces.space import Axis, Space
from mcesid.tabular.dynamics.protocol import Rollout, follow

MOST_COMPARED_STEPS, MOST_COLUMNS = 200, 6
_SHOWN_STEPS = 6


class Diagnosis:
    """Whether the state is enough to predict the logs. `diagnose` makes one.

    A hidden cause of both the action and its result may leave no trace here.
    """

    def __init__(
        self,
        findings: Sequence[Finding],
        compare: Callable[[], pd.DataFrame],
        remedies: Mapping[str, str] = REMEDIES,
    ) -> None:
        self._findings, self._compare, self._remedies = findings, compare, remedies

    def __repr__(self) -> str:
        found = [own.knowing for own in self._findings if own.is_found]
        return f"<Diagnosis: found {', '.join(found) or 'nothing'}>"

    @property
    def table(self) -> pd.DataFrame:
        """The held-out bits a transition gained by also knowing each of five things.

        The columns are `bits_gained`, its `standard_error`, and whether it is `found` to be real.
        """
        rows = [(own.bits, own.standard_error, own.is_found) for own in self._findings]
        index = pd.Index([own.knowing for own in self._findings], name="also_knowing")
        return pd.DataFrame(rows, index, ["bits_gained", "standard_error", "found"])

    @property
    def warnings(self) -> list[str]:
        """What was found, and how to mend it."""
        return warnings_of(self._findings, self._remedies)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """For each step, a mean over the logged episodes that reach it, beside its forecast.

        The `quantity` is the mean of a numeric column, or else the share of its commonest label.
        """
        return self._compare()

    def summary(self) -> str:
        """The two tables in a few lines, with the conclusion."""
        verdict = self.warnings or ["Nothing shows that the state is not enough."]
        steps = self.steps
        shown = np.unique(np.linspace(0, steps.step.max(), _SHOWN_STEPS).round())
        return "\n\n".join(
            [
                "Held-out bits a transition gained by also knowing the...\n"
                + self.table.rename_axis(None).to_string(float_format="{:.4f}".format),
                "Current practice, as logged and as forecast\n"
                + steps[steps.step.isin(shown)].to_string(index=False, float_format=number),
                *verdict,
                "A hidden cause of both the action and its result may leave no trace in these "
                "tests.",
            ]
        )


def quantity_of(name: str, axis: Axis, counts: Floats) -> tuple[str, Floats]:
    """What to compare of a column, and its value at each level."""
    if axis.edges is not None and axis.bin_labels != "values":
        return f"mean {name}", midpoints(axis.edges)
    if axis.is_ordered and axis.values.dtype.kind in "iuf":
        return f"mean {name}", axis.values.astype(np.float64)
    commonest = int(counts.argmax())
    return f"share of {name} {axis.text(commonest)}", np.eye(1, len(axis), commonest)[0]


def _quantities(states: Space, starts: Floats) -> dict[str, Floats]:
    """For each of the first columns, a number for each state."""
    quantities = {}
    for index, name in list(enumerate(states.columns(np.zeros(0, dtype=np.int64))))[:MOST_COLUMNS]:
        axis, levels = states.levels(index)
        title, values = quantity_of(name, axis, totals(levels, starts, 0))
        quantities[title] = values[levels]
    return quantities


def side_by_side(logged: dict[str, Floats], step: Ints, forecasts: Floats) -> pd.DataFrame:
    """From each quantity at every logged step, and its forecasts [steps, quantities]."""
    is_early, tables = step < len(forecasts), []
    for (name, own), forecast in zip(logged.items(), forecasts.T, strict=True):
        by_step = pd.Series(own[is_early]).groupby(step[is_early])
        columns = {"quantity": name, "logged": by_step.mean(), "standard_error": by_step.sem()}
        table = pd.DataFrame(columns).rename_axis("step").reset_index()
        tables.append(table.assign(forecast=forecast[table.step]))
    return pd.concat(tables, ignore_index=True)


def practice_beside_logs(experience: Experience, team: "core.Team") -> pd.DataFrame:
    data, record = experience.data, experience.record
    steps = min(int(record.step.max()) + 1, MOST_COMPARED_STEPS)
    rollout = Rollout(
        data, experience.policy[None], record.initial(), data.survival, steps, data.endings
    )
    quantities = _quantities(data.states, record.visits().sum(axis=1))
    values = np.array(list(quantities.values()))
    present = (mass.sum(axis=1) for mass, _ in follow(data.dynamics, rollout, team))
    forecasts = np.array([ratio(values @ own, own.sum(), np.nan) for own in present])
    logged = {name: own[record.source] for name, own in quantities.items()}
    return side_by_side(logged, record.step, forecasts)
