"""A small factored model as an enumerated one."""

from dataclasses import replace

import numpy as np

from mcesid.base.arrays import Floats, ratio, totals
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError, listing, warn
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.keys import Keys
from mcesid.factored.model_data import MOST_ENUMERATED, FactoredData, history_of
from mcesid.factored.prediction import branched
from mcesid.factored.scenario import Scenario
from mcesid.factored.simulation import is_at_final_level
from mcesid.specs.reward_tables import SeparableReward
from mcesid.tabular.endings import ActionEndings
from mcesid.tabular.known import known_system
from mcesid.tabular.model_data import LogSummary, ModelData

_ENTRIES_AT_ONCE = 2**19
_BYTES_AN_ENTRY = 100


def _require_enumerable(data: FactoredData) -> None:
    schema = data.schema
    states = schema.count(schema.with_role("observation"))
    if data.visits is None:
        raise InputError(
            f"The columns make {states:,} states, which with the actions is past the limit of "
            f"{MOST_ENUMERATED:,} transitions. Use fewer columns or bins, or use what_if."
        )
    require_memory(
        _BYTES_AN_ENTRY * data.visits.size * states, f"A grid of {states:,} states", "Use what_if."
    )
    if steps := history_of(data.factors_of("observation", "ending", "reward")):
        raise InputError(
            f"This model remembers {steps} earlier step{'s' * (steps > 1)}, and a DiscreteModel "
            "remembers none. Fit it with history=0."
        )


def _every_row(scenario: Scenario) -> CodedBatch:
    """Each state with each action, in C order, at the given covariates."""
    data, schema = scenario.data, scenario.data.schema
    keyed = [*schema.with_role("observation"), *schema.with_role("action")]
    batch = CodedBatch(schema, np.arange(schema.count(keyed)))
    places = np.unravel_index(batch.episodes, [schema.variables[own].levels for own in keyed])
    for variable, place in zip(keyed, places, strict=True):
        batch.codes[Input(variable)] = schema.variables[variable].listed[place].astype(np.uint16)
    unset, moving = [], []
    for variable in filter(data.reads, schema.with_role("covariate")):
        own = schema.variables[variable]
        if variable in scenario.firsts:
            batch.set(variable, scenario.firsts[variable], "given")
            moving += [own.name] * (own.drift != 0)
            for message in own.far_values(scenario.firsts[variable]):
                warn(message)
        else:
            unset.append(own.name)
    if unset or scenario.schedules:
        raise InputError(
            "A DiscreteModel has no covariates, so each that this model reads needs one value. "
            f"Give that in given= for {listing(unset) or 'each'}."
        )
    if moving:
        warn(f"The covariate {listing(moving)} changes in the logs, and is held at one value here.")
    return batch


def _expected_reward(data: FactoredData, batch: CodedBatch, team: "core.Team") -> Floats:
    assert data.schema.reward is not None
    amounts = data.schema.variables[data.schema.reward].axis.values
    if (factor := data.factors.get(data.schema.reward)) is None:
        return np.full(len(batch), amounts[0])
    return factor.probabilities(batch.read, len(batch), team) @ amounts


def _logging_policy(data: FactoredData, rows: CodedBatch, team: "core.Team") -> Floats:
    """A logger with memory has no table, so the logged shares stand in for it."""
    assert data.visits is not None
    loggers = data.factors_of("action")
    if history_of(loggers):
        warn("The logging policy has memory, so its average in each state stands for it.")
        usual = data.visits.sum(axis=0) / data.visits.sum()
        return (data.visits + usual) / (data.visits.sum(axis=1, keepdims=True) + 1)
    logs = sum(
        (own.log_likelihoods(rows.read, team) for own in loggers.values()), 0 * rows.episodes
    )
    return np.exp(logs).reshape(data.visits.shape)


def _moves(
    data: FactoredData, keys: Keys, rows: CodedBatch, team: "core.Team"
) -> tuple[Floats, Floats, Floats]:
    """For steps that go on: [rows, S], their endings on arrival [rows, S, levels], and [rows]."""
    schema, size = data.schema, len(keys.spaces.states)
    batch, weights = replace(rows, episodes=np.arange(len(rows))), np.ones(len(rows))
    for variable in schema.with_role("observation"):
        if variable in data.factors:
            batch, weights = branched(data, batch, weights, variable, team)
        else:
            batch.codes[Input(variable, NEXT)] = batch.codes[Input(variable)]
    entries = batch.episodes * size + keys.states(batch, is_next=True)
    moves = totals(entries, weights, len(rows) * size).reshape(-1, size)
    arrivals = np.ones((len(rows), size, 1))
    if schema.arrival is not None:
        levels, is_final = schema.variables[schema.arrival].levels, is_at_final_level(batch)
        batch, joint = branched(data, batch, np.ones(len(batch)), schema.arrival, team)
        chances = joint.reshape(-1, levels)
        chances[is_final, 1 + chances[is_final, 1:].argmax(axis=1)] += chances[is_final, 0]
        chances[is_final, 0] = 0
        arrivals = np.zeros((len(rows), size, levels))
        arrivals.reshape(-1, levels)[entries] = chances
        weights = (weights[:, None] * chances).ravel()
    paid = np.zeros(len(rows))
    if schema.reward is not None:
        paid = totals(batch.episodes, weights * _expected_reward(data, batch, team), len(rows))
    return moves, arrivals, paid


def _endings(data: FactoredData, rows: CodedBatch, team: "core.Team") -> tuple[Floats, Floats]:
    """The chance of each outcome that an action may bring, and what it pays: [rows, outcomes]."""
    schema = data.schema
    assert schema.ending is not None
    ended, chances = branched(data, rows, np.ones(len(rows)), schema.ending, team)
    paid = 0 * chances if schema.reward is None else _expected_reward(data, ended, team)
    return chances.reshape(len(rows), -1)[:, 1:], paid.reshape(len(rows), -1)[:, 1:]


def enumerated(scenario: Scenario, team: "core.Team", on_progress: ProgressCallback) -> ModelData:
    data, schema = scenario.data, scenario.data.schema
    _require_enumerable(data)
    assert data.visits is not None
    keys, rows, (size, actions) = Keys.of(schema, None, ""), _every_row(scenario), data.visits.shape
    for variable in schema.with_role("ending"):
        rows.codes[Input(variable)] = np.zeros(len(rows), dtype=np.uint16)
    matrix, paid = np.zeros((len(rows), size)), np.zeros(len(rows))
    levels = 1 if schema.arrival is None else schema.variables[schema.arrival].levels
    arrivals, spread = np.zeros((actions, size, levels)), np.zeros((actions, size))
    visits = data.visits.ravel() + 1 / len(rows)
    for part in np.array_split(rows.episodes, -(-matrix.size // _ENTRIES_AT_ONCE)):
        on_progress("enumerating")
        matrix[part], chances, paid[part] = _moves(data, keys, rows.take(part), team)
        flows = visits[part, None] * matrix[part]
        np.add.at(arrivals, part % actions, flows[..., None] * chances)
        np.add.at(spread, part % actions, flows * chances[..., 0] ** 2)
    arrived = arrivals.sum(axis=2)
    survival = ratio(arrivals[..., 0], arrived, 1.0)
    if (spread - arrived * survival**2).sum() > 0.01 * (
        arrivals[..., 0] * (1 - survival)
    ).sum() + 1e-9:
        warn(
            "The chance of ending on arrival depends on the state that was left. A DiscreteModel "
            "cannot hold that, so it has the average over the logged states."
        )
    shares, endings, on_ending = None, None, None
    if schema.arrival is not None and schema.outcomes is not None:
        ended = arrivals[..., 1:].sum(axis=0)
        shares = ratio(ended, ended.sum(axis=1, keepdims=True), 1 / (levels - 1))
    if schema.ending is not None:
        chances, on_ending = (own.reshape(size, actions, -1) for own in _endings(data, rows, team))
        endings = ActionEndings(chances, {})
    starts, reward = data.starts, None
    if schema.reward is not None:
        reward = SeparableReward(paid.reshape(size, actions), np.zeros(size), on_ending)
    first = keys.states(scenario.first_batch(np.arange(len(starts.weights))))
    initial, terminal = (
        totals(first, starts.weights / starts.weights.sum(), size),
        keys.spaces.terminal,
    )
    known = known_system(matrix, initial, terminal, None, None)
    return replace(
        known,
        states=keys.spaces.states,
        actions=schema.actions,
        outcomes=schema.outcomes,
        survival=np.where(known.terminal, 0.0, survival if levels > 1 else 1.0).reshape(-1, size),
        endings=endings,
        outcome_shares=shares,
        logged=LogSummary(
            round(starts.weights.sum()),
            data.visits,
            _logging_policy(data, rows, team) * ~known.terminal[:, None],
            reward=reward,
            reading=data.reading and data.reading | {"covariates": None},
            is_start_known=starts.are_known,
        ),
        report=replace(known.report, method="a factored model, enumerated"),
    )
