"""A logger's episodes to a constraint: their mean features, and its sampling error."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Bools, Floats, Ints, Matrix, ratio, totals
from mcesid.base.errors import InputError, warn
from mcesid.logs.segments import Segments
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Spaces
from mcesid.tabular.dynamics.histories import SequenceStatistic
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.logging_policies import histories

_REPLICATES = 1000
_REPLICATES_AT_ONCE = 50
# More episodes than this are resampled in groups, which gives the same variance.
_MOST_UNITS = 2000
# With fewer episodes than this, their windows are resampled.
_FEWEST_EPISODES = 20


def uncut_chances(record: Segments, steps: int) -> Floats:
    """For each step, Kaplan and Meier's chance that logging has not been cut off before it."""
    lengths = record.lengths.clip(max=steps)
    cut, stopped = (
        totals(lengths, w, steps + 1) for w in (record.weight * ~record.terminated, record.weight)
    )
    at_risk = stopped[::-1].cumsum()[::-1] - stopped + cut
    return ratio(at_risk - cut, at_risk, 1.0).cumprod()[:steps]


def default_horizon(records: Sequence[Segments]) -> int:
    """The longest that at least half of each logger's episodes reach, or end within."""
    longest = max(int(record.lengths.max()) for record in records)
    return min(int((uncut_chances(record, longest) >= 0.5 - 1e-12).sum()) for record in records)


def windows_of(
    record: Transitions, horizon: int, can_restart: bool
) -> tuple[Transitions, list[str]]:
    """Runs of at most `horizon` steps, and notes on what that took."""
    whole, windows, notes = record, record.windows(horizon), []
    if not can_restart:
        windows = windows.take(windows.first_step == 0)
        if lost := round(whole.count.sum() - windows.count.sum()):
            notes.append(
                f"{lost:,} transitions after step {horizon:,} or after a gap are left out, since "
                "the policy or statistic depends on the time."
            )
            warn(f"{notes[-1]} Give a longer horizon to use more of them.")
    elif longer := int((whole.lengths > horizon).sum()):
        notes.append(
            f"{longer:,} episodes longer than the horizon of {horizon:,} are cut into windows, "
            "each with its own start."
        )
    if shorter := int(((windows.lengths < horizon) & ~windows.terminated).sum()):
        notes.append(
            f"{shorter:,} episodes or windows were cut off before the horizon. The others' later "
            "steps are weighted up to stand for theirs."
        )
    return windows, notes


def _step_weights(record: Transitions, horizon: int, title: str) -> Floats:
    chances = uncut_chances(record, horizon)
    if chances[-1] <= 0:
        raise InputError(
            f"Every episode of {title} is cut off by step {int((chances > 0).sum()):,}, so the "
            f"logs say nothing of a horizon of {horizon:,}. Give a shorter one."
        )
    return 1 / chances


def feature_totals(record: Transitions, features: FeatureMap, horizon: int, title: str) -> Matrix:
    """[runs, K], whose mean is E[f] if being cut off has nothing to do with the state."""
    states = len(record.states)
    keys, entry = record.entries
    weights = _step_weights(record, horizon, title)[record.position]
    uses = sparse.csr_array((weights, (record.segment, entry)), (len(record.lengths), len(keys)))
    return uses @ features.at(*np.divmod(keys, states))


def statistic_totals(
    record: Transitions, statistic: SequenceStatistic, spaces: Spaces, horizon: int, title: str
) -> Matrix:
    """The same for a statistic of whole episodes, to which those cut off add nothing."""
    weights = _step_weights(record, horizon, title)
    is_whole = record.terminated | (record.lengths == horizon)
    if not is_whole.all():
        warn(
            f"{int((~is_whole).sum()):,} episodes of {title} are cut off before the horizon, so "
            "they have no statistic and are left out."
        )
    table = None
    for length in np.unique(record.lengths[is_whole]).tolist():
        runs = np.flatnonzero(is_whole & (record.lengths == length))
        values = statistic.of(spaces, *histories(record, runs, length))
        table = np.zeros((len(is_whole), values.shape[1])) if table is None else table
        table[runs] = values * weights[length - 1]
    return sparse.csr_array(table)


def mean_of(record: Transitions, run_totals: Matrix) -> Floats:
    return record.weight @ run_totals / record.weight.sum()


def _units(record: Transitions) -> tuple[Ints, Floats]:
    """The unit of resampling that each run belongs to, and how often each unit was seen."""
    if (record.weight != 1).any():
        return np.arange(len(record.weight)), record.weight
    _, units = np.unique(record.episode, return_inverse=True)
    if units.max() + 1 < _FEWEST_EPISODES:
        units = np.arange(len(units))
    return units % _MOST_UNITS, np.ones(min(int(units.max()) + 1, _MOST_UNITS))


def bootstrap_radius(
    record: Transitions,
    run_totals: Matrix,
    ranges: Floats,
    confidence: float,
    rng: np.random.Generator,
) -> float:
    """The L2 distance within which resampled means fall with that confidence."""
    units, seen = _units(record)
    members = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
    sums, sizes, mean = members @ run_totals, members.sum(axis=1), mean_of(record, run_totals)
    distances = []
    for _ in range(_REPLICATES // _REPLICATES_AT_ONCE):
        draws = rng.multinomial(max(round(seen.sum()), 1), seen / seen.sum(), _REPLICATES_AT_ONCE)
        distances.append(np.linalg.norm(draws @ sums / (draws @ sizes)[:, None] - mean, axis=1))
    # What N episodes never showed may still have a chance of -log(1 - confidence) / N.
    unseen = ranges[_is_constant(run_totals)] * -np.log1p(-confidence) / record.weight.sum()
    return float(np.hypot(np.quantile(distances, confidence), np.linalg.norm(unseen)))


def _is_constant(run_totals: Matrix) -> Bools:
    low, high = (
        extreme.toarray().ravel() for extreme in (run_totals.min(axis=0), run_totals.max(axis=0))
    )
    return np.isclose(low, high, rtol=1e-9, atol=0)
