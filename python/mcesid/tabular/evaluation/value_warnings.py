"""The warnings on a checked value, whether it is a forecast's or a plan's."""

from collections.abc import Iterable, Sequence

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.evaluation.estimates import DECISIVE_SHARE
from mcesid.tabular.evaluation.counts import RewardEstimate, TransitionCounts
from mcesid.tabular.evaluation.estimator import Contrast, OffPolicyEstimator
from mcesid.tabular.evaluation.evidence import costliest_rare_event, thin_evidence, thin_variance


class ValueWarnings:
    """Those that need the intervals are found apart, since the intervals may never be read.

    Attributes:
        of_values: The warnings that need no interval.
        needs_intervals: Whether a rare event could move the value so far that the intervals must be
            found at once, to tell whether to warn of it.
    """

    def __init__(
        self,
        counts: TransitionCounts,
        reward: RewardEstimate,
        estimator: OffPolicyEstimator,
        subjects: Sequence[str],
    ) -> None:
        self._logged = counts.visits
        logged = counts.visit_table
        self.of_values = [
            message
            for subject, visits in zip(subjects, estimator.visits, strict=True)
            for message in thin_evidence(counts.data, logged, visits.reshape(logged.shape), subject)
        ]
        self._event = event = costliest_rare_event(counts, reward, estimator.visits[0])
        least_effect = DECISIVE_SHARE * abs(estimator.values[0])
        self.needs_intervals = event is not None and event.effect > least_effect

    def of_intervals(
        self,
        estimator: OffPolicyEstimator,
        weights: Iterable[Floats | Sequence[float]],
        contrasts: Sequence[Contrast],
    ) -> list[str]:
        """The first contrast is the first policy's value. Thin evidence is mentioned once."""
        messages: list[str] = []
        logged = self._logged[estimator.sample.rows]
        for of_policies, contrast in zip(weights, contrasts, strict=True):
            if not self.of_values and not messages:
                subject = "the value" if np.count_nonzero(of_policies) == 1 else "the difference"
                messages = thin_variance(logged, contrast.row_variances, contrast.variance, subject)
        if self._event is not None and self._event.effect > np.ptp(contrasts[0].interval) / 2:
            messages.append(self._event.message)
        return messages
