"""What uneven visits, a comparison and a hidden cause cost, and how often the bounds cover."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import mcesid
from decision_systems import task_named
from decisions import simulate
from tables import print_header, print_row
from timing import by_turns

LONGEST_GAP = 8
GAMMA = 2.0


def seconds(task):
    return by_turns(task, rounds=5)[0][0]


def transplants(data):
    def fit_and_ask(period):
        roles = {"episode": "PTNUM", "step": "years", "observation": "state"}
        model = mcesid.fit(
            mcesid.read_logs(data / "cav/cav.csv", **roles, period=period), terminal=4
        )
        ask = partial(model.what_if, reward=lambda state: state == 4)
        forecasts = [ask(horizon=round(years / period)) for years in (5, 10)]
        return [
            f"{one.value:.3f} ({one.interval[0]:.3f} to {one.interval[1]:.3f})" for one in forecasts
        ]

    print_header("Period, years", "Dead in 5 years", "In 10", "Seconds")
    for period in (1, 1 / 4, 1 / 12, 1 / 52):
        task = partial(fit_and_ask, period)
        print_row(f"{period:.3f}", *task(), f"{seconds(task):.2f}")


def walk_visits(states, visits, rng):
    """A simulated random walk, which is seen twice."""
    start, periods = rng.integers(states, size=visits), rng.integers(1, LONGEST_GAP + 1, visits)
    end = start.copy()
    for period in range(LONGEST_GAP):
        moves = rng.choice([-1, 0, 1], visits, p=[0.15, 0.6, 0.25]) * (period < periods)
        end = (end + moves).clip(0, states - 1)
    rows = {"episode": np.tile(np.arange(visits), 2), "step": np.append(0 * periods, periods)}
    rows["state"] = np.append(start, end)
    return mcesid.Logs.from_frame(rows, observation="state", period=1, state_space=states)


def scaling():
    def fit_and_ask(logs, support):
        model = mcesid.fit(logs, support=support, terminal=[])
        return model.what_if(reward=lambda state: state, horizon=20).interval

    print_header("States", "Gaps", "Seconds with a Lattice", "With no support")
    for states, visits in ((200, 20_000), (200, 200_000), (2000, 200_000)):
        logs = walk_visits(states, visits, np.random.default_rng(0))
        supports = mcesid.Lattice(states, [-1, 0, 1]), "auto"
        times = [seconds(partial(fit_and_ask, logs, support)) for support in supports]
        print_row(f"{states:,}", f"{visits:,}", *map("{:.2f}".format, times))


def costs(data):
    print_header("Model", "Five forecasts, s", "compare", "One forecast", "Its bounds")
    cases = [("queue", 500, "discrete"), ("lake", 3000, "discrete"), ("queue", 500, "factored")]
    for name, episodes, family in cases + [("ICU-Sepsis", 10_000, "discrete")] * bool(data):
        task = task_named(name, 0, data)
        logs, _ = simulate(task, episodes, 0)
        model = mcesid.fit(logs, family=family)
        usual = mcesid.fit(logs).logging_policy
        other = np.eye(usual.shape[1])[usual.argmax(axis=1)]
        policies = {share: (1 - share) * usual + share * other for share in np.linspace(0.2, 1, 5)}
        question = {"baseline": "logged", "horizon": min(task.horizon, 50)}

        def forecast(policy, model=model, question=question):
            result = model.what_if(policy, **question)
            return result, result.difference_interval

        times = [
            seconds(lambda policies=policies: [forecast(policy) for policy in policies.values()]),
            seconds(partial(model.compare, policies, **question)),
            seconds(partial(forecast, other)),
        ]
        if family == "discrete":
            both = seconds(lambda other=other: forecast(other)[0].sensitivity(GAMMA).lower)
            times.append(both - times[-1])
        print_row(f"{name}, {family}", *map("{:.3f}".format, times), *["-"] * (4 - len(times)))


class ConfoundedChain:
    """A simulated cause doubles or halves the odds of the action, and moves the next state."""

    def __init__(self, rng, states=4, steps=6):
        self.steps = steps
        self.usual = rng.uniform(0.3, 0.7, states)
        # These probabilities of the cause, given each action, make gamma exact.
        self.cause = np.array([1, GAMMA]) / (1 + GAMMA)
        tilt = np.outer([-1, 1], np.arange(states)) * rng.choice([-1, 1])
        weights = rng.dirichlet(np.full(states, 3.0), (states, 2))[:, None] * np.exp(tilt)[:, None]
        self.law = weights / weights.sum(axis=-1, keepdims=True)  # [state, cause, action, next]

    def value(self, is_always):
        of_action = np.column_stack([1 - self.usual, self.usual])
        joint = of_action[:, None] * np.array([1 - self.cause, self.cause])
        law = self.law[:, :, [1, 1]] if is_always else self.law
        chain, values = np.einsum("sua,suan->sn", joint, law), np.zeros(len(law))
        for _ in range(self.steps):
            values = chain @ (np.arange(len(law)) + values)
        return values[0]

    def logs(self, episodes, rng):
        state, frames = np.zeros(episodes, int), []
        for step in range(self.steps + 1):
            action = 1 * (rng.random(episodes) < self.usual[state])
            cause = 1 * (rng.random(episodes) < self.cause[action])
            row = {"episode": range(episodes), "step": step, "state": state, "action": action}
            frames.append(pd.DataFrame(row))
            passed = self.law[state, cause, action].cumsum(axis=1) < rng.random((episodes, 1))
            state = passed[:, :-1].sum(axis=1)
        return mcesid.Logs.from_frame(pd.concat(frames), observation="state", action="action")


def coverage(systems):
    print_header("Episodes", "The interval covers", "The bounds cover")
    for episodes in (200, 2000, 20_000):
        hits = []
        for seed in range(systems):
            rng = np.random.default_rng(seed)
            system = ConfoundedChain(rng)
            question = {"reward": lambda next_state: next_state, "horizon": system.steps}
            forecast = mcesid.fit(system.logs(episodes, rng)).what_if(
                1, baseline="logged", **question
            )
            truth = system.value(True) - system.value(False)
            each = forecast.sensitivity(1), forecast.sensitivity(GAMMA)
            hits.append([bounds.lower <= truth <= bounds.upper for bounds in each])
        print_row(f"{episodes:,}", *map("{:.0%}".format, np.mean(hits, axis=0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["visits", "costs", "coverage"])
    parser.add_argument("--data", type=Path, help="a folder with cav/ and icu_sepsis/")
    parser.add_argument("--systems", type=int, default=100)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    if arguments.part == "visits":
        if arguments.data:
            transplants(arguments.data)
        scaling()
    elif arguments.part == "costs":
        costs(arguments.data)
    else:
        coverage(arguments.systems)


if __name__ == "__main__":
    main()
