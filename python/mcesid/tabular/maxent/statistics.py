"""A logging policy's episodes to a constraint: their mean features, and its sampling error."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Bools, Floats, Ints, Matrix, ratio, totals
from mcesid.base.errors import InputError, warn
from mcesid.logs.segments import Segments
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Spaces
from mcesid.tabular.dynamics.histories import SequenceStatistic
from mcesid.tabular.features.feature_map import FeatureMap, column_extremes
from mcesid.tabular.logging_policies import logged_histories

_REPLICATES = 1000
_REPLICATES_AT_ONCE = 50
# More episodes than this are resampled in groups, which gives the same variance.
_MOST_UNITS = 2000
# With fewer episodes than this, their windows are resampled.
_FEWEST_EPISODES = 20


def _uncensored_probabilities(segments: Segments, steps: int) -> Floats:
    """For each step, the Kaplan-Meier probability that logging was not cut off before it."""
    lengths = segments.lengths.clip(max=steps)
    censored = totals(lengths, segments.weight * ~segments.terminated, steps + 1)
    stopped = totals(lengths, segments.weight, steps + 1)
    at_least_as_long = stopped[::-1].cumsum()[::-1]
    # An episode that ended at a step could not also be cut off there.
    at_risk = at_least_as_long - stopped + censored
    return ratio(at_risk - censored, at_risk, 1.0).cumprod()[:steps]


def default_horizon(by_policy: Sequence[Segments]) -> int:
    """The longest that at least half of each logging policy's episodes reach, or end within."""
    longest = max(int(segments.lengths.max()) for segments in by_policy)
    half = 0.5 - 1e-12  # allowing for rounding
    return min(
        int((_uncensored_probabilities(segments, longest) >= half).sum()) for segments in by_policy
    )


def windows_of(
    transitions: Transitions, horizon: int, can_restart: bool
) -> tuple[Transitions, list[str]]:
    """Segments of at most `horizon` steps, and notes on what that took."""
    windows = transitions.windows(horizon)
    notes = []
    if not can_restart:
        windows = windows.take(windows.first_step == 0)
        if lost := round(transitions.count.sum() - windows.count.sum()):
            notes.append(
                f"{lost:,} transitions after step {horizon:,} or after a gap are left out, since "
                "the policy or statistic depends on the time."
            )
    elif longer := int((transitions.lengths > horizon).sum()):
        notes.append(
            f"{longer:,} episodes longer than the horizon of {horizon:,} are cut into windows, "
            "each with its own start."
        )
    is_censored = (windows.lengths < horizon) & ~windows.terminated
    if is_censored.any():
        notes.append(
            f"{is_censored.sum():,} episodes or windows were cut off before the horizon. The "
            "others' later steps are weighted up to stand for theirs."
        )
    return windows, notes


def _censoring_weights(transitions: Transitions, horizon: int, title: str) -> Floats:
    """The inverse probability of censoring weight of each step up to the horizon."""
    probabilities = _uncensored_probabilities(transitions, horizon)
    if probabilities[-1] <= 0:
        raise InputError(
            f"Every episode of {title} is cut off by step {int((probabilities > 0).sum()):,}, so "
            f"the logs say nothing of a horizon of {horizon:,}. Give a shorter one."
        )
    return 1 / probabilities


def feature_totals(
    transitions: Transitions, features: FeatureMap, horizon: int, title: str
) -> Matrix:
    """[segments, K], whose mean is E[f] if being cut off has nothing to do with the state."""
    keys, entry_of_step = transitions.entries
    weights = _censoring_weights(transitions, horizon, title)[transitions.position]
    entry_counts = sparse.csr_array(
        (weights, (transitions.segment, entry_of_step)), (len(transitions.lengths), len(keys))
    )
    rows, next_states = np.divmod(keys, len(transitions.states))
    return entry_counts @ features.at(rows, next_states)


def statistic_totals(
    transitions: Transitions, statistic: SequenceStatistic, spaces: Spaces, horizon: int, title: str
) -> Matrix:
    """The same for a statistic of whole episodes, to which those cut off add nothing."""
    weights = _censoring_weights(transitions, horizon, title)
    is_whole = transitions.terminated | (transitions.lengths == horizon)
    if not is_whole.all():
        warn(
            f"{int((~is_whole).sum()):,} episodes of {title} are cut off before the horizon, so "
            "they have no statistic and are left out."
        )
    table = None
    for length in np.unique(transitions.lengths[is_whole]).tolist():
        segments = np.flatnonzero(is_whole & (transitions.lengths == length))
        values = statistic._values(spaces, *logged_histories(transitions, segments, length))
        if table is None:
            table = np.zeros((len(is_whole), values.shape[1]))
        table[segments] = values * weights[length - 1]
    return sparse.csr_array(table)


def mean_of(transitions: Transitions, segment_totals: Matrix) -> Floats:
    return transitions.weight @ segment_totals / transitions.weight.sum()


def _resampling_units(transitions: Transitions) -> tuple[Ints, Floats]:
    """The unit that each segment belongs to, and how often each unit was seen."""
    if (transitions.weight != 1).any():
        return np.arange(len(transitions.weight)), transitions.weight
    episodes, units = np.unique(transitions.episode, return_inverse=True)
    if len(episodes) < _FEWEST_EPISODES:
        units = np.arange(len(units))
    units %= _MOST_UNITS
    return units, np.ones(units.max() + 1)


def bootstrap_radius(
    transitions: Transitions,
    segment_totals: Matrix,
    ranges: Floats,
    confidence: float,
    rng: np.random.Generator,
) -> float:
    """The L2 distance within which cluster bootstrap means fall with that confidence.

    `ranges` is how far each feature could vary, for those that the logs never show varying.
    """
    units, frequencies = _resampling_units(transitions)
    membership = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
    unit_totals = membership @ segment_totals
    unit_sizes = membership.sum(axis=1)
    mean = mean_of(transitions, segment_totals)
    sample_size = max(round(frequencies.sum()), 1)

    def resampled_distances() -> Floats:
        draws = rng.multinomial(sample_size, frequencies / frequencies.sum(), _REPLICATES_AT_ONCE)
        errors = draws @ unit_totals / (draws @ unit_sizes)[:, None] - mean
        return np.linalg.norm(errors, axis=1)

    distances = [resampled_distances() for _ in range(_REPLICATES // _REPLICATES_AT_ONCE)]
    # The rule of three: what N episodes never showed may have probability -log(1 - confidence) / N.
    constant_ranges = ranges[_is_constant(segment_totals)]
    unseen = constant_ranges * -np.log1p(-confidence) / transitions.weight.sum()
    return float(np.hypot(np.quantile(distances, confidence), np.linalg.norm(unseen)))


def _is_constant(segment_totals: Matrix) -> Bools:
    low, high = column_extremes(segment_totals)
    return np.isclose(low, high, rtol=1e-9, atol=0)
