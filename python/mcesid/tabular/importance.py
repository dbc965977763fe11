"""Tempered importance weights, which make logs stand in for a target policy's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, ratio, totals
from mcesid.base.errors import InputError, warn
from mcesid.logs.segments import Segments
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Spaces
from mcesid.tabular.logging_policies import action_probabilities
from mcesid.tabular.policy_tables import PolicyTable

_KEPT_SHARE = 0.5
_BISECTIONS = 20


@dataclass(frozen=True)
class Reweighting:
    weights: Floats  # one a transition
    power: float
    effective_sample_size: float


def _weights(record: Segments, log_ratios: Floats, power: float) -> Floats:
    """Weights with mean one at each step over all runs; a finished run keeps its last weight."""
    steps, position = int(record.lengths.max()), record.position
    logs = power * log_ratios + np.log(record.count)
    finished = np.full(steps + 1, -np.inf)
    last = np.log(record.weight)
    last[record.lengths > 0] = logs[record.starts[1:][record.lengths > 0] - 1]
    np.logaddexp.at(finished, record.lengths, last)
    log_totals = np.logaddexp.accumulate(finished)[:-1]
    peak = log_totals.copy()
    np.maximum.at(peak, position, logs)
    peak[np.isinf(peak)] = 0.0
    scaled = np.exp(logs - peak[position])
    sums = totals(position, scaled, steps) + np.exp(log_totals - peak)
    return ratio(scaled * record.weight.sum() / record.count, sums[position])


def reweight(
    record: Transitions, loggers: dict[int, PolicyTable], target: PolicyTable, spaces: Spaces
) -> Reweighting:
    wanted = action_probabilities(record, target, spaces, "target")
    logged = np.empty_like(wanted)
    for code, policy in loggers.items():
        own = record.take(record.logged_by == code)
        logged[record.logged_by[record.segment] == code] = action_probabilities(
            own, policy, spaces, "policy"
        )
    with np.errstate(divide="ignore"):
        return temper(record, np.log(wanted / logged))


def temper(record: Segments, step_log_ratios: Floats) -> Reweighting:
    """The largest power of the likelihood ratios that keeps half the effective sample size."""
    if len(np.unique(record.episode[record.lengths > 0])) < 2:
        raise InputError(
            "A single record cannot be reweighted to a target policy: the weights are scaled "
            "across episodes. Give several episodes, or fit without target."
        )
    is_ruled_out = np.isinf(step_log_ratios)
    steps = pd.DataFrame(
        {"log": np.where(is_ruled_out, 0.0, step_log_ratios), "zero": is_ruled_out}
    )
    running = steps.groupby(record.segment).cumsum()
    log_ratios = np.where(running["zero"] > 0, -np.inf, running["log"])

    def at(power: float) -> Reweighting:
        weights = _weights(record, log_ratios, power)
        size = ratio((record.count @ weights) ** 2, record.count @ weights**2)
        return Reweighting(weights, power, float(size))

    total = float(record.count.sum())
    best = at(1.0)
    if best.effective_sample_size >= _KEPT_SHARE * total:
        return best
    best, low, high = Reweighting(np.ones_like(log_ratios), 0.0, total), 0.0, 1.0
    for _ in range(_BISECTIONS):
        trial = at((low + high) / 2)
        if trial.effective_sample_size >= _KEPT_SHARE * total:
            best, low = trial, trial.power
        else:
            high = trial.power
    if best.power == 0:
        warn(
            "The target rules out so many logged actions that no reweighting keeps half the "
            "effective sample size. The weights have power 0: the logs count as they are."
        )
    return best
