"""What the logged episodes earned over a horizon, which anchors the value of current practice."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, spans, starts_of, totals
from mcesid.evaluation.estimates import LoggedPay, student_widening
from mcesid.factored.batch import CodedBatch
from mcesid.factored.columns import FactoredColumns
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.panel import Panel, PanelSteps
from mcesid.factored.past import Past
from mcesid.factored.population import Population
from mcesid.logs.episodes import Episodes
from mcesid.specs.rewards import Reward, reads_arrival

_FEWEST_EPISODES = 20
# Who drops out may depend on how they fare, so only the model can allow for more of them.
_MOST_CUT_SHORT = 0.01


class LoggedMean(NamedTuple):
    value: float
    variance: float


def _steps_with_results(logs: Episodes) -> Ints:
    """For each segment."""
    return np.asarray(logs.lengths - ((logs.is_open & ~logs.terminated) | logs.may_have_ended))


def _shows_whole_return(panel: Panel, steps: int, is_learnt: bool) -> Bools:
    """For each segment, if it begins its episode."""
    logs, final_step = panel.logs, panel.schema.final_step
    if not is_learnt:
        return logs.terminated | (_steps_with_results(logs) >= steps)
    if logs.reward is None:
        return np.zeros_like(logs.terminated)
    is_due = logs.step < steps
    if final_step is not None:
        is_due &= logs.is_last_of(logs.terminated) | (logs.step == final_step)
    is_unknown = is_due & np.isnan(logs.reward[logs.departures])
    has_every_reward = totals(logs.segment, is_unknown, len(logs.lengths)) == 0
    return has_every_reward & (logs.terminated | (logs.lengths >= steps))


def logged_batch(population: Population, panel: Panel, steps: Ints) -> CodedBatch:
    """With all that a reward may read of those steps."""
    schema = population.data.schema
    values = list(map(Input, [*schema.columns.values(), *schema.with_role("ending", "reward")]))
    values += [Input(variable, NEXT) for variable in schema.with_role("observation")]
    for lag in range(1, population.data.kept_steps + 1):
        values += [Input(variable, lag) for variable in schema.with_role("observation", "action")]
        values += [Input(variable, lag) for variable in population.forecast_covariates]
    batch = CodedBatch.of(schema, PanelSteps(panel, steps), values)
    return replace(batch, memory=population.data.kept_steps)


def _amounts(population: Population, panel: Panel, lengths: Ints, reward: Reward) -> Floats:
    """For each logged step. It is NaN past those lengths of the segments, which begin episodes."""
    logs = panel.logs
    all_steps = logged_batch(population, panel, spans(logs.starts[:-1], lengths))
    firsts = starts_of(lengths)
    past = Past()
    amounts = np.full(logs.starts[-1], np.nan)
    for step in range(lengths.max()):
        running = np.flatnonzero(lengths > step)
        batch = all_steps.take(firsts[running] + step)
        batch = replace(batch, episodes=running, step=step, past=past)
        batch.add_to_past()
        amounts[logs.starts[running] + step] = reward(batch)
    return amounts


def logged_pay(population: Population, panel: Panel, stated: Reward | None) -> LoggedPay | None:
    """Of a stated reward, or else of the logs' own."""
    logs = panel.logs
    if logs.is_aggregated or population.until is not None:
        return None
    if stated is None:
        return None if logs.reward is None else LoggedPay.of(logs, logs.reward[logs.departures])
    # A last step that went on to an unknown state serves a reward that does not ask where.
    lengths = logs.lengths - logs.may_have_ended
    if panel.schema.arrival_ending is not None:
        lengths = _steps_with_results(logs)
    lengths = lengths.clip(0, population.steps) * (logs.first_step == 0)
    amounts = _amounts(population, panel, lengths, stated)
    if reads_arrival(stated, FactoredColumns.of(panel.schema)):
        amounts[~logs.is_transition] = np.nan
    return LoggedPay.of(logs, amounts)


def logged_mean(
    population: Population, panel: Panel, reward: Reward, is_learnt: bool, discount: float
) -> LoggedMean | None:
    """None unless the logs followed such episodes as these to the horizon."""
    logs = panel.logs
    is_as_logged = not population.first_values and population.until is None
    if not is_as_logged or logs.is_aggregated or not logs.is_start_known:
        return None
    is_used = (logs.first_step == 0) & _shows_whole_return(panel, population.steps, is_learnt)
    weights = logs.weight[is_used]
    episodes = weights.sum()
    if episodes < max(_FEWEST_EPISODES, (1 - _MOST_CUT_SHORT) * logs.episodes):
        return None
    amounts = _amounts(population, panel, is_used * logs.lengths.clip(max=population.steps), reward)
    paid = np.nan_to_num(amounts) * discount**logs.step
    returns = totals(logs.segment, paid, len(is_used))[is_used]
    mean = float(weights @ returns / episodes)
    multiples = weights**2 if logs.is_weighted else weights
    variance = multiples @ (returns - mean) ** 2 / (episodes - 1) / episodes
    return LoggedMean(mean, float(variance) * student_widening(int(episodes)))
