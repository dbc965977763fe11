"""A question asked of a discrete model, and checked against its logs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback, working
from mcesid.evaluation.estimates import (
    FLATTERING_LOGS,
    NO_END,
    EndingQuestion,
    Estimates,
    Interval,
    LoggedPay,
    hulls,
)
from mcesid.evaluation.sensitivity import Sensitivity
from mcesid.spaces.labels import Label
from mcesid.specs.policies import HistoryPolicy
from mcesid.specs.question import Question
from mcesid.specs.reward_tables import SeparableReward, calls_user, reads_next_state
from mcesid.tabular.evaluation.bootstrap import bootstrap_intervals
from mcesid.tabular.evaluation.counts import RewardEstimate, TransitionCounts
from mcesid.tabular.evaluation.diagnosis import CountedLogs
from mcesid.tabular.evaluation.estimator import OffPolicyEstimator
from mcesid.tabular.evaluation.evidence import thin_evidence
from mcesid.tabular.evaluation.forward_pass import EndlessPass, ForwardPass
from mcesid.tabular.evaluation.hidden_cause import HiddenCause, yardstick
from mcesid.tabular.evaluation.objective import Objective
from mcesid.tabular.evaluation.planned_policy import is_planned_on
from mcesid.tabular.evaluation.second_opinion import SampledPass, reason_to_ask, runs_to_horizon
from mcesid.tabular.evaluation.value_warnings import ValueWarnings
from mcesid.tabular.fitting.refitting import settings_of
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.policy_tables import TargetPolicy, markov
from mcesid.tabular.rewards import tabulate_reward

_LASTING_CAUSE = (
    "The state is not enough to predict these logs, so a hidden cause may last from step to step. "
    "The bounds allow only for one that is drawn afresh at each step."
)
_CHEAP_BOUNDS = 500_000  # steps times pairs
_GIVE_THE_LOGS = " Or give logs= (--logs), so that a factored model can answer."
# An interval starts from the value's large arrays. Only the latest forecast keeps them, so that a
# search may hold many forecasts.
_latest_estimator: "WeakKeyDictionary[DiscreteEstimates, OffPolicyEstimator]" = WeakKeyDictionary()


Outlook = ForwardPass | EndlessPass | SampledPass


class DiscreteEstimates(Estimates[Outlook]):
    """Where the state is not enough and that matters, the figures are a factored model's.

    Attributes:
        second_opinion: Why they are, or else None.
    """

    checked_horizons = 12

    def __init__(
        self,
        data: DiscreteData,
        question: Question,
        logs: CountedLogs | None,
        on_progress: ProgressCallback,
    ) -> None:
        super().__init__(question, data.steps(question.scenario))
        counts = None if logs is None else logs.counts
        if question.scenario.until is not None:
            data = data.stopped_at(question.scenario.until)
            counts = None if counts is None else counts.of_stopped(data)
        self._data, self._counts = data, counts
        # With no steps, nothing may vary with time.
        self._tabled_steps = steps = None if self.is_endless else self.steps
        self._initial = data.start(question.scenario.initial)
        self._policies = {
            name: policy
            if isinstance(policy, HistoryPolicy)
            else data.target_policy(policy, question.otherwise, steps, name)
            for name, policy in question.policies.items()
        }
        self._reward = self._reward_of(question.reward)
        self._rewards = self._reward.tables
        self.has_logs = logs is not None
        if question.reward is None and data.final_step is not None:
            self.shortest_horizon = data.final_step + 1
        if question.bootstrap:
            self._require_episodes(logs)
        if self.is_endless:
            self._require_end()
        self._logs = logs
        self.second_opinion: str | None = None
        if logs is not None and (
            self._rewards or question.bootstrap or logs.counts.transitions.reward is not None
        ):
            self._check(logs, on_progress)
        else:
            self._trust_the_model(on_progress)
        if logs is not None:
            self._allow_for_memory(logs, on_progress)

    @property
    def _required_counts(self) -> TransitionCounts:
        if self._counts is None:
            raise InputError("This needs a model that was fitted to logs. Give logs= (--logs).")
        return self._counts

    def sensitivity(self, gamma: float) -> Sensitivity:
        team = make_team(self.question.threads)
        if self.is_endless:
            raise InputError("Bounds on a hidden cause need a finite horizon. Give a long one.")
        self._required_counts.require_seen_steps("A bound on a hidden cause")
        warnings = []
        if self._logs is not None and any(each.is_found for each in self._logs.findings(team)):
            warnings.append(_LASTING_CAUSE)
        progress = self.question.progress
        with working("sensitivity", progress):
            return Sensitivity(
                gamma, self._hidden_cause, yardstick(self._required_counts), warnings, progress
            )

    @cached_property
    def _hidden_cause(self) -> HiddenCause:
        counts, values = self._required_counts, self.required_values
        assert self.intervals is not None
        difference, interval = values[0] - values[1], self.intervals[1]
        team = make_team(self.question.threads)
        return HiddenCause(counts, self._objective, self._targets, difference, interval, team)

    def _reward_of(self, stated: object) -> RewardEstimate:
        """It has no tables if there is none."""
        data = self._data
        if isinstance(stated, RewardEstimate):
            return stated.first(self.steps)
        if stated is not None:
            return RewardEstimate(tabulate_reward(data, stated, self._tabled_steps))
        learnt = data.learnt_reward
        if learnt is None:
            return RewardEstimate([])
        return RewardEstimate(data.learnt_rewards(learnt, self._tabled_steps))

    @property
    def repeatable_question(self) -> Question:
        reward = None if self.question.reward is None else self._reward
        scenario = replace(self.question.scenario, horizon=self._tabled_steps)
        if scenario.until is not None:
            scenario = replace(scenario, until=self._data.terminal)
        if scenario.initial is not None:
            scenario = replace(scenario, initial=self._initial)
        question = super().repeatable_question
        return replace(question, policies=self._policies, reward=reward, scenario=scenario)

    @property
    def _may_have_changed(self) -> bool:
        is_history = any(isinstance(policy, HistoryPolicy) for policy in self._policies.values())
        return is_history or calls_user(self._rewards)

    def running_values(self) -> Floats:
        outlooks = self.outlooks
        if not isinstance(outlooks[0], ForwardPass):
            outlooks = self._forward_passes(lambda _: None)
        return np.array(
            [outlook.running for outlook in outlooks if isinstance(outlook, ForwardPass)]
        )

    def logged_pay(self) -> LoggedPay | None:
        counts = self._counts
        if counts is None or counts.transitions.is_aggregated:
            return None
        if counts.unstopped is not None:
            counts = replace(counts, transitions=counts.transitions.up_to(self._data.terminal))
        transitions, results = counts.transitions, counts.step_results
        amounts = np.full(len(results), np.nan)
        if self.question.reward is None and transitions.reward is not None:
            amounts = transitions.reward
        elif self.question.reward is not None:
            stages = transitions.step * (len(self._rewards) > 1)
            if not any(map(reads_next_state, self._rewards)):
                results = np.where(results < 0, transitions.source, results)
            for stage in range(len(self._rewards)):
                known = np.flatnonzero((stages == stage) & (results >= 0))
                rows = transitions.row[known]
                amounts[known] = self._reward.of_results(self._data, stage, rows, results[known])
        return LoggedPay.of(transitions, amounts)

    def ending_question(self, ending: Label) -> EndingQuestion:
        data, counts, size = self._data, self._required_counts, len(self._data.states)
        of_outcomes, on_stopping = data.endings.indicator(data, ending)
        on_ending = np.broadcast_to(of_outcomes, data.endings.by_action.shape)
        nothing = np.zeros((size, len(data.actions))), np.zeros(size)
        table = SeparableReward(*nothing, on_ending if len(of_outcomes) else None)
        over_at_once = self._initial * data.terminal + data.over_at_once(self._initial)
        at_once = float(over_at_once @ on_stopping)
        variance = 0.0
        if self.question.scenario.initial is None:
            variance = at_once * (1 - at_once) / max(counts.transitions.episodes, 1)
        if data.endings.outcome_shares is not None:
            # The share of each outcome among the stops in a state is estimated too.
            stopped = self._forward_passes(lambda _: None)[0].stopped
            logged = counts.results[:, size : 2 * size].sum(axis=0)
            variance += float(stopped**2 @ (on_stopping * (1 - on_stopping) / (logged + 1)))
        return EndingQuestion(RewardEstimate([table], on_stopping=on_stopping), at_once, variance)

    def _require_episodes(self, logs: CountedLogs | None) -> None:
        settings_of(self._data)
        if self.is_endless or self.question.scenario.until is not None:
            raise InputError("A bootstrap takes neither until nor an infinite horizon. Omit it.")
        if logs is None or logs.is_saved:
            raise InputError(
                "A bootstrap needs the logs that the model was fitted to, which a file does not "
                "hold. Give them as logs= (--logs)."
            )
        logs.counts.require_seen_steps("A bootstrap")

    def _require_end(self) -> None:
        data, counts = self._data, self._counts
        for name, policy in self._policies.items():
            if len(markov(policy).under(data.practice)) > 1:
                raise InputError(f"Over an infinite horizon, {name} must not vary with time.")
        never_ends = counts is not None and not counts.results[:, len(data.states) :].sum()
        if never_ends and self.question.discount == 1:
            raise InputError(NO_END)

    def _forward_passes(self, on_progress: ProgressCallback) -> list[ForwardPass | EndlessPass]:
        data, team = self._data, make_team(self.question.threads)
        discount = self.question.discount
        passes: list[ForwardPass | EndlessPass] = []
        for policy in self._policies.values():
            if self.is_endless:
                stationary = markov(policy).under(data.practice)
                passes.append(
                    EndlessPass(data, stationary, self._initial, self._reward, discount, team)
                )
                continue
            table = policy if isinstance(policy, HistoryPolicy) else policy.under(data.practice)
            rollout = data.rollout(table, self._initial, self.steps)
            passes.append(ForwardPass(data, rollout, self._rewards, discount, team, on_progress))
        return passes

    @cached_property
    def outlooks(self) -> Sequence[Outlook]:  # type: ignore[override]
        with working("what_if", self.question.progress) as on_progress:
            return self._forward_passes(on_progress)

    @cached_property
    def model_values(self) -> Floats | None:  # type: ignore[override]
        return np.array([outlook.value for outlook in self.outlooks]) if self._rewards else None

    def _trust_the_model(self, on_progress: ProgressCallback) -> None:
        self.outlooks = self._forward_passes(on_progress)
        self.values = self.model_values
        logged = self._data.logged
        for subject, outlook in zip(self.question.subjects, self.outlooks, strict=True):
            if logged is not None:
                self._warn(thin_evidence(self._data, logged.visits, outlook.visits, subject))

    def _check(self, logs: CountedLogs, on_progress: ProgressCallback) -> None:
        question, counts = self.question, self._required_counts
        on_progress("checking against the logs")
        self.is_checked = True
        self.has_cheap_bounds = self.steps * counts.visits.size <= _CHEAP_BOUNDS
        self._targets = [markov(policy) for policy in self._policies.values()]
        reward = self._reward
        if question.reward is None:
            reward = counts.learnt_reward(self.steps, make_team(question.threads))
        are_starts_logged = question.scenario.initial is None and counts.transitions.is_start_known
        initial = None if are_starts_logged else self._initial
        self._objective = Objective(reward, self.steps, question.discount, initial, self.is_endless)
        _latest_estimator.clear()
        estimator = self._estimator()
        self.values = estimator.values

        if any(is_planned_on(policy, logs.counts) for policy in question.policies.values()):
            self._warn([FLATTERING_LOGS])
        self._value_warnings = ValueWarnings(counts, reward, estimator, question.subjects)
        self._warn(self._value_warnings.of_values)

        cannot_wait = calls_user(self._rewards)
        if cannot_wait:
            self.outlooks = self._forward_passes(on_progress)
        if cannot_wait or question.bootstrap or self._value_warnings.needs_intervals:
            self.intervals = self._intervals_from(estimator, logs, on_progress)
        else:
            _latest_estimator[self] = estimator

    def _allow_for_memory(self, logs: CountedLogs, on_progress: ProgressCallback) -> None:
        team = make_team(self.question.threads)
        is_final_outcome = self._data.final_step is not None and self.question.reward is None
        reason = reason_to_ask(logs.findings(team), is_final_outcome)
        if reason is None:
            return
        on_progress("asking a factored model")
        policies = [
            policy for policy in self._policies.values() if isinstance(policy, TargetPolicy)
        ]
        opinion = question = None
        if len(policies) == len(self._policies):
            opinion = logs.second_opinion(self.question.threads)
        if opinion is not None:
            question = opinion.translated(
                self.repeatable_question, policies, self._reward, self._initial
            )
        if opinion is None or question is None or opinion.finds_memory:
            advice = _GIVE_THE_LOGS if logs.is_saved else ""
            self._warn(message + advice for message in logs.memory_warnings(team))
        if opinion is None or question is None:
            return
        if self.is_checked:
            is_replaced = opinion.revise_values(self, question, on_progress)
        elif runs_to_horizon(question):
            episodes = logs.counts.transitions.episodes
            is_replaced = opinion.revise_outlooks(self, question, episodes, on_progress)
        else:
            self._warn(logs.memory_warnings(team))
            return
        if is_replaced:
            self.second_opinion = f"a factored model, since {reason}"

    def _estimator(self) -> OffPolicyEstimator:
        team = make_team(self.question.threads)
        return OffPolicyEstimator(self._required_counts, self._objective, self._targets, team)

    def _find_intervals(self) -> list[Interval] | None:
        if not self.is_checked or self._logs is None:
            return None
        with working("interval", self.question.progress) as on_progress:
            estimator = _latest_estimator.pop(self, None) or self._estimator()
            return self._intervals_from(estimator, self._logs, on_progress)

    def _intervals_from(
        self, estimator: OffPolicyEstimator, logs: CountedLogs, on_progress: ProgressCallback
    ) -> list[Interval]:
        contrasts = []
        for weights in self.question.contrasts:
            on_progress("finding the interval")
            contrasts.append(estimator.contrast(weights))
        self._warn(self._value_warnings.of_intervals(estimator, self.question.contrasts, contrasts))
        intervals = [contrast.interval for contrast in contrasts]
        if not self.question.bootstrap:
            return intervals
        resampled = bootstrap_intervals(
            self.question, logs.counts, self._objective, self._targets, on_progress
        )
        # So the interval holds, however few the replicates are and whichever logs they are from.
        return hulls(intervals, resampled)
