"""The base class of every model. Each question is written once here, over a family's hooks."""

import inspect
import math
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats
from mcesid.base.checks import LONGEST_HORIZON, MOST_THREADS, number_in, whole_number
from mcesid.base.errors import InputError
from mcesid.base.executor import Client
from mcesid.base.files import PathLike
from mcesid.base.progress import ProgressCallback, working
from mcesid.base.wording import flag_of
from mcesid.evaluation.charts import ModelCharts
from mcesid.evaluation.comparison import Comparison
from mcesid.evaluation.diagnosis import Diagnosis
from mcesid.evaluation.estimates import Estimates
from mcesid.evaluation.forecast import Forecast
from mcesid.evaluation.plan import Plan
from mcesid.formats import documents, version1
from mcesid.formats.common import Document
from mcesid.logs.episodes import Episodes
from mcesid.logs.logs import Logs, complete_cases, episodes_of
from mcesid.logs.reading import read_like
from mcesid.optimise.report import Report
from mcesid.reports.sections import Presentable, Section
from mcesid.specs.allowed import AllowedLike
from mcesid.specs.budget import BudgetLike
from mcesid.specs.policies import PolicyLike
from mcesid.specs.question import SIMULATION_STEPS, PlanQuestion, Question, Scenario
from mcesid.specs.rewards import RewardLike, sign_of
from mcesid.specs.starts import StartLike
from mcesid.specs.tables import as_table_file, table_encoding
from mcesid.specs.terminal import TerminalLike

_NO_RESPONSE = "Only a Gaussian model with inputs has a response. Fit one with --gaussian --action."
_MOST_REPLICATES = 100_000
_MOST_CAUTION = 1e6
_MODEL_TYPES = {
    "discrete": "tabular.model:DiscreteModel",
    "factored": "factored.model:FactoredModel",
    "gaussian": "gaussian.model:GaussianModel",
}
# The keywords that only some families take.
_FAMILIES_OF_KEYWORD = {
    "otherwise": ("discrete", "factored"),
    "reward": ("discrete", "factored"),
    "until": ("discrete", "factored"),
    "bootstrap": ("discrete",),
    "client": ("discrete",),
    "given": ("factored",),
    "episodes": ("factored",),
    "observation_cost": ("gaussian",),
    "action_cost": ("gaussian",),
    "reference": ("gaussian",),
    "disturbance": ("gaussian",),
    "limits": ("gaussian",),
    "steps": ("gaussian",),
}
_SCENARIO_SETTINGS = "given", "reference", "disturbance", "limits"
_PLAIN_SETTINGS = "observation_cost", "action_cost", "episodes", "client"
_REPORT_FIELDS = (
    "converged",
    "reason",
    "iterations",
    "seconds",
    "lookahead",
    "penalty",
    "log_loss",
    "kernels",
    "threads",
    "notes",
)

ChannelValues = ArrayLike | Mapping[str, ArrayLike] | pd.DataFrame | PathLike
"""Numbers for a Gaussian model's channels: by position, by name, or as the path of a table."""


class FittedData(Protocol):
    @property
    def report(self) -> Report: ...

    @property
    def reading(self) -> dict[str, Any] | None:
        """The keywords that read another table like the one that was fitted."""


Data = TypeVar("Data", bound=FittedData)
FamilyForecast = TypeVar("FamilyForecast", bound=Forecast[Any])


def family_name(family: str) -> str:
    """For a sentence."""
    return family.capitalize() if family == "gaussian" else family


def _checked_threads(threads: int | None) -> int | None:
    return None if threads is None else whole_number(threads, "threads", 1, MOST_THREADS)


class Model(Presentable, Generic[Data, FamilyForecast]):
    """An immutable model of any family. `mcesid.fit` and `mcesid.load` make one.

    A fitted model remembers its logs, and uses them wherever `logs` is not given. Its file and its
    pickle do not hold them.

    Attributes:
        family: "discrete", "factored" or "gaussian".
    """

    family: ClassVar[str]
    _takes_counts: ClassVar[bool] = False  # whether counted logs serve it as well as whole ones
    _scores_empty_cells: ClassVar[bool] = False  # whether it can predict across them
    _forecast_type: type[FamilyForecast]

    def __init__(self, data: Data, logs: Logs | None = None) -> None:
        self._data = data
        self._logs = logs

    # What each family provides.

    @abstractmethod
    def _log_probabilities(self, logs: Logs, threads: int | None) -> tuple[Floats, Floats]:
        """Of each scored step, with its weight in the mean over transitions."""

    @abstractmethod
    def _rollout(
        self, question: Question, episodes: int, on_progress: ProgressCallback
    ) -> Episodes:
        """Episodes under the question's one policy."""

    @abstractmethod
    def _evaluate(
        self, question: Question, logs: Logs | None, on_progress: ProgressCallback
    ) -> Estimates[Any]: ...

    @abstractmethod
    def _diagnose(self, logs: Logs | None, steps: int | None, threads: int | None) -> Diagnosis: ...

    @abstractmethod
    def _description(self) -> Section:
        """The facts and tables of its summary, and any fields of the family's own."""

    @abstractmethod
    def _charts(self) -> ModelCharts: ...

    @property
    @abstractmethod
    def _has_choice(self) -> bool:
        """Whether there is more than one thing that a policy could do."""

    @abstractmethod
    def _document(self) -> tuple[Document, list[str]]:
        """The family's part of a file, and the optional fields that a reader must understand."""

    @classmethod
    @abstractmethod
    def _from_document(cls, document: Document) -> Self: ...

    @abstractmethod
    def _exercise(self) -> None:
        """Uses every part of a loaded model once, so that any damage shows now."""

    def _plan(
        self, question: PlanQuestion, logs: Logs | None, on_progress: ProgressCallback
    ) -> Plan:
        raise InputError(
            "A Gaussian model does not plan. Design a controller on its to_control(), or fit with "
            'family="factored" (--family).'
        )

    @classmethod
    def _fitted_to(cls, logs: Logs, threads: int | None) -> "Model[Any, Any]":
        """With default settings, for a family that another asks for a second opinion."""
        raise NotImplementedError

    def _response_table(self, steps: int | None, frequencies: ArrayLike | None) -> pd.DataFrame:
        raise InputError(_NO_RESPONSE)

    def _process_sections(self, names: Sequence[str], order: int | None) -> list[Section]:
        raise InputError(_NO_RESPONSE)

    # What is written once.

    @property
    def report(self) -> Report:
        """How the fit went: whether it converged, what it chose, and how long it took."""
        return self._data.report

    def _sections(self) -> list[Section]:
        report, description = self.report, self._description()
        title = f"{self.family.capitalize()} model: {report.method}"
        choice = [("Family", report.family_reason)] if report.family_reason else []
        fields = {name: getattr(report, name) for name in _REPORT_FIELDS}
        return [
            replace(description, title=title, facts=[*choice, *description.facts]),
            Section(fields=lambda: {"family": self.family} | fields),
        ]

    def _page_sections(self, logs: Logs | None, forecast: Forecast[Any] | None) -> list[Section]:
        sections = []
        try:
            sections += self.diagnose(logs)._page_sections()
        except InputError as error:
            if logs is not None:
                sections.append(Section("Is the state enough?", blocks=[str(error)]))
        charts = self._charts()
        sections += charts.page_sections(logs, forecast)
        sections += self._sections()
        if len(self.report.trace):
            sections.append(Section(blocks=[charts.convergence()]))
        return sections

    def _logs_or_remembered(self, logs: Logs | None) -> Logs | None:
        if logs is None:
            return self._logs
        episodes_of(logs)
        return logs

    def _stated(self, value: Any) -> Any:
        if isinstance(value, Plan):
            return value.policy
        return as_table_file(value, table_encoding(self._data.reading))

    def _sign_of(self, minimise: bool | None, reward: object, logs: Logs | None = None) -> int:
        """-1 for a cost."""
        reading = self._data.reading
        if logs is not None and "reward" not in (reading or {}):
            reading = episodes_of(logs).reading
        return sign_of(minimise, reward, reading)

    def _refuse_other_families(self, **keywords: object) -> None:
        for keyword, value in keywords.items():
            families = _FAMILIES_OF_KEYWORD[keyword]
            if value is not None and self.family not in families:
                raise InputError(
                    f"{keyword} ({flag_of(keyword)}) applies only to a "
                    f"{' or '.join(map(family_name, families))} model, and this one is "
                    f"{family_name(self.family)}. Omit it, or fit with that family=."
                )

    def log_loss(self, logs: Logs, *, threads: int | None = None) -> float:
        """How badly the model predicts some logs, in bits a transition. Lower is better.

        It is the mean of minus the base-2 logarithm of the probability, or the density, that the
        model gave to what happened. Where actions end episodes, that includes whether each step
        ended one. Steps with an empty cell are left out, unless a Gaussian model's noise filter
        carries it across them, and so are those that lack such a model's lags.

        Args:
            logs: The logs to predict. Use some that the model was not fitted to.
            threads: How many to use; by default, one for each processor.
        """
        log_probabilities, weights = self._log_probabilities(
            logs if self._scores_empty_cells else complete_cases(logs), _checked_threads(threads)
        )
        # Subtracting from 0 keeps a loss of nothing from printing as -0.
        return 0.0 - float(weights @ log_probabilities) / math.log(2)

    def simulate(
        self,
        policy: PolicyLike | None = None,
        *,
        otherwise: PolicyLike | None = None,
        horizon: int | None = None,
        episodes: int = 100,
        initial: StartLike | Logs | None = None,
        given: Mapping[str, ArrayLike | None] | None = None,
        reference: ChannelValues | None = None,
        disturbance: ChannelValues | None = None,
        limits: tuple[ChannelValues, ChannelValues] | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Logs:
        """Episodes drawn at random from the model.

        Args:
            policy: In any form that `what_if` takes, or for a discrete model a `HistoryPolicy`.
            otherwise: As for `what_if`.
            horizon: The most steps that an episode has. The default is as for `what_if`, but at
                most 50.
            episodes: How many to draw.
            initial: As for `what_if`.
            given: As for `what_if`.
            reference: As for `what_if`.
            disturbance: As for `what_if`.
            limits: As for `what_if`.
            seed: For the draws, which do not depend on the threads.
            threads: How many to use; by default, one for each processor.
            progress: Whether to show a progress line; by default, on a terminal.
        """
        scenario = self._scenario(locals())
        self._refuse_other_families(otherwise=otherwise)
        question = Question(
            {"policy": self._stated(policy)},
            replace(scenario, default_horizon=SIMULATION_STEPS),
            self._stated(otherwise),
            seed=whole_number(seed, "seed", 0),
            threads=_checked_threads(threads),
        )
        with working("simulate", progress) as on_progress:
            return Logs(self._rollout(question, whole_number(episodes, "episodes"), on_progress))

    def _scenario(self, keywords: Mapping[str, Any]) -> Scenario:
        """From the keywords of `what_if` or `simulate`."""
        settings = {name: keywords[name] for name in _SCENARIO_SETTINGS}
        horizon, until = keywords["horizon"], keywords.get("until")
        self._refuse_other_families(**settings, until=until)
        is_endless = "until" in keywords and isinstance(horizon, float) and horizon == math.inf
        if is_endless and self.family not in _FAMILIES_OF_KEYWORD["until"]:
            raise InputError("A Gaussian model needs a finite horizon. Give a long one.")
        if horizon is not None:
            horizon = None if is_endless else whole_number(horizon, "horizon", 0, LONGEST_HORIZON)
        settings = {keyword: self._stated(value) for keyword, value in settings.items()}
        return Scenario(
            horizon=horizon,
            initial=keywords["initial"],
            until=until,
            is_endless=is_endless,
            **settings,
        )

    def what_if(
        self,
        policy: PolicyLike | None = None,
        *,
        otherwise: PolicyLike | None = None,
        baseline: PolicyLike | None = None,
        horizon: float | None = None,
        until: TerminalLike | None = None,
        reward: RewardLike | None = None,
        discount: float = 1.0,
        initial: StartLike | Logs | None = None,
        logs: Logs | None = None,
        bootstrap: int = 0,
        client: "Client | None" = None,
        given: Mapping[str, ArrayLike | None] | None = None,
        episodes: int | None = None,
        observation_cost: ChannelValues | None = None,
        action_cost: ChannelValues | None = None,
        reference: ChannelValues | None = None,
        disturbance: ChannelValues | None = None,
        limits: tuple[ChannelValues, ChannelValues] | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> FamilyForecast:
        """What will happen under a policy, with an interval.

        A discrete model computes the value, and a factored one simulates it. Both check it against
        the logs. A Gaussian model's is exact unless there are limits, and its step t costs
        e'Qe + a[t]'R a[t], with e = o[t+1] - reference[t+1]. A keyword that is marked with a family
        is refused by the others.

        Args:
            policy: "logged" for current practice; one action; a function of some columns, or of a
                `row`; a table; or a plan. A discrete model also takes an action for each state, or
                probabilities `[S, A]` or `[steps, S, A]`. A Gaussian model instead takes inputs
                `[steps, inputs]`, a `LinearPolicy`, a `PID`, or a discrete python-control system
                driven by reference - o. A model with one action needs none.
            otherwise: Discrete and factored. The policy for the rows that a mapping, table or
                function leaves out, such as "logged".
            baseline: A policy to compare with, such as "logged". It runs from the same starts.
            horizon: The number of steps. By default it is that of the longest logged episode, up to
                120. A program has its own, and a Gaussian model that of the shortest given series.
                Discrete and factored models take `math.inf`, given a discount or a certain ending.
            until: Discrete and factored. The states at which an episode stops: a label, a list, a
                function of the state, or a mapping from columns to labels.
            reward: Discrete and factored. One number for each step, a function of some columns or
                of a `row`, a table or a mapping; for a discrete model also an array `[S]`, `[S, A]`
                or `[S, A, S]`. By default it is learnt from the logs.
            discount: The factor on each later step's reward, from 0 to 1.
            initial: Where episodes begin; by default, as the logged ones did. A discrete model
                takes a state, or probabilities of states. A factored one takes values for some
                observations. A Gaussian one takes an observation at which the system rests;
                (past_observations, past_actions) as for `predict`; or logs, to go on from their
                last row. The policy chooses the present action.
            logs: Logs to check the forecast against, in place of those that the model remembers.
            bootstrap: Discrete. A number of refits to resampled episodes. The interval is widened
                to hold the middle 95% of their values.
            client: Discrete. A Dask client or a `concurrent.futures` executor to run the refits on.
            given: Factored. Values that replace those of some covariates in every start, or a value
                for each step. One that rises steadily in the logs, as age does, goes on rising.
            episodes: Factored. How many to simulate. By default they run until the Monte Carlo
                error is a quarter of the standard error that the logs leave, or for about half a
                minute.
            observation_cost: Gaussian. Q, as a matrix, its diagonal or one number; by default 1.
            action_cost: Gaussian. R, likewise; by default 0.
            reference: Gaussian. A constant, or a trajectory `[steps, outputs]` whose row t is for
                o[t]; by default 0.
            disturbance: Gaussian. The measured disturbances, constant or `[steps, disturbances]`;
                by default their logged means. In a mapping, an input's name gives a load on it.
            limits: Gaussian. (low, high) for the inputs, each one number or one for each. The
                forecast is then the average of 4,000 simulated runs. Only a `PID` stops winding up.
            seed: For any draws, which do not depend on the threads.
            threads: How many to use; by default, one for each processor.
            progress: Whether to show a progress line; by default, on a terminal.
        """
        keywords = locals()
        policies, contrasts = {"policy": policy}, [[1.0]]
        if baseline is not None:
            policies["baseline"] = baseline
            contrasts = [[1.0, 0.0], [1.0, -1.0]]
        return self._forecast_type(self._estimates(policies, np.array(contrasts), keywords))

    def compare(
        self,
        policies: Mapping[Hashable, PolicyLike],
        *,
        baseline: PolicyLike | None = None,
        **keywords: Any,
    ) -> pd.DataFrame:
        """Several policies beside one baseline, with a row for each name.

        Each row has the `value`, its `difference` from the baseline's, and its `ratio` to that.
        Each has the ends of a 95% interval, as `lower`, `difference_lower`, `ratio_lower` and so
        on. They are NaN without logs, and so are a ratio's where the baseline's own interval holds
        0.

        Args:
            policies: A mapping from names to policies, in any form that `what_if` takes.
            baseline: One of those names, or another policy. By default it is the first.
            **keywords: Those of `what_if`.
        """
        comparison = Comparison.of(policies, baseline)
        arguments = inspect.signature(self.what_if).bind(None, **keywords)
        arguments.apply_defaults()
        return comparison.table(
            self._estimates(comparison.policies, comparison.contrasts, arguments.arguments)
        )

    def _estimates(
        self, policies: Mapping[str, Any], contrasts: Floats, keywords: Mapping[str, Any]
    ) -> Estimates[Any]:
        """From the keywords of `what_if`."""
        replicates = whole_number(keywords["bootstrap"], "bootstrap", 0, _MOST_REPLICATES)
        settings = {name: self._stated(keywords[name]) for name in ("otherwise", "reward")}
        settings |= {name: keywords[name] for name in _PLAIN_SETTINGS}
        self._refuse_other_families(**settings, bootstrap=replicates or None)
        question = Question(
            {name: self._stated(policy) for name, policy in policies.items()},
            self._scenario(keywords),
            **settings,
            discount=number_in(keywords["discount"], "discount", 0, 1),
            contrasts=contrasts,
            bootstrap=replicates,
            seed=whole_number(keywords["seed"], "seed", 0),
            threads=_checked_threads(keywords["threads"]),
            progress=keywords["progress"],
        )
        evaluate = partial(self._answer, logs=self._logs_or_remembered(keywords["logs"]))
        estimates = evaluate(question)
        estimates.answer_with(evaluate)
        return estimates

    def _answer(self, question: Question, logs: Logs | None) -> Estimates[Any]:
        with working("what_if", question.progress) as on_progress:
            return self._evaluate(question, logs, on_progress)

    def diagnose(
        self, logs: Logs | None = None, *, steps: int | None = None, threads: int | None = None
    ) -> Diagnosis:
        """Tests whether the model's state is enough to predict the logs, as every forecast assumes.

        Args:
            logs: Whole episodes; by default, those that the model was fitted to.
            steps: Gaussian. Adds `k_step_fit`, the fit of predictions this many steps ahead.
            threads: How many to use; by default, one for each processor.
        """
        self._refuse_other_families(steps=steps)
        threads = _checked_threads(threads)
        with working("diagnose"):
            return self._diagnose(self._logs_or_remembered(logs), steps, threads)

    def plan(
        self,
        logs: Logs | None = None,
        reward: RewardLike | None = None,
        horizon: int | None = None,
        discount: float = 1.0,
        minimise: bool | None = None,
        allowed: AllowedLike | None = None,
        caution: float = 1.0,
        *,
        budget: BudgetLike | None = None,
        initial: StartLike | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Plan:
        """A better policy, which keeps to what the logs support, judged on held-out episodes.

        A discrete model plans by dynamic programming, and a factored one by fitted Q iteration on
        simulated steps. A Gaussian model does not plan.

        Args:
            logs: By default, those that the model was fitted to. A known or a program's model needs
                none.
            reward: In any form that `what_if` takes. By default it is learnt from the logs.
            horizon: The number of steps. The default is as for `what_if`.
            discount: The factor on each later step's reward, from 0 to 1.
            minimise: Whether the reward is a cost. It must be stated if the amounts come from a
                column that is not named `reward`, and is otherwise False by default.
            allowed: The actions that may be taken: a function of some columns and the action, a
                table of pairs, a mapping from state to actions, or a mask `[S, A]`.
            caution: How far to distrust thinly logged steps. 0 is plain dynamic programming.
            budget: The most uses that an episode may be expected to make, as in `{"drug": 2}`.
            initial: Where episodes begin; by default, as the logged ones did.
            seed: For any draws, and for dividing the episodes in two. A loaded model's counts are
                already divided.
            threads: How many to use; by default, one for each processor.
            progress: Whether to show a progress line; by default, on a terminal.
        """
        reward, logs = self._stated(reward), self._logs_or_remembered(logs)
        question = PlanQuestion(
            reward,
            None if horizon is None else whole_number(horizon, "horizon", 1, LONGEST_HORIZON),
            number_in(discount, "discount", 0, 1),
            self._sign_of(minimise, reward, logs) < 0,
            self._stated(allowed),
            budget,
            initial,
            number_in(caution, "caution", 0, _MOST_CAUTION),
            whole_number(seed, "seed", 0),
            _checked_threads(threads),
        )
        with working("plan", progress) as on_progress:
            return self._plan(question, logs, on_progress)

    def read_logs(self, path: PathLike, **changes: Any) -> Logs:
        """Another file, read with the columns and bins of the one that the model was fitted to.

        Args:
            path: The file to read.
            **changes: Keywords of `mcesid.read_logs` that differ for this file.
        """
        return read_like(self._data.reading, path, changes)

    def save(self, path: PathLike) -> None:
        """Writes the model to a file that `mcesid.load` opens, in this and every later release.

        Args:
            path: Where to write it, by custom with the suffix `.mcesid`.
        """
        documents.write(documents.with_header(self.family, *self._document()), path)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_model, (documents.with_header(self.family, *self._document()),)

    def __setstate__(self, state: Document | tuple[None, dict[str, Any]]) -> None:
        """Pickles of release 0.2.0 name the class with a document, and 0.1.0's with its slots."""
        if isinstance(state, tuple):
            state = documents.with_header(*version1.migrated(state[1]["_parts"]), [])
        vars(self).update(vars(_restore_model(state)))

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def model_type(family: str) -> "type[Model[Any, Any]]":
    """A family is imported when it is first needed."""
    found: type[Model[Any, Any]] = resolve_name(f"mcesid.{_MODEL_TYPES[family]}")
    return found


def _restore_model(document: Document, title: str = "The pickle") -> "Model[Any, Any]":
    """Pickles name this as a member of `mcesid` itself, so that it may move."""
    family, content = documents.opened(document, title, _MODEL_TYPES)
    return model_type(family)._from_document(content)


_restore_model.__module__ = "mcesid"
