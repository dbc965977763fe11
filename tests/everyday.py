"""Simulated tables of the kinds that users bring, each with its exact answers."""

import numpy as np
import pandas as pd

import mcesid

PUMP_COLUMNS = {"episode": "pump", "step": "week", "observation": "scale", "action": "work"}
TOP_SCALE = 7
SCALING = 0.35  # the probability that scale builds up in a week
CLEANING = 0.15  # the probability that current practice cleans


def pumps(rng, units=200, weeks=20):
    """Scale builds up in a pump until it is cleaned."""
    scale = np.zeros((units, weeks), dtype=int)
    is_cleaned = rng.random(scale.shape) < CLEANING
    for week in range(1, weeks):
        grown = np.minimum(scale[:, week - 1] + (rng.random(units) < SCALING), TOP_SCALE)
        scale[:, week] = np.where(is_cleaned[:, week - 1], 0, grown)
    pump, week = np.indices(scale.shape).reshape(2, -1)
    work = np.where(is_cleaned, "clean", "run").ravel()
    table = pd.DataFrame({"pump": pump, "week": week, "scale": scale.ravel(), "work": work})
    return table.assign(cost=pump_cost(table.scale, table.work))


def pump_cost(scale, work):
    return 5 * scale + 40 * (work == "clean")


def pump_logs(table, **keywords):
    return mcesid.Logs.from_frame(table, **PUMP_COLUMNS | {"reward": "cost"} | keywords)


def cost_of_never_cleaning(weeks):
    shares, total = np.eye(TOP_SCALE + 1)[0], 0.0
    for _ in range(weeks):
        total += shares @ pump_cost(np.arange(TOP_SCALE + 1), "run")
        growing = SCALING * shares[:-1]
        shares = shares - np.append(growing, 0) + np.append(0, growing)
    return total


WARD_COLUMNS = {"episode": "patient", "step": "day", "observation": "fever", "action": "drug"}
DEATHS = WARD_COLUMNS | {"reward": "died", "terminated": "died"}
FIRST_FEVER = 0.5
TREATED = np.array([0.25, 0.7])  # by fever
NEXT_FEVER = np.array([[0.3, 0.1], [0.8, 0.5]])  # by fever and drug
HAZARD = np.array([[0.04, 0.03], [0.2, 0.1]])


def ward(rng, patients=4000, days=5, hazard=HAZARD):
    """A row a patient and day. Those with a fever are treated more, and die more."""
    patient = np.arange(patients)
    fever = (rng.random(patients) < FIRST_FEVER).astype(int)
    rows = []
    for day in range(days):
        drug = (rng.random(len(patient)) < TREATED[fever]).astype(int)
        died = (rng.random(len(patient)) < hazard[fever, drug]).astype(int)
        row = {"patient": patient, "day": day, "fever": fever, "drug": drug, "died": died}
        rows.append(pd.DataFrame(row))
        fever = (rng.random(len(patient)) < NEXT_FEVER[fever, drug]).astype(int)
        patient, fever = patient[died == 0], fever[died == 0]
    return pd.concat(rows).sort_values(["patient", "day"], ignore_index=True)


def ward_shares(drug, days, hazard=HAZARD):
    """[days, fever, drug]: who is alive at the start of each day. None is current practice."""
    treated = TREATED if drug is None else np.full(2, drug)
    alive = np.array([1 - FIRST_FEVER, FIRST_FEVER])
    shares = []
    for _ in range(days):
        shares.append(alive[:, None] * np.column_stack([1 - treated, treated]))
        surviving = shares[-1] * (1 - hazard)
        alive = np.array([(surviving * (1 - NEXT_FEVER)).sum(), (surviving * NEXT_FEVER).sum()])
    return np.array(shares)


def risk(drug=None, days=5):
    return (ward_shares(drug, days) * HAZARD).sum()


def at_random(rng, table, share):
    return rng.random(len(table)) < share


def assert_covers(forecast, truth, widest):
    """Twice a 95% interval misses once in 10,000 logs."""
    lower, upper = forecast.interval
    assert abs(forecast.value - truth) <= upper - lower <= widest
