"""A discrete model's question, put to a factored model of the same logs.

That model can remember, so its answer shows whether the memory that a diagnosis found matters.
"""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mcesid.base.arrays import Bools, Floats, totals
from mcesid.base.errors import InputError, holding_warnings
from mcesid.base.progress import ProgressCallback
from mcesid.evaluation.estimates import NORMAL_95, Estimates, hulls
from mcesid.evaluation.memory_tests import NOT_ENOUGH, Finding
from mcesid.evaluation.model import model_type
from mcesid.logs.logs import Logs
from mcesid.logs.segments import ENDED
from mcesid.logs.transitions import Transitions
from mcesid.spaces.labels import Label
from mcesid.specs.actions import Actions
from mcesid.specs.batch import StepBatch
from mcesid.specs.policies import Policy
from mcesid.specs.question import Question
from mcesid.specs.rewards import BatchReward
from mcesid.specs.terminal import BatchTest
from mcesid.tabular.evaluation.counts import RewardEstimate
from mcesid.tabular.evaluation.forward_pass import ForwardPass
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.policy_tables import TargetPolicy, at_step

_MOST_LEVELS = 256  # of a column; a factored model puts a longer scale on bins
_MOST_STEPS = 2_000_000
_SIMULATED_STEPS = 2_000_000
_MOST_EPISODES = 40_000


class SampledPass:
    """What simulated episodes did, in the form of a `ForwardPass`."""

    def __init__(
        self, data: DiscreteData, transitions: Transitions, steps: int, value: float
    ) -> None:
        self.data = data
        self.value = value
        self.steps = steps
        self.episodes = len(transitions.lengths)
        self.visits = transitions.visits() / self.episodes
        self.unfinished = 1 - float(transitions.terminated.mean())
        self._transitions = transitions

    def endings(self) -> dict[Label, float]:
        data, transitions = self.data, self._transitions
        probabilities = dict.fromkeys(
            data.endings.by_outcome(data, self.visits, self.visits[:, 0]), 0.0
        )
        ended = np.flatnonzero(transitions.terminated)
        ways = np.column_stack([transitions.outcome, transitions.last_state, transitions.is_open])
        for (outcome, state, is_open), count in zip(
            *np.unique(ways[ended], axis=0, return_counts=True), strict=True
        ):
            name = (transitions.outcomes or [ENDED])[outcome]
            if data.endings.outcome_shares is None and data.terminal[state] and not is_open:
                name = data.states.label(state)
            probabilities[name] = probabilities.get(name, 0.0) + count / self.episodes
        return probabilities

    def occupancies(self) -> Iterator[Floats]:
        transitions = self._transitions
        states = transitions.first_state.copy()
        moves = transitions.steps()
        for _ in range(self.steps + 1):
            yield totals(states, np.ones(self.episodes), len(self.data.states)) / self.episodes
            for episodes, steps in itertools.islice(moves, 1):
                reached = transitions.next[steps]
                states[episodes] = np.where(reached < 0, states[episodes], reached)


def _final_probabilities(outlook: ForwardPass | SampledPass) -> Floats:
    """Of each last state, and of not having ended."""
    (last,) = deque(outlook.occupancies(), maxlen=1)
    return np.append(last, outlook.unfinished)


def _are_apart(
    exact: ForwardPass | SampledPass, sampled: SampledPass, logged_episodes: int
) -> bool:
    """Whether they differ by more than so many episodes could by chance."""
    first, second = _final_probabilities(exact), _final_probabilities(sampled)
    shares = ((first + second) / 2).clip(1 / logged_episodes, 1 - 1 / logged_episodes)
    variances = shares * (1 - shares) * (1 / logged_episodes + 1 / sampled.episodes)
    return bool(((first - second) ** 2 > NORMAL_95**2 * variances).any())


def reason_to_ask(findings: Sequence[Finding], is_final_outcome: bool) -> str | None:
    """Why the state may not be enough, or None if no second opinion is needed."""
    found = [finding.knowing for finding in findings if finding.is_found]
    if found:
        return f"the logs also depend on the {' and the '.join(found)}"
    # There is one final outcome an episode, which is too few for the tests to clear it.
    return "the final outcome may depend on the whole episode" if is_final_outcome else None


def runs_to_horizon(question: Question) -> bool:
    """Whether simulated episodes can stand in for its forward passes."""
    return not question.scenario.is_endless and question.scenario.until is None


def _states_of(batch: StepBatch, is_next: bool = False) -> Any:
    return batch.states_in(batch.columns.whole_state, is_next)


def _is_among(is_chosen: Bools, batch: StepBatch) -> Bools:
    return np.asarray(is_chosen[_states_of(batch)])


def _tabulated_actions(policy: TargetPolicy, batch: StepBatch) -> Actions:
    """The rows of deferred states are zero, which leaves them open."""
    states, step = _states_of(batch), batch.step or 0
    if policy.responses is None:
        return Actions(probabilities=at_step(policy.table, step)[states])
    return Actions(probabilities=at_step(policy.responses, step)[states, batch.action_positions()])


def _as_policy(name: str, policy: TargetPolicy) -> Policy:
    rule = partial(_tabulated_actions, policy)
    return Policy(name, [rule], defers=True, rules_read_usual=policy.responses is not None)


def _tabulated_pay(data: DiscreteData, reward: RewardEstimate, batch: StepBatch) -> Floats:
    states, results = _states_of(batch), _states_of(batch, is_next=True)
    actions, outcomes = batch.action_positions(), batch.outcome_codes().astype(np.int64)
    rows = states * len(data.actions) + actions
    is_by_action = (outcomes > 0) & (data.endings.survival_after(rows, results) == 1)
    results = results + len(data.states) * ((outcomes > 0) | batch.is_stopped)
    if data.endings.action_outcomes:
        results[is_by_action] = 2 * len(data.states) + outcomes[is_by_action] - 1
    stage = (batch.step or 0) if len(reward.tables) > 1 else 0
    return reward.of_results(data, stage, rows, results) * ~data.terminal[states]


class SecondOpinion:
    def __init__(self, data: DiscreteData, logs: Logs, threads: int | None) -> None:
        self._data = data
        self._logs = logs
        self._model = model_type("factored")._fitted_to(logs, threads)
        self.finds_memory = bool(self._model.diagnose(threads=threads).warnings)

    @classmethod
    def of(
        cls, data: DiscreteData, transitions: Transitions, threads: int | None
    ) -> "SecondOpinion | None":
        """None where no factored model can be had."""
        levels = max(map(len, (*data.states.axes, *data.actions.axes)))
        if levels > _MOST_LEVELS or len(transitions.source) > _MOST_STEPS:
            return None
        try:
            with holding_warnings():
                opinion = cls(data, Logs(transitions.as_episodes()), threads)
        except InputError:
            return None
        return opinion if opinion._model.report.converged else None

    def translated(
        self,
        question: Question,
        policies: Sequence[TargetPolicy],
        reward: RewardEstimate,
        initial: Floats,
    ) -> Question | None:
        """None for a stated mixture of starts, which a factored model does not take."""
        data, start = self._data, None
        if question.scenario.initial is not None:
            if np.count_nonzero(initial) > 1:
                return None
            axes = data.states.axes
            places = np.unravel_index(initial.argmax(), list(map(len, axes)))
            start = tuple(axis.labels[int(place)] for axis, place in zip(axes, places, strict=True))
        stops = question.scenario.until
        until = None if stops is None else BatchTest(partial(_is_among, stops))
        return replace(
            question,
            policies={
                name: _as_policy(name, policy)
                for name, policy in zip(question.policies, policies, strict=True)
            },
            scenario=replace(question.scenario, initial=start, until=until),
            otherwise=None,
            reward=None
            if question.reward is None
            else BatchReward(partial(_tabulated_pay, data, reward)),
        )

    def revise_values(
        self, discrete: Estimates[Any], question: Question, on_progress: ProgressCallback
    ) -> bool:
        """Replaces the discrete answer if this one is outside its intervals, and says if it did."""
        with holding_warnings():
            factored = self._model._evaluate(question, self._logs, on_progress)
        if discrete.intervals is None or factored.intervals is None or factored.values is None:
            return False
        lower, upper = np.transpose(discrete.intervals)
        answers = question.contrasts @ factored.values
        if ((lower <= answers) & (answers <= upper)).all():
            # What the memory does is known no better than the factored model knows it.
            discrete.intervals = hulls(discrete.intervals, factored.intervals)
            return False
        discrete.values = factored.values
        discrete.model_values = factored.model_values
        discrete.intervals = factored.intervals
        if runs_to_horizon(question):
            discrete.outlooks = self._passes(question, factored.model_values, on_progress)
        discrete._warn(text for text in factored.warnings if not text.startswith(NOT_ENOUGH))
        return True

    def revise_outlooks(
        self,
        discrete: Estimates[Any],
        question: Question,
        logged_episodes: int,
        on_progress: ProgressCallback,
    ) -> bool:
        """The same for a question with no reward, by where the episodes are at the horizon."""
        passes = self._passes(question, None, on_progress)
        pairs = zip(discrete.outlooks, passes, strict=True)
        if not any(_are_apart(exact, sampled, max(logged_episodes, 2)) for exact, sampled in pairs):
            return False
        discrete.outlooks = passes
        return True

    def _passes(
        self, question: Question, values: Floats | None, on_progress: ProgressCallback
    ) -> list[SampledPass]:
        steps = question.scenario.horizon or 0
        episodes = min(_SIMULATED_STEPS // (steps + 1) + 100, _MOST_EPISODES)
        passes = []
        for index, policy in enumerate(question.policies.values()):
            with holding_warnings():
                logs = self._model._rollout(
                    replace(question, policies={"policy": policy}), episodes, on_progress
                )
            transitions = Transitions.of(logs).in_spaces(self._data.states, self._data.actions)
            value = 0.0 if values is None else float(values[index])
            passes.append(SampledPass(self._data, transitions, steps, value))
        return passes
