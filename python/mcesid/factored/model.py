"""The public factored model, and its fit."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats, Ints
from mcesid.base.checks import is_auto, require_memory
from mcesid.base.errors import InputError, warn
from mcesid.base.extras import require
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback, working
from mcesid.base.wording import counted
from mcesid.evaluation.diagnosis import Diagnosis, memory_diagnosis
from mcesid.evaluation.model import Model
from mcesid.evaluation.plan import Plan
from mcesid.factored.charts import FactoredCharts
from mcesid.factored.columns import FactoredColumns
from mcesid.factored.effects import effects_table
from mcesid.factored.enumeration import enumerated
from mcesid.factored.evaluation.diagnosis import REMEDIES, CodedLogs
from mcesid.factored.evaluation.estimates import FactoredEstimates
from mcesid.factored.evaluation.evidence import (
    beyond_the_logs,
    evidence_table,
    few_transitions,
    thin_evidence,
)
from mcesid.factored.evaluation.forecast import FactoredForecast
from mcesid.factored.evaluation.simulator import reward_of
from mcesid.factored.factor_specs import Interactions, Monotone, Parents, factor_specs
from mcesid.factored.fitting import fit_factors
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData, history_of
from mcesid.factored.odds_ratios import odds_ratios
from mcesid.factored.population import Population
from mcesid.factored.prediction import batch_of, next_probabilities
from mcesid.factored.schema_building import schema_of
from mcesid.factored.scoring import step_losses
from mcesid.factored.simulation import Cohort, sampled_logs, spread_starts
from mcesid.factored.start_law import StartLaw, fit_start_law
from mcesid.factored.storage import read_factored, write_factored
from mcesid.factored.summary import facts_of
from mcesid.formats.common import Document
from mcesid.logs.episodes import Episodes
from mcesid.logs.logs import Logs, completed_episodes, episodes_of
from mcesid.reports.sections import Section
from mcesid.spaces.declared import require_room
from mcesid.spaces.labels import Label
from mcesid.specs.policies import Policy
from mcesid.specs.question import PlanQuestion, Question, Scenario
from mcesid.specs.rewards import NO_REWARD, RewardLike
from mcesid.specs.starts import StartLike
from mcesid.specs.tables import LOGGED
from mcesid.tabular.model import DiscreteModel

if TYPE_CHECKING:
    import gymnasium

_BYTES_A_CELL = 24  # of simulated logs, while they are gathered

Given = Mapping[str, ArrayLike | None]


class FactoredModel(Model[FactoredData, FactoredForecast]):
    """A model of each column of a system, from `mcesid.fit`, `factored.fit` or `mcesid.load`."""

    family = "factored"
    _forecast_type = FactoredForecast

    def __init__(self, data: FactoredData, logs: Logs | None = None) -> None:
        super().__init__(data, logs)
        self._coded_logs: WeakKeyDictionary[Logs, CodedLogs] = WeakKeyDictionary()
        self._start_law: StartLaw | None = None  # fitted when the model is first saved

    def __repr__(self) -> str:
        sizes = [
            counted(len(self._data.schema.with_role(role)), f"{role} column")
            for role in ("observation", "action", "covariate")
        ]
        return f"<FactoredModel: {', '.join(sizes)}, history {self.history}>"

    @property
    def actions(self) -> list[Label]:
        """Their labels: tuples, if there are several action columns."""
        schema = self._data.schema
        require_room(schema.action_count, "action")
        return schema.actions.labels()

    @property
    def history(self) -> int:
        """How many earlier steps the observations and the endings were found to depend on."""
        return history_of(self._data.dynamics)

    def predict(
        self, row: Mapping[str, ArrayLike | None] | pd.DataFrame, *, threads: int | None = None
    ) -> dict[str, pd.DataFrame]:
        """For each observation column, a frame with the probability of each next level.

        Those are given that the episode goes on. If actions end episodes, "ending" has the
        probability of that. Other columns' next levels are summed out, which is exact for up to
        4,096 combinations.

        Args:
            row: The observations, the action and the covariates: a value each, or arrays or a
                frame for several rows. Add "status[-1]" and the like for earlier steps, or the row
                is taken for an episode's first. Add "next_status" to condition later columns on it.
            threads: How many to use; by default, one for each processor.
        """
        data, schema, team = self._data, self._data.schema, make_team(threads)
        batch = batch_of(data, row)
        variables = schema.with_role("observation")
        if schema.action_ending is not None:
            variables.append(schema.action_ending)
        if all(Input(variable) in batch.codes for variable in schema.with_role("action")):
            evidence = evidence_table(
                data, [(batch, np.zeros(len(batch), dtype=bool))], len(batch), team
            )
            for message in thin_evidence(data, evidence, "The prediction"):
                warn(message)
        frames = {}
        for variable in variables:
            column = schema.variables[variable]
            frame = column.frame(next_probabilities(data, batch, variable, team))
            frames[column.name] = (
                frame.set_axis(row.index) if isinstance(row, pd.DataFrame) else frame
            )
        return frames

    def effects(
        self, *, intervals: bool = False, logs: Logs | None = None, threads: int | None = None
    ) -> pd.DataFrame:
        """Which inputs matter to each column, the strongest first.

        `bits` is how much worse a logged step would be predicted if that input were drawn at
        random from the logs. Inputs that go together share no credit, so the bits need not add
        up. The rows of an action column describe the logging policy.

        Args:
            intervals: Whether to add each input's `odds_ratio`, with the `lower` and `upper` ends
                of its 95% interval. It is of the `odds_of` some levels of the column, `comparing`
                two levels or the outer quartiles of the input. Several labels take several rows.
            logs: For those intervals; by default, the logs that the model was fitted to.
            threads: How many to use; by default, one for each processor.
        """
        table = effects_table(self._data, make_team(threads))
        if not intervals:
            return table
        coded = self._coded_if_any(self._logs_or_remembered(logs))
        if coded is None:
            raise InputError("A factored model's file holds no logs. Give logs= for the intervals.")
        with working("effects"):
            ratios = odds_ratios(self._data, coded.panel, make_team(threads))
        return table.merge(ratios, how="left", on=["column", "input"])

    def to_discrete(
        self,
        given: Given | None = None,
        *,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> DiscreteModel:
        """The same system on its grid of states, where that is small and there is no history.

        The result forecasts exactly, and can be the `base` of `mcesid.fit`.

        Args:
            given: One value for each covariate that the model reads, at which it is held.
            threads: How many to use; by default, one for each processor.
            progress: Whether to show a progress line; by default, on a terminal.
        """
        population = Population.of(self._data, Scenario(horizon=1, given=given))
        with working("to_discrete", progress) as on_progress:
            return DiscreteModel(enumerated(population, make_team(threads), on_progress))

    def to_gymnasium(
        self,
        *,
        reward: RewardLike | None = None,
        horizon: int | None = None,
        initial: StartLike | None = None,
        given: Given | None = None,
        minimise: bool | None = None,
    ) -> "gymnasium.Env[Ints, int]":
        """An environment that samples this model. An action is a position in `actions`.

        An observation has a position for each observation column and then each covariate.
        `environment.unwrapped.levels` lists what those stand for.

        Args:
            reward: In any form that `what_if` takes. By default it is learnt from the logs.
            horizon: The step at which episodes are truncated; by default as for `what_if`.
            initial: As for `what_if`.
            given: As for `what_if`.
            minimise: As for `plan`. A cost is exported as a negative reward.
        """
        require("gymnasium", "gymnasium")
        from mcesid.factored.environment import FactoredEnvironment

        population = Population.of(self._data, Scenario(horizon, initial=initial, given=given))
        reward = self._stated(reward)
        sign = self._sign_of(minimise, reward)
        step_reward = reward_of(self._data.schema, reward, population.steps)
        if step_reward is None:
            raise InputError(NO_REWARD)
        for message in (*population.check(), *few_transitions(self._data)):
            warn(message)
        return FactoredEnvironment.specified(population=population, reward=step_reward, sign=sign)

    # The hooks of the base class.

    def _coded(self, logs: Logs) -> CodedLogs:
        """Coded once for as long as they exist."""
        episodes = completed_episodes(logs)
        if logs not in self._coded_logs:
            self._coded_logs[logs] = CodedLogs(self._data, episodes.with_paid_last_rows())
        return self._coded_logs[logs]

    def _coded_if_any(self, logs: Logs | None) -> CodedLogs | None:
        return None if logs is None else self._coded(logs)

    def _log_probabilities(self, logs: Logs, threads: int | None) -> tuple[Floats, Floats]:
        panel = self._coded(logs).panel
        losses = step_losses(self._data, panel, make_team(threads))
        return -losses, panel.logs.count / panel.logs.transitions

    def _rollout(
        self, question: Question, episodes: int, on_progress: ProgressCallback
    ) -> Episodes:
        schema = self._data.schema
        population = Population.of(self._data, question.scenario)
        steps = population.steps
        require_memory(
            _BYTES_A_CELL * episodes * (steps + 1) * (len(schema.variables) + 2),
            f"Simulating {episodes:,} episodes of {steps:,} steps",
            "Ask for fewer.",
        )
        stated = question.policies["policy"]
        policy = Policy.of(FactoredColumns.of(schema), stated, question.otherwise, steps=steps)
        rng = np.random.default_rng(question.seed)
        starts = rng.permutation(spread_starts(population.starts.weights, episodes, rng))
        messages = population.check()
        cohort = Cohort.at(population, starts, rng, make_team(question.threads))
        steps_taken = []
        for step in cohort.run(policy):
            on_progress("simulating")
            steps_taken.append(step)
        evidence = evidence_table(self._data, steps_taken, episodes, cohort.team)
        batches = [batch for batch, _ in steps_taken]
        messages += thin_evidence(self._data, evidence, "The simulation")
        for message in (*messages, *beyond_the_logs(self._data, batches, "The simulation")):
            warn(message)
        return sampled_logs(cohort, batches)

    def _evaluate(
        self, question: Question, logs: Logs | None, on_progress: ProgressCallback
    ) -> FactoredEstimates:
        return FactoredEstimates(self._data, question, self._coded_if_any(logs), on_progress)

    def _plan(
        self, question: PlanQuestion, logs: Logs | None, on_progress: ProgressCallback
    ) -> Plan:
        from mcesid.factored.planning.making import make_plan

        return make_plan(self._data, question, self._coded_if_any(logs), on_progress)

    def _diagnose(self, logs: Logs | None, steps: int | None, threads: int | None) -> Diagnosis:
        if logs is None:
            raise InputError("A factored model's file holds no logs. Give some to diagnose it on.")
        coded, team = self._coded(logs), make_team(threads)
        if not coded.findings(team):
            raise InputError(
                "A diagnosis needs whole episodes, at least a few dozen steps, and a column "
                "that changes. Give logs from read_logs, with no counted transitions."
            )
        compare_steps = partial(coded.practice_beside_logs, team)
        return memory_diagnosis(coded.findings(team), REMEDIES, compare_steps)

    def _description(self) -> Section:
        return Section(
            facts=facts_of(self._data),
            fields=lambda: {"history": self.history, "effects": self.effects()},
        )

    def _charts(self) -> FactoredCharts:
        return FactoredCharts(
            self._data, lambda logs: self._coded_if_any(self._logs_or_remembered(logs))
        )

    @property
    def _has_choice(self) -> bool:
        return self._data.schema.action_count > 1

    def _document(self) -> tuple[Document, list[str]]:
        if self._start_law is None:
            self._start_law = fit_start_law(self._data.schema, self._data.starts, make_team())
        return write_factored(self._data, self._start_law), []

    @classmethod
    def _from_document(cls, document: Document) -> Self:
        data, start_law = read_factored(document)
        model = cls(data)
        model._start_law = start_law
        return model

    @classmethod
    def _fitted_to(cls, logs: Logs, threads: int | None) -> "FactoredModel":
        return fit(logs, threads=threads, progress=False)

    def _exercise(self) -> None:
        population = Population.of(self._data, Scenario(horizon=2))
        cohort = Cohort.at(
            population, np.zeros(1, np.int64), np.random.default_rng(0), make_team(1)
        )
        practice = Policy.of(FactoredColumns.of(self._data.schema), LOGGED)
        sampled_logs(cohort, [batch for batch, _ in cohort.run(practice)])


def fit(
    logs: Logs,
    history: int | str = "auto",
    interactions: Interactions = "auto",
    parents: Parents | None = None,
    monotone: Monotone | None = None,
    *,
    threads: int | None = None,
    progress: bool | None = None,
) -> FactoredModel:
    """A maximum-entropy conditional for each column, with its inputs chosen from the logs.

    The endings, the logging policy and the logs' reward are fitted in the same way. The report's
    `blocks` count each column's parameters.

    Args:
        logs: Logs with any number of observation, action and covariate columns.
        history: How many earlier steps a column may read beside the present one. With "auto",
            each looks as far back as helps, up to 12 steps.
        interactions: "auto" to search for inputs that act together; the most such groups that a
            column may have, so 0 for none; or a list of the pairs and triples of columns to use.
        parents: The only columns that a column may read, as in `{"status": ["status", "age"]}`.
            Its own value and the action are read only if they are listed.
        monotone: Directions, as in `{("status", "age"): +1}`: with the other inputs fixed, a
            greater age never makes a lower next status likelier.
        threads: How many to use; by default, one for each processor.
        progress: Whether to show a progress line; by default, on a terminal.
    """
    team = make_team(threads)
    episodes_of(logs).require_transitions()
    with working("fit", progress) as on_progress:
        episodes = completed_episodes(logs).with_paid_last_rows()
        schema = schema_of(episodes, has_running_inputs=is_auto(history))
        specs = factor_specs(schema, history, interactions, parents, monotone)
        return FactoredModel(fit_factors(schema, episodes, specs, team, on_progress), logs)
