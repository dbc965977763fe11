"""Dynamics with a hidden ray, which stands for the policies' odds of the history."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from mcesid.base.arrays import AnyArray, Floats, Ints, draw, ratio, totals
from mcesid.base.kernels import core, make_team
from mcesid.logs.transitions import Transitions
from mcesid.tabular.dynamics.protocol import Dynamics, Flow, Rollout
from mcesid.tabular.dynamics.ray_grid import RayGrid, RaySchedule
from mcesid.tabular.features.layouts import Layout, sparse_operator
from mcesid.tabular.policy_tables import at_step, markov

_VALUES_AT_ONCE = 1 << 19
_LEAST_PROBABILITY = 1e-200  # keeps the filter going after a step that every ray rules out


@dataclass(frozen=True, eq=False)
class RayDynamics(Dynamics):
    """After each action the ray moves at random, and the next state is drawn from its softmax."""

    kind = "rays"

    layout: Layout
    horizon: int
    grid: RayGrid
    schedule: RaySchedule
    layers: Floats  # [layers, entries], of potentials
    loadings: Floats  # [layers, rays]: each layer's weight on each ray
    temperatures: Floats  # [rays]

    @property
    def _stage(self) -> tuple[Floats, Floats, Floats]:
        return self.layers, self.loadings, self.temperatures

    def _passes(self, corners: AnyArray, weights: Floats) -> "core.RayPasses":
        return core.RayPasses(
            sparse_operator(self.layout.support), corners, weights, self.schedule.row_patterns
        )

    @cached_property
    def _values(self) -> Floats:
        """The soft values J, as [horizon + 1, S, rays]."""
        passes = self._passes(*self.grid.interpolate(self.schedule.factors))
        return passes.backward(*self._stage, self.horizon, make_team())

    @cached_property
    def _ray_moves(self) -> tuple[AnyArray, Floats]:
        """Each ray's next rays and their probabilities, as [patterns, corners, rays]."""
        corners, weights = self.grid.interpolate(self.schedule.factors)
        target_odds = weights * self.grid.rays[0, corners]
        pooled_odds = weights * self.grid.rays.sum(axis=0)[corners]
        # Once the target has ruled the history out, all the policies together decide.
        odds = np.where(target_odds.any(axis=1, keepdims=True), target_odds, pooled_odds)
        # An action that no policy takes tells nothing, and leaves the ray as it is.
        is_untaken = ~odds.any(axis=1, keepdims=True)
        same_ray = np.arange(corners.shape[2], dtype=corners.dtype)
        corners = np.where(is_untaken, same_ray, corners)
        odds = np.where(is_untaken, 1.0, odds)
        return corners, odds / odds.sum(axis=1, keepdims=True)

    @cached_property
    def _next_states(self) -> Ints:
        return self.layout.support.next_states()

    def _row_probabilities(self, step: int, rows: Ints, rays: AnyArray) -> Floats:
        """T as [rows, longest row, rays], for rays [rows or 1, 1, count]."""
        support = self.layout.support
        lengths = support.lengths[rows, None]
        columns = np.arange(lengths.max())
        entries = (support.starts[rows, None] + np.minimum(columns, lengths - 1))[..., None]
        logits = self._values[step + 1][self._next_states[entries], rays]
        for layer, loading in zip(self.layers, self.loadings, strict=True):
            logits += layer[entries] * loading[rays]
        logits[columns >= lengths] = -np.inf
        return softmax(logits / self.temperatures[rays], axis=1)

    def log_probabilities(self, transitions: Transitions, team: "core.Team") -> Floats:
        values_a_segment = len(self.temperatures) * int(self.layout.support.lengths.max())
        batch_size = max(_VALUES_AT_ONCE // values_a_segment, 1)
        by_batch = [
            self._filter(transitions.take(slice(start, start + batch_size)))
            for start in range(0, len(transitions.lengths), batch_size)
        ]
        return np.concatenate(by_batch)

    def _filter(self, transitions: Transitions) -> Floats:
        """Each step's log probability, by the forward algorithm of a hidden Markov model."""
        support = self.layout.support
        rays = np.arange(len(self.temperatures))
        rows = transitions.row
        within_row = support.positions(rows, transitions.next) - support.starts[rows]
        log_probabilities = np.empty(len(rows))
        beliefs = np.zeros((len(transitions.lengths), len(rays)))
        beliefs[:, self.grid.initial_ray] = 1.0
        for step, (segments, steps) in enumerate(transitions.steps()):
            predicted = self._predict_rays(step, rows[steps], beliefs[segments])
            distinct_rows, row_index = np.unique(rows[steps], return_inverse=True)
            likelihoods = self._row_probabilities(step, distinct_rows, rays[None, None])
            likelihoods = likelihoods[row_index, within_row[steps]]
            joint = predicted * likelihoods.clip(min=_LEAST_PROBABILITY)
            marginal = joint.sum(axis=1)
            log_probabilities[steps] = np.log(marginal)
            beliefs[segments] = ratio(joint, marginal[:, None])
        return log_probabilities

    def _predict_rays(self, step: int, rows: Ints, beliefs: Floats) -> Floats:
        """Distributions over rays [rows, rays], carried past each row's action."""
        corners, probabilities = self._ray_moves
        patterns = self.schedule.patterns_at(step, rows)
        row_starts = beliefs.shape[1] * np.arange(len(rows))
        destinations = corners[patterns] + row_starts[:, None, None]
        mass = probabilities[patterns] * beliefs[:, None]
        return totals(destinations.ravel(), mass.ravel(), beliefs.size).reshape(beliefs.shape)

    def first_memory(self, states: Ints) -> Ints:
        return np.full_like(states, self.grid.initial_ray)

    def sample(
        self, step: int, rows: Ints, memory: Ints, rng: np.random.Generator, team: "core.Team"
    ) -> tuple[Ints, Ints]:
        corners, probabilities = self._ray_moves
        patterns = self.schedule.patterns_at(step, rows)
        corner = draw(probabilities[patterns, :, memory], rng)
        rays = corners[patterns, corner, memory].astype(np.int64)
        within_row = draw(self._row_probabilities(step, rows, rays[:, None, None])[..., 0], rng)
        return self._next_states[self.layout.support.starts[rows] + within_row], rays

    def flows(self, rollout: Rollout, team: "core.Team", counts: bool = False) -> Iterator[Flow]:
        policy = markov(rollout.policy)
        passes = self._passes(*self._ray_moves)
        alive = np.zeros(self._values.shape[1:])  # [S, rays]
        alive[:, self.grid.initial_ray] = rollout.initial
        # Each row of the readout makes a set of counts, with those weights on the rays.
        readout = np.ones((1 if counts else 0, len(self.temperatures)))
        for step in range(rollout.steps):
            choices = at_step(policy, step)
            mass = alive.sum(axis=1, keepdims=True) * choices
            arrivals, count_sets, _ = passes.forward(
                *self._stage, self._values, alive, step, 1, readout, team, row_weights=choices
            )
            alive = arrivals * rollout.survival[0, :, None]
            step_counts = count_sets[0] if counts else None
            yield Flow(mass, arrivals.sum(axis=1), alive.sum(axis=1), step_counts)
