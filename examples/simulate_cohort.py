"""Writes cohort.csv: a simulated cohort with a row for each person and half-year.

Doctors treat high blood pressure, which also causes strokes and which treatment lowers. So the
pressure is a time-varying confounder. Death from other causes competes, and people drop out.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit

VISITS = 10

Strategy = Callable[[np.ndarray, int], np.ndarray | bool]  # of the pressure and the visit


def follow(rng: np.random.Generator, people: int, strategy: Strategy | None = None) -> pd.DataFrame:
    """Under a strategy, no one drops out."""
    age = rng.integers(55, 80, people)
    pressure = rng.normal(140 + 0.3 * (age - 65), 12)
    is_followed = np.ones(people, bool)
    visits = []
    for visit in range(VISITS):
        if strategy is None:
            treated = rng.random(people) < expit((pressure - 148) / 15)
            drops_out = rng.random(people) < expit(-3.2 + (pressure - 140) / 30)
        else:
            treated = np.broadcast_to(strategy(pressure, visit), people)
            drops_out = np.zeros(people, bool)
        stroke_risk = expit(-3.9 + (pressure - 140) / 20 + (age - 65) / 25 - 0.3 * treated)
        has_stroke = rng.random(people) < stroke_risk
        dies = ~has_stroke & (rng.random(people) < expit(-4.4 + (age - 65) / 10))
        columns = {
            "person": range(people),
            "visit": visit,
            "age": age,
            "pressure": pressure.round(1),
            "treated": treated.astype(int),
            "stroke": pd.Series(has_stroke, dtype="Int8").mask(drops_out),
            "death": pd.Series(dies, dtype="Int8").mask(drops_out),
        }
        visits.append(pd.DataFrame(columns)[is_followed])
        is_followed &= ~(has_stroke | dies | drops_out)
        pressure = 146 + 0.7 * (pressure - 146) - 6 * treated + rng.normal(0, 7, people)
    return pd.concat(visits).sort_values(["person", "visit"])


def true_risk(strategy: Strategy, people: int = 200_000) -> float:
    """Of a stroke within all the visits."""
    return follow(np.random.default_rng(1), people, strategy).stroke.sum() / people


if __name__ == "__main__":
    follow(np.random.default_rng(0), 5000).to_csv("cohort.csv", index=False)
