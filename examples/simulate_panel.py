"""Writes panel.csv: simulated patients whose disease is graded at uneven visits.

The disease moves in continuous time. A drug, which is chosen at each visit, slows it. Only a death
is dated exactly.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.linalg import expm

STAGES = ["mild", "moderate", "severe", "dead"]
DEAD = STAGES.index("dead")
YEARS = 8
DRUG_PROBABILITY = 0.25, 0.45, 0.7  # by stage


def intensities(takes_drug: Sequence[bool]) -> np.ndarray:
    """A year's rates of moving between stages, given whether each living stage takes the drug."""
    rates = np.array([[0, 0.3, 0, 0.02], [0.15, 0, 0.35, 0.05], [0, 0.1, 0, 0.4], [0, 0, 0, 0]])
    for stage in np.flatnonzero(takes_drug):
        rates[stage, stage + 1] *= 0.5
    return rates - np.diag(rates.sum(axis=1))


def visits_of(rng: np.random.Generator, patient: int) -> list[tuple]:
    stage = rng.choice(2, p=[0.7, 0.3])
    time = 0.0
    rows = []
    while time < YEARS:
        takes_drug = rng.random() < DRUG_PROBABILITY[stage]
        rows.append((patient, time, STAGES[stage], "drug" if takes_drug else "none"))
        rates = intensities([takes_drug] * DEAD)
        next_visit = time + rng.uniform(0.4, 2)
        while (time := time + rng.exponential(-1 / rates[stage, stage])) < next_visit:
            stage = rng.choice(len(STAGES), p=rates[stage].clip(min=0) / -rates[stage, stage])
            if stage == DEAD:
                return [*rows, (patient, time, STAGES[DEAD], None)]
        time = next_visit
    return [*rows, (patient, time, STAGES[stage], None)]


def follow(rng: np.random.Generator, patients: int) -> pd.DataFrame:
    rows = [row for patient in range(patients) for row in visits_of(rng, patient)]
    return pd.DataFrame(rows, columns=["patient", "years", "stage", "care"]).round({"years": 3})


def true_risk(takes_drug: Sequence[bool], years: float) -> float:
    """Of death, for a patient who starts in the mild stage."""
    return expm(years * intensities(takes_drug))[0, DEAD]


if __name__ == "__main__":
    follow(np.random.default_rng(0), 1500).to_csv("panel.csv", index=False)
