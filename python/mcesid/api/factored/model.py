"""The public factored model."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.api.discrete import DiscreteModel
from mcesid.api.logs import Logs, episodes_of
from mcesid.api.saved import SavedModel
from mcesid.base.checks import number_in, require_memory, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.base.extras import require
from mcesid.base.kernels import make_team
from mcesid.base.progress import blas_held_to, working
from mcesid.decisions.diagnosis import Diagnosis
from mcesid.decisions.simulated.diagnosis import REMEDIES, CodedLogs
from mcesid.decisions.simulated.forecast import Forecast
from mcesid.decisions.simulated.what_if import WhatIf
from mcesid.decisions.what_if import FORECAST_STEPS
from mcesid.factored.effects import effects_table
from mcesid.factored.enumeration import enumerated
from mcesid.factored.model_data import FactoredData, history_of
from mcesid.factored.policies import RowPolicy, as_policy
from mcesid.factored.prediction import batch_of, next_probabilities
from mcesid.factored.rewards import RowReward, as_payoff
from mcesid.factored.sampled_logs import sampled_logs
from mcesid.factored.scenario import Given, Initial, Scenario
from mcesid.factored.scoring import step_losses
from mcesid.factored.simulation import Cohort, spread_starts
from mcesid.factored.summary import summarise
from mcesid.optimise.report import Report
from mcesid.spaces.declared import require_room
from mcesid.spaces.labels import Label
from mcesid.specs.wording import described

if TYPE_CHECKING:
    import gymnasium

    from mcesid.base.arrays import Ints

_SIMULATION_STEPS = 50
_LONGEST_HORIZON, _MOST_EPISODES = 100_000, 100_000_000
_BYTES_A_CELL = 24  # of simulated logs, while they are gathered


class FactoredModel(SavedModel):
    """An immutable model of each column of a system, from `factored.fit` or `mcesid.load`.

    Its policies and rewards may be functions of a *row*, which maps each observation and covariate
    to an array with a value for each episode, in the logs' units. It also has "step", and names
    such as "status[-1]" for a step ago. A reward's row also has the action, "next_" before each
    observation's name, and the "outcome" of an episode that ends.
    """

    __slots__ = ()
    _data: FactoredData

    def __init__(self, data: FactoredData) -> None:
        self._data = data

    def __repr__(self) -> str:
        sizes = (
            f"{(count := len(self._data.schema.with_role(role)))} {role} column{'s' * (count != 1)}"
            for role in ("observation", "action", "covariate")
        )
        return f"<FactoredModel: {', '.join(sizes)}, history {self.history}>"

    @property
    def actions(self) -> list[Label]:
        """Their labels: tuples, if there are several action columns."""
        schema = self._data.schema
        require_room(schema.count(schema.with_role("action")), "action")
        return schema.actions.labels()

    @property
    def history(self) -> int:
        """How many earlier steps the observations and the endings were found to depend on."""
        return history_of(self._data.dynamics)

    @property
    def report(self) -> Report:
        """How the fit went. Its `blocks` count each column's parameters."""
        return self._data.report

    def summary(self) -> str:
        """The columns, the inputs of each, and how the fit went."""
        return summarise(self._data)

    def _coded(self, logs: Logs, threads: int | None) -> CodedLogs:
        """The logs, coded once for as long as they are used with this model."""
        episodes = episodes_of(logs)
        if logs._coded is None or logs._coded.data is not self._data:
            logs._coded = CodedLogs(self._data, episodes, make_team(threads))
        return logs._coded

    def log_loss(self, logs: Logs, *, threads: int | None = None) -> float:
        """Bits a transition, over all the observation columns and any chance of ending.

        Args:
            logs: Logs with the model's columns.
            threads: How many to use; by default, one for each processor.
        """
        panel = self._coded(logs, threads).panel
        nats = panel.logs.count @ step_losses(self._data, panel, make_team(threads))
        return float(nats) / panel.logs.transitions / math.log(2)

    def predict(
        self, row: Mapping[str, ArrayLike | None] | pd.DataFrame, *, threads: int | None = None
    ) -> dict[str, pd.DataFrame]:
        """For each observation column, a frame with the probability of each next level.

        Those are given that the episode goes on. If actions end episodes, "ending" has the chance
        of that. Other columns' next levels are summed out: exactly, up to 4,096 combinations.

        Args:
            row: The observations, the action and the covariates: a value each, or arrays or a
                frame for several rows. Add "status[-1]" and the like for earlier steps, or the row
                is taken for an episode's first. Add "next_status" to condition later columns on it.
            threads: How many to use; by default, one for each processor.
        """
        data, schema, team = self._data, self._data.schema, make_team(threads)
        batch, frames = batch_of(data, row), {}
        for variable in [*schema.with_role("observation"), schema.ending]:
            if variable is not None:
                own = schema.variables[variable]
                frame = own.frame(next_probabilities(data, batch, variable, team))
                frames[own.name] = (
                    frame.set_axis(row.index) if isinstance(row, pd.DataFrame) else frame
                )
        return frames

    def effects(self, *, threads: int | None = None) -> pd.DataFrame:
        """Which inputs matter to each column, the strongest first.

        `bits` is how much worse a logged step would be predicted if that input were drawn at
        random from the logs. Inputs that go together share no credit, so the bits need not add
        up. The rows of an action column describe the logging policy.

        Args:
            threads: How many to use; by default, one for each processor.
        """
        return effects_table(self._data, make_team(threads))

    def _scenario(
        self, horizon: int | None, default: int, initial: Initial | None, given: Given | None
    ) -> Scenario:
        steps = (
            default if horizon is None else whole_number(horizon, "horizon", 0, _LONGEST_HORIZON)
        )
        return Scenario.of(self._data, steps, initial, given)

    def what_if(
        self,
        policy: RowPolicy | None = None,
        *,
        otherwise: RowPolicy | None = None,
        horizon: int | None = None,
        reward: RowReward | None = None,
        discount: float = 1.0,
        initial: Initial | None = None,
        given: Given | None = None,
        baseline: RowPolicy | None = None,
        logs: Logs | None = None,
        episodes: int | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Forecast:
        """What will happen under a policy, found by simulating episodes from the logged starts.

        Args:
            policy: One action; a function of a row, which gives actions or their probabilities; a
                table keyed by some columns; or "logged" for current practice.
            otherwise: The policy for rows that a table lacks, or for which a function gives None.
            horizon: The number of steps; by default 120.
            reward: A function of a row, or a table keyed by some columns. By default it is learnt
                from the logs.
            discount: The factor on each later step's reward, from 0 to 1.
            initial: Values that replace those of some observations in every start.
            given: Values that replace those of some covariates in every start, or a value for
                each step. One that rises steadily in the logs, as age does, goes on rising.
            baseline: A policy to compare with, on the same random numbers.
            logs: Those that the model was fitted to. They correct the value for the fit's
                shrinkage, and give it an interval.
            episodes: How many to simulate. By default they run until the Monte Carlo error is a
                quarter of the standard error that the logs leave, or for about half a minute.
            seed: For the draws, which do not depend on the threads.
            threads: How many to use; by default, one for each processor.
            progress: Whether to show a progress line; by default, on a terminal.
        """
        data, policies = self._data, {"policy": policy}
        policies |= {} if baseline is None else {"baseline": baseline}
        question = WhatIf(
            self._scenario(horizon, FORECAST_STEPS, initial, given),
            [as_policy(data, own, otherwise, name) for name, own in policies.items()],
            as_payoff(data, reward),
            number_in(discount, "discount", 0, 1),
            whole_number(seed, "seed", 0),
            make_team(threads),
        )
        if episodes is not None:
            episodes = whole_number(episodes, "episodes", 100, _MOST_EPISODES)
        with working("what_if", progress) as on_progress:
            coded = None if logs is None else self._coded(logs, threads)
            forecast, check = question.answer(coded, episodes, on_progress)
        words = policies | {"otherwise": otherwise, "reward": reward, "given": given}
        forecast = forecast._with(
            check, {role: described(own) for role, own in words.items() if own is not None}
        )
        for message in forecast.warnings:
            warn(message)
        return forecast

    def simulate(
        self,
        policy: RowPolicy | None = None,
        *,
        otherwise: RowPolicy | None = None,
        horizon: int | None = None,
        episodes: int = 100,
        initial: Initial | None = None,
        given: Given | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Logs:
        """Sampled episodes, with their covariates and any learnt reward.

        Args:
            policy: In any form that `what_if` takes.
            otherwise: The policy for the rows that `policy` leaves out.
            horizon: The number of steps; by default 50.
            episodes: How many to sample.
            initial: As for `what_if`.
            given: As for `what_if`.
            seed: For the draws, which do not depend on the threads.
            threads: How many to use; by default, one for each processor.
            progress: Whether to show a progress line; by default, on a terminal.
        """
        data, count = self._data, whole_number(episodes, "episodes")
        scenario = self._scenario(horizon, _SIMULATION_STEPS, initial, given)
        require_memory(
            _BYTES_A_CELL * count * (scenario.steps + 1) * (len(data.schema.variables) + 2),
            f"Simulating {count:,} episodes of {scenario.steps:,} steps",
            "Ask for fewer.",
        )
        rule = as_policy(data, policy, otherwise, "policy")
        rng = np.random.default_rng(whole_number(seed, "seed", 0))
        starts = rng.permutation(spread_starts(scenario.starts.weights, count, rng))
        for message in scenario.doubts():
            warn(message)
        with working("simulate", progress) as on_progress:
            return Logs(
                sampled_logs(
                    Cohort.at(scenario, starts, rng, make_team(threads)), rule, on_progress
                )
            )

    def diagnose(self, logs: Logs, *, threads: int | None = None) -> Diagnosis:
        """Tests whether the model's inputs are enough to predict the logs, as forecasts assume.

        Args:
            logs: Whole episodes, such as those that the model was fitted to.
            threads: How many to use; by default, one for each processor.
        """
        coded = self._coded(logs, threads)
        with blas_held_to():
            if not coded.findings:
                raise InputError(
                    "A diagnosis needs whole episodes, at least a few dozen steps, and a column "
                    "that changes. Give logs from read_logs, with no count column."
                )
        return Diagnosis(coded.findings, coded.practice_beside_logs, REMEDIES)

    def to_discrete(
        self,
        given: Given | None = None,
        *,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> DiscreteModel:
        """The same system on its grid of states, where that is small and there is no history.

        The result forecasts exactly, plans, and can be the `base` of `mcesid.fit`.

        Args:
            given: One value for each covariate that the model reads.
            threads: How many to use; by default, one for each processor.
            progress: Whether to show a progress line; by default, on a terminal.
        """
        scenario = self._scenario(1, 1, None, given)
        with working("to_discrete", progress) as on_progress:
            return DiscreteModel(enumerated(scenario, make_team(threads), on_progress))

    def to_gymnasium(
        self,
        *,
        reward: RowReward | None = None,
        horizon: int | None = None,
        initial: Initial | None = None,
        given: Given | None = None,
    ) -> "gymnasium.Env[Ints, int]":
        """An environment that samples this model. An action is a position in `actions`.

        An observation has a position for each observation column and then each covariate.
        `environment.unwrapped.levels` lists what those stand for.

        Args:
            reward: In any form that `what_if` takes. By default it is learnt from the logs.
            horizon: The step at which episodes are truncated; by default 120.
            initial: As for `what_if`.
            given: As for `what_if`.
        """
        require("gymnasium", "gymnasium")
        from mcesid.decisions.simulated.environment import Environment

        scenario = self._scenario(horizon, FORECAST_STEPS, initial, given)
        if (payoff := as_payoff(self._data, reward)) is None:
            raise InputError("There is no reward. Pass reward=, or fit to logs that have a reward.")
        for message in scenario.doubts():
            warn(message)
        return Environment.specified(scenario=scenario, payoff=payoff)
