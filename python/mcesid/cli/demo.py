"""Simulate a fleet's maintenance logs, fit them, and forecast another policy."""

import argparse
import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import mcesid
from mcesid.api.baselines import SmoothedCounts
from mcesid.api.logs import transitions_of
from mcesid.base.arrays import Floats
from mcesid.cli import options, tables

_WEAR = np.arange(60)
_ACTIONS = ["run", "service", "replace"]
_VEHICLES, _MONTHS = 200, 48
_SERVICE_AT = 14
_MONTHLY_COST = 0.4 * _WEAR[:, None] ** 2 + np.array([0.0, 250.0, 3000.0])


def _fleet() -> mcesid.DiscreteModel:
    """Wear speeds up with age. A service undoes about half of it, and a replacement all."""
    means = np.stack([_WEAR + 1.5 + _WEAR / 25, 0.55 * _WEAR, np.ones(len(_WEAR))], axis=1)
    logits = -0.5 * ((_WEAR - means[..., None]) / np.array([1.2, 2.0, 1.0])[:, None]) ** 2
    return mcesid.DiscreteModel.from_matrix(
        softmax(logits, axis=2), initial=0, action_space=_ACTIONS
    )


def _current_practice() -> Floats:
    replace = 0.01 + 0.6 * expit((_WEAR - 40) / 3)
    service = (1 - replace) * (0.03 + 0.1 * expit((_WEAR - 15) / 4))
    return np.stack([1 - replace - service, service, replace], axis=1)


def _as_table(logs: mcesid.Logs) -> pd.DataFrame:
    """With each month's cost, as a fleet's own records would be."""
    rows = logs.to_frame()
    table = rows[["episode", "step", "observation", "action"]].set_axis(
        ["vehicle", "month", "wear", "work"], axis=1
    )
    work = pd.Categorical(table["work"], _ACTIONS).codes
    table["cost"] = np.where(work >= 0, _MONTHLY_COST[table["wear"], work].round(2), np.nan)
    return table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="for the simulation")
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write the simulated logs")


def run(arguments: argparse.Namespace) -> options.Result:
    options.require_writable(arguments.output)
    truth, practice, running = _fleet(), _current_practice(), options.running(arguments)
    logs = truth.simulate(practice, horizon=_MONTHS, episodes=_VEHICLES, seed=arguments.seed)
    train, test = logs.split(0.25)
    model = mcesid.fit(train, **running)
    counts = SmoothedCounts(transitions_of(train)).losses(transitions_of(test))
    losses = {
        "mcesid": model.log_loss(test),
        "smoothed counts": float(counts.mean()) / math.log(2),
        "the simulator": truth.log_loss(test),
    }
    policies = {
        "current practice": practice,
        f"service at wear {_SERVICE_AT}": np.where(_WEAR >= _SERVICE_AT, "service", "run"),
    }
    costs, answers = {}, []
    question: dict[str, Any] = {"horizon": _MONTHS, "reward": _MONTHLY_COST, **running}
    for name, policy in policies.items():
        ours, true = (
            model.what_if(policy, logs=train, **question),
            truth.what_if(policy, **question),
        )
        costs[name] = {"forecast": ours.value, "interval": ours.interval, "truth": true.value}
        span = " to ".join(f"{end:,.0f}" for end in ours.interval or ())
        answers.append(f"  {name:<20} {ours.value:8,.0f} {span:>18} {true.value:8,.0f}")
    lines = [
        f"Simulated {_MONTHS} months of maintenance logs for {_VEHICLES} vehicles: {len(_WEAR)} "
        f"levels of wear, and the actions {', '.join(_ACTIONS)}.",
        f"Fitted {train.n_transitions:,} transitions in {model.report.seconds:.1f} s.",
        "",
        f"Log loss on {test.n_episodes} held-out vehicles (bits a transition; lower is better)",
        *(f"  {name:<20} {loss:8.3f}" for name, loss in losses.items()),
        "",
        f"What if? Cost of a vehicle over {_MONTHS} months",
        f"  {'':<20} {'forecast':>8} {'95% interval':>18} {'truth':>8}",
        *answers,
    ]
    if arguments.output is not None:
        tables.write_table(_as_table(logs), arguments.output)
        lines += ["", f"Wrote the simulated logs to {arguments.output}"]
    return options.Result("\n".join(lines), {"log_loss": losses, "cost": costs})
