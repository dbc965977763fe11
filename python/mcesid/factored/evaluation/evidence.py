"""Positivity: how readily the logging policy took the actions that a policy takes."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Floats, ratio, totals
from mcesid.base.kernels import core
from mcesid.base.wording import counted, number
from mcesid.evaluation.estimates import DECISIVE_SHARE, RULE_OF_THREE, THIN_COUNT, is_decisive
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData, found_inputs_of
from mcesid.factored.variables import Variable

_COLUMNS = [
    "column",
    "action",
    "expected_visits",
    "times_logged",
    "logging_probability",
    "thin_visits",
]
_NAMED_ACTIONS = 3
_FEW_LEVELS = 5  # past which smoothing shares the evidence between them


def least_probability(transitions: Floats | float) -> Floats:
    """Longer logs show rarer choices. Under this, an action was as good as never taken."""
    return np.asarray(np.minimum(transitions**-0.5, 0.05))


def evidence_table(
    data: FactoredData, steps: Sequence[tuple[CodedBatch, Bools]], episodes: int, team: "core.Team"
) -> pd.DataFrame:
    """Each step comes with its rows whose actions the logging policy chose."""
    rows = []
    for variable, factor in data.factors_of("action").items():
        column = data.schema.variables[variable]
        visits, probability_sums, thin_visits = np.zeros((3, column.levels))
        for batch, is_deferred in steps:
            codes = batch.codes[Input(variable)]
            probabilities = np.exp(factor.log_likelihoods(batch, team))
            is_thin = probabilities < least_probability(data.transitions)
            is_thin |= column.counts[codes] < THIN_COUNT
            is_thin &= ~is_deferred
            visits += np.bincount(codes, minlength=column.levels)
            probability_sums += totals(codes, probabilities, column.levels)
            thin_visits += totals(codes, is_thin, column.levels)
        figures = np.column_stack(
            [
                visits / episodes,
                column.counts,
                ratio(probability_sums, visits),
                thin_visits / episodes,
            ]
        )
        rows += [
            (column.name, column.axis.labels[level], *figures[level])
            for level in column.display_order
            if visits[level]
        ]
    order = ["thin_visits", "logging_probability"]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    return table.sort_values(order, ascending=[False, True], ignore_index=True)


def few_transitions(data: FactoredData) -> list[str]:
    levels = max(
        data.schema.variables[variable].levels for variable in data.schema.with_role("observation")
    )
    if data.transitions >= THIN_COUNT * min(levels, _FEW_LEVELS):
        return []
    return [
        f"The model rests on thin evidence: only {counted(data.transitions, 'transition')}, so "
        "what it says is mostly its prior. Gather more logs."
    ]


def thin_evidence(data: FactoredData, table: pd.DataFrame, subject: str) -> list[str]:
    """Names the actions that the logging policy hardly took where the policy takes them."""
    if table.empty or few_transitions(data):
        return few_transitions(data)
    steps, thin = table.groupby("column")[["expected_visits", "thin_visits"]].sum().max()
    if not is_decisive(thin, steps):
        return []
    actions = [
        f"{row.column} {row.action!r} ({row.thin_visits:.2g} times an episode)"
        for row in table[table.thin_visits > 0].head(_NAMED_ACTIONS).itertuples()
    ]
    return [
        f"{subject} rests on thin evidence for {thin / steps:.1%} of its steps, where the logs "
        f"hardly show its action and the model can only extrapolate: {', '.join(actions)}. See a "
        "forecast's evidence table."
    ]


def _events(
    data: FactoredData, outcome_stakes: Floats, is_learnt: bool
) -> Iterator[tuple[str, float, float]]:
    """Each outcome and each amount of a learnt reward, with its logged count and its stake.

    A stake is what the event is worth beyond the average.
    """
    schema = data.schema
    endings = [schema.variables[variable] for variable in schema.with_role("ending")]
    outcome_levels = range(1, endings[0].levels) if endings else ()
    for level, stake in zip(outcome_levels, outcome_stakes, strict=False):
        count = sum(ending.counts[level] for ending in endings)
        yield f"The outcome {endings[0].axis.labels[level]!r}", count, stake
    if is_learnt and schema.reward is not None and not schema.variables[schema.reward].is_real:
        reward = schema.variables[schema.reward]
        mean = np.average(reward.amounts[:-1], weights=reward.counts)
        for amount, count in zip(reward.amounts[:-1], reward.counts, strict=True):
            yield f"A reward of {number(amount)}", count, amount - mean


def rare_event(
    data: FactoredData, outcome_stakes: Floats, is_learnt: bool, half_width: float
) -> list[str]:
    """Names what was hardly logged, if by the rule of three it rivals an interval's half-width."""
    rare = [event for event in _events(data, outcome_stakes, is_learnt) if event[1] < RULE_OF_THREE]
    name, count, stake = max(rare, key=lambda event: abs(event[2]), default=("", 0.0, 0.0))
    bound = min(RULE_OF_THREE / data.starts.weights.sum(), 1.0)
    if bound * abs(stake) <= half_width / 2:
        return []
    return [
        f"{name} is worth {number(stake)} beyond the average, and the logs show it only "
        f"{counted(count, 'time')}. What leads to it is mostly the model's prior, so the interval "
        "may not cover its effect."
    ]


def _is_beyond(column: Variable, numbers: Floats) -> Bools:
    """Whether each is further out than the logs went more than a few times."""
    counts = column.counts
    is_covered = (counts.cumsum() >= THIN_COUNT) & (counts[::-1].cumsum()[::-1] >= THIN_COUNT)
    if column.is_open_ended:
        is_covered[column.furthest_level] = False
    if not is_covered.any():
        return np.zeros(len(numbers), dtype=bool)
    first, last = np.flatnonzero(is_covered)[[0, -1]]
    if column.is_binned_by_model and column.axis.edges is not None:
        return (numbers < column.axis.edges[first]) | (numbers > column.axis.edges[last + 1])
    return (numbers < column.amounts[first]) | (numbers > column.amounts[last])


def beyond_the_logs(data: FactoredData, batches: Sequence[CodedBatch], subject: str) -> list[str]:
    """Names what the dynamics read, and the episodes take out of its logged range."""
    if not batches or few_transitions(data):
        return []
    read = found_inputs_of(data.factors_of("observation", "ending", "reward"))
    shares = {}
    for variable in dict.fromkeys(input_.variable for input_ in read):
        column = data.schema.variables[variable]
        if column.is_running or column.moves_on_a_scale or (column.has_next and column.is_real):
            numbers = np.concatenate([batch.numbers(Input(variable)) for batch in batches])
            shares[column.name] = _is_beyond(column, numbers).mean()
    name = max(shares, key=shares.__getitem__, default=None)
    if name is None or shares[name] < 2 * DECISIVE_SHARE:
        return []
    return [
        f"{subject} takes {name!r} beyond what the logs show at {shares[name]:.0%} of its steps, "
        "where the model can only extrapolate. Shorten the horizon, or keep nearer to the logs."
    ]
