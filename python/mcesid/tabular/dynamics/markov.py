"""Markov dynamics: T_t = softmax(potentials + W_{t+1}), stationary or over a horizon."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints, starts_of
from mcesid.base.kernels import core, make_team
from mcesid.base.pickling import Fields
from mcesid.logs.transitions import Transitions
from mcesid.tabular.dynamics.protocol import Dynamics, Flow, Rollout
from mcesid.tabular.features.layouts import Layout, StructuredLayout, affinity_at
from mcesid.tabular.features.terms import FeatureContext, Term
from mcesid.tabular.policy_tables import at_step, markov


@dataclass(frozen=True, eq=False)
class RatioPotentials(Fields):
    """A step's Σ_i ratio_i θ_i·g + log q."""

    layers: Floats  # [constraints, entries]: each θ_i·g
    ratios: Floats  # [1 or steps, constraints, rows]
    row_starts: Ints
    base: Floats | None

    def at(self, step: int, spare: "core.RecycledOutput", team: "core.Team") -> Floats:
        potentials = core.mix_layers(
            self.layers, at_step(self.ratios, step), self.row_starts, spare, team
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
    w: Floats  # [horizon or 1, S]: W after each step
    horizon: int | None = None

    def potentials_at(self, step: int) -> Floats:
        return (
            self.potentials
            if isinstance(self.potentials, np.ndarray)
            else self.potentials.at(step, core.RecycledOutput(), make_team(1))
        )

    def _stage(self, step: int) -> tuple[Floats, Floats]:
        return self.potentials_at(step), self.w[0 if self.horizon is None else step]

    def _prepare(self, passes: "core.Passes", step: int) -> Floats:
        """Readies `passes` for one forward step, and returns V."""
        potentials, w = self._stage(step)
        support = self.layout.support
        return passes.backward(potentials, np.zeros((1, support.states, support.actions)), 1, w)[
            1
        ].ravel()

    @cached_property
    def _first_values(self) -> Floats:
        return self._prepare(core.Passes(self.layout.operator, make_team()), 0)

    def rows(self, step: int, rows: Ints, team: "core.Team") -> tuple[Ints, AnyArray, Floats]:
        starts = starts_of(self.layout.support.lengths[rows])
        return starts, *self.layout.operator.probabilities(*self._stage(step), rows, starts, team)

    def log_probabilities(self, record: Transitions, team: "core.Team") -> Floats:
        result, row = np.empty(len(record.source)), record.row
        passes = core.Passes(self.layout.operator, team)
        stages = np.zeros_like(row) if self.horizon is None else record.position
        for stage in range(int(stages.max()) + 1):
            now = stages == stage
            rows, next_states = row[now], record.next[now]
            potentials, w = self._stage(stage)
            logits = self.layout.incidence(rows, next_states) @ potentials + w[next_states]
            logits += affinity_at(self.layout, rows, next_states)
            result[now] = logits - self._prepare(passes, stage)[rows]
        return result.clip(max=0)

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
        order, next_states = np.argsort(rows), np.empty_like(rows)
        uniforms = rng.random(len(rows))[order]
        next_states[order] = self.quantiles(step, rows[order], uniforms, team)
        return next_states, memory

    def flows(self, rollout: Rollout, team: "core.Team", counts: bool = False) -> Iterator[Flow]:
        policy = markov(rollout.policy)
        passes = core.Passes(self.layout.operator, team)
        # Where ending depends on the action, each action's arrivals are followed apart.
        actions = self.layout.support.actions
        parts = np.eye(actions) if len(rollout.survival) > 1 else np.ones((1, actions))
        alive = rollout.initial
        for step in range(rollout.steps):
            if step == 0 or self.horizon is not None:
                self._prepare(passes, step)
            mass = alive[:, None] * at_step(policy, step)
            arrived, counted = passes.forward(
                mass * parts[:, None], [], 1, arrivals=True, counts=counts
            )
            arrivals = arrived[0].clip(min=0)
            alive = (arrivals * rollout.survival).sum(axis=0)
            yield Flow(mass, arrivals.sum(axis=0), alive, counted.sum(axis=0) if counts else None)

    def as_base(self, context: FeatureContext) -> list[Term]:
        potentials, w = self._stage(0)
        layout, everything = self.layout, np.arange(self.layout.support.rows)
        if (
            isinstance(layout, StructuredLayout)
            and layout.shape == context.shape
            and not layout.affinity
        ):
            return [
                *layout.as_terms(potentials, "base"),
                Term("base", "column", np.repeat(w, layout.support.actions)[:, None], everything),
                Term("base", "row", -self._first_values[:, None], everything),
            ]
        rows, next_states = context.support.entries()
        logs = (
            layout.incidence(rows, next_states) @ potentials
            + affinity_at(layout, rows, next_states)
            + w[next_states]
            - self._first_values[rows]
        )
        return [Term("base", "pairwise", logs[:, None])]
