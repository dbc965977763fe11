"""The reward that the logs show, as the best of a few additive models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from mcesid.base.arrays import Bools, Floats, Ints, Matrix, ratio, totals
from mcesid.base.counting import distinct
from mcesid.logs.segments import ENDED
from mcesid.logs.transitions import Transitions
from mcesid.specs.reward_tables import SeparableReward
from mcesid.tabular.endings import step_classes
from mcesid.tabular.features.terms import one_hot

# Simplest first.
_REWARD_MODELS = (
    ("action",),
    ("next",),
    ("state",),
    ("action", "next"),
    ("action", "state"),
    ("action", "state", "row"),
    ("action", "state", "next"),
    ("action", "state", "row", "next"),
)
_EXACT_SHARE_OF_VARIANCE = 1e-12


@dataclass(frozen=True)
class Payments:
    """The steps whose reward is known."""

    row: Ints
    next: Ints  # -1 where there is no next state, or it was not logged
    ending: Ints  # 0 if the episode went on, and else one more than its outcome
    reward: Floats
    count: Floats

    @classmethod
    def of(cls, record: Transitions) -> "Payments | None":
        if record.reward is None or record.last_action is None or record.last_reward is None:
            return None
        last_rows = record.last_state * len(record.actions) + record.last_action
        unknown = np.full_like(last_rows, -1)
        steps = record.row, record.next, step_classes(record), record.reward, record.count
        lasts = last_rows, unknown, unknown + 1, record.last_reward, record.weight
        columns: list[Any] = list(map(np.append, steps, lasts))
        every = cls(*columns)
        return every.where(~np.isnan(every.reward) & (every.count > 0))

    def where(self, is_kept: Bools) -> "Payments | None":
        return Payments(*(own[is_kept] for own in vars(self).values())) if is_kept.any() else None


def learn_reward(record: Transitions) -> SeparableReward | None:
    """Steps that end an episode are often paid by other rules, so they have their own model."""
    if (paid := Payments.of(record)) is None:
        return None
    shape = len(record.states), len(record.actions)
    going, ending = paid.where(paid.ending == 0), paid.where(paid.ending > 0)
    for_row, on_arrival, on_ending = np.zeros(shape), np.zeros(shape[0]), None
    if going is not None:
        for_row, on_arrival = _additive(going, going.next, shape[0], shape)
    if ending is not None:
        by_row, by_outcome = _additive(
            ending, ending.ending - 1, len(record.outcomes or [ENDED]), shape
        )
        on_ending = by_row[..., None] + by_outcome
    return SeparableReward(for_row, on_arrival, on_ending)


def _arrivals(row: Ints, reached: Ints, weight: Floats, levels: int) -> Matrix:
    """Indicators of the next state. One that is unknown gets the shares that its row shows."""
    known, (rows, place) = one_hot(reached, levels), distinct(row)
    seen = weight * (reached >= 0)
    shares = sparse.diags_array(ratio(seen, totals(place, seen, 0)[place])) @ known
    unknown = one_hot(np.where(reached < 0, place, -1), len(rows))
    return known + unknown @ (one_hot(place, len(rows)).T @ shares)


def _additive(
    paid: Payments, reached: Ints, levels: int, shape: tuple[int, int]
) -> tuple[Floats, Floats]:
    """Least squares on the additive model with the best generalised cross-validation score."""
    (states, actions), rewards, count = shape, paid.reward, paid.count
    keys, entry = distinct(paid.row * (levels + 1) + reached + 1)
    weight = totals(entry, count, 0)
    mean = float(np.average(rewards, weights=count))
    centred = np.bincount(entry, count * (rewards - mean)) / weight
    within = float(count @ (rewards - mean - centred[entry]) ** 2)
    exact = _EXACT_SHARE_OF_VARIANCE * float(count @ (rewards - mean) ** 2)
    row, next_states = np.divmod(keys, levels + 1)
    sizes = {"action": actions, "next": levels, "state": states, "row": states * actions}
    groups = {"action": row % actions, "state": row // actions, "row": row}
    indicators = {name: one_hot(own, sizes[name]) for name, own in groups.items()}
    indicators["next"] = _arrivals(row, next_states - 1, weight, levels)

    best_score, effects = np.inf, {}
    for names in _REWARD_MODELS:
        design = sparse.hstack([indicators[name] for name in names], format="csr")
        design = sparse.diags_array(np.sqrt(weight)) @ design
        norms = np.sqrt((design * design).sum(axis=0))
        scale = 1 / np.where(norms > 0, norms, 1.0)
        solution, _, _, residual, *_ = lsqr(
            design * scale, centred * np.sqrt(weight), atol=1e-12, btol=1e-12, iter_lim=500
        )
        spare = 1 - min(np.count_nonzero(norms), len(keys)) / (weight.sum() + 1)
        score = (within + residual**2) / max(spare, 1e-6) ** 2
        if score < best_score:
            bounds = np.cumsum([sizes[name] for name in names])[:-1]
            best_score, effects = (
                score,
                dict(zip(names, np.split(solution * scale, bounds), strict=True)),
            )
        if within + residual**2 <= exact:
            break
    part = {name: effects.get(name, np.zeros(size)) for name, size in sizes.items()}
    for_row = mean + part["row"].reshape(states, actions) + part["state"][:, None] + part["action"]
    return for_row, part["next"]
