"""Sampling episodes from any dynamics."""

import numpy as np

from mcesid.base.arrays import draw
from mcesid.base.checks import require_memory
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.logs.segments import Segments
from mcesid.logs.transitions import Transitions
from mcesid.specs.policies import HistoryPolicy
from mcesid.tabular.dynamics.protocol import Rollout
from mcesid.tabular.model_data import ModelData
from mcesid.tabular.policy_tables import after_histories, at_step

_BYTES_A_TRANSITION = 64


def simulate(
    data: ModelData,
    rollout: Rollout,
    episodes: int,
    seed: int,
    team: "core.Team",
    on_progress: ProgressCallback,
) -> Transitions:
    dynamics, spaces, policy, steps = data.dynamics, rollout.spaces, rollout.policy, rollout.steps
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
    classes = np.zeros(episodes, dtype=np.int64)  # as in step_classes, of the last step
    live = np.flatnonzero(~spaces.terminal[observed[:, 0]])
    memory = dynamics.first_memory(observed[live, 0])
    for step in range(steps):
        if len(live) == 0:
            break
        on_progress("simulating")
        states = observed[live, step]
        if isinstance(policy, HistoryPolicy):
            chances = after_histories(
                spaces, policy, observed[live, : step + 1], taken[live, :step]
            )
        else:
            chances = at_step(policy, step)[states]
        actions = draw(chances, rng)
        rows = states * len(spaces.actions) + actions
        taken[live, step], lengths[live] = actions, step + 1
        if data.endings is not None:
            classes[live], observed[live, step + 1] = draw(data.endings.by_class(rows), rng), -1
            live, memory, actions, rows = (
                own[classes[live] == 0] for own in (live, memory, actions, rows)
            )
            if len(live) == 0:
                break
        reached, memory = dynamics.sample(step, rows, memory, rng, team)
        observed[live, step + 1] = reached
        goes_on = rng.random(len(live)) < rollout.survival[actions % len(rollout.survival), reached]
        live, memory = live[goes_on], memory[goes_on]

    happened = np.arange(steps) < lengths[:, None]
    outcome = (classes - 1).clip(min=0)
    if data.outcome_shares is not None:
        lasts = observed[np.arange(episodes), lengths]
        outcome[classes == 0] = draw(data.outcome_shares[lasts[classes == 0]], rng)
    runs = Segments.whole(lengths, ~np.isin(np.arange(episodes), live))
    runs.update(is_open=classes > 0, outcome=outcome, outcomes=data.outcomes)
    return Transitions(
        **runs,
        states=spaces.states,
        actions=spaces.actions,
        source=observed[:, :-1][happened],
        action=taken[happened],
        next=observed[:, 1:][happened],
        first_state=observed[:, 0].copy(),
    )
