"""The correction of a value for the model's errors on thin rows, and each step's influence on it.

Those errors share a sign, so they add up. They are measured by the temporal-difference errors of
the logged steps, as an error for each filled-in step of each class of rows.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints, ratio, totals
from mcesid.base.checks import require_memory
from mcesid.base.counting import distinct
from mcesid.tabular.evaluation.counts import RewardEstimate, TransitionCounts
from mcesid.tabular.evaluation.value_passes import ValuePasses

# The pseudo-count of filled-in steps of each class on which the model made no error.
_CLASS_PRIOR = 10.0
_MOST_OCTAVES = 2  # by which a policy's use of a state is told apart from the logs', either way
_BYTES_A_CLASS = 24  # at each step: its weight, its error and their product


def _emphasis(policy_visits: Floats, state_counts: Floats) -> Ints:
    """[S, A]: a state's share of the policy's uses of an action, over its share of the logs.

    It is in whole octaves, and counts from 0 for the least.
    """
    shares = ratio(policy_visits, policy_visits.sum(axis=0))
    density_ratios = shares * state_counts.sum() / state_counts
    octaves = np.log2(density_ratios.clip(2.0**-_MOST_OCTAVES, 2.0**_MOST_OCTAVES))
    return octaves.round().astype(np.int64) + _MOST_OCTAVES


class RowClasses:
    """A row's class is its action, the binary digits in its state's count, and its emphasis.

    A model's errors draw good and bad states together. Without the emphasis they would cancel
    within a class, though a policy that seeks the good ones meets only errors of one sign.
    """

    def __init__(self, logged: TransitionCounts, policy_visits: Floats) -> None:
        counts = logged.visits
        actions = logged.visit_table.shape[1]
        state_counts = logged.visit_table.sum(axis=1, keepdims=True).clip(min=1)
        digits = np.frexp(state_counts)[1]
        by_count = (digits - digits.min()) * actions + np.arange(actions)
        emphasis = _emphasis(policy_visits.reshape(-1, actions), state_counts)
        keys = by_count * (2 * _MOST_OCTAVES + 1) + emphasis
        self.of_row = distinct(keys.ravel())[1].astype(np.int32)
        self.model_shares = logged.prior / (counts + logged.prior)
        self._logged_fill = totals(self.of_row, self.model_shares * counts, 0) + _CLASS_PRIOR

    def __len__(self) -> int:
        return len(self._logged_fill)

    @property
    def for_kernel(self) -> tuple[int, AnyArray, Floats]:
        return len(self), self.of_row, self.model_shares

    def weights(self, filled_steps: Floats) -> Floats:
        """Of one logged step of each class, given a policy's filled-in steps [..., classes]."""
        return filled_steps / self._logged_fill


@dataclass(frozen=True)
class AnchoredValue:
    plug_in: float
    correction: float
    classes: RowClasses
    class_weights: Floats  # [steps, classes]
    state_values: Floats  # [S], on average over the steps
    final_values: Floats | None


class Anchor:
    """For any policy, under one law and one reward."""

    def __init__(
        self,
        counts: TransitionCounts,
        passes: ValuePasses,
        reward: RewardEstimate,
        paid: Floats,
    ) -> None:
        """`paid` [1 or steps, rows] is what a step is expected to pay."""
        self._counts = counts
        self._law = passes.law
        self._reward = reward
        # The most that a step, or any later one, pays.
        self._stakes = np.maximum.accumulate(np.abs(paid).max(axis=1)[::-1])[::-1]
        self._final_values = partial(passes.final_values, paid=paid)
        self._kernel_arguments = passes.steps, passes.discount, paid, self._logged_results(paid)

    def _logged_results(self, paid: Floats) -> tuple[AnyArray, ...]:
        """A step that went on to an unknown state is worth the mean of its row's moves."""
        data, law = self._counts.data, self._law
        rows, results, survival, counts, _ = self._counts.logged_results
        require_memory(
            8 * len(paid) * len(rows), "Checking a reward that varies", "Shorten the horizon."
        )
        unknown = np.flatnonzero(results < 0)
        going_on = 1 - law.ending_probabilities[rows[unknown]].sum(axis=1)
        continuations = survival.copy()
        continuations[unknown] = ratio(np.ones_like(going_on), going_on)
        known = np.flatnonzero(results >= 0)
        amounts = np.empty((len(paid), len(rows)))
        for stage, table in enumerate(self._reward.tables):
            amounts[stage, known] = self._reward.of_results(
                data, stage, rows[known], results[known]
            )
            if len(unknown):
                on_ending = (law.ending_probabilities * law.ending_values(table)).sum(axis=1)
                amounts[stage, unknown] = ratio((paid[stage] - on_ending)[rows[unknown]], going_on)
        next_states = np.where(results < len(data.states), results, 0).astype(np.int32)
        if self._reward.on_stopping is not None:  # where the logs do not say whether it stopped
            is_move = (results >= 0) & (results < len(data.states))
            amounts += is_move * (1 - survival) * self._reward.on_stopping[next_states]
        return rows, next_states, continuations, counts, amounts

    def _visits_at_stake(self, policy: AnyArray, masses: Floats, visits: Floats) -> Floats:
        """Each step counts by its stake, so that a reward that fades acts as a discount does."""
        if len(self._stakes) == 1:
            return visits
        weighted = np.zeros_like(visits)
        for step, (stake, mass) in enumerate(zip(self._stakes, masses, strict=True)):
            choices = policy[step % len(policy)][None]
            weighted += stake * self._law.chain.masses(choices, 1, 1.0, mass)[1]
        return weighted

    def value(
        self, policy: AnyArray, masses: Floats, visits: Floats, initial: Floats
    ) -> AnchoredValue:
        """`masses` [steps, S] and `visits` [rows] are the policy's occupancy."""
        chain = self._law.chain
        classes = RowClasses(self._counts, self._visits_at_stake(policy, masses, visits))
        require_memory(
            _BYTES_A_CLASS * len(masses) * len(classes),
            f"Checking {len(masses):,} steps",
            "Shorten the horizon.",
        )
        weights = classes.weights(chain.class_masses(policy, masses, classes.for_kernel))
        final_values = self._final_values(policy)
        values, errors = chain.class_errors(
            policy, *self._kernel_arguments, classes.for_kernel, final_values
        )
        return AnchoredValue(
            plug_in=float(initial @ values[0]),
            correction=float((weights * errors).sum()),
            classes=classes,
            class_weights=weights,
            state_values=values.mean(axis=0),
            final_values=final_values,
        )

    def result_influences(self, policy: AnyArray, masses: Floats, value: AnchoredValue) -> Floats:
        """By how much one more step with each logged result would move the value."""
        chain = self._law.chain
        return chain.influences(
            policy,
            *self._kernel_arguments,
            value.classes.for_kernel,
            masses,
            1 / self._counts.prior,
            value.class_weights,
            value.final_values,
        )
