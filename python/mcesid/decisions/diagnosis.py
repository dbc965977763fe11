"""What `diagnose` gives: the tests for memory, and current practice beside what the logs did."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, ratio, totals
from mcesid.base.kernels import core
from mcesid.decisions.experience import Experience
from mcesid.decisions.memory_tests import Finding, warnings_of
from mcesid.optimise.report import number
from mcesid.spaces.bins import midpoints
from mcesid.spaces.space import Space
from mcesid.tabular.dynamics.protocol import Rollout, follow

_MOST_COMPARED_STEPS, _MOST_COLUMNS = 200, 6
_SHOWN_STEPS = 6


class Diagnosis:
    """Whether the state is enough to predict the logs. `diagnose` makes one.

    A hidden cause of both the action and its result may leave no trace here.
    """

    def __init__(self, findings: Sequence[Finding], compare: Callable[[], pd.DataFrame]) -> None:
        self._findings, self._compare = findings, compare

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
        return warnings_of(self._findings)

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


def _quantities(states: Space, starts: Floats) -> dict[str, Floats]:
    """For each of the first columns, a number for each state."""
    quantities = {}
    for index, name in list(enumerate(states.columns(np.zeros(0, dtype=np.int64))))[:_MOST_COLUMNS]:
        axis, levels = states.levels(index)
        if axis.edges is not None:
            quantities[f"mean {name}"] = midpoints(axis.edges)[levels]
        elif axis.is_ordered and axis.values.dtype.kind in "iuf":
            quantities[f"mean {name}"] = axis.values[levels].astype(np.float64)
        else:
            commonest = int(totals(levels, starts, 0).argmax())
            quantities[f"share of {name} {axis.text(commonest)}"] = 1.0 * (levels == commonest)
    return quantities


def practice_beside_logs(experience: Experience, team: "core.Team") -> pd.DataFrame:
    data, record = experience.data, experience.record
    steps = min(int(record.step.max()) + 1, _MOST_COMPARED_STEPS)
    rollout = Rollout(
        data, experience.policy[None], record.initial(), data.survival, steps, data.endings
    )
    quantities = _quantities(data.states, record.visits().sum(axis=1))
    values = np.array(list(quantities.values()))
    present = (mass.sum(axis=1) for mass, _ in follow(data.dynamics, rollout, team))
    forecasts = np.array([ratio(values @ own, own.sum(), np.nan) for own in present])
    is_early = record.step < steps
    tables = []
    for name, own, forecast in zip(quantities, values, forecasts.T, strict=True):
        by_step = pd.Series(own[record.source[is_early]]).groupby(record.step[is_early])
        columns = {"quantity": name, "logged": by_step.mean(), "standard_error": by_step.sem()}
        table = pd.DataFrame(columns).rename_axis("step").reset_index()
        tables.append(table.assign(forecast=forecast[table.step]))
    return pd.concat(tables, ignore_index=True)
