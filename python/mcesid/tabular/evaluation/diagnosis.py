"""The tests for memory, and current practice beside the logs, for a discrete model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Floats, Ints, ranks_by_count, ratio, segment_ids, totals
from mcesid.base.counting import distinct
from mcesid.base.kernels import core
from mcesid.evaluation.diagnosis import beside_forecasts, logged_means, quantity_of
from mcesid.evaluation.memory_tests import (
    CLASSES,
    LEAST_PROBABILITY,
    ClassPredictions,
    Finding,
    StepContext,
    class_of_change,
    find_memory,
    memory_warnings,
    reward_predictions,
)
from mcesid.logs.folds import resampling_units
from mcesid.logs.transitions import Transitions
from mcesid.reports.charts import MOST_PLOTS
from mcesid.spaces.space import Space
from mcesid.tabular.dynamics.protocol import follow
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.evaluation.saved_counts import SavedCounts, StepCounts, parts_to_save
from mcesid.tabular.evaluation.second_opinion import SecondOpinion

REMEDIES = {
    "previous state": "add the previous state to the observation, or fit a model with history",
    "previous action": "add the previous action to the observation, since it acts with a delay",
    "step number": "add the step or the age to the observation",
    "half of the log": "fit to the later part of the logs, since the system drifts",
    "past residuals": "add what sets the episodes apart to the observation",
    "running total": "add the total so far to the observation, or fit a factored model",
}
_MOST_AXES = 4
_MOST_STEPS = 100_000
_MOST_ENTRIES = 30_000_000
_ENTRIES_AT_ONCE = 2_000_000
# A mean over fewer episodes would show someone's own state, so no file keeps it.
_FEWEST_SAVED_EPISODES = 5

_Classifier = Callable[[Ints, Ints], Ints]  # from a state and a next state


@dataclass(frozen=True)
class SavedTests:
    """What a file keeps of a diagnosis, which needs whole episodes."""

    findings: list[Finding]
    logged_means: pd.DataFrame


class CountedLogs:
    """One model's view of some logs. Each part is worked out only once."""

    def __init__(self, counts: TransitionCounts, saved: SavedTests | None = None) -> None:
        self.counts = counts
        self.is_saved = isinstance(counts, SavedCounts)
        self._saved = saved
        self._findings = None if saved is None else saved.findings
        self._second_opinion: SecondOpinion | None = None
        self._was_second_opinion_sought = False

    def findings(self, team: "core.Team") -> list[Finding]:
        """Empty for logs that keep no episodes, or too few steps to hold any out."""
        if self._findings is None:
            self._findings = _find_memory(self.counts, team)
        return self._findings

    def second_opinion(self, threads: int | None) -> SecondOpinion | None:
        """Fitted when it is first wanted. A file's counts can give none."""
        if not self._was_second_opinion_sought and not self.is_saved:
            counts = self.counts
            self._second_opinion = SecondOpinion.of(counts.data, counts.transitions, threads)
            self._was_second_opinion_sought = True
        return self._second_opinion

    def memory_warnings(self, team: "core.Team") -> list[str]:
        return memory_warnings(self.findings(team), REMEDIES)

    @cached_property
    def _quantities(self) -> dict[str, Floats]:
        """For each of the first columns, a number for each state."""
        states, visits = self.counts.data.states, self.counts.visit_table.sum(axis=1)
        quantities = {}
        for index, name in enumerate(states.column_names[:MOST_PLOTS]):
            axis, levels = states.levels(index)
            title, values = quantity_of(name, axis, totals(levels, visits, 0))
            quantities[title] = values[levels]
        return quantities

    def _logged_means(self) -> pd.DataFrame:
        if self._saved is not None:
            return self._saved.logged_means
        transitions = self.counts.transitions
        by_step = {name: values[transitions.source] for name, values in self._quantities.items()}
        return logged_means(by_step, transitions.step, transitions.count)

    def practice_beside_logs(self, team: "core.Team") -> pd.DataFrame:
        data, means = self.counts.data, self._logged_means()
        steps = int(means.step.to_numpy().max(initial=-1)) + 1
        rollout = data.rollout(self.counts.practice[None], self.counts.live_start, steps)
        values = np.array(list(self._quantities.values()))
        forecasts = [
            ratio(values @ mass.sum(axis=1), mass.sum(), np.nan)
            for mass, _ in follow(data.dynamics, rollout, team)
        ]
        return beside_forecasts(means, pd.DataFrame(forecasts, columns=list(self._quantities)))

    @cached_property
    def saved_parts(self) -> Sequence[StepCounts]:
        """Kept, since a pool of processes pickles a model for each of its tasks."""
        return parts_to_save(self.counts)

    def tests_to_save(self, team: "core.Team") -> SavedTests | None:
        if self._saved is not None or not self.findings(team):
            return self._saved
        means = self._logged_means()
        episodes = np.bincount(self.counts.transitions.step)[means.step]
        shared = means[episodes >= _FEWEST_SAVED_EPISODES].reset_index(drop=True)
        return SavedTests(self.findings(team), shared)


def _find_memory(counts: TransitionCounts, team: "core.Team") -> list[Finding]:
    transitions = counts.transitions
    has_episodes = not transitions.is_aggregated and not transitions.has_counts
    if not has_episodes or not transitions.is_start_known:
        return []
    steps, unit = _tested_steps(counts)
    context = StepContext(
        unit=unit,
        has_past=np.append(False, np.diff(steps) == 1) & (transitions.position[steps] > 0),
        step=transitions.step[steps],
        action=transitions.action[steps],
        source=transitions.source[steps],
        row=transitions.row[steps],
    )
    tests = [(predictions, context) for predictions in _class_predictions(counts, steps, team)]
    return find_memory(tests + _reward_test(transitions, steps, context))


def _reward_test(
    transitions: Transitions, steps: Ints, context: StepContext
) -> list[tuple[ClassPredictions, StepContext]]:
    """On the same steps, and on the last rows that follow them and show a reward."""
    if (
        transitions.reward is None
        or transitions.last_reward is None
        or transitions.last_action is None
    ):
        return []
    is_followed = transitions.is_last_of(~np.isnan(transitions.last_reward))[steps]
    before = np.flatnonzero(is_followed)
    segments = transitions.segment[steps[before]]

    def extended(by_step: AnyArray, by_last_row: Any) -> AnyArray:
        return np.insert(by_step, before + 1, by_last_row)

    rewards = extended(transitions.reward[steps], transitions.last_reward[segments])
    if np.isnan(rewards).all():
        return []
    source = extended(context.source, transitions.last_state[segments])
    action = extended(context.action, transitions.last_action[segments])
    context = StepContext(
        unit=extended(context.unit, context.unit[before]),
        has_past=extended(context.has_past, True),
        step=extended(context.step, context.step[before] + 1),
        action=action,
        source=source,
        row=distinct(source * len(transitions.actions) + action)[1],
    )
    return [(reward_predictions(rewards, context.row), context)]


def _tested_steps(counts: TransitionCounts) -> tuple[Ints, Ints]:
    """The steps to test on, which are whole segments where they can be, and the unit of each."""
    pieces, units = resampling_units(counts.transitions)
    unit = np.arange(len(pieces.segment)) if units is None else units[pieces.segment]
    lengths = counts.data.dynamics.layout.support.lengths
    affordable = _MOST_STEPS
    if lengths[counts.visits > 0].sum() > _MOST_ENTRIES:
        affordable = min(affordable, int(_MOST_ENTRIES / lengths.mean()) + 1)
    stride = -(-len(unit) // affordable)
    steps = np.flatnonzero(unit % stride == 0)[:affordable]
    return steps, distinct(unit[steps])[1]


def _class_of_level(classes: Ints, source: Ints, reached: Ints) -> Ints:
    return classes[reached]


def _classifiers(states: Space, arrivals: Floats) -> list[_Classifier]:
    """By each axis's change, and by its level. The rarest levels of a long axis share a class."""
    classifiers: list[_Classifier] = []
    positions = np.unravel_index(np.arange(len(states)), states.shape)
    for axis, position in enumerate(positions[:_MOST_AXES]):
        if states.grid is not None or states.axes[axis].is_ordered:
            classifiers.append(partial(class_of_change, position))
        ranks = ranks_by_count(totals(position, arrivals, 0))
        if len(ranks) <= CLASSES:
            ranks = np.arange(len(ranks))
        classifiers.append(partial(_class_of_level, np.minimum(ranks, CLASSES - 1)[position]))
    return classifiers


def _class_probabilities(
    counts: TransitionCounts, rows: Ints, classifiers: list[_Classifier], team: "core.Team"
) -> Floats:
    """[classifiers, rows, classes], of which the last class is any ending."""
    data, width = counts.data, CLASSES + 1
    probabilities = np.zeros((len(classifiers), len(rows), width))
    batch_size = max(_ENTRIES_AT_ONCE // int(data.dynamics.layout.support.lengths.max()), 1)
    for first in range(0, len(rows), batch_size):
        batch = rows[first : first + batch_size]
        starts, reached, moving = data.dynamics.rows(0, batch, team)
        owners = segment_ids(np.diff(starts))
        going_on = moving * data.endings.survival_after(batch[owners], reached)
        source = (batch // len(data.actions))[owners]
        for table, classify in zip(probabilities, classifiers, strict=True):
            by_class = totals(
                owners * width + classify(source, reached), going_on, len(batch) * width
            )
            table[first : first + batch_size] = by_class.reshape(len(batch), width)
    probabilities *= data.endings.going_on.ravel()[rows, None]
    probabilities[..., -1] = 1 - probabilities.sum(axis=2)
    return probabilities.clip(min=LEAST_PROBABILITY)


def _class_predictions(
    counts: TransitionCounts, steps: Ints, team: "core.Team"
) -> list[ClassPredictions]:
    states = counts.data.states
    rows, place = distinct(counts.transitions.row[steps])
    results = counts.step_results[steps]
    is_known = results >= 0
    reached = results % len(states)
    classifiers = _classifiers(states, totals(reached, is_known, len(states)))
    tables = _class_probabilities(counts, rows, classifiers, team)
    predictions = []
    for table, classify in zip(tables, classifiers, strict=True):
        moved = classify(counts.transitions.source[steps], reached)
        classes = np.where(results >= len(states), CLASSES, moved)
        is_possible = np.eye(CLASSES + 1, dtype=bool)[classes]
        is_possible[~is_known] = np.arange(CLASSES + 1) < CLASSES
        is_used = is_possible[is_known].any(axis=0) | (table.max(axis=0) > 1e-6)
        is_used[0] = True
        predictions.append(ClassPredictions(table[:, is_used][place], is_possible[:, is_used]))
    return predictions
