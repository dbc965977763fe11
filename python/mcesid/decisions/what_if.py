"""A what-if question, asked of a model, of its logs and of its bootstrap replicates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import warn
from mcesid.base.executor import Executor
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback
from mcesid.decisions.answer import Check
from mcesid.decisions.checked import Checker, Course, Terms
from mcesid.decisions.evidence import thin_evidence, thin_variance, unseen_events
from mcesid.decisions.experience import Experience, Payoff
from mcesid.decisions.forecast import Forecast
from mcesid.decisions.memory_tests import findings_for, warnings_of
from mcesid.logs.folds import resampled, resampling_units
from mcesid.logs.transitions import Transitions
from mcesid.specs.reward_tables import Reward
from mcesid.tabular.dynamics.protocol import Rollout
from mcesid.tabular.fitting.likelihood import side_by_side
from mcesid.tabular.fitting.refitting import replicates, settings_of
from mcesid.tabular.model_data import ModelData
from mcesid.tabular.policy_tables import markov

FORECAST_STEPS = 120
_REPLICATES_A_TASK = 10
_ENOUGH_REPLICATES = 20
_INTERVAL = 0.025, 0.975


def as_course(data: ModelData, policy: Any, otherwise: Any, steps: int, name: str) -> Course:
    """A policy in any form, with the states in which it only follows current practice."""
    table = data.policy(policy, max(steps, 1), otherwise, name)
    if data.logged is None or not any(
        isinstance(own, str) and own == "logged" for own in (policy, otherwise)
    ):
        return Course(table)  # type: ignore[arg-type]
    is_logged = np.isclose(markov(table), data.logged.policy, rtol=1e-12, atol=0).all(axis=(0, 2))
    return Course(markov(table), np.asarray(is_logged))


@dataclass(frozen=True)
class WhatIf:
    courses: list[Course]  # the policy and any baseline
    reward: Reward | None  # None for the logs' own
    steps: int
    discount: float
    initial: Floats | None  # None for the logs' own
    threads: int | None

    def of_model(self, data: ModelData, on_progress: ProgressCallback = lambda _: None) -> Forecast:
        reward, forecast = self.reward or data.reward(None), None
        start = data.initial if self.initial is None else self.initial
        for course in reversed(self.courses):
            rollout = Rollout(data, course.policy, start, data.survival, self.steps, data.endings)
            forecast = Forecast(
                data, rollout, reward, self.discount, forecast, make_team(self.threads), on_progress
            )
        assert forecast is not None
        return forecast

    def checker(self, experience: Experience) -> Checker:
        payoff = experience.learnt if self.reward is None else Payoff(self.reward)
        terms = Terms(payoff, self.steps, self.discount, self.initial)
        return Checker(experience, terms, self.courses, make_team(self.threads))

    def checked(self, experience: Experience, on_progress: ProgressCallback) -> Check:
        on_progress("checking against the logs")
        checker, data = self.checker(experience), experience.data
        estimates = [
            checker.estimate(is_difference) for is_difference in (False, True)[: len(self.courses)]
        ]
        logged, reward = (
            experience.visits.reshape(len(data.states), -1),
            self.reward or experience.learnt.reward,
        )
        doubts = []
        for subject, visits in zip(("The forecast", "The baseline"), checker.visits, strict=False):
            doubts += thin_evidence(data, logged, visits.reshape(logged.shape), subject)
        for subject, own in zip(("the value", "the difference"), estimates, strict=False):
            doubts = doubts or thin_variance(
                experience.visits[checker.sample.rows], own.row_variances, own.variance, subject
            )
        doubts += unseen_events(experience, reward, checker.visits[0], estimates[0].interval)
        doubts += warnings_of(findings_for(experience, make_team(self.threads)))
        return Check([own.value for own in estimates], [own.interval for own in estimates], doubts)

    def _of_replicates(
        self,
        data: ModelData,
        record: Transitions,
        seeds: list[tuple[int, int]],
        on_progress: Callable[[], None] = lambda: None,
    ) -> Floats:
        answers, (pieces, units) = [], resampling_units(record)
        # A few long episodes are resampled in blocks, which say nothing of where episodes begin.
        has_many_starts = len(pieces.first_segments) > len(pieces.lengths) / 2
        question = (
            self
            if has_many_starts or self.initial is not None
            else replace(self, initial=record.initial())
        )
        models = replicates(
            data, record, seeds, self.reward is None, make_team(self.threads), on_progress
        )
        for seed, (model, converged) in zip(seeds, models, strict=True):
            sample = resampled(pieces, units, np.random.default_rng(seed))
            values = question.checker(Experience(model, sample.take(sample.weight > 0))).values()
            answers.append([values[0], values[0] - values[-1], converged])
        return np.array(answers)

    def widened(
        self,
        check: Check,
        experience: Experience,
        count: int,
        seed: int,
        client: Any,
        on_progress: ProgressCallback,
    ) -> Check:
        """With the bootstrap's intervals, from resampled episodes, where those are the wider."""
        data, record = experience.data, experience.record
        if not np.allclose(record.visits(), settings_of(data)[1].visits):
            warn(
                "These are not the logs that the model was fitted to, so the interval need not "
                "lie around its value. Give those logs."
            )
        if count < _ENOUGH_REPLICATES:
            warn(f"{count} replicates are too few for a 95% interval. Use 200 or more.")
        seeds = [(seed, index) for index in range(count)]
        tasks = [
            seeds[first : first + _REPLICATES_A_TASK]
            for first in range(0, count, _REPLICATES_A_TASK)
        ]
        answers: list[Floats] = []

        def report() -> None:
            on_progress(f"{len(answers):,} of {count:,} replicates")

        if client is None:
            threads = side_by_side(settings_of(data)[0].features, make_team(self.threads))
            question = replace(self, threads=1) if threads > 1 else self
            with Executor(threads) as executor:
                run = partial(
                    question._of_replicates, data, record, on_progress=executor.thread_safe(report)
                )
                executor.map(
                    lambda own: answers.extend(run(own)), tasks
                )  # quantiles ignore the order
        else:
            for found in Executor(client=client).stream(
                partial(self._of_replicates, data, record), tasks
            ):
                answers.extend(found)
                report()
        values, converged = np.split(np.array(answers), [2], axis=1)
        if not converged.all():
            warn(
                f"{count - converged.sum():.0f} of {count:,} replicates did not converge, so the "
                "interval may be too narrow. Raise the penalty."
            )
        bounds = np.quantile(values, _INTERVAL, axis=0, method="weibull").T.tolist()
        intervals = [
            max(own, (low, high), key=np.ptp)
            for own, (low, high) in zip(check.intervals, bounds, strict=False)
        ]
        return replace(check, intervals=intervals)
