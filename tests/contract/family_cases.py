"""For each family, simulated logs that suit it, and a question with a known answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import mcesid

STEPS = 6
LEVELS = 4


@dataclass(frozen=True)
class Case:
    rows: pd.DataFrame
    columns: dict[str, Any]
    policy: Any
    baseline: Any
    objective: dict[str, Any]  # the keywords of what_if that say what to add up
    true_value: float
    true_difference: float

    @property
    def logs(self):
        return mcesid.Logs.from_frame(self.rows, **self.columns)

    def ask(self, model, **changes):
        question = {"policy": self.policy, "baseline": self.baseline, "horizon": STEPS}
        return model.what_if(**question | self.objective | changes)


def wear_matrices():
    """[action, wear, next wear]. Wear rises, and a service lowers it."""
    matrices = np.zeros((2, LEVELS, LEVELS))
    levels = np.arange(LEVELS)
    for is_serviced, moves in enumerate(({1: 0.5, 0: 0.4, -1: 0.1}, {1: 0.1, 0: 0.3, -1: 0.6})):
        for move, probability in moves.items():
            matrices[is_serviced, levels, (levels + move).clip(0, LEVELS - 1)] += probability
    return matrices


def true_total_wear(serviced_from):
    """Under servicing at or above a level, from a uniform start."""
    levels = np.arange(LEVELS)
    matrix = wear_matrices()[(levels >= serviced_from).astype(int), levels]
    powers = [np.linalg.matrix_power(matrix, step) for step in range(STEPS)]
    return float(np.mean(np.sum(powers, axis=0) @ levels))


def fleet_rows(rng, units=300, months=10):
    cumulative = wear_matrices().cumsum(axis=2)
    wear = rng.integers(LEVELS, size=units)
    site = rng.choice(["north", "south"], units)
    parts = []
    for month in range(1, months + 1):
        is_serviced = (rng.random(units) < 0.3 + 0.1 * wear).astype(int)
        work = np.array(["run", "service"])[is_serviced]
        columns = {"unit": range(units), "month": month, "wear": wear, "work": work, "site": site}
        parts.append(pd.DataFrame(columns))
        wear = (rng.random((units, 1)) > cumulative[is_serviced, wear]).sum(axis=1)
    return pd.concat(parts).sort_values(["unit", "month"], ignore_index=True)


def fleet_case(rng, **more_columns):
    columns = {"episode": "unit", "step": "month", "observation": "wear", "action": "work"}
    return Case(
        fleet_rows(rng),
        columns | more_columns,
        policy=lambda wear: np.where(wear >= 2, "service", "run"),
        baseline="run",
        objective={"reward": lambda wear: wear},
        true_value=true_total_wear(2),
        true_difference=true_total_wear(2) - true_total_wear(LEVELS),
    )


def heater_case(rng, rows=600, pole=0.7, gain=0.5, noise=0.2):
    power = rng.normal(size=rows)
    temperature = np.zeros(rows)
    for row in range(rows - 1):
        temperature[row + 1] = pole * temperature[row] + gain * power[row] + noise * rng.normal()
    steps = np.arange(1, STEPS + 1)
    squared_means = (gain * (1 - pole**steps) / (1 - pole)) ** 2
    variances = noise**2 * (1 - pole ** (2 * steps)) / (1 - pole**2)
    return Case(
        pd.DataFrame({"temperature": temperature, "power": power}),
        {"observation": "temperature", "action": "power"},
        policy=np.ones(STEPS),
        baseline=np.zeros(STEPS),
        objective={"initial": ([0.0], [])},
        true_value=(squared_means + variances).sum(),
        true_difference=squared_means.sum(),
    )


CASES = {
    "discrete": fleet_case,
    "factored": lambda rng: fleet_case(rng, covariates="site"),
    "gaussian": heater_case,
}
