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
from tables import print_header, print_row
from timing import by_turns


def fitted(panel):
    return factored.fit(panel.logs(is_test=False), history=panel.history)


def held_out_bits(panel):
    return fitted(panel).log_loss(panel.logs(is_test=True))


def beside_boosting(arguments):
    """Both times run from a frame to a fitted model."""
    from peers import boosting

    print_header("Logs", "Factored, bits", "LightGBM, bits", "Factored, s", "LightGBM, s")
    for name, panel in panels.all_panels(arguments.data).items():
        (seconds, model), (peer_seconds, peer_bits) = by_turns(
            partial(fitted, panel), partial(boosting.fit, panel, usable_cpus()), patience=10
        )
        bits = model.log_loss(panel.logs(is_test=True))
        print_row(
            name, f"{bits:.4f}", f"{peer_bits():.4f}", f"{seconds:.2f}", f"{peer_seconds:.1f}"
        )


def with_noise(arguments):
    """Five of the ten columns are fixed in each episode, and five change at every step."""
    rng = np.random.default_rng(0)
    for name, panel in panels.all_panels(arguments.data).items():
        episodes = pd.factorize(panel.frame[panel.columns["episode"]])[0]
        noise = {f"fixed {i}": rng.normal(size=episodes.max() + 1)[episodes] for i in range(5)}
        noise |= {f"changing {i}": rng.normal(size=len(episodes)) for i in range(5)}
        columns = panel.columns | {"covariates": [*panel.columns["covariates"], *noise]}
        noisy = replace(panel, frame=panel.frame.assign(**noise), columns=columns)
        cost = held_out_bits(noisy) - held_out_bits(panel)
        print(f"{name}: ten columns of noise cost {cost:.4f} bits", flush=True)


def estimated_difference(policy_name, seed):
    """Between always and never acting: checked, by the model alone, and the interval's ends."""
    logs = systems.as_logs(*systems.ladders(np.random.default_rng(seed), 500, policy_name))
    forecast = factored.fit(logs).what_if(
        1, baseline=0, horizon=systems.STEPS, reward=systems.total, seed=seed
    )
    always, never = forecast._estimates.model_values  # the baseline's has no public name
    return forecast.difference, always - never, *forecast.difference_interval


def coverage(arguments):
    print_header(
        "The logging policy acts",
        "Truth",
        "Mean",
        "Model alone",
        "Scatter",
        "Half-width",
        "Covered",
    )
    for policy_name in systems.LOGGING_POLICIES:
        truth = systems.true_difference(policy_name)
        estimates = [estimated_difference(policy_name, seed) for seed in range(arguments.logs)]
        checked, model_alone, low, high = np.transpose(estimates)
        half_width = (high - low).mean() / 2
        figures = truth, checked.mean(), model_alone.mean(), checked.std(ddof=1), half_width
        covered = ((low <= truth) & (truth <= high)).sum()
        cells = [f"{figure:.1f}" for figure in figures]
        print_row(policy_name, *cells, f"{covered} of {len(estimates)}")


def gformula(arguments):
    """bench/peers/with_pygformula.py times the same three risks."""

    def risks():
        logs = mcesid.read_logs(
            Path(arguments.data, "gformula/survival.csv"),
            episode="id",
            step="t0",
            observation=["L1", "L2"],
            action="A",
            covariates=["L3", "t0"],
            terminated="Y",
            reward="Y",
            ending="action",
        )
        model = factored.fit(logs)
        forecasts = {policy: model.what_if(policy, horizon=7) for policy in ("logged", 0, 1)}
        return [
            (policy, forecast.value, *forecast.interval) for policy, forecast in forecasts.items()
        ]

    [(seconds, estimates)] = by_turns(risks)
    for policy, risk, low, high in estimates:
        print(f"{policy}: {risk:.3f} ({low:.3f} to {high:.3f})")
    print(f"{seconds:.2f} s to read, fit and forecast")


def fitting_coupled(episodes):
    logs = systems.as_logs(*systems.coupled(np.random.default_rng(0), episodes))
    return partial(factored.fit, logs), lambda model: (logs.n_transitions, model.report.converged)


def large(_):
    print_header("Transitions", "Converged", "Seconds", "GB")
    for fit in measure(fitting_coupled, (5_000,), (50_000,), patience=10):
        transitions, converged = fit.summary
        print_row(f"{transitions:,}", converged, f"{fit.seconds:.1f}", f"{fit.gigabytes:.2f}")


def main():
    tasks = {
        "panels": beside_boosting,
        "noise": with_noise,
        "coverage": coverage,
        "gformula": gformula,
        "large": large,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("data", nargs="?", help="the folder of public data")
    parser.add_argument("--logs", type=int, default=100, help="for each row of the coverage")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    tasks[arguments.task](arguments)


if __name__ == "__main__":
    main()
