"""What would coaching do for simulated patients? A factored model answers from confounded logs.

Nurses coached the older patients most, and those also decline fastest. Age is therefore a
covariate: without it, the same logs understate what coaching does.
"""

import numpy as np
import pandas as pd

import mcesid

MONTHS = 12


def clinic(rng: np.random.Generator, patients: int, is_coached: bool | None = None) -> pd.DataFrame:
    """A row for each patient and month. Blood pressure and weight are bands from 0 to 9."""
    age = rng.integers(40, 80, patients)
    pressure, weight, months = rng.integers(3, 7, patients), rng.integers(3, 7, patients), []
    for month in range(MONTHS + 1):
        coached = rng.random(patients) < ((age - 35) / 50 if is_coached is None else is_coached)
        row = {"patient": range(patients), "month": month, "age": age}
        row |= {"weight": weight, "pressure": pressure, "care": np.where(coached, "coach", "usual")}
        months.append(pd.DataFrame(row))
        rises, falls = rng.random((2, 2, patients))
        weight = weight + (rises[0] < (age - 35) / 100) - (falls[0] < 0.1 + 0.25 * coached)
        weight = weight.clip(0, 9)
        pressure = (pressure + (rises[1] < 0.05 * weight) - (falls[1] < 0.25)).clip(0, 9)
    return pd.concat(months)


def true_difference(rng: np.random.Generator) -> float:
    """In months of high pressure for each patient, between coaching everyone and no one."""
    runs = (clinic(rng, 100_000, own).query(f"month < {MONTHS}") for own in (True, False))
    everyone, no_one = (MONTHS * (run.pressure >= 7).mean() for run in runs)
    return float(everyone - no_one)


def main(seed: int = 0) -> tuple[mcesid.factored.Forecast, float]:
    rng = np.random.default_rng(seed)
    logs = mcesid.Logs.from_frame(
        clinic(rng, 2000),
        episode="patient",
        step="month",
        observation=["weight", "pressure"],
        action="care",
        covariates="age",
    )
    model = mcesid.factored.fit(logs)
    forecast = model.what_if(
        "coach",
        baseline="usual",
        horizon=MONTHS,
        reward=lambda row: row["pressure"] >= 7,
        logs=logs,
    )
    truth = true_difference(rng)
    print(model.effects(), forecast.summary(), f"The true difference is {truth:.3f}.", sep="\n\n")
    return forecast, truth


if __name__ == "__main__":
    main()
