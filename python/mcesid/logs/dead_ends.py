"""States that episodes stop in and never leave, although the logs mark no ending there."""

import math

import numpy as np

from mcesid.base.arrays import Bools, Ints, totals
from mcesid.logs.segments import Segments

_FALSE_ALARM_RATE = 0.01
# Among more states, a dead end that few episodes reach is only thin evidence.
_FEW_STATES = 100
_LEAST_SHARE_OF_EPISODES = 0.01


def dead_ends(logs: Segments, source: Ints, reached: Ints, is_terminal: Bools) -> Ints:
    """The states that more episodes stop in than cutting them off at random would explain.

    `source` and `reached` have a state for each step, and the second -1 where none follows.
    """
    if not logs.is_start_known or not len(source):
        return np.zeros(0, dtype=np.int64)
    size = len(is_terminal)
    counts = logs.count
    could_go_on = reached >= 0
    if not logs.is_aggregated:  # nothing follows the last step of the longest episodes
        steps = logs.step
        could_go_on &= steps < steps[could_go_on].max(initial=0)
    arrivals = totals(reached[could_go_on], counts[could_go_on], size)
    is_dead_end = (arrivals > 1) & (totals(source, counts, size) == 0) & ~is_terminal
    if not is_dead_end.any():
        return np.zeros(0, dtype=np.int64)
    stop_rate = logs.episodes / (counts.sum() + logs.episodes)
    logged_states = np.count_nonzero(arrivals)
    # The probability that every arrival is cut off, against a Bonferroni bound over the states.
    surprisal = -arrivals * math.log(stop_rate)
    is_dead_end &= surprisal > math.log(logged_states / _FALSE_ALARM_RATE)
    if logged_states > _FEW_STATES:
        is_dead_end &= arrivals >= _LEAST_SHARE_OF_EPISODES * logs.episodes
    return np.flatnonzero(is_dead_end)
