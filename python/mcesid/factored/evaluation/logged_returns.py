"""What the logged episodes earned over a horizon, which anchors the value of current practice."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import Bools, Floats, spans, starts_of, totals
from mcesid.evaluation.estimates import student_widening
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.panel import Panel, PanelSteps
from mcesid.factored.past import Past
from mcesid.factored.population import Population
from mcesid.specs.rewards import Reward

_FEWEST_EPISODES = 20
# Who drops out may depend on how they fare, so only the model can allow for more of them.
_MOST_CUT_SHORT = 0.01


class LoggedMean(NamedTuple):
    value: float
    variance: float


def _shows_whole_return(panel: Panel, steps: int, is_learnt: bool) -> Bools:
    """For each segment, if it begins its episode."""
    logs, final_step = panel.logs, panel.schema.final_step
    if not is_learnt:
        lacks_last_result = (logs.is_open & ~logs.terminated) | logs.may_have_ended
        return logs.terminated | (logs.lengths - lacks_last_result >= steps)
    if logs.reward is None:
        return np.zeros_like(logs.terminated)
    is_due = logs.step < steps
    if final_step is not None:
        is_due &= logs.is_last_of(logs.terminated) | (logs.step == final_step)
    is_unknown = is_due & np.isnan(logs.reward[logs.departures])
    has_every_reward = totals(logs.segment, is_unknown, len(logs.lengths)) == 0
    return has_every_reward & (logs.terminated | (logs.lengths >= steps))


def _readable_values(population: Population) -> list[Input]:
    """All that a reward may read of a step."""
    schema = population.data.schema
    values = list(map(Input, [*schema.columns.values(), *schema.with_role("ending", "reward")]))
    values += [Input(variable, NEXT) for variable in schema.with_role("observation")]
    for lag in range(1, population.data.kept_steps + 1):
        values += [Input(variable, lag) for variable in schema.with_role("observation", "action")]
        values += [Input(variable, lag) for variable in population.forecast_covariates]
    return values


def _returns(
    population: Population, panel: Panel, is_used: Bools, reward: Reward, discount: float
) -> Floats:
    logs = panel.logs
    lengths = logs.lengths[is_used].clip(max=population.steps)
    steps = PanelSteps(panel, spans(logs.starts[:-1][is_used], lengths))
    all_steps = CodedBatch.of(panel.schema, steps, _readable_values(population))
    firsts = starts_of(lengths)
    returns = np.zeros(len(lengths))
    past = Past()
    for step in range(lengths.max()):
        running = np.flatnonzero(lengths > step)
        batch = all_steps.take(firsts[running] + step)
        memory = population.data.kept_steps
        batch = replace(batch, episodes=running, step=step, memory=memory, past=past)
        batch.add_to_past()
        returns[running] += discount**step * reward(batch)
    return returns


def logged_mean(
    population: Population, panel: Panel, reward: Reward, is_learnt: bool, discount: float
) -> LoggedMean | None:
    """None unless the logs followed such episodes as these to the horizon."""
    logs = panel.logs
    if population.first_values or logs.is_aggregated or not logs.is_start_known:
        return None
    is_used = (logs.first_step == 0) & _shows_whole_return(panel, population.steps, is_learnt)
    weights = logs.weight[is_used]
    episodes = weights.sum()
    if episodes < max(_FEWEST_EPISODES, (1 - _MOST_CUT_SHORT) * logs.episodes):
        return None
    returns = _returns(population, panel, is_used, reward, discount)
    mean = float(weights @ returns / episodes)
    variance = weights @ (returns - mean) ** 2 / (episodes - 1) / episodes
    return LoggedMean(mean, float(variance) * student_widening(int(episodes)))
