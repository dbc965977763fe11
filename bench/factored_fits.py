"""Factored models: held-out loss beside LightGBM, coverage, the g-formula, and large logs.

Usage: python bench/factored_fits.py {panels,noise,gformula} DATA_FOLDER, or {coverage,large}
"""

import argparse
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import factored_systems as systems
import mcesid
import panels
from apart import measure
from mcesid import factored
from mcesid.base.machine import usable_cpus
from timing import by_turns


def fitted(panel):
    return factored.fit(panel.logs(is_test=False), history=panel.history)


def beside_boosting(arguments):
    """Both times run from a frame to a fitted model."""
    from peers import boosting

    print("| Logs | Factored, bits | LightGBM, bits | Factored, s | LightGBM, s |")
    for name, panel in panels.all_panels(arguments.data).items():
        (ours, model), (theirs, loss) = by_turns(
            partial(fitted, panel), partial(boosting.fit, panel, usable_cpus()), patience=10
        )
        bits = model.log_loss(panel.logs(is_test=True))
        print(f"| {name} | {bits:.4f} | {loss():.4f} | {ours:.2f} | {theirs:.1f} |", flush=True)


def with_noise(arguments):
    """Five of the ten columns are fixed in each episode, and five change at every step."""
    rng = np.random.default_rng(0)
    for name, panel in panels.all_panels(arguments.data).items():
        episodes = pd.factorize(panel.frame[panel.columns["episode"]])[0]
        noise = {f"fixed {i}": rng.normal(size=episodes.max() + 1)[episodes] for i in range(5)}
        noise |= {f"changing {i}": rng.normal(size=len(episodes)) for i in range(5)}
        columns = panel.columns | {"covariates": [*panel.columns["covariates"], *noise]}
        noisy = replace(panel, frame=panel.frame.assign(**noise), columns=columns)
        plain, added = (fitted(own).log_loss(own.logs(is_test=True)) for own in (panel, noisy))
        print(f"{name}: ten columns of noise cost {added - plain:.4f} bits", flush=True)


def coverage(arguments):
    print("| The logger acts | Truth | Mean | Model alone | Scatter | Half-width | Covered |")
    for logger in systems.LOGGERS:
        truth, rows = systems.true_difference(logger), []
        for seed in range(arguments.logs):
            logs = systems.as_logs(*systems.ladders(np.random.default_rng(seed), 500, logger))
            found = factored.fit(logs).what_if(
                1, baseline=0, horizon=systems.STEPS, reward=systems.total, logs=logs, seed=seed
            )
            alone = found.model_value - found._baseline.model_value
            rows.append((found.difference, alone, *found.difference_interval))
        value, alone, low, high = np.transpose(rows)
        figures = truth, value.mean(), alone.mean(), value.std(ddof=1), (high - low).mean() / 2
        covered = f"{((low <= truth) & (truth <= high)).sum()} of {len(rows)}"
        print("|", " | ".join([logger, *map("{:.1f}".format, figures), covered]), "|", flush=True)


def gformula(arguments):
    """bench/peers/with_pygformula.py times the same three risks."""

    def risks():
        logs = mcesid.read_logs(
            Path(arguments.data, "gformula/survival.csv"),
            **{"episode": "id", "step": "t0", "observation": ["L1", "L2"], "action": "A"},
            **{"covariates": ["L3", "t0"], "terminated": "Y", "reward": "Y", "ending": "action"},
        )
        model = factored.fit(logs)
        return {own: model.what_if(own, horizon=7, logs=logs) for own in ("logged", 0, 1)}

    [(seconds, forecasts)] = by_turns(risks)
    for policy, own in forecasts.items():
        print(f"{policy}: {own.value:.3f} ({own.interval[0]:.3f} to {own.interval[1]:.3f})")
    print(f"{seconds:.2f} s to read, fit and forecast")


def fitting_coupled(episodes):
    logs = systems.as_logs(*systems.coupled(np.random.default_rng(0), episodes))
    return partial(factored.fit, logs), lambda model: (logs.n_transitions, model.report.converged)


def large(_):
    print("| Transitions | Converged | Seconds | GB |")
    for own in measure(fitting_coupled, (5_000,), (50_000,), patience=10):
        print("| {:,} | {} |".format(*own.verdict), f"{own.seconds:.1f} | {own.gigabytes:.2f} |")


if __name__ == "__main__":
    tasks = {"panels": beside_boosting, "noise": with_noise}
    tasks |= {own.__name__: own for own in (coverage, gformula, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("data", nargs="?", help="the folder of public data")
    parser.add_argument("--logs", type=int, default=100, help="for each row of the coverage")
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    tasks[(given := parser.parse_args()).task](given)
