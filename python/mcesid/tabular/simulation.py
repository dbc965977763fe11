"""Sampling episodes from any dynamics."""

from dataclasses import replace

import numpy as np

from mcesid.base.arrays import Floats, draw
from mcesid.base.checks import require_memory
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.logs.segments import Segments
from mcesid.logs.transitions import Transitions
from mcesid.specs.policies import HistoryPolicy
from mcesid.specs.reward_tables import paid_for
from mcesid.tabular.dynamics.protocol import Rollout
from mcesid.tabular.endings import ending_codes
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.policy_tables import after_histories, at_step

_BYTES_A_TRANSITION = 64


def simulate(
    data: DiscreteData,
    rollout: Rollout,
    episodes: int,
    seed: int,
    team: "core.Team",
    on_progress: ProgressCallback,
) -> Transitions:
    policy = rollout.policy
    steps = rollout.steps
    require_memory(
        episodes * (steps + 1) * _BYTES_A_TRANSITION,
        f"Simulating {episodes:,} episodes of {steps:,} steps",
        "Simulate fewer at a time, or use what_if, which does not sample.",
    )
    rng = np.random.default_rng(seed)
    observed = np.zeros((episodes, steps + 1), dtype=np.int64)
    observed[:, 0], is_over = data.draw_starts(rollout.initial, episodes, rng)
    taken = np.zeros((episodes, steps), dtype=np.int64)
    lengths = np.zeros(episodes, dtype=np.int64)
    last_codes = np.zeros(episodes, dtype=np.int64)  # of each episode's last step
    live = np.flatnonzero(~is_over)
    memory = data.dynamics.first_memory(observed[live, 0])
    for step in range(steps):
        if len(live) == 0:
            break
        on_progress("simulating")
        states = observed[live, step]
        if isinstance(policy, HistoryPolicy):
            history = observed[live, : step + 1], taken[live, :step]
            actions = draw(after_histories(data, policy, *history), rng)
        else:
            actions = draw(at_step(policy, step)[states], rng)
        taken[live, step] = actions
        lengths[live] = step + 1
        rows = states * len(data.actions) + actions

        codes = data.endings.draw_codes(rows, rng)
        if codes.any():
            last_codes[live] = codes
            observed[live, step + 1] = -1
            is_move = codes == 0
            live = live[is_move]
            memory = memory[is_move]
            rows = rows[is_move]
            if len(live) == 0:
                break
        reached, memory = data.dynamics.sample(step, rows, memory, rng, team)
        observed[live, step + 1] = reached
        survives = data.endings.draw_survival(rows, reached, rng)
        live = live[survives]
        memory = memory[survives]

    is_open = last_codes > 0  # the action ended the episode, and no state followed
    outcome = last_codes - 1
    last_states = observed[np.arange(episodes), lengths]
    outcome[~is_open] = data.endings.draw_outcomes(last_states[~is_open], rng)
    terminated = ~np.isin(np.arange(episodes), live)
    segments = Segments.whole(lengths, terminated)
    segments.update(is_open=is_open, outcome=outcome, outcomes=data.outcomes)
    happened = np.arange(steps) < lengths[:, None]
    transitions = Transitions(
        **segments,
        states=data.states,
        actions=data.actions,
        source=observed[:, :-1][happened],
        action=taken[happened],
        next=observed[:, 1:][happened],
        first_state=observed[:, 0].copy(),
    )
    return replace(
        transitions, reward=_expected_rewards(data, transitions), final_step=data.final_step
    )


def _expected_rewards(data: DiscreteData, transitions: Transitions) -> Floats | None:
    """Of each step, as learnt from the logs. A final outcome has no value at other steps."""
    reward = data.learnt_reward
    if reward is None:
        return None
    amounts = reward.at(transitions.row, transitions.next)
    codes = ending_codes(transitions)
    ended = np.flatnonzero(codes)
    amounts[ended] = paid_for(reward, transitions.row[ended], codes[ended] - 1, len(data.actions))
    if data.final_step is not None:
        steps = transitions.step
        is_paid = transitions.is_last_of(transitions.terminated) & (steps < data.final_step)
        amounts[~is_paid & (steps != data.final_step)] = np.nan
    return amounts
