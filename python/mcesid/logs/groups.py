"""Random groups of episodes, which stand in for the episodes where only counts are kept."""

from dataclasses import dataclass

import numpy as np
import scipy  # which imports its parts when they are first used

from mcesid.base.arrays import Floats, Ints, Matrix, ratio, totals

GROUPS = 20
FEWEST_UNITS = 4  # episodes or groups, for their scatter to tell anything


@dataclass(frozen=True, eq=False)
class EpisodeGroups:
    shares: Matrix  # [segments, groups]: of each counted segment's weight
    # By how much a group's rewards exceed the means of their segments, on average.
    reward_excess: Floats

    @classmethod
    def of(
        cls, segments: Ints, groups: Ints, counts: Floats, size: int, reward_excess: Floats
    ) -> "EpisodeGroups":
        """From the counts of pairs of one of `size` segments and a group."""
        shares = ratio(counts, totals(segments, counts, size)[segments])
        shape = size, len(reward_excess)
        return cls(scipy.sparse.csr_array((shares, (segments, groups)), shape), reward_excess)

    def take(self, segments: Ints) -> "EpisodeGroups":
        return EpisodeGroups(self.shares[segments], self.reward_excess)


def reward_excess(
    segments: Ints, groups: Ints, counts: Floats, sums: Floats, group_count: int
) -> Floats:
    """From the number and the sum of the rewards, for pairs of a segment and a group."""
    means = ratio(totals(segments, sums, 0), totals(segments, counts, 0))
    deviations = sums - counts * means[segments]
    return ratio(totals(groups, deviations, group_count), totals(groups, counts, group_count))


def dealt(episodes: Ints, group_count: int) -> Ints:
    """A group for each item of these episodes. The groups have about as many episodes each."""
    names, places = np.unique(episodes, return_inverse=True)
    return (np.random.default_rng(0).permutation(len(names)) % group_count)[places]
