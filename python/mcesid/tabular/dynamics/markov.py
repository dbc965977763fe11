"""Markov dynamics: T_t = softmax(potentials + W_{t+1}), stationary or over a horizon.

W is the soft value of a state, and V that of a state and an action: the log of T's normaliser.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints, starts_of
from mcesid.base.kernels import core, make_team
from mcesid.base.pickling import Fields
from mcesid.logs.transitions import Transitions
from mcesid.tabular.dynamics.protocol import Dynamics, Flow, Rollout
from mcesid.tabular.features.feature_map import BaseTerms
from mcesid.tabular.features.layouts import Layout, StructuredLayout, affinity_at
from mcesid.tabular.features.terms import FeatureContext, Term
from mcesid.tabular.policy_tables import at_step, markov


@dataclass(frozen=True, eq=False)
class RatioPotentials(Fields):
    """A step's Σ_i ratio_i θ_i·g + log q."""

    layers: Floats  # [constraints, entries]: each θ_i·g
    ratios: Floats  # [1 or steps, constraints, rows]
    row_starts: Ints
    base: Floats | None  # log q

    def at(self, step: int, output: "core.RecycledOutput", team: "core.Team") -> Floats:
        potentials = core.mix_layers(
            self.layers, at_step(self.ratios, step), self.row_starts, output, team
        )
        if self.base is not None:
            potentials += self.base
        return potentials


@dataclass(frozen=True, eq=False)
class MarkovDynamics(Dynamics):
    kind = "markov"
    is_markov = True

    layout: Layout
    potentials: Floats | RatioPotentials
    next_values: Floats  # [horizon or 1, S]: W after each step
    horizon: int | None = None

    def potentials_at(self, step: int) -> Floats:
        if isinstance(self.potentials, RatioPotentials):
            return self.potentials.at(step, core.RecycledOutput(), make_team(1))
        return self.potentials

    def _stage(self, step: int) -> tuple[Floats, Floats]:
        """The potentials of that step, and W after it."""
        return self.potentials_at(step), self.next_values[0 if self.horizon is None else step]

    def _backward_step(self, passes: "core.Passes", step: int) -> Floats:
        """V for each row. It also readies `passes` for one forward step."""
        potentials, next_values = self._stage(step)
        support = self.layout.support
        # The policy affects only W before the step, which is not used.
        no_policy = np.zeros((1, support.states, support.actions))
        _, row_values = passes.backward(potentials, no_policy, 1, next_values)
        return row_values.ravel()

    @cached_property
    def _first_row_values(self) -> Floats:
        return self._backward_step(core.Passes(self.layout.operator, make_team()), 0)

    def rows(self, step: int, rows: Ints, team: "core.Team") -> tuple[Ints, AnyArray, Floats]:
        starts = starts_of(self.layout.support.lengths[rows])
        next_states, probabilities = self.layout.operator.probabilities(
            *self._stage(step), rows, starts, team
        )
        return starts, next_states, probabilities

    def log_probabilities(self, transitions: Transitions, team: "core.Team") -> Floats:
        all_rows = transitions.row
        log_probabilities = np.empty(len(all_rows))
        passes = core.Passes(self.layout.operator, team)
        steps = np.zeros_like(all_rows) if self.horizon is None else transitions.position
        for step in range(int(steps.max()) + 1):
            is_at_step = steps == step
            rows = all_rows[is_at_step]
            next_states = transitions.next[is_at_step]
            potentials, next_values = self._stage(step)
            logits = self.layout.incidence(rows, next_states) @ potentials
            logits += next_values[next_states]
            logits += affinity_at(self.layout, rows, next_states)
            log_probabilities[is_at_step] = logits - self._backward_step(passes, step)[rows]
        return log_probabilities.clip(max=0)

    def quantiles(self, step: int, rows: Ints, shares: Floats, team: "core.Team") -> Ints:
        return self.layout.operator.sample(*self._stage(step), rows, shares, team)

    def chain(
        self, step: int, weights: Floats, survival: Floats, team: "core.Team"
    ) -> "core.Chain":
        return core.Chain(self.layout.operator, *self._stage(step), weights, survival, team)

    def first_memory(self, states: Ints) -> Ints:
        return np.zeros_like(states)

    def sample(
        self, step: int, rows: Ints, memory: Ints, rng: np.random.Generator, team: "core.Team"
    ) -> tuple[Ints, Ints]:
        order = np.argsort(rows)
        uniforms = rng.random(len(rows))[order]
        next_states = np.empty_like(rows)
        next_states[order] = self.quantiles(step, rows[order], uniforms, team)
        return next_states, memory

    def flows(self, rollout: Rollout, team: "core.Team", counts: bool = False) -> Iterator[Flow]:
        policy = markov(rollout.policy)
        passes = core.Passes(self.layout.operator, team)
        # Where ending depends on the action, each action's arrivals are followed apart.
        actions = self.layout.support.actions
        action_groups = np.eye(actions) if len(rollout.survival) > 1 else np.ones((1, actions))
        alive = rollout.initial
        for step in range(rollout.steps):
            if step == 0 or self.horizon is not None:
                self._backward_step(passes, step)
            mass = alive[:, None] * at_step(policy, step)
            arrivals, group_counts = passes.forward(
                mass * action_groups[:, None], [], 1, arrivals=True, counts=counts
            )
            group_arrivals = arrivals[0].clip(min=0)
            alive = (group_arrivals * rollout.survival).sum(axis=0)
            step_counts = group_counts.sum(axis=0) if counts else None
            yield Flow(mass, group_arrivals.sum(axis=0), alive, step_counts)

    def as_base(self, context: FeatureContext) -> BaseTerms:
        potentials, next_values = self._stage(0)
        layout = self.layout
        if (
            isinstance(layout, StructuredLayout)
            and layout.shape == context.shape
            and (layout.affinity is None or context.support.is_full)
        ):
            every_key = np.arange(layout.support.rows)
            column_values = np.repeat(next_values, layout.support.actions)
            terms = [
                *layout.as_terms(potentials, "base"),
                Term("base", "column", column_values[:, None], every_key),
                Term("base", "row", -self._first_row_values[:, None], every_key),
            ]
            return BaseTerms(terms, layout.affinity)
        rows, next_states = context.support.entries()
        log_probabilities = (
            layout.incidence(rows, next_states) @ potentials
            + affinity_at(layout, rows, next_states)
            + next_values[next_states]
            - self._first_row_values[rows]
        )
        return BaseTerms([Term("base", "pairwise", log_probabilities[:, None])])
