"""A simulated ward, whose every policy has an exact value."""

import numpy as np
import pandas as pd

import mcesid

LEVELS, DOSES, STEPS = 4, 3, 5
WARD = {"episode": "patient", "step": "day", "observation": "illness", "action": "dose"}
ILLNESS = np.arange(LEVELS)
START = np.array([0.2, 0.3, 0.3, 0.2])
PRACTICE = np.array([[0.7, 0.2, 0.1], [0.5, 0.3, 0.2], [0.2, 0.5, 0.3], [0.1, 0.3, 0.6]])


def _law():
    """[illness, dose, next illness]. Each dose makes a fall likelier."""
    law = np.zeros((LEVELS, DOSES, LEVELS))
    for dose in range(DOSES):
        for move, probability in {1: 0.45 - 0.15 * dose, 0: 0.4, -1: 0.15 + 0.15 * dose}.items():
            law[ILLNESS, dose, (ILLNESS + move).clip(0, LEVELS - 1)] += probability
    return law


LAW = _law()


def drawn(rng, probabilities):
    return (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))).sum(axis=1)


def ward_rows(rng, patients=1500, steps=STEPS):
    illness, frames = rng.choice(LEVELS, patients, p=START), []
    for day in range(steps + 1):
        dose = drawn(rng, PRACTICE[illness])
        row = {"patient": range(patients), "day": day, "illness": illness, "dose": dose}
        frames.append(pd.DataFrame(row))
        illness = drawn(rng, LAW[illness, dose])
    return pd.concat(frames).sort_values(["patient", "day"], ignore_index=True)


def ward_model(rng, family, patients=1500):
    return mcesid.fit(mcesid.Logs.from_frame(ward_rows(rng, patients), **WARD), family=family)


def burden(next_illness):
    return 1.0 * next_illness


FAMILIES = ["discrete", "factored"]
QUESTION = {"reward": burden, "horizon": STEPS}


def true_burdens(policy, steps=STEPS):
    """The running total, from probabilities [illness, dose] or one such table a step."""
    occupancy, paid = START, [0.0]
    for table in np.broadcast_to(policy, (steps, LEVELS, DOSES)):
        occupancy = np.einsum("s,sa,san->n", occupancy, table, LAW)
        paid.append(occupancy @ ILLNESS)
    return np.cumsum(paid)


def always(dose):
    return np.eye(DOSES)[[dose] * LEVELS]


def assert_covered(estimate, interval, truth):
    """Twice a 95% interval misses once in 10,000 logs."""
    assert interval[0] <= estimate <= interval[1]
    assert abs(estimate - truth) <= interval[1] - interval[0]
