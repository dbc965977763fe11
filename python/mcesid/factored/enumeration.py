"""A small factored model as a discrete one."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import Floats, ratio, totals
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError, listing, warn
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.factored.batch import CodedBatch
from mcesid.factored.columns import FactoredColumns
from mcesid.factored.factor import Draw
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import MOST_ENUMERATED, FactoredData, found_inputs_of
from mcesid.factored.population import Population
from mcesid.factored.prediction import branched
from mcesid.specs.reward_tables import SeparableReward
from mcesid.tabular.endings import EndingModel
from mcesid.tabular.known import known_system
from mcesid.tabular.model_data import DiscreteData, LogSummary

_ENTRIES_AT_ONCE = 2**19
_BYTES_AN_ENTRY = 100
_SPREAD_ENTRIES = 20_000_000
_POINTS_A_STATE = 256  # over which a state's real-valued readings are averaged
# Of the variance of going on after an arrival, past which the state that was left matters.
_EXPLAINED_SHARE = 0.01


def _remembered(data: FactoredData, *roles: str) -> list[str]:
    """The names of what those factors were found to read from earlier steps."""
    inputs = dict.fromkeys(found_inputs_of(data.factors_of(*roles)))
    return [input_.name(data.schema.variables) for input_ in filter(data.schema.is_past, inputs)]


def _enumerable_visits(data: FactoredData) -> Floats:
    """The logs' counts [S, A], if the model can be enumerated."""
    states = data.schema.state_count
    if data.visits is None:
        raise InputError(
            f"The columns make {states:,} states, which with the actions is past the limit of "
            f"{MOST_ENUMERATED:,} transitions. Use fewer columns or bins, or use what_if."
        )
    require_memory(
        _BYTES_AN_ENTRY * data.visits.size * states, f"A grid of {states:,} states", "Use what_if."
    )
    remembered = _remembered(data, "observation", "ending", "reward")
    if remembered:
        raise InputError(
            f"This model remembers {listing(remembered)}, and a DiscreteModel remembers nothing. "
            "Fit it with history=0."
        )
    return data.visits


def _set_covariates(population: Population, batch: CodedBatch) -> None:
    schema, given = population.data.schema, population.first_values
    read = list(filter(population.data.reads, schema.with_role("covariate")))
    unset = [schema.variables[variable].name for variable in read if variable not in given]
    if unset or population.schedules:
        raise InputError(
            "A DiscreteModel has no covariates, so each that this model reads needs one value. "
            f"Give that in given= for {listing(unset) or 'each'}."
        )
    for variable in read:
        batch.set(Input(variable), given[variable], "given")
        for message in schema.variables[variable].extrapolation_warnings(given[variable]):
            warn(message)


def _every_row(population: Population) -> CodedBatch:
    """Each state with each action, in C order, at the given covariates and with no ending."""
    schema = population.data.schema
    keyed = [*schema.with_role("observation"), *schema.with_role("action")]
    batch = CodedBatch(schema, np.arange(schema.combinations(keyed)))
    shape = [schema.variables[variable].levels for variable in keyed]
    for variable, place in zip(keyed, np.unravel_index(batch.episodes, shape), strict=True):
        batch.codes[Input(variable)] = (
            schema.variables[variable].display_order[place].astype(np.uint16)
        )
    for variable in schema.with_role("ending"):
        batch.codes[Input(variable)] = np.zeros(len(batch), dtype=np.uint16)
    _set_covariates(population, batch)
    return batch


def _completed(data: FactoredData, batch: CodedBatch, points: int) -> CodedBatch:
    """With a past, and with readings that spread each run of so many rows over its bins.

    Only adjusting terms read the past, so it is that of a typical step that follows its like.
    """
    schema = data.schema
    rng = np.random.default_rng(0)
    for variable in schema.with_role("observation"):
        column, codes = schema.variables[variable], batch.codes[Input(variable)]
        if column.is_real and points > 1:
            edges = np.asarray(column.axis.edges)
            # A Latin hypercube, so that the small share that leaves a bin is not left to chance.
            strata = rng.permuted(np.tile(np.arange(points), (len(batch) // points, 1)), axis=1)
            places = (strata.ravel() + rng.random(len(batch))) / points
            batch.readings[Input(variable)] = edges[codes] + places * np.diff(edges)[codes]
    for variable, lag in itertools.product(schema.changing_columns, range(data.kept_steps)):
        batch.put(Input(variable, lag + 1), batch.get(Input(variable)))
    batch.derive(data.derived_in_use)
    for variable in data.derived_in_use:
        column = schema.variables[variable]
        if column.is_running:
            median = np.searchsorted(column.counts.cumsum(), column.counts.sum() / 2)
            batch.put(Input(variable), Draw(np.full(len(batch), median, dtype=np.uint16)))
    return batch


@dataclass(frozen=True)
class _Moves:
    """Of the steps that an action does not end."""

    matrix: Floats  # [rows, S]
    arrival_shares: Floats  # [rows, S, codes]: of going on after each move, and of each outcome
    rewards: Floats  # [rows]


class _Enumerator:
    def __init__(self, population: Population, team: "core.Team") -> None:
        self._population = population
        self._data = data = population.data
        self._team = team
        self._visits = _enumerable_visits(data)
        self._keys = FactoredColumns.of(data.schema).keys_of(None, "")
        self._rows = _completed(data, _every_row(population), 1)
        factors = data.factors_of("observation").values()
        self._branches = math.prod(factor.design.outcome.levels for factor in factors)
        self._points = 1
        if any(factor.law for factor in factors):
            affordable = _SPREAD_ENTRIES // (len(self._rows) * self._branches)
            self._points = min(max(affordable, 1), _POINTS_A_STATE)
        arrival = data.schema.arrival_ending
        self._arrival_levels = 1 if arrival is None else data.schema.variables[arrival].levels

    def _expected_reward(self, batch: CodedBatch) -> Floats:
        variable = self._data.schema.reward
        if variable is None:
            return np.zeros(len(batch))
        amounts = self._data.schema.variables[variable].axis.values
        if variable not in self._data.factors:
            return np.full(len(batch), amounts[0])
        factor = self._data.factors[variable]
        return factor.expectations(batch, self._team)

    def _logging_policy(self) -> Floats:
        """One with memory has no table, so the logged shares stand in for it."""
        factors, visits = self._data.factors_of("action"), self._visits
        if _remembered(self._data, "action"):
            overall = visits.sum(axis=0) / visits.sum()
            return (visits + overall) / (visits.sum(axis=1, keepdims=True) + 1)
        log_probabilities = np.zeros(len(self._rows))
        for factor in factors.values():
            log_probabilities += factor.log_likelihoods(self._rows, self._team)
        return np.exp(log_probabilities).reshape(visits.shape)

    def _moves(self, rows: CodedBatch) -> _Moves:
        data, schema = self._data, self._data.schema
        size = len(self._visits)
        places = np.arange(len(rows))
        points = replace(rows, episodes=places).take(places.repeat(self._points))
        branches = _completed(data, points, self._points)
        weights = np.full(len(branches), 1 / self._points)
        for variable in schema.with_role("observation"):
            if variable in data.factors:
                branches, weights = branched(data, branches, weights, variable, self._team)
            else:
                branches.carry(variable)
        entries = branches.episodes * size + branches.states_in(self._keys, is_next=True)
        matrix = totals(entries, weights, len(rows) * size).reshape(-1, size)
        arrival_shares = np.ones((len(rows), size, 1))
        if schema.arrival_ending is not None:
            is_final = branches.reaches_final_level()
            branches, shares = branched(
                data, branches, np.ones(len(entries)), schema.arrival_ending, self._team
            )
            shares = shares.reshape(-1, self._arrival_levels)
            # An episode that reaches a final level must end, and takes the likeliest outcome.
            likeliest = 1 + shares[is_final, 1:].argmax(axis=1)
            shares[is_final, likeliest] += shares[is_final, 0]
            shares[is_final, 0] = 0
            flows = weights[:, None] * shares
            sums = np.column_stack([totals(entries, flow, matrix.size) for flow in flows.T])
            arrival_shares = ratio(sums, matrix.reshape(-1, 1)).reshape(len(rows), size, -1)
            weights = flows.ravel()
        rewards = totals(branches.episodes, weights * self._expected_reward(branches), len(rows))
        return _Moves(matrix, arrival_shares, rewards)

    def _all_moves(self, on_progress: ProgressCallback) -> tuple[Floats, Floats, Floats]:
        """The matrix, each row's reward, and the flows [A, S, codes] that arrive at each state."""
        size, actions = self._visits.shape
        matrix = np.zeros((len(self._rows), size))
        rewards = np.zeros(len(self._rows))
        arrivals = np.zeros((actions, size, self._arrival_levels))
        squares = np.zeros((actions, size))
        visits = self._visits.ravel() + 1 / len(self._rows)
        entries = len(self._rows) * max(size, self._branches * self._points)
        parts = min(-(-entries // _ENTRIES_AT_ONCE), len(self._rows))
        for rows in np.array_split(self._rows.episodes, parts):
            on_progress("enumerating")
            moves = self._moves(self._rows.take(rows))
            matrix[rows] = moves.matrix
            rewards[rows] = moves.rewards
            flows = visits[rows, None] * moves.matrix
            np.add.at(arrivals, rows % actions, flows[..., None] * moves.arrival_shares)
            np.add.at(squares, rows % actions, flows * moves.arrival_shares[..., 0] ** 2)
        survival = ratio(arrivals[..., 0], arrivals.sum(axis=2), 1.0)
        explained = (squares - arrivals[..., 0] * survival).sum()
        if explained > _EXPLAINED_SHARE * (arrivals[..., 0] * (1 - survival)).sum() + 1e-9:
            raise InputError(
                "The probability of ending on arrival depends on the state that was left, which a "
                'DiscreteModel cannot hold. Use what_if, or fit with family="discrete".'
            )
        return matrix, rewards, arrivals

    def _endings(self, arrivals: Floats) -> tuple[EndingModel, Floats | None]:
        """Also what each ending by an action pays, [S, A, outcomes]."""
        schema, spaces = self._data.schema, self._keys.spaces
        endings = EndingModel.only_terminal(spaces)
        rewards = None
        if schema.arrival_ending is not None:
            survival = ratio(arrivals[..., 0], arrivals.sum(axis=2), 1.0)
            endings = replace(endings, survival=np.where(spaces.terminal, 0.0, survival))
        if schema.arrival_ending is not None and schema.outcomes is not None:
            ended = arrivals[..., 1:].sum(axis=0)
            shares = ratio(ended, ended.sum(axis=1, keepdims=True), 1 / (self._arrival_levels - 1))
            endings = replace(endings, outcome_shares=shares)
        if schema.action_ending is not None:
            certain = np.ones(len(self._rows))
            branches, shares = branched(
                self._data, self._rows, certain, schema.action_ending, self._team
            )
            shape = *self._visits.shape, -1
            endings = replace(endings, by_action=shares.reshape(shape)[..., 1:].copy())
            rewards = self._expected_reward(branches).reshape(shape)[..., 1:].copy()
        return endings, rewards

    def discrete_data(self, on_progress: ProgressCallback) -> DiscreteData:
        data, schema, spaces = self._data, self._data.schema, self._keys.spaces
        matrix, for_row, arrivals = self._all_moves(on_progress)
        endings, on_ending = self._endings(arrivals)
        reward = None
        if schema.reward is not None:
            on_arrival = np.zeros(len(spaces.states))
            reward = SeparableReward(for_row.reshape(self._visits.shape), on_arrival, on_ending)
        weights = data.starts.weights
        first_states = self._population.first_batch(np.arange(len(weights))).states_in(self._keys)
        initial = totals(first_states, weights / weights.sum(), len(spaces.states))
        known = known_system(matrix, initial, spaces.terminal, None, None)
        logged = LogSummary(
            episodes=round(weights.sum()),
            visits=self._visits,
            policy=self._logging_policy() * ~spaces.terminal[:, None],
            reward=reward,
            reading=data.reading and data.reading | {"covariates": None},
            is_start_known=data.starts.are_known,
            clock=schema.clock,
            longest_episode=data.longest_episode,
            final_step=schema.final_step,
        )
        return replace(
            known,
            states=spaces.states,
            actions=schema.actions,
            outcomes=schema.outcomes,
            endings=endings,
            logged=logged,
            report=replace(known.report, method="a factored model, enumerated"),
        )


def enumerated(
    population: Population, team: "core.Team", on_progress: ProgressCallback
) -> DiscreteData:
    return _Enumerator(population, team).discrete_data(on_progress)
