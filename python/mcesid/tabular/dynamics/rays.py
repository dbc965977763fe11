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
_LEAST_CHANCE = 1e-200  # keeps the filter going after a step that every ray rules out


@dataclass(frozen=True, eq=False)
class RayDynamics(Dynamics):
    """After each action the ray moves at random, and the next state is drawn from its softmax."""

    kind = "rays"

    layout: Layout
    horizon: int
    grid: RayGrid
    schedule: RaySchedule
    layers: Floats
    loadings: Floats
    temperatures: Floats

    @property
    def _stage(self) -> tuple[Floats, Floats, Floats]:
        return self.layers, self.loadings, self.temperatures

    def _passes(self, corners: AnyArray, weights: Floats) -> "core.RayPasses":
        return core.RayPasses(
            sparse_operator(self.layout.support), corners, weights, self.schedule.row_patterns
        )

    @cached_property
    def _values(self) -> Floats:
        passes = self._passes(*self.grid.split(self.schedule.factors))
        return passes.backward(*self._stage, self.horizon, make_team())

    @cached_property
    def _moves(self) -> tuple[AnyArray, Floats]:
        """Each ray's next rays and their probabilities, as [patterns, corners, rays]."""
        corners, weights = self.grid.split(self.schedule.factors)
        odds = weights * self.grid.rays[0, corners]
        # Once the target has ruled the history out, all the policies together decide.
        odds = np.where(
            odds.any(axis=1, keepdims=True), odds, weights * self.grid.rays.sum(axis=0)[corners]
        )
        # An action that no policy takes tells nothing, and leaves the ray as it is.
        is_stuck = ~odds.any(axis=1, keepdims=True)
        corners = np.where(is_stuck, np.arange(corners.shape[2], dtype=corners.dtype), corners)
        odds = odds + is_stuck
        return corners, odds / odds.sum(axis=1, keepdims=True)

    @cached_property
    def _next_states(self) -> Ints:
        return self.layout.support.next_states()

    def _chances(self, step: int, rows: Ints, rays: AnyArray) -> Floats:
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

    def log_probabilities(self, record: Transitions, team: "core.Team") -> Floats:
        batch = max(
            _VALUES_AT_ONCE // (len(self.temperatures) * int(self.layout.support.lengths.max())), 1
        )
        firsts = range(0, len(record.lengths), batch)
        return np.concatenate([self._filter(record.take(slice(i, i + batch))) for i in firsts])

    def _filter(self, record: Transitions) -> Floats:
        support, rays = self.layout.support, np.arange(len(self.temperatures))
        (corners, odds), row = self._moves, record.row
        within_row = support.positions(row, record.next) - support.starts[row]
        result = np.empty(len(within_row))
        beliefs = np.tile(1.0 * (rays == len(self.grid) - 1), (len(record.lengths), 1))
        for step, (runs, now) in enumerate(record.steps()):
            patterns = self.schedule.at(step, row[now])
            places = corners[patterns] + len(rays) * np.arange(len(runs))[:, None, None]
            moved = totals(
                places.ravel(),
                (odds[patterns] * beliefs[runs, None]).ravel(),
                len(runs) * len(rays),
            )
            rows, row_of_run = np.unique(row[now], return_inverse=True)
            chances = self._chances(step, rows, rays[None, None])[row_of_run, within_row[now]]
            joint = moved.reshape(chances.shape) * chances.clip(min=_LEAST_CHANCE)
            result[now] = np.log(joint.sum(axis=1))
            beliefs[runs] = ratio(joint, joint.sum(axis=1, keepdims=True))
        return result

    def first_memory(self, states: Ints) -> Ints:
        return np.full_like(states, len(self.grid) - 1)

    def sample(
        self, step: int, rows: Ints, memory: Ints, rng: np.random.Generator, team: "core.Team"
    ) -> tuple[Ints, Ints]:
        (corners, odds), patterns = self._moves, self.schedule.at(step, rows)
        rays = corners[patterns, draw(odds[patterns, :, memory], rng), memory].astype(np.int64)
        within_row = draw(self._chances(step, rows, rays[:, None, None])[..., 0], rng)
        return self._next_states[self.layout.support.starts[rows] + within_row], rays

    def flows(self, rollout: Rollout, team: "core.Team", counts: bool = False) -> Iterator[Flow]:
        policy, passes = markov(rollout.policy), self._passes(*self._moves)
        alive = np.zeros(self._values.shape[1:])
        alive[:, len(self.grid) - 1] = rollout.initial
        readout = np.ones((int(counts), len(self.temperatures)))
        for step in range(rollout.steps):
            choices = at_step(policy, step)
            mass = alive.sum(axis=1, keepdims=True) * choices
            arrived, counted, _ = passes.forward(
                *self._stage, self._values, alive, step, 1, readout, team, row_weights=choices
            )
            alive = arrived * rollout.survival[0, :, None]
            yield Flow(mass, arrived.sum(axis=1), alive.sum(axis=1), counted[0] if counts else None)
