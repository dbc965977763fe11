"""Logs of uneven visits as counts of single periods, which a fit and a check can use."""

from dataclasses import replace

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import require_memory
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Spaces
from mcesid.spaces.support import BYTES_AN_ENTRY, Support
from mcesid.tabular.evaluation.saved_counts import StepCounts, start_counts
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.unseen_steps import Gaps, UnseenSteps

_LEAST_COUNT = 1e-4  # of an entry that is kept


def filled(
    visits: Transitions,
    spaces: Spaces,
    support: Support,
    team: "core.Team",
    on_progress: ProgressCallback,
) -> tuple[Transitions, UnseenSteps]:
    """The expected count of each move, and how they were found."""
    unseen = UnseenSteps.fitted(
        Gaps.of(visits, spaces.terminal), spaces, support, team, on_progress
    )
    expected = unseen.fill(unseen.probabilities, team)[1]
    kept = np.flatnonzero(expected >= _LEAST_COUNT * min(visits.weight.max(), 1))
    rows, reached = np.divmod(unseen.keys[kept], len(spaces.states))
    states, actions = np.divmod(rows, len(spaces.actions))
    counts = StepCounts(
        states,
        actions,
        reached,
        ending=spaces.terminal[reached].astype(np.int64),
        logged_by=np.zeros_like(kept),
        count=expected[kept],
        rewarded=np.zeros(len(kept)),
        mean_reward=np.zeros(len(kept)),
        reward_scatter=0.0,
        ending_scatter=0.0,
        starts=start_counts(visits),
        variance_inflation=1.0,
        groups=None,
    )
    transitions = counts.as_transitions(spaces, [None], visits.is_start_known)
    kept_fields = {name: getattr(visits, name) for name in ("reading", "clock", "longest_episode")}
    return replace(transitions, **kept_fields), unseen


def gap_log_probabilities(
    data: DiscreteData, visits: Transitions, team: "core.Team"
) -> tuple[Floats, Floats]:
    """Of each distinct gap under the model, with its share of the gaps."""
    gaps = Gaps.of(visits, data.terminal)
    lengths = data.dynamics.layout.support.lengths * data.is_live_row
    require_memory(
        BYTES_AN_ENTRY * lengths.sum() + 16 * team.threads * len(data.states) * gaps.periods.max(),
        "Scoring uneven visits",
        "Fit with a Lattice or a sparse support, or give a longer period.",
    )
    _, reached, probabilities = data.dynamics.rows(0, np.flatnonzero(lengths), team)
    starts = np.append(0, lengths.cumsum())
    of_gaps, _ = core.fill_gaps(len(data.actions), starts, reached, probabilities, gaps, team)
    with np.errstate(divide="ignore"):
        return np.log(of_gaps), gaps.counts / gaps.counts.sum()
