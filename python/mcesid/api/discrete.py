"""The public discrete model."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mcesid.api.logs import Logs, episodes_of, transitions_of
from mcesid.api.saved import SavedModel
from mcesid.api.types import MatrixLike, SpaceLike, TerminalLike
from mcesid.base.arrays import Floats, read_only
from mcesid.base.checks import number_in, require_memory, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.base.executor import Client
from mcesid.base.kernels import make_team
from mcesid.base.progress import working
from mcesid.decisions import exports
from mcesid.decisions.diagnosis import Diagnosis, practice_beside_logs
from mcesid.decisions.experience import Experience
from mcesid.decisions.forecast import Forecast
from mcesid.decisions.long_run import long_run_shares
from mcesid.decisions.memory_tests import findings_for
from mcesid.decisions.plan import Plan, is_planned_on
from mcesid.decisions.planner import Planner
from mcesid.decisions.what_if import FORECAST_STEPS, WhatIf, as_course
from mcesid.optimise.report import Report
from mcesid.spaces.labels import Label
from mcesid.specs.allowed import AllowedLike, as_allowed
from mcesid.specs.policies import PolicyLike
from mcesid.specs.reward_tables import Reward, RewardLike
from mcesid.specs.starts import StartLike, as_start
from mcesid.specs.wording import described
from mcesid.tabular import probabilities
from mcesid.tabular.fitting.refitting import settings_of
from mcesid.tabular.known import known_system
from mcesid.tabular.model_data import ModelData
from mcesid.tabular.policy_tables import markov
from mcesid.tabular.simulation import simulate
from mcesid.tabular.summary import summarise

_SIMULATION_STEPS = 50
_MOST_REPLICATES = 100_000
# Steps times pairs. Judging a larger plan takes minutes, so it waits until its value is asked for.
_JUDGED_AT_ONCE = 50_000_000
_OWN_LOGS = (
    "This policy was planned on these logs, so they flatter it and its interval does not hold. Use "
    "plan.value and plan.lower_bound, which come from held-out episodes, or give other logs."
)


class DiscreteModel(SavedModel):
    """An immutable model of a system with finitely many states and actions.

    It comes from `mcesid.fit`, `MaxEntProblem.solve`, `from_matrix` or `mcesid.load`. In the
    shapes of arrays, S is the number of states and A that of actions.
    """

    __slots__ = ()
    _data: ModelData

    def __init__(self, data: ModelData) -> None:
        self._data = data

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
        logged = self._data.logged
        return None if logged is None else read_only(logged.policy)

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
    def report(self) -> Report:
        """How the fit went: whether it converged, what it chose, and how long it took."""
        return self._data.report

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

    def summary(self) -> str:
        """The model and its fit, in a few lines of text."""
        return summarise(self._data)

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
            observation: The present state.
            action: The action taken there. A model with one action needs none.
            step: For a model with a horizon, the number of steps so far. By default it is 0.
            history: For a model that is not Markov, the episode's earlier pairs of an observation
                and an action.
        """
        return probabilities.predict(self._data, observation, action, step, history)

    def transition_matrix(self, *, sparse: bool = False, step: int = 0) -> Any:
        """The probability of each next state, as an array `[S, A, S]`.

        A terminal state leads to itself. Where actions end episodes, the probabilities are those
        of the steps that go on.

        Args:
            sparse: Whether to give a SciPy CSR array `[S * A, S]` instead.
            step: For a model with a horizon, the step whose matrix is wanted.
        """
        return probabilities.transition_matrix(self._data, sparse, step)

    def log_loss(self, logs: Logs, *, threads: int | None = None) -> float:
        """How badly the model predicts some logs, in bits a transition. Lower is better.

        It is the mean of minus the base-2 logarithm of the probability that the model gave to what
        happened. Where actions end episodes, that includes whether each step ended one.

        Args:
            logs: The logs to predict. Use some that the model was not fitted to.
            threads: How many to use; by default, one for each processor.
        """
        record = self._data.aligned(transitions_of(logs))
        nats = record.count @ probabilities.score(self._data, record, threads)
        return abs(float(nats)) / record.transitions / math.log(2)

    def simulate(
        self,
        policy: PolicyLike | None = None,
        *,
        otherwise: PolicyLike | None = None,
        horizon: int | None = None,
        episodes: int = 100,
        initial: StartLike | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Logs:
        """Episodes drawn at random from the model.

        Args:
            policy: The policy to run, in any form that `what_if` takes, or a `HistoryPolicy`.
            otherwise: The policy for the states that `policy` leaves out.
            horizon: The most steps that an episode has. By default it is the model's own, or 50.
            episodes: How many to draw.
            initial: Where episodes begin; by default, as the logged ones did.
            seed: For the draws.
            threads: How many to use; by default, one for each processor.
            progress: Whether to show a progress line; by default, on a terminal.
        """
        data = self._data
        rollout = data.rollout(policy, horizon, initial, _SIMULATION_STEPS, otherwise)
        episodes, seed = whole_number(episodes, "episodes"), whole_number(seed, "seed", 0)
        data.warn_of_unknown_start(initial)
        with working("simulate", progress) as on_progress:
            return Logs(
                simulate(
                    data, rollout, episodes, seed, make_team(threads), on_progress
                ).as_episodes()
            )

    def what_if(
        self,
        policy: PolicyLike | None = None,
        *,
        otherwise: PolicyLike | None = None,
        horizon: int | None = None,
        reward: RewardLike | None = None,
        discount: float = 1.0,
        initial: StartLike | None = None,
        baseline: PolicyLike | None = None,
        logs: Logs | None = None,
        bootstrap: int = 0,
        seed: int = 0,
        client: "Client | None" = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Forecast:
        """What will happen under a policy. The value is computed, not simulated.

        Args:
            policy: One action; an action for each state, as a list, mapping, Series, table or
                function; probabilities `[S, A]` or `[steps, S, A]`; or "logged" for current
                practice. A model with one action needs none.
            otherwise: The policy for states that a mapping, table or function leaves out, such as
                "logged".
            horizon: The number of steps. By default it is the model's own, or 120.
            reward: An array `[S]`, `[S, A]` or `[S, A, S]`, a mapping, a table, or a function of
                the state, the action and the next state. By default it is learnt from the logs.
            discount: The factor on each later step's reward, from 0 to 1.
            initial: A state, or probabilities of states. By default episodes begin as logged.
            baseline: A policy to compare with, such as "logged".
            logs: Logs to check the value against, which also gives it an interval.
            bootstrap: A number of refits to resampled episodes. The wider interval is given.
            seed: For the bootstrap's draws.
            client: A Dask client or a `concurrent.futures` executor to run the refits on.
            threads: How many to use; by default, one for each processor.
            progress: Whether to show a progress line; by default, on a terminal.
        """
        data, seed = self._data, whole_number(seed, "seed", 0)
        if whole_number(bootstrap, "bootstrap", 0, _MOST_REPLICATES):
            if logs is None:
                raise InputError(
                    "An interval needs the logs that the model was fitted to. Give them as logs= "
                    "(--logs)."
                )
            settings_of(data)
        steps, policies = data.steps(horizon, FORECAST_STEPS), {"policy": policy}
        policies |= {} if baseline is None else {"baseline": baseline}
        question = WhatIf(
            [as_course(data, own, otherwise, steps, name) for name, own in policies.items()],
            None if reward is None else data.reward(reward),
            steps,
            number_in(discount, "discount", 0, 1),
            None if initial is None else as_start(data, initial),
            threads,
        )
        with working("what_if", progress) as on_progress:
            forecast, check = question.of_model(data, on_progress), None
            experience = self._experience(logs, "checked against them")
            if experience is not None and (
                forecast._has_value or bootstrap or experience.record.reward is not None
            ):
                check = question.checked(experience, on_progress)
                if bootstrap:
                    check = question.widened(
                        check, experience, bootstrap, seed, client, on_progress
                    )
                if any(is_planned_on(own, experience) for own in policies.values()):
                    check.warnings.insert(0, _OWN_LOGS)
        words = policies | {"otherwise": otherwise, "reward": reward}
        forecast = forecast._with(
            check, {role: described(own) for role, own in words.items() if own is not None}
        )
        data.warn_of_unknown_start(initial)
        for message in forecast.warnings:
            warn(message)
        return forecast

    def _experience(self, logs: Logs | None, purpose: str) -> Experience | None:
        """The logs, counted once for as long as they are used with this model."""
        if logs is None:
            return None
        record = transitions_of(logs)
        if self.horizon is not None:
            warn(f"This model varies with time, so the logs are not used, and it is not {purpose}.")
            return None
        known = logs._counted
        if known is None or known.data is not self._data:
            known = logs._counted = Experience(self._data, self._data.aligned(record))
        return known

    def diagnose(self, logs: Logs, *, threads: int | None = None) -> Diagnosis:
        """Tests whether the state is enough to predict the logs, as every forecast assumes.

        Args:
            logs: Whole episodes, such as those that the model was fitted to.
            threads: How many to use; by default, one for each processor.
        """
        if self.horizon is not None:
            raise InputError("Only a stationary model can be diagnosed. Use one from mcesid.fit.")
        episodes_of(logs)
        experience, team = self._experience(logs, "diagnosed"), make_team(threads)
        if experience is None or not (findings := findings_for(experience, team)):
            raise InputError(
                "A diagnosis needs whole episodes, and at least a few dozen steps. Give logs from "
                "read_logs, with no count column; a sample of large ones will do."
            )
        return Diagnosis(findings, partial(practice_beside_logs, experience, team))

    def plan(
        self,
        logs: Logs | None = None,
        reward: RewardLike | None = None,
        horizon: int | None = None,
        discount: float = 1.0,
        minimise: bool = False,
        allowed: AllowedLike | None = None,
        caution: float = 1.0,
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Plan:
        """A better policy, which keeps to what the logs support, judged on held-out episodes.

        Args:
            logs: Those that the model was fitted to. A known or a program's model needs none.
            reward: In any form that `what_if` takes. By default it is learnt from the logs.
            horizon: The number of steps. By default it is the model's own, or 120.
            discount: The factor on each later step's reward, from 0 to 1.
            minimise: Whether the reward is a cost.
            allowed: The actions that may be taken: a mask `[S, A]`, a function of the state and
                the action, a table of pairs, or a mapping from state to actions.
            caution: How far to distrust thinly logged steps. 0 is plain dynamic programming.
            seed: For dividing the episodes in two.
            threads: How many to use; by default, one for each processor.
            progress: Whether to show a progress line; by default, on a terminal.
        """
        data, caution = self._data, number_in(caution, "caution", 0)
        if logs is None and caution > 0 and data.settings is not None:
            raise InputError(
                "A plan needs the logs that the model was fitted to, to know what to trust. Give "
                "them (--logs), or say caution=0 to trust the model everywhere."
            )
        steps = whole_number(data.steps(horizon, FORECAST_STEPS), "horizon")
        require_memory(
            8 * steps * len(data.states), f"A plan of {steps:,} steps", "Shorten the horizon."
        )
        mask = as_allowed(allowed, data)
        is_logged = (
            np.ones(len(data.actions), dtype=bool)
            if data.logged is None
            else data.logged.visits.any(axis=0)
        )
        if (is_stuck := ~(mask & is_logged).any(axis=1) & ~data.terminal).any():
            raise InputError(
                f"allowed leaves state {data.states.text(int(is_stuck.argmax()))} no action that "
                "was ever logged. Allow one there."
            )
        planner = Planner(
            None if reward is None else data.reward(reward),
            steps,
            number_in(discount, "discount", 0, 1),
            -1 if minimise else 1,
            mask,
            caution,
            threads,
        )
        with working("plan", progress) as on_progress:
            experience = self._experience(logs, "judged on them")
            plan = Plan(
                data, experience, planner, whole_number(seed, "seed", 0), on_progress, reward
            )
        data.warn_of_unknown_start(None)
        if steps * mask.size <= _JUDGED_AT_ONCE:
            plan._judge()
        return plan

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
        chosen = markov(data.policy(policy, None, otherwise))
        if len(chosen) > 1 or self.horizon is not None:
            raise InputError(
                "The long run needs a model and a policy that do not vary with time. Use what_if."
            )
        return long_run_shares(
            data, chosen[0], data.initial if initial is None else as_start(data, initial)
        )

    def _exported_reward(self, reward: RewardLike | None) -> Reward:
        data = self._data
        if (found := data.reward(reward)) is None:
            raise InputError(
                "There is no reward. Pass reward=, or fit to logs that have a reward column."
            )
        if data.logged is not None and len(
            unlogged := np.flatnonzero(~data.logged.visits.any(axis=0))
        ):
            warn(
                f"The actions {', '.join(map(data.actions.text, unlogged[:12]))} were never "
                "logged, so their effects are made up, and a planner may choose them. Use "
                "model.plan, or read the logs with categorical= to leave them out."
            )
        return found

    def to_gymnasium(
        self,
        *,
        reward: RewardLike | None = None,
        horizon: int | None = None,
        initial: StartLike | None = None,
    ) -> Any:
        """A Gymnasium environment that samples this model. It needs the `gymnasium` extra.

        Args:
            reward: In any form that `what_if` takes. By default it is learnt from the logs.
            horizon: The step at which episodes are truncated: by default the model's own, or 120.
            initial: Where episodes begin; by default, as the logged ones did.
        """
        data = self._data
        rollout = data.rollout(
            np.full((len(data.states), len(data.actions)), 1 / len(data.actions)),
            horizon,
            initial,
            FORECAST_STEPS,
        )
        data.warn_of_unknown_start(initial)
        return exports.to_gymnasium(
            data, self._exported_reward(reward), rollout.steps, rollout.initial
        )

    def to_quantecon(self, *, reward: RewardLike | None = None, discount: float) -> Any:
        """This model as QuantEcon's `DiscreteDP`. It needs the `quantecon` extra.

        A terminal state leads to itself, and pays nothing after the arrival.

        Args:
            reward: In any form that `what_if` takes. By default it is learnt from the logs.
            discount: The factor on each later step's reward, from 0 to 1.
        """
        discount = number_in(discount, "discount", 0, 1)
        return exports.to_quantecon(
            self._data, self.transition_matrix(sparse=True), self._exported_reward(reward), discount
        )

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
        return data.guarantee.expected(
            data.dynamics, data.rollout(policy, None, initial, 0), make_team(threads)
        )


def data_of(model: DiscreteModel, name: str) -> ModelData:
    if not isinstance(model, DiscreteModel):
        raise InputError(
            f"{name} must be a DiscreteModel, not {type(model).__name__}. For a matrix, use "
            "DiscreteModel.from_matrix."
        )
    return model._data


def base_data(base: DiscreteModel | None) -> ModelData | None:
    return None if base is None else data_of(base, "base")
