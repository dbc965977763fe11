"""Small simulated panels, whose true dynamics the tests know."""

import numpy as np
import pandas as pd

import mcesid

LEVELS = 5
COLUMNS = {
    "episode": "unit",
    "step": "month",
    "observation": ["wear", "mode"],
    "action": "work",
    "covariates": ["load", "age", "site"],
}
ROW = {"wear": 2, "mode": "calm", "work": "run", "load": 0.5, "age": 25, "site": "north"}


def wear_probability(load, is_serviced):
    return np.where(is_serviced, 0.1, 0.3) + 0.2 * (load > 0)


def machines(rng, units=400, steps=10, service=None):
    """Wear rises with the load unless serviced, and the mode follows the new wear.

    The logging policy services loaded machines more, so the load confounds.
    Age and site do nothing.
    """
    load = rng.choice([-1.0, -0.5, 0.5, 1.0], units)
    age = rng.integers(20, 40, units)
    site = rng.choice(["north", "south", "west"], units)
    wear = rng.integers(3, size=units)
    is_noisy = np.zeros(units, dtype=bool)
    rows = []
    for month in range(steps + 1):
        is_serviced = rng.random(units) < (
            0.5 + 0.3 * np.sign(load) if service is None else service
        )
        row = {"unit": range(units), "month": month, "wear": wear, "load": load, "site": site}
        row |= {"mode": np.where(is_noisy, "noisy", "calm"), "age": age + month}
        rows.append(pd.DataFrame(row | {"work": np.where(is_serviced, "service", "run")}))
        draws = rng.random(units)
        wear = (wear + (draws < wear_probability(load, is_serviced)) - (draws > 0.8)).clip(
            0, LEVELS - 1
        )
        is_noisy = rng.random(units) < 0.1 + 0.2 * wear
    return pd.concat(rows).sort_values(["unit", "month"], ignore_index=True)


def true_wear(steps, is_serviced):
    """The expected total of the wear, by exact recursion."""
    total = 0.0
    levels = np.arange(LEVELS)
    for load in (-1, 1):
        up = wear_probability(load, is_serviced)
        matrix = np.zeros((LEVELS, LEVELS))
        for move, probability in ((1, up), (-1, 0.2), (0, 0.8 - up)):
            np.add.at(matrix, (levels, (levels + move).clip(0, LEVELS - 1)), probability)
        distribution = (levels < 3) / 3
        for _ in range(steps):
            total = total + distribution @ levels / 2
            distribution = distribution @ matrix
    return total


def logs_of(frame, **changes):
    return mcesid.Logs.from_frame(frame, **COLUMNS | changes)


def wear_of(row):
    return row["wear"]


def patients(rng, ending, units=1500, steps=6):
    """A stage that worsens unless dosed, with two ways to end, and a reward."""
    stage = rng.integers(3, size=units)
    alive = np.arange(units)
    rows = []
    last = {"dose": None, "paid": None}
    for step in range(steps + (ending == "state")):
        dose = rng.integers(2, size=len(alive))
        after = (stage + (rng.random(len(alive)) < 0.4 - 0.3 * dose)).clip(max=2)
        draws = rng.random(len(alive))
        how = np.where(draws < 0.05 + 0.1 * (after if ending == "state" else stage), "died", None)
        how[draws > 0.9] = "left"
        is_over = pd.notna(how) & (step < steps)
        row = {"unit": alive, "step": step, "stage": stage, "dose": dose}
        row["paid"] = -0.5 * dose - 4.0 * (how == "died")
        rows.append(pd.DataFrame(row | ({"how": how} if ending == "action" else {})))
        if ending == "state":
            final = {"unit": alive, "step": step + 1, "stage": after, "how": how}
            rows.append(pd.DataFrame(final).assign(**last)[is_over].dropna(axis=1, how="all"))
            rows[-2].loc[rows[-2].step == steps, list(last)] = np.nan
        stage = after[~is_over]
        alive = alive[~is_over]
    return mcesid.Logs.from_frame(
        pd.concat(rows),
        **{"episode": "unit", "step": "step", "observation": "stage", "action": "dose"},
        reward="paid",
        outcome="how",
        ending=ending,
    )


def echoes(rng, units=300, steps=15):
    """The next signal repeats the action of a step ago, nine times in ten."""
    push = rng.integers(2, size=(units, steps))
    signal = np.roll(push, 2, axis=1) ^ (rng.random(push.shape) < 0.1)
    signal[:, :2] = rng.integers(2, size=(units, 2))
    table = {"unit": np.arange(units).repeat(steps), "signal": signal.ravel(), "push": push.ravel()}
    return mcesid.Logs.from_frame(table, episode="unit", observation="signal", action="push")
