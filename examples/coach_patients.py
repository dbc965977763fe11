"""What would coaching do for simulated patients? A factored model answers from confounded logs.

Nurses coached the older patients most, and those also decline fastest. Age is therefore a
covariate: without it, the same logs understate what coaching does.
"""

import numpy as np
import pandas as pd

import mcesid

MONTHS = 12
HIGH_PRESSURE = 7


def clinic(rng: np.random.Generator, patients: int, is_coached: bool | None = None) -> pd.DataFrame:
    """A row for each patient and month. Blood pressure and weight are bands from 0 to 9."""
    age = rng.integers(40, 80, patients)
    pressure = rng.integers(3, 7, patients)
    weight = rng.integers(3, 7, patients)
    coaching_probability = (age - 35) / 50 if is_coached is None else float(is_coached)
    months = []
    for month in range(MONTHS + 1):
        coached = rng.random(patients) < coaching_probability
        columns = {
            "patient": range(patients),
            "month": month,
            "age": age,
            "weight": weight,
            "pressure": pressure,
            "care": np.where(coached, "coach", "usual"),
        }
        months.append(pd.DataFrame(columns))
        weight_rise, pressure_rise, weight_fall, pressure_fall = rng.random((4, patients))
        weight = weight + (weight_rise < (age - 35) / 100) - (weight_fall < 0.1 + 0.25 * coached)
        weight = weight.clip(0, 9)
        pressure = pressure + (pressure_rise < 0.05 * weight) - (pressure_fall < 0.25)
        pressure = pressure.clip(0, 9)
    return pd.concat(months)


def months_of_high_pressure(rng: np.random.Generator, is_coached: bool) -> float:
    """The true mean for each patient, when everyone is coached or no one is."""
    rows = clinic(rng, 100_000, is_coached).query(f"month < {MONTHS}")
    return float(MONTHS * (rows.pressure >= HIGH_PRESSURE).mean())


def main(seed: int = 0) -> tuple[mcesid.Forecast, float]:
    rng = np.random.default_rng(seed)
    logs = mcesid.Logs.from_frame(
        clinic(rng, 2000),
        episode="patient",
        step="month",
        observation=["weight", "pressure"],
        action="care",
        covariates="age",
    )
    model = mcesid.fit(logs)
    forecast = model.what_if(
        "coach",
        baseline="usual",
        horizon=MONTHS,
        reward=lambda pressure: pressure >= HIGH_PRESSURE,
    )
    with_coaching = months_of_high_pressure(rng, is_coached=True)
    without_coaching = months_of_high_pressure(rng, is_coached=False)
    truth = with_coaching - without_coaching
    print(model.effects(), forecast.summary(), f"The true difference is {truth:.3f}.", sep="\n\n")
    return forecast, truth


if __name__ == "__main__":
    main()
