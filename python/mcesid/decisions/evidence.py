"""Whether the logs can tell what a policy will do."""

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, ratio
from mcesid.base.wording import number
from mcesid.decisions.experience import Experience
from mcesid.logs.segments import ENDED
from mcesid.specs.reward_tables import Reward, SeparableReward, paid_on_ending
from mcesid.tabular.model_data import ModelData

# A pair is thin if it was logged under ten times. Its use is new if the policy gives it over five
# times the share of the steps that the logs did, or any share that the logs should have shown.
_THIN, _NEW_USE = 10, 5
# New uses of thin pairs decide a forecast at this many an episode, or this share of its steps.
DECISIVE_VISITS, DECISIVE_SHARE = 0.2, 0.05
# Pairs logged at most twice decide it at this share of its steps or its variance, new or not.
_BARE, _BARE_SHARE = 2, 1 / 3
_RULE_OF_THREE = 3
_NAMED_PAIRS = 3


def evidence_table(data: ModelData, visits: Floats) -> pd.DataFrame:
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
        for name, cells in () if space.is_plain else space.columns(indices).items():
            table[f"{space.role} {name}" if name in table else name] = cells
    return table.iloc[np.argsort(-expected / (logged + 1), kind="stable")].reset_index(drop=True)


def readable(table: pd.DataFrame, data: ModelData) -> pd.DataFrame:
    """An evidence table with named columns and edges in place of tuples and bin numbers."""
    spelt_out = list(table.columns[4:])
    states = ["state"] if data.states.is_plain else spelt_out[: data.states.width]
    actions = ["action"] if data.actions.is_plain else spelt_out[-data.actions.width :]
    return table[[*states, *actions, *table.columns[2:4]]]


def thin_evidence(data: ModelData, logged: Floats, visits: Floats, subject: str) -> list[str]:
    """A message that names what the forecast leans on and the logs hardly show, if anything.

    The pairs are judged together, however many share the visits.
    """
    if not (steps := visits.sum()):
        return []
    is_new = (logged < _THIN) & (visits * logged.sum() > (_NEW_USE * logged + 1) * steps)
    is_bare = (logged <= _BARE) & (visits > 0)
    if visits[is_new].sum() >= min(DECISIVE_VISITS, DECISIVE_SHARE * steps):
        is_thin = is_new
    elif visits[is_bare].sum() >= _BARE_SHARE * steps:
        is_thin = is_bare
    else:
        return []
    thin, expected = np.argwhere(is_thin), visits[is_thin]
    pairs = [
        f"action {data.actions.text(a)} in state {data.states.text(s)} "
        f"({visits[s, a]:.2g} times an episode; logged {logged[s, a]:g} times there, "
        f"{logged[:, a].sum():,.0f} anywhere)"
        for s, a in thin[np.argsort(-expected, kind="stable")[:_NAMED_PAIRS]]
    ]
    others = f", and {len(thin) - len(pairs):,} more pairs" * (len(thin) > len(pairs))
    return [
        f"{subject} rests on thin evidence for {expected.sum() / steps:.1%} of its steps, where "
        f"the model can only extrapolate: {', '.join(pairs)}{others}. See the evidence table."
    ]


def thin_variance(
    logged: Floats, row_variances: Floats, variance: float, subject: str
) -> list[str]:
    """`logged` is how often each of the rows was."""
    share = row_variances[logged <= _BARE].sum() / variance if variance > 0 else 0.0
    if share < _BARE_SHARE:
        return []
    return [
        f"The interval of {subject} rests on thin evidence: {share:.0%} of its variance comes from "
        f"pairs logged at most {_BARE} times, so it may be too narrow. See the evidence table."
    ]


def unseen_events(
    experience: Experience, reward: Reward, visits: Floats, interval: tuple[float, float]
) -> list[str]:
    """A message about a state or an ending that pays much and was hardly logged, if there is one.

    Logged steps count as far as the policy uses their rows, whose `visits` are [rows].
    """
    data, logged, size = experience.data, experience.visits, len(experience.data.states)
    weights = ratio(visits, logged)
    if not weights.any():
        return []
    steps = visits[logged > 0].sum()
    worth = steps**2 / (weights @ visits)  # the effective number of logged steps
    seen = experience.results.T @ weights * worth / steps
    seen = np.append(seen[:size] + seen[size : 2 * size], seen[2 * size :])
    stakes = _stakes(data, reward, visits / visits.sum())
    # Nothing is known of an event's chance below three in that many steps.
    bound = min(_RULE_OF_THREE * visits.sum() / worth, 1.0)
    moves = np.where(seen < _RULE_OF_THREE, bound * np.abs(stakes), 0.0)
    worst = int(moves.argmax())
    if moves[worst] <= max((interval[1] - interval[0]) / 2, 1e-9 * np.abs(stakes).max()):
        return []
    event = (
        f"State {data.states.text(worst)}"
        if worst < size
        else f"The outcome {(data.outcomes or [ENDED])[worst - size]!r}"
    )
    return [
        f"{event} pays {number(stakes[worst])} beyond an average step, and this policy's actions "
        f"led to it only about {seen[worst]:.1f} times in the logs. By the rule of three its "
        f"chance may be up to {bound:.2g} an episode, which would move the value by "
        f"{number(moves[worst])}. No interval covers an event that was not logged."
    ]


def _stakes(data: ModelData, reward: Reward, shares: Floats) -> Floats:
    """What each state and then each outcome pays, less what the policy's steps usually do."""
    size, actions = len(data.states), len(data.actions)
    by_action, by_state = (shares.reshape(size, actions).sum(axis=axis) for axis in (0, 1))
    rows, states = np.arange(len(shares)), np.arange(size)
    staying = reward.at(rows, rows // actions)
    if isinstance(reward, SeparableReward):
        stakes = np.where(
            data.terminal, 0.0, reward.for_row @ by_action - shares @ reward.for_row.ravel()
        )
        stakes += reward.on_arrival - by_state @ reward.on_arrival
    else:
        usual = int(shares.argmax())
        stakes = reward.at(np.full(size, usual), states) - staying[usual]
    if data.endings is None:
        return stakes
    on_ending = shares @ paid_on_ending(reward, rows, actions) - shares @ staying
    return np.append(stakes, np.broadcast_to(on_ending, data.endings.chances.shape[2]))
