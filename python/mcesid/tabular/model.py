"""The public discrete model."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, read_only
from mcesid.base.checks import LONGEST_HORIZON, ROUNDING, number_in, whole_number
from mcesid.base.errors import InputError, holding_warnings
from mcesid.base.extras import require
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback, working
from mcesid.evaluation.diagnosis import Diagnosis, memory_diagnosis
from mcesid.evaluation.model import Model
from mcesid.evaluation.plan import Plan
from mcesid.formats.common import Document
from mcesid.logs.episodes import Episodes
from mcesid.logs.logs import Logs, SpaceLike, transitions_of
from mcesid.reports.sections import Section
from mcesid.spaces.labels import Label
from mcesid.specs.policies import PolicyLike
from mcesid.specs.question import PlanQuestion, Question, Scenario
from mcesid.specs.reward_tables import RewardTable
from mcesid.specs.rewards import NO_REWARD, RewardLike
from mcesid.specs.starts import UNKNOWN_START, StartLike, as_start
from mcesid.specs.terminal import TerminalLike
from mcesid.tabular import probabilities, storage
from mcesid.tabular.argument_types import MatrixLike
from mcesid.tabular.charts import DiscreteCharts
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.evaluation.diagnosis import REMEDIES, CountedLogs
from mcesid.tabular.evaluation.estimates import DiscreteEstimates
from mcesid.tabular.evaluation.evidence import warn_of_thin_evidence, warn_of_unlogged_pairs
from mcesid.tabular.evaluation.forecast import DiscreteForecast
from mcesid.tabular.evaluation.forward_pass import ForwardPass
from mcesid.tabular.evaluation.long_run import long_run_shares
from mcesid.tabular.exports import to_quantecon
from mcesid.tabular.filled_logs import filled, gap_log_probabilities
from mcesid.tabular.known import known_system
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.policy_tables import markov
from mcesid.tabular.rewards import tabulate_reward
from mcesid.tabular.simulation import simulate
from mcesid.tabular.summary import describe
from mcesid.tabular.transition_table import transition_table

_NAMED_ACTIONS = 12


class DiscreteModel(Model[DiscreteData, DiscreteForecast]):
    """A model of a system with finitely many states and actions.

    It comes from `mcesid.fit`, `MaxEntProblem.solve`, `from_matrix` or `mcesid.load`. A fitted
    one's file keeps the counts of its logs, so it still checks, plans and diagnoses once loaded. In
    the shapes of arrays, S is the number of states and A that of actions.
    """

    family = "discrete"
    _takes_counts = True
    _forecast_type = DiscreteForecast

    def __init__(
        self, data: DiscreteData, logs: Logs | None = None, saved: CountedLogs | None = None
    ) -> None:
        super().__init__(data, logs)
        self._saved = saved
        self._counted_logs: WeakKeyDictionary[Logs, CountedLogs] = WeakKeyDictionary()

    @classmethod
    def from_matrix(
        cls,
        matrix: MatrixLike,
        *,
        initial: StartLike | None = None,
        terminal: TerminalLike = (),
        state_space: SpaceLike | None = None,
        action_space: SpaceLike | None = None,
    ) -> "DiscreteModel":
        """A system whose transition probabilities are known.

        Args:
            matrix: The probability of each next state: an array `[S, A, S]`, a sparse
                `[S * A, S]`, or a frame whose rows and columns are labelled.
            initial: Where episodes begin. By default every state that is not terminal is as likely.
            terminal: The states that end an episode.
            state_space: The states' labels or a grid's shape. By default they count from 0.
            action_space: The same for the actions.
        """
        return cls(known_system(matrix, initial, terminal, state_space, action_space))

    def __repr__(self) -> str:
        data = self._data
        sizes = f"{len(data.states):,} states, {len(data.actions):,} actions"
        return f"<DiscreteModel: {sizes}, {data.report.method}>"

    @property
    def states(self) -> list[Label]:
        """The labels of the states, in the order that every array uses."""
        return self._data.states.labels()

    @property
    def actions(self) -> list[Label]:
        """The labels of the actions, in the order that every array uses."""
        return self._data.actions.labels()

    @property
    def initial(self) -> Floats:
        """The probability that an episode begins in each state."""
        return read_only(self._data.initial)

    @property
    def terminal(self) -> list[Label]:
        """The states in which an episode always ends."""
        return [self._data.states.label(index) for index in np.flatnonzero(self._data.terminal)]

    @property
    def logging_policy(self) -> Floats | None:
        """Current practice, as probabilities `[S, A]`, or None for a model made without logs.

        Where the logs come from several policies, it is their average in each state.
        """
        practice = self._data.practice
        return None if practice is None else read_only(practice)

    @property
    def logging_policies(self) -> dict[Label, Floats]:
        """The policy, given or estimated, of each name in the logs' `logged_by`."""
        policies = {} if self._data.logged is None else self._data.logged.policies
        return {name: read_only(policy) for name, policy in policies.items()}

    @property
    def theta(self) -> Floats:
        """The weights of the features. With automatic features their layout may change."""
        return read_only(self._data.theta)

    @property
    def horizon(self) -> int | None:
        """The steps that the model covers; None if it is stationary."""
        return self._data.dynamics.horizon

    @property
    def is_markov(self) -> bool:
        """Whether the next state depends on the past only through the present state."""
        return self._data.dynamics.is_markov

    @property
    def entropy(self) -> float | None:
        """A program's causal entropy under its target, in bits an episode."""
        return None if self._data.guarantee is None else self._data.guarantee.entropy

    @property
    def certificate(self) -> float | None:
        """Theorem 1's bound on the loss under the target, in bits an episode, where one holds."""
        return None if self._data.guarantee is None else self._data.guarantee.certificate

    def predict(
        self,
        observation: Label,
        action: Label = None,
        *,
        step: int | None = None,
        history: Sequence[tuple[Label, Label]] = (),
    ) -> Floats:
        """The probability of each next state, in the order of `states`.

        Args:
            observation: The present state. A list of states, or a frame with the logs' columns,
                gives a row of probabilities for each.
            action: The action taken there, or one for each state. A frame may hold it instead, and
                a model with one action needs none.
            step: For a model with a horizon, the number of steps so far. By default it is 0.
            history: For a model that is not Markov, the episode's earlier pairs of an observation
                and an action.
        """
        data = self._data
        states, actions = probabilities.asked_pairs(data, observation, action)
        rows = [
            probabilities.predict(data, state, taken, step, history)
            for state, taken in np.broadcast(states, actions)
        ]
        is_asked = np.zeros((len(data.states), len(data.actions)), dtype=bool)
        is_asked[states, actions] = True
        warn_of_unlogged_pairs(data, is_asked, "The prediction")
        return np.reshape(rows, (*np.broadcast(states, actions).shape, len(data.states)))

    def transition_matrix(self, *, sparse: bool = False, step: int = 0) -> Any:
        """The probability of each next state, as an array `[S, A, S]`.

        A terminal state leads to itself. Where actions end episodes, the probabilities are those
        of the steps that go on.

        Args:
            sparse: Whether to give a SciPy CSR array `[S * A, S]` instead.
            step: For a model with a horizon, the step whose matrix is wanted.
        """
        return probabilities.transition_matrix(self._data, sparse, step)

    def transition_table(self, logs: Logs | None = None) -> pd.DataFrame:
        """The probabilities of the next states from each logged pair of a state and an action.

        A row has the `state`, `action` and `next_state`, the `probability` as checked against the
        logs, the `lower` and `upper` ends of its 95% interval, and its `times_logged`. A next state
        that was never logged there is listed if its probability is at least 0.001. Where actions
        end episodes, the probabilities are those of the steps that go on.

        Args:
            logs: By default, those that the model was fitted to.
        """
        with working("transition_table"):
            counted = self._counted_if_stationary(self._logs_or_remembered(logs), "set beside logs")
            if counted is None:
                raise InputError("This table needs logs. Give some, or use transition_matrix.")
            return transition_table(counted.counts, make_team())

    def stationary(
        self,
        policy: PolicyLike | None = None,
        *,
        initial: StartLike | None = None,
        otherwise: PolicyLike | None = None,
    ) -> Floats:
        """The share of time spent in each state in the long run, in the order of `states`.

        It is exact for periodic chains too. Where the chain can settle in several places, it
        depends on the start. An episode that has ended stays where it ended.

        Args:
            policy: A policy that does not vary with time, in any form that `what_if` takes.
            initial: Where episodes begin; by default, as the logged ones did.
            otherwise: The policy for the states that `policy` leaves out.
        """
        data = self._data
        table = markov(data.policy_table(policy, otherwise, None))
        if len(table) > 1 or self.horizon is not None:
            raise InputError(
                "The long run needs a model and a policy that do not vary with time. Use what_if."
            )
        shares = long_run_shares(
            data, table[0], data.initial if initial is None else data.start(initial)
        )
        if initial is None and data.logged is not None and not data.logged.is_start_known:
            from_anywhere = long_run_shares(data, table[0], as_start(data, None))
            if not np.allclose(shares, from_anywhere, atol=ROUNDING):
                raise InputError(UNKNOWN_START)
        warn_of_thin_evidence(data, shares[:, None] * table[0], "The long run")
        return shares

    def _exported_rewards(self, reward: RewardLike | None, steps: int | None) -> list[RewardTable]:
        data = self._data
        if reward is not None:
            tables = tabulate_reward(data, reward, steps)
        elif data.learnt_reward is not None:
            tables = list(data.learnt_rewards(data.learnt_reward, steps))
        else:
            raise InputError(NO_REWARD)
        if data.logged is not None:
            can_be_chosen = np.outer(data.logged.visits.any(axis=1), data.is_logged_action)
            warn_of_unlogged_pairs(data, can_be_chosen, "A planner that uses this export")
        return tables

    def to_gymnasium(
        self,
        *,
        reward: RewardLike | None = None,
        horizon: int | None = None,
        initial: StartLike | None = None,
        minimise: bool | None = None,
    ) -> Any:
        """A Gymnasium environment that samples this model. It needs the `gymnasium` extra.

        It refuses an action that was never logged.

        Args:
            reward: In any form that `what_if` takes. By default it is learnt from the logs.
            horizon: The step at which episodes are truncated: by default as for `what_if`.
            initial: Where episodes begin; by default, as the logged ones did.
            minimise: As for `plan`. A cost is exported as a negative reward.
        """
        require("gymnasium", "gymnasium")
        from mcesid.tabular.environment import DiscreteEnvironment

        data = self._data
        if horizon is not None:
            horizon = whole_number(horizon, "horizon", 0, LONGEST_HORIZON)
        steps = data.steps(Scenario(horizon))
        reward = self._stated(reward)
        return DiscreteEnvironment.specified(
            data=data,
            sign=self._sign_of(minimise, reward),
            rewards=self._exported_rewards(reward, steps),
            horizon=steps,
            initial=data.start(initial),
        )

    def to_quantecon(
        self, *, reward: RewardLike | None = None, discount: float, minimise: bool | None = None
    ) -> Any:
        """This model as QuantEcon's `DiscreteDP`. It needs the `quantecon` extra.

        A terminal state leads to itself, and pays nothing after the arrival. An action that was
        never logged pays minus infinity.

        Args:
            reward: In any form that `what_if` takes. By default it is learnt from the logs.
            discount: The factor on each later step's reward, from 0 to 1.
            minimise: As for `plan`. A cost is exported as a negative reward.
        """
        discount = number_in(discount, "discount", 0, 1)
        reward = self._stated(reward)
        sign = self._sign_of(minimise, reward)
        (table,) = self._exported_rewards(reward, None)
        return to_quantecon(self._data, self.transition_matrix(sparse=True), table, sign, discount)

    def expected_features(
        self, policy: PolicyLike, *, initial: StartLike | None = None, threads: int | None = None
    ) -> Floats:
        """The expected total of each feature over an episode, for a model from a `MaxEntProblem`.

        Args:
            policy: The policy to run, in any form that `what_if` takes, or a `HistoryPolicy`.
            initial: Where episodes begin; by default, as in the problem.
            threads: How many to use; by default, one for each processor.
        """
        data = self._data
        if data.guarantee is None:
            raise InputError(
                "Expected features are totals over a horizon, which only models solved from a "
                "MaxEntProblem have. Use what_if with the feature as the reward."
            )
        steps = data.steps(Scenario())
        rollout = data.rollout(data.policy_table(policy, None, steps), data.start(initial), steps)
        return data.guarantee.expected(data.dynamics, rollout, make_team(threads))

    # The hooks of the base class.

    def _counted(self, logs: Logs | None) -> CountedLogs | None:
        """Counted once for as long as they exist. With no logs, those that a file kept."""
        if logs is None:
            return self._saved
        if logs not in self._counted_logs:
            data = self._data
            unseen = None
            transitions = data.aligned(transitions_of(logs, takes_visits=True))
            if transitions.elapsed is not None:
                support = data.dynamics.layout.support
                transitions, unseen = filled(
                    transitions, data, support, make_team(), lambda _: None
                )
            self._remember_counts(logs, TransitionCounts(data, transitions, unseen=unseen))
        return self._counted_logs[logs]

    def _remember_counts(self, logs: Logs, counts: TransitionCounts) -> None:
        self._counted_logs[logs] = CountedLogs(counts)

    def _counted_if_stationary(self, logs: Logs | None, purpose: str) -> CountedLogs | None:
        if logs is not None and self.horizon is not None:
            raise InputError(f"This model varies with time, so it cannot be {purpose}. Omit logs=.")
        return self._counted(logs)

    def _log_probabilities(self, logs: Logs, threads: int | None) -> tuple[Floats, Floats]:
        transitions = self._data.aligned(transitions_of(logs, takes_visits=True))
        if transitions.elapsed is not None:
            return gap_log_probabilities(self._data, transitions, make_team(threads))
        log_probabilities = probabilities.score(self._data, transitions, threads)
        return log_probabilities, transitions.count / transitions.transitions

    def _rollout(
        self, question: Question, episodes: int, on_progress: ProgressCallback
    ) -> Episodes:
        data = self._data
        scenario = question.scenario
        steps = data.steps(scenario)
        policy = data.policy_table(question.policies["policy"], question.otherwise, steps)
        rollout = data.rollout(policy, data.start(scenario.initial), steps)
        team = make_team(question.threads)
        transitions = simulate(data, rollout, episodes, question.seed, team, on_progress)
        warn_of_thin_evidence(data, transitions.visits() / episodes, "The simulation")
        return transitions.as_episodes()

    def _evaluate(
        self, question: Question, logs: Logs | None, on_progress: ProgressCallback
    ) -> DiscreteEstimates:
        counted = self._counted_if_stationary(logs, "checked against logs")
        return DiscreteEstimates(self._data, question, counted, on_progress)

    def _plan(
        self, question: PlanQuestion, logs: Logs | None, on_progress: ProgressCallback
    ) -> Plan:
        from mcesid.tabular.planning.making import make_plan

        counted = self._counted_if_stationary(logs, "judged on logs")
        return make_plan(self._data, question, counted, on_progress)

    def _diagnose(self, logs: Logs | None, steps: int | None, threads: int | None) -> Diagnosis:
        if self.horizon is not None:
            raise InputError("Only a stationary model can be diagnosed. Use one from mcesid.fit.")
        counted = self._counted(logs)
        team = make_team(threads)
        if counted is not None:
            counted.counts.require_seen_steps("A diagnosis")
        if counted is None or not counted.findings(team):
            raise InputError(
                "A diagnosis needs whole episodes, and at least a few dozen steps. Give logs from "
                "read_logs, with no counted transitions; a sample of large ones will do."
            )
        compare_steps = partial(counted.practice_beside_logs, team)
        return memory_diagnosis(counted.findings(team), REMEDIES, compare_steps)

    def _description(self) -> Section:
        return describe(self._data)

    def _charts(self) -> DiscreteCharts:
        return DiscreteCharts(
            self._data, lambda logs: self._counted(self._logs_or_remembered(logs))
        )

    @property
    def _has_choice(self) -> bool:
        return len(self._data.actions) > 1

    def _document(self) -> tuple[Document, list[str]]:
        counted = self._counted(self._logs)
        return storage.write_discrete(self._data, counted), storage.required_by(self._data, counted)

    @classmethod
    def _from_document(cls, document: Document) -> Self:
        data, saved = storage.read_discrete(document)
        return cls(data, saved=saved)

    def _exercise(self) -> None:
        data = self._data
        uniform = np.full((len(data.states), len(data.actions)), 1 / len(data.actions))
        rollout = data.rollout(data.policy_table(uniform, None, 1), data.initial, 1)
        ForwardPass(data, rollout, [], 1.0, make_team())
        with holding_warnings():
            step = self.simulate(
                uniform, horizon=1, episodes=1, initial=data.initial, progress=False
            )
        if step.n_transitions:
            self.log_loss(step)


def base_data(base: DiscreteModel | None) -> DiscreteData | None:
    if base is None:
        return None
    if not isinstance(base, DiscreteModel):
        raise InputError(
            f"base must be a DiscreteModel, not {type(base).__name__}. For a matrix, use "
            "DiscreteModel.from_matrix."
        )
    return base._data
