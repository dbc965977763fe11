"""Whether the logs can tell what a policy will do."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Floats, ratio
from mcesid.base.errors import warn
from mcesid.base.wording import counted, number
from mcesid.evaluation.estimates import RULE_OF_THREE, THIN_COUNT, is_decisive
from mcesid.logs.segments import ENDED
from mcesid.specs.reward_tables import RewardTable, SeparableReward, paid_on_ending
from mcesid.tabular.evaluation.counts import RewardEstimate, TransitionCounts
from mcesid.tabular.model_data import DiscreteData

# A pair's use is new if the policy gives it over this many times the share of the steps that the
# logs did, or any share that the logs should have shown.
_NEW_USE = 5
# Pairs logged at most this often decide a forecast at this share of its steps or its variance.
_BARE_COUNT = 2
_BARE_SHARE = 1 / 3
_NAMED_PAIRS = 3


def evidence_table(data: DiscreteData, visits: Floats) -> pd.DataFrame:
    states, actions = np.nonzero(visits > 0)
    expected = visits[states, actions]
    logged = np.zeros(len(states)) if data.logged is None else data.logged.visits[states, actions]
    table = pd.DataFrame(
        {
            "state": data.states.column(states),
            "action": data.actions.column(actions),
            "expected_visits": expected,
            "times_logged": logged,
        }
    )
    for space, indices in ((data.states, states), (data.actions, actions)):
        if not space.is_plain:
            for name, cells in space.columns(indices).items():
                table[f"{space.role} {name}" if name in table else name] = cells
    return table.iloc[np.argsort(-expected / (logged + 1), kind="stable")].reset_index(drop=True)


def readable(table: pd.DataFrame, data: DiscreteData) -> pd.DataFrame:
    """An evidence table with named columns and edges in place of tuples and bin numbers."""
    spelt_out = list(table.columns[4:])
    states = ["state"] if data.states.is_plain else spelt_out[: data.states.width]
    actions = ["action"] if data.actions.is_plain else spelt_out[-data.actions.width :]
    return table[[*states, *actions, "expected_visits", "times_logged"]]


def thin_evidence(data: DiscreteData, logged: Floats, visits: Floats, subject: str) -> list[str]:
    """A message that names what the forecast leans on and the logs hardly show, if anything.

    The pairs are judged together, however many share the visits.
    """
    steps = visits.sum()
    if not steps:
        return []
    is_new = (logged < THIN_COUNT) & (visits * logged.sum() > (_NEW_USE * logged + 1) * steps)
    is_bare = (logged <= _BARE_COUNT) & (visits > 0)
    if is_decisive(visits[is_new].sum(), steps):
        is_thin = is_new
    elif visits[is_bare].sum() >= _BARE_SHARE * steps:
        is_thin = is_bare
    else:
        return []
    thin, expected = np.argwhere(is_thin), visits[is_thin]
    pairs = [
        f"action {data.actions.text(action)} in state {data.states.text(state)} "
        f"({visits[state, action]:.2g} times an episode; logged {logged[state, action]:g} times "
        f"there, {logged[:, action].sum():,.0f} anywhere)"
        for state, action in thin[np.argsort(-expected, kind="stable")[:_NAMED_PAIRS]]
    ]
    if len(thin) > len(pairs):
        pairs.append(f"and {len(thin) - len(pairs):,} more pairs")
    return [
        f"{subject} rests on thin evidence for {expected.sum() / steps:.1%} of its steps, where "
        f"the model can only extrapolate: {', '.join(pairs)}. See a forecast's evidence table."
    ]


def warn_of_thin_evidence(data: DiscreteData, visits: Floats, subject: str) -> None:
    """For an answer that is no forecast. `visits` [S, A] are those of an episode."""
    if data.logged is not None:
        for message in thin_evidence(data, data.logged.visits, visits, subject):
            warn(message)


def warn_of_unlogged_pairs(data: DiscreteData, is_used: Bools, subject: str) -> None:
    """`is_used` is [S, A]."""
    if data.logged is None:
        return
    pairs = np.argwhere(is_used & (data.logged.visits == 0) & ~data.terminal[:, None])
    if len(pairs):
        state, action = pairs[0]
        warn(
            f"{subject} rests on thin evidence, where the model can only extrapolate: "
            f"{counted(len(pairs), 'pair')} that the logs never show, such as action "
            f"{data.actions.text(action)} in state {data.states.text(state)}."
        )


def thin_variance(
    logged: Floats, row_variances: Floats, variance: float, subject: str
) -> list[str]:
    """`logged` is how often each of the rows was."""
    share = row_variances[logged <= _BARE_COUNT].sum() / variance if variance > 0 else 0.0
    if share < _BARE_SHARE:
        return []
    return [
        f"The interval of {subject} rests on thin evidence: {share:.0%} of its variance comes from "
        f"pairs logged at most {_BARE_COUNT} times, so it may be too narrow. See the evidence "
        "table."
    ]


@dataclass(frozen=True)
class RareEvent:
    """A state or an ending that pays much and was hardly logged."""

    effect: float  # by how much it could move the value
    message: str


def costliest_rare_event(
    counts: TransitionCounts, reward: RewardEstimate, visits: Floats
) -> RareEvent | None:
    """Logged steps count as far as the policy uses their rows, whose `visits` are [rows]."""
    data, size = counts.data, len(counts.data.states)
    weights = ratio(visits, counts.visits)
    if not weights.any():
        return None
    steps = visits[counts.visits > 0].sum()
    effective_steps = steps**2 / (weights @ visits)
    by_result = counts.results.T @ weights * effective_steps / steps
    seen = np.append(by_result[:size] + by_result[size : 2 * size], by_result[2 * size :])
    shares = visits / visits.sum()
    stakes = np.mean([_stakes(data, table, shares) for table in reward.tables], axis=0)
    # Nothing is known of an event's probability below three in that many steps.
    bound = min(RULE_OF_THREE * visits.sum() / effective_steps, 1.0)
    effects = np.where(seen < RULE_OF_THREE, bound * np.abs(stakes), 0.0)
    worst = int(effects.argmax())
    if effects[worst] <= 1e-9 * np.abs(stakes).max():
        return None
    if worst < size:
        event = f"State {data.states.text(worst)}"
    else:
        event = f"The outcome {(data.outcomes or [ENDED])[worst - size]!r}"
    return RareEvent(
        float(effects[worst]),
        f"{event} pays {number(stakes[worst])} beyond an average step, and this policy's actions "
        f"led to it only about {seen[worst]:.1f} times in the logs. By the rule of three its "
        f"probability may be up to {bound:.2g} an episode, which would move the value by "
        f"{number(effects[worst])}. No interval covers an event that was not logged.",
    )


def _stakes(data: DiscreteData, reward: RewardTable, shares: Floats) -> Floats:
    """What each state and then each outcome pays, less what the policy's steps usually do."""
    size, actions = len(data.states), len(data.actions)
    rows = np.arange(len(shares))
    staying = reward.at(rows, rows // actions)
    if isinstance(reward, SeparableReward):
        by_pair = shares.reshape(size, actions)
        on_leaving = reward.for_row @ by_pair.sum(axis=0) - shares @ reward.for_row.ravel()
        stakes = np.where(data.terminal, 0.0, on_leaving)
        stakes += reward.on_arrival - by_pair.sum(axis=1) @ reward.on_arrival
    else:
        usual = int(shares.argmax())
        stakes = reward.at(np.full(size, usual), np.arange(size)) - staying[usual]
    if not data.endings.action_outcomes:
        return stakes
    on_ending = shares @ paid_on_ending(reward, rows, actions) - shares @ staying
    return np.append(stakes, np.broadcast_to(on_ending, data.endings.action_outcomes))
