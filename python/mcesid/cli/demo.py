"""The `demo` command, on a simulated fleet whose truth is known."""

import math
from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import mcesid
from mcesid.base.arrays import Floats
from mcesid.cli import outputs
from mcesid.cli.command import Command, running
from mcesid.logs.logs import transitions_of
from mcesid.reports.sections import Section, TableBlock
from mcesid.tabular.rivals import SmoothedCounts

_WEAR = np.arange(60)
_ACTIONS = ["run", "service", "replace"]
_VEHICLES = 200
_MONTHS = 48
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


def _add_demo(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="for the simulation")
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write the simulated logs")


def _loss_section(
    model: mcesid.DiscreteModel, truth: mcesid.DiscreteModel, train: mcesid.Logs, test: mcesid.Logs
) -> Section:
    of_counts = SmoothedCounts(transitions_of(train)).losses(transitions_of(test))
    losses = {
        "mcesid": model.log_loss(test),
        "smoothed counts": float(of_counts.mean()) / math.log(2),
        "the simulator": truth.log_loss(test),
    }
    caption = f"Log loss on {test.n_episodes} held-out vehicles (lower is better)"
    table = pd.DataFrame(losses.items(), columns=["method", "bits a transition"])
    block = TableBlock(caption, table, "{:.3f}".format)
    return Section(blocks=[block], fields=lambda: {"log_loss": losses})


def _cost_section(
    model: mcesid.DiscreteModel, truth: mcesid.DiscreteModel, **keywords: Any
) -> Section:
    policies = {
        "current practice": _current_practice(),
        f"service at wear {_SERVICE_AT}": np.where(_WEAR >= _SERVICE_AT, "service", "run"),
    }
    keywords |= {"horizon": _MONTHS, "reward": _MONTHLY_COST}
    costs, rows = {}, []
    for name, policy in policies.items():
        forecast = model.what_if(policy, **keywords)
        true_cost = truth.what_if(policy, **keywords).value
        costs[name] = {
            "forecast": forecast.value,
            "interval": forecast.interval,
            "truth": true_cost,
        }
        interval = " to ".join(f"{end:,.0f}" for end in forecast.interval or ())
        rows.append((name, forecast.value, interval, true_cost))
    table = pd.DataFrame(rows, columns=["policy", "forecast", "95% interval", "truth"])
    block = TableBlock(f"What if? Cost of a vehicle over {_MONTHS} months", table, "{:,.0f}".format)
    return Section(blocks=[block], fields=lambda: {"cost": costs})


def _demo(arguments: Namespace) -> list[Section]:
    outputs.require_table_output(arguments.output, arguments)
    truth, practice = _fleet(), _current_practice()
    logs = truth.simulate(practice, horizon=_MONTHS, episodes=_VEHICLES, seed=arguments.seed)
    train, test = logs.split(0.25)
    model = mcesid.fit(train, **running(arguments))
    introduction = (
        f"Simulated {_MONTHS} months of maintenance logs for {_VEHICLES} vehicles: {len(_WEAR)} "
        f"levels of wear, and the actions {', '.join(_ACTIONS)}.\n"
        f"Fitted {train.n_transitions:,} transitions in {model.report.seconds:.1f} s."
    )
    sections = [
        Section(blocks=[introduction]),
        _loss_section(model, truth, train, test),
        _cost_section(model, truth, **running(arguments)),
    ]
    if arguments.output is not None:
        outputs.write_table(_as_table(logs), arguments.output)
        sections.append(Section(blocks=[f"Wrote the simulated logs to {arguments.output}"]))
    return sections


DEMO = Command(
    "Simulate a fleet's maintenance logs, fit them, and forecast another policy.", _add_demo, _demo
)
