"""The reward that the logs show, as the best of a few additive models."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from mcesid.base.arrays import Bools, Floats, Ints, Matrix, ratio, totals
from mcesid.base.counting import distinct
from mcesid.logs.segments import ENDED
from mcesid.logs.transitions import Transitions
from mcesid.specs.reward_tables import SeparableReward, paid_for
from mcesid.tabular.endings import ending_codes
from mcesid.tabular.features.terms import one_hot

# The effects in each model, simplest first. A row is a state and an action.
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
# A model that leaves less than this unexplained is exact, and no larger one is tried.
_EXACT_SHARE_OF_VARIANCE = 1e-12


@dataclass(frozen=True)
class LoggedRewards:
    """The steps whose reward is known."""

    segment: Ints
    row: Ints
    next: Ints  # -1 where there is no next state, or it was not logged
    ending: Ints  # 0 if the episode went on, and else one more than its outcome
    reward: Floats
    count: Floats
    scatter: Floats  # the squared deviations that were averaged away, if the steps were counted

    @classmethod
    def of(cls, transitions: Transitions) -> "LoggedRewards | None":
        """Every step, and then what each segment's last observation went on to do and earn."""
        if (
            transitions.reward is None
            or transitions.last_action is None
            or transitions.last_reward is None
        ):
            return None
        last_rows = transitions.last_state * len(transitions.actions) + transitions.last_action
        reward = np.append(transitions.reward, transitions.last_reward)
        count = np.append(transitions.count, transitions.weight)
        is_known = ~np.isnan(reward) & (count > 0)
        # Only the total scatter is kept, so it is shared by degrees of freedom.
        repeats = (count - 1).clip(min=0) * is_known
        steps = cls(
            segment=np.append(transitions.segment, np.arange(len(last_rows))),
            row=np.append(transitions.row, last_rows),
            next=np.append(transitions.next, np.full_like(last_rows, -1)),
            ending=np.append(ending_codes(transitions), np.zeros_like(last_rows)),
            reward=reward,
            count=count,
            scatter=transitions.reward_scatter * ratio(repeats, repeats.sum()),
        )
        return steps.where(is_known)

    def amounts_of(self, reward: SeparableReward) -> Floats:
        """What that reward pays for each step."""
        rows = reward.for_row.size
        is_move = self.next >= 0
        on_arrival = reward.on_arrival[self.next]
        # Where the next state is unknown, the row's other steps stand in for what it paid.
        moves = self.count * is_move
        usual = ratio(totals(self.row, moves * on_arrival, rows), totals(self.row, moves, rows))
        amounts = reward.for_row.ravel()[self.row] + np.where(is_move, on_arrival, usual[self.row])
        ended = np.flatnonzero(self.ending > 0)
        if len(ended):
            actions = reward.for_row.shape[1]
            amounts[ended] = paid_for(reward, self.row[ended], self.ending[ended] - 1, actions)
        return amounts

    def where(self, is_kept: Bools) -> "LoggedRewards | None":
        if not is_kept.any():
            return None
        return LoggedRewards(**{name: column[is_kept] for name, column in vars(self).items()})


def learn_reward(
    transitions: Transitions, prior: SeparableReward | None = None
) -> SeparableReward | None:
    """Steps that end an episode are often paid by other rules, so they are modelled apart.

    With a prior, what is modelled is how the logs differ from it.
    """
    logged = LoggedRewards.of(transitions)
    if logged is None:
        return None
    states = len(transitions.states)
    actions = len(transitions.actions)
    if prior is not None:
        logged = replace(logged, reward=logged.reward - logged.amounts_of(prior))

    continuing = logged.where(logged.ending == 0)
    if continuing is None:
        for_row = np.zeros((states, actions))
        on_arrival = np.zeros(states)
    else:
        for_row, on_arrival = _fit_additive(continuing, continuing.next, states, (states, actions))

    ending = logged.where(logged.ending > 0)
    on_ending = None
    if ending is not None:
        outcomes = len(transitions.outcomes or [ENDED])
        by_row, by_outcome = _fit_additive(ending, ending.ending - 1, outcomes, (states, actions))
        on_ending = by_row[..., None] + by_outcome
    if prior is None:
        return SeparableReward(for_row, on_arrival, on_ending)
    if prior.on_ending is not None:
        on_ending = prior.on_ending + (0.0 if on_ending is None else on_ending)
    return SeparableReward(prior.for_row + for_row, prior.on_arrival + on_arrival, on_ending)


def _fit_additive(
    logged: LoggedRewards, arrivals: Ints, levels: int, shape: tuple[int, int]
) -> tuple[Floats, Floats]:
    """The reward for each row [S, A], and for each of the `levels` that `arrivals` can take.

    An arrival is a next state or an outcome, or -1 if it is unknown.
    """
    states, actions = shape
    # Steps with the same row and arrival make a cell, and only the cells' means are regressed.
    keys, cell_of_step = distinct(logged.row * (levels + 1) + arrivals + 1)
    cell_rows = keys // (levels + 1)
    cell_arrivals = keys % (levels + 1) - 1
    cell_counts = totals(cell_of_step, logged.count, len(keys))
    mean = float(np.average(logged.reward, weights=logged.count))
    cell_means = totals(cell_of_step, logged.count * (logged.reward - mean), len(keys))
    cell_means /= cell_counts
    deviations = logged.reward - mean
    scatter = logged.scatter.sum()
    within_squares = float(scatter + logged.count @ (deviations - cell_means[cell_of_step]) ** 2)
    total_squares = float(scatter + logged.count @ deviations**2)

    indicators = {
        "action": one_hot(cell_rows % actions, actions),
        "state": one_hot(cell_rows // actions, states),
        "row": one_hot(cell_rows, states * actions),
        "next": _arrival_indicators(cell_rows, cell_arrivals, cell_counts, levels),
    }
    effects = {name: np.zeros(design.shape[1]) for name, design in indicators.items()}
    effects |= _best_effects(indicators, cell_means, cell_counts, within_squares, total_squares)
    for_row = mean + effects["row"].reshape(shape) + effects["state"][:, None] + effects["action"]
    return for_row, effects["next"]


def _arrival_indicators(rows: Ints, arrivals: Ints, counts: Floats, levels: int) -> Matrix:
    """[cells, levels]. An unknown arrival is imputed by the shares that its row shows."""
    known = one_hot(arrivals, levels)
    distinct_rows, row_index = distinct(rows)
    known_counts = np.where(arrivals >= 0, counts, 0.0)
    row_counts = totals(row_index, known_counts, len(distinct_rows))
    cell_shares = sparse.diags_array(ratio(known_counts, row_counts[row_index])) @ known
    row_shares = one_hot(row_index, len(distinct_rows)).T @ cell_shares
    unknown = one_hot(np.where(arrivals < 0, row_index, -1), len(distinct_rows))
    return known + unknown @ row_shares


def _best_effects(
    indicators: dict[str, Matrix],
    cell_means: Floats,
    cell_counts: Floats,
    within_squares: float,
    total_squares: float,
) -> dict[str, Floats]:
    """The coefficients of the model with the least generalised cross-validation (GCV) score."""
    best_score = np.inf
    best_effects = {}
    for names in _REWARD_MODELS:
        designs = [indicators[name] for name in names]
        coefficients, between_squares, parameters = _least_squares(designs, cell_means, cell_counts)
        residual_squares = within_squares + between_squares
        residual_freedom = 1 - parameters / (cell_counts.sum() + 1)
        score = residual_squares / max(residual_freedom, 1e-6) ** 2
        if score < best_score:
            best_score = score
            best_effects = dict(zip(names, coefficients, strict=True))
        if residual_squares <= _EXACT_SHARE_OF_VARIANCE * total_squares:
            break
    return best_effects


def _least_squares(
    designs: list[Matrix], response: Floats, weights: Floats
) -> tuple[list[Floats], float, int]:
    """Each design's coefficients, the weighted sum of squared residuals, and a bound on rank."""
    design = sparse.diags_array(np.sqrt(weights)) @ sparse.hstack(designs, format="csr")
    # LSQR converges sooner when the columns have equal norms.
    norms = np.sqrt((design * design).sum(axis=0))
    scale = 1 / np.where(norms > 0, norms, 1.0)
    solution, _, _, residual_norm, *_ = lsqr(
        design * scale, response * np.sqrt(weights), atol=1e-12, btol=1e-12, iter_lim=500
    )
    ends = np.cumsum([part.shape[1] for part in designs])
    rank_bound = min(int(np.count_nonzero(norms)), len(response))
    return np.split(solution * scale, ends[:-1]), residual_norm**2, rank_bound
