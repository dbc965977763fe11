"""Sampling episodes from any dynamics."""

import numpy as np

from mcesid.base.arrays import draw
from mcesid.base.checks import require_memory
from mcesid.base.kernels import core
from mcesid.base.progress import Tick
from mcesid.specs.policies import HistoryPolicy, after_histories, at_step
from mcesid.tabular.dynamics.protocol import Dynamics, Rollout
from mcesid.tabular.record import Record

_BYTES_A_TRANSITION = 64


def simulate(
    dynamics: Dynamics, rollout: Rollout, episodes: int, seed: int, team: "core.Team", tick: Tick
) -> Record:
    spaces, policy, steps = rollout.spaces, rollout.policy, rollout.steps
    require_memory(
        episodes * (steps + 1) * _BYTES_A_TRANSITION,
        f"Simulating {episodes:,} episodes of {steps:,} steps",
        "Simulate fewer at a time, or use what_if, which does not sample.",
    )
    rng = np.random.default_rng(seed)
    observed = np.zeros((episodes, steps + 1), dtype=np.int64)
    taken = np.zeros((episodes, steps), dtype=np.int64)
    observed[:, 0] = rng.choice(len(spaces.states), episodes, p=rollout.initial)
    lengths = np.zeros(episodes, dtype=np.int64)
    live = np.flatnonzero(~spaces.terminal[observed[:, 0]])
    memory = dynamics.first_memory(observed[live, 0])
    for step in range(steps):
        if len(live) == 0:
            break
        tick("simulating")
        states = observed[live, step]
        if isinstance(policy, HistoryPolicy):
            chances = after_histories(
                spaces, policy, observed[live, : step + 1], taken[live, :step]
            )
        else:
            chances = at_step(policy, step)[states]
        actions = draw(chances, rng)
        reached, memory = dynamics.sample(
            step, states * len(spaces.actions) + actions, memory, rng, team
        )
        observed[live, step + 1], taken[live, step], lengths[live] = reached, actions, step + 1
        goes_on = rng.random(len(live)) < rollout.survival[actions % len(rollout.survival), reached]
        live, memory = live[goes_on], memory[goes_on]

    happened = np.arange(steps) < lengths[:, None]
    transitions = observed[:, :-1][happened], taken[happened], observed[:, 1:][happened]
    terminated = ~np.isin(np.arange(episodes), live)
    return Record.of_runs(
        spaces.states, spaces.actions, transitions, lengths, observed[:, 0].copy(), terminated
    )
