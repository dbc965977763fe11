"""Simulated logs whose best policies are known."""

import numpy as np
import pandas as pd

import mcesid

WEAR, STEPS = 8, 12
WORK = np.array(["run", "fix"])
MACHINE = {"observation": "wear", "action": "work", "episode": "unit"}


def machine_cost(wear, work):
    return 0.5 * wear + 4.0 * (work == "fix")


def _worn(rng, wear, work):
    return np.where(work == "fix", 0, (wear + rng.integers(3, size=len(wear))).clip(max=WEAR - 1))


def machine_rows(rng, units, policy=None):
    """Wear rises until a fix. Current practice fixes at random, and too seldom."""
    wear, frames = rng.integers(3, size=units), []
    for step in range(STEPS):
        row = pd.DataFrame({"unit": np.arange(units), "step": step, "wear": wear})
        work = WORK[(rng.random(units) < 0.15).astype(int)] if policy is None else policy(row)
        frames.append(row.assign(work=work, cost=machine_cost(wear, work)))
        wear = _worn(rng, wear, np.asarray(work))
    return pd.concat(frames).sort_values(["unit", "step"], ignore_index=True)


def machine_totals(rng, policy):
    """An episode's true cost, and its fixes."""
    units = 10_000
    rows = machine_rows(rng, units, policy)
    return rows.cost.sum() / units, (rows.work == "fix").sum() / units


def least_machine_cost(price=0.0):
    """By dynamic programming, with that much added to each fix."""
    wear, values = np.arange(WEAR), np.zeros(WEAR)
    for _ in range(STEPS):
        running = values[(wear[:, None] + np.arange(3)).clip(max=WEAR - 1)].mean(axis=1)
        values = 0.5 * wear + np.minimum(running, 4 + price + values[0])
    return values[:3].mean()


def machine_model(rng, family, units=400):
    logs = mcesid.Logs.from_frame(machine_rows(rng, units), **MACHINE, reward="cost")
    return mcesid.fit(logs, family=family)


def clinic_rows(rng, people, policy=None, steps=6):
    """The drug lowers the pain only where the marker is above a half, and else raises it."""
    row = pd.DataFrame({"person": np.arange(people), "pain": rng.integers(5, size=people)})
    row = row.assign(marker=rng.random(people).round(2), site=rng.choice(["<a>", "=b"], people))
    frames = []
    for step in range(steps):
        row = row.assign(step=step)
        dose = rng.integers(2, size=people) if policy is None else np.asarray(policy(row), int)
        frames.append(row.assign(dose=dose))
        change = dose * np.where(row.marker > 0.5, -1, 1) + rng.integers(-1, 2, people)
        row = row.assign(pain=(row.pain + change).clip(0, 6))
    return pd.concat(frames).sort_values(["person", "step"], ignore_index=True)


CLINIC = {
    "observation": "pain",
    "action": "dose",
    "episode": "person",
    "covariates": ["marker", "site"],
}


def comfort(next_pain):
    return -1.0 * next_pain
