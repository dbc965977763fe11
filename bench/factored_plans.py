"""The true values of factored models' plans, beside fitted Q iteration with LightGBM."""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import mcesid
from peers import fitted_q
from planning_systems import SYSTEMS
from tables import print_header, print_row

TRUE_EPISODES = 5000


def as_logs(system, transitions):
    """A last row of each episode holds the state that it reached."""
    next_names = {f"next_{name}": name for name in system.observations}
    last = transitions.groupby("episode").tail(1)
    arrivals = last.drop(columns=[*system.observations, "action", "reward"])
    arrivals = arrivals.rename(columns=next_names).assign(step=last.step + 1)
    rows = pd.concat([transitions.assign(ended=False), arrivals]).sort_values(["episode", "step"])
    return mcesid.Logs.from_frame(
        rows,
        observation=system.observations,
        covariates=list(system.covariates),
        action="action",
        terminated="ended" if rows.ended.any() else None,
    )


def timed(task):
    start = time.perf_counter()
    result = task()
    return result, time.perf_counter() - start


def measure(system, seed, has_peer):
    transitions = system.transitions(None, system.logged_episodes, np.random.default_rng(seed))
    logs = as_logs(system, transitions)
    model, fit_seconds = timed(lambda: mcesid.fit(logs))
    plan, plan_seconds = timed(lambda: model.plan(reward=system.reward, horizon=system.horizon))
    value = system.value(plan.act, TRUE_EPISODES)
    row = {"plan": value, "rule": value - plan.table_loss, "bound": plan.lower_bound}
    row |= {"fit seconds": fit_seconds, "plan seconds": plan_seconds}
    for leaves in fitted_q.LEAVES if has_peer else ():
        policy, seconds = timed(lambda size=leaves: fitted_q.plan(system, transitions, size))
        row |= {leaves: system.value(policy, TRUE_EPISODES), f"{leaves} seconds": seconds}
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="*", default=list(SYSTEMS))
    parser.add_argument("--logs", type=int, default=5)
    parser.add_argument("--peer", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    print_header(
        "System", "Practice", "Plan", "Its rule", "LightGBM", "Bound holds", "Fit, s", "Plan, s",
        "LightGBM, s",
    )  # fmt: skip
    for name in arguments.systems:
        system = SYSTEMS[name]
        rows = pd.DataFrame(measure(system, seed, arguments.peer) for seed in range(arguments.logs))
        practice = system.value(None, 10 * TRUE_EPISODES)
        peer_value = peer_seconds = np.nan
        if arguments.peer:  # with the leaves that proved better
            leaves = max(fitted_q.LEAVES, key=lambda size: rows[size].mean())
            peer_value, peer_seconds = rows[leaves].mean(), rows[f"{leaves} seconds"].median()
        values = practice, rows.plan.mean(), rows.rule.mean(), peer_value
        seconds = rows["fit seconds"].median(), rows["plan seconds"].median(), peer_seconds
        holds = f"{(rows.bound <= rows.plan - practice).sum()} of {len(rows)}"
        print_row(name, *map("{:.1f}".format, values), holds, *map("{:.2f}".format, seconds))


if __name__ == "__main__":
    main()
