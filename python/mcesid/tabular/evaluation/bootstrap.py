"""Percentile intervals from refits to resampled episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import warn
from mcesid.base.executor import Executor
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback
from mcesid.evaluation.estimates import Interval
from mcesid.logs.folds import resampled, resampling_units
from mcesid.specs.question import Question
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.evaluation.estimator import OffPolicyEstimator
from mcesid.tabular.evaluation.objective import Objective
from mcesid.tabular.fitting.likelihood import concurrent_fits
from mcesid.tabular.fitting.refitting import Refitter, has_many_starts, settings_of
from mcesid.tabular.policy_tables import TargetPolicy

_REPLICATES_A_TASK = 10
# The last step is taken, and leaves about a tenth of its length. That hardly moves a quantile.
_REPLICATE_TOLERANCE = 1.0


@dataclass(frozen=True)
class _Replicator:
    counts: TransitionCounts
    objective: Objective
    policies: Sequence[TargetPolicy]
    seed: int
    threads: int | None

    def __call__(self, replicates: range, on_progress: Callable[[], None] = lambda: None) -> Floats:
        """For each replicate, the policies' values and then whether its fit converged."""
        team = make_team(self.threads)
        pieces, units = resampling_units(self.counts.transitions)
        objective = self.objective
        if objective.initial is None and not has_many_starts(pieces):
            objective = replace(objective, initial=self.counts.live_start)
        refitter = Refitter(self.counts.data, pieces, team)
        rows = []
        for replicate in replicates:
            sample = resampled(pieces, units, np.random.default_rng((self.seed, replicate)))
            data, converged = refitter.fit(sample, _REPLICATE_TOLERANCE, on_progress)
            counts = TransitionCounts(data, sample.take(sample.weight > 0))
            if objective.reward.is_learnt:
                objective = replace(objective, reward=counts.learnt_reward(objective.steps, team))
            values = OffPolicyEstimator(counts, objective, self.policies, team).values
            rows.append([*values, converged])
        return np.array(rows)


def bootstrap_intervals(
    question: Question,
    counts: TransitionCounts,
    objective: Objective,
    policies: Sequence[TargetPolicy],
    on_progress: ProgressCallback,
) -> list[Interval]:
    """One for each of the question's contrasts."""
    settings, _ = settings_of(counts.data)
    count = question.bootstrap
    is_local = question.client is None
    workers = concurrent_fits(settings.features, make_team(question.threads)) if is_local else 1
    threads = 1 if workers > 1 else question.threads
    replicator = _Replicator(counts, objective, policies, question.seed, threads)
    tasks = [
        range(first, min(first + _REPLICATES_A_TASK, count))
        for first in range(0, count, _REPLICATES_A_TASK)
    ]
    results = []
    with Executor(workers, question.client) as executor:
        report = partial(executor.thread_safe(on_progress), f"{count:,} replicates")
        task = partial(replicator, on_progress=report) if is_local else replicator
        for rows in executor.stream(task, tasks):
            results.append(rows)
            report()

    values, converged = np.split(np.vstack(results), [len(policies)], axis=1)
    if not converged.all():
        warn(
            f"{count - converged.sum():.0f} of {count:,} replicates did not converge, so the "
            "interval may be too narrow. Raise the penalty."
        )
    ends = np.quantile(values @ question.contrasts.T, [0.025, 0.975], axis=0, method="weibull")
    return [(lower, upper) for lower, upper in ends.T.tolist()]
