"""The true value of plans on Gymnasium's Taxi, from a noisy driver's logs and their reward."""

import argparse
import warnings

import gymnasium
import numpy as np
import pandas as pd

import mcesid
from decision_systems import Task
from tables import print_header, print_row

HORIZON = 200
EPISODES = 500


def taxi():
    """The last state is added, for a passenger who has been delivered."""
    name = max(name for name in gymnasium.registry if name.startswith("Taxi"))
    game = gymnasium.make(name).unwrapped
    delivered = len(game.P)
    matrix = np.zeros((delivered + 1, 6, delivered + 1))
    rewards = np.zeros(matrix.shape[:2])
    for state, moves in game.P.items():
        for action, [(_, reached, reward, has_ended)] in moves.items():
            matrix[state, action, delivered if has_ended else reached] = 1
            rewards[state, action] = reward
    return Task(matrix, np.append(game.initial_state_distrib, 0), HORIZON, rewards)


def logs_of(task, noise, seed):
    """The driver takes the best action, or with probability `noise` any."""
    driver = (1 - noise) * task.optimal_rule() + noise / 6
    truth = mcesid.DiscreteModel.from_matrix(
        task.matrix, initial=task.initial, terminal=task.terminal
    )
    rows = truth.simulate(driver, horizon=HORIZON, episodes=EPISODES, seed=seed).to_frame()
    taken = rows.dropna(subset="action")
    paid = task.rewards[taken.observation, taken.action.astype(int)]
    rows = rows.assign(
        reward=pd.Series(paid, taken.index), ended=rows.observation.isin(task.terminal)
    )
    roles = {role: role for role in ("observation", "action", "reward")}
    logs = mcesid.Logs.from_frame(rows, **roles, terminated="ended", state_space=len(task.matrix))
    return logs, task.value(driver, task.rewards)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=10)
    parser.add_argument("--noise", type=float, nargs="+", default=[0.3, 0.5, 0.8])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    task = taxi()
    print(f"The optimum is {task.initial @ task.optimal_action_values().max(axis=1):.2f}.")
    print_header("Driver's noise", "Driver", "Plans' mean", "Worst plan", "Bound holds")
    for noise in arguments.noise:
        values, holds = [], 0
        for seed in range(arguments.logs):
            logs, usual = logs_of(task, noise, seed)
            plan = mcesid.fit(logs).plan(horizon=HORIZON)
            values.append(task.value(np.asarray(plan.policy), task.rewards))
            holds += plan.lower_bound <= values[-1] - usual
        figures = map("{:.2f}".format, (usual, np.mean(values), min(values)))
        print_row(noise, *figures, f"{holds} of {arguments.logs}")


if __name__ == "__main__":
    main()
