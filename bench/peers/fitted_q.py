"""Fitted Q iteration on the logged transitions, with LightGBM and a regression for each step."""

import lightgbm
import numpy as np

LEAVES = 6, 24
_SETTINGS = {"learning_rate": 0.1, "lambda_l2": 10, "min_data_in_leaf": 30, "verbose": -1}
_ROUNDS = 100


def plan(system, transitions, leaves):
    """Gives a policy, as planning_systems.py takes one."""
    covariates = list(system.covariates)
    states = transitions[system.observations + covariates].to_numpy(float)
    next_names = [f"next_{name}" for name in system.observations]
    reached = transitions[next_names + covariates].to_numpy(float)
    taken = transitions.action.map(system.actions.index).to_numpy()

    def action_values(booster, rows):
        inputs = [np.column_stack([rows, np.full(len(rows), action)]) for action in actions]
        return np.column_stack([booster.predict(of_action) for of_action in inputs])

    actions = range(len(system.actions))
    boosters, futures = [], 0.0
    for _ in range(system.horizon):
        targets = transitions.reward.to_numpy() + ~transitions.ended.to_numpy() * futures
        data = lightgbm.Dataset(np.column_stack([states, taken]), targets)
        boosters.insert(0, lightgbm.train(_SETTINGS | {"num_leaves": leaves}, data, _ROUNDS))
        futures = action_values(boosters[0], reached).max(axis=1)

    def policy(rows):
        inputs = rows[system.observations + covariates].to_numpy(float)
        best = action_values(boosters[rows.step.iloc[0]], inputs).argmax(axis=1)
        return np.array(system.actions)[best]

    return policy
