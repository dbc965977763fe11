"""Simulated systems of many columns, whose true answers are known."""

import numpy as np
import pandas as pd

import mcesid

LEVELS, STEPS = 10, 20


def _at_random(state, previous, traits):
    return 0.5


def _on_a_covariate(state, previous, traits):
    return np.where(traits[:, 0] > 0, 0.8, 0.2)


def _on_the_previous_state(state, previous, traits):
    return np.where(previous[:, 0] >= LEVELS // 2, 0.8, 0.2)


# Each logger with the size of what it reacts to on the chance of a rise, which then confounds.
LOGGERS = {
    "at random": (_at_random, 0.0, 0.0),
    "on a covariate": (_on_a_covariate, 0.05, 0.0),
    "on the previous state": (_on_the_previous_state, 0.0, 0.05),
}


def ladders(rng, episodes, logger="at random", action=None, columns=6, covariates=1):
    """Each column rises with probability 0.1 + 0.1 a, and falls with 0.15.

    Gives the states [episodes, steps + 1, columns], the actions and the covariates.
    """
    choose, by_trait, by_past = LOGGERS[logger]
    traits = rng.normal(size=(episodes, covariates))
    states = np.empty((episodes, STEPS + 1, columns), dtype=np.int8)
    states[:, 0] = rng.integers(LEVELS, size=(episodes, columns))
    actions = np.zeros((episodes, STEPS + 1), dtype=np.int8)
    for step in range(STEPS):
        state, previous = states[:, step], states[:, max(step - 1, 0)]
        is_chosen = rng.random(episodes) < choose(state, previous, traits)
        actions[:, step] = is_chosen if action is None else action
        push = by_trait * np.sign(traits[:, 0]) + by_past * np.sign(previous[:, 0] - 4.5)
        draws = rng.random(state.shape)
        rises, falls = draws < (0.1 + 0.1 * actions[:, step] + push)[:, None], draws > 0.85
        states[:, step + 1] = (state + rises - falls).clip(0, LEVELS - 1)
    return states, actions, traits


def as_logs(states, actions, traits):
    episodes, rows, columns = states.shape
    observed = pd.DataFrame(states.reshape(-1, columns)).add_prefix("x")
    told = pd.DataFrame(traits.repeat(rows, axis=0)).add_prefix("z")
    frame = pd.concat([observed, told], axis=1)
    return mcesid.Logs.from_frame(
        frame.assign(unit=np.arange(episodes).repeat(rows), a=actions.ravel()),
        episode="unit",
        observation=list(observed),
        action="a",
        covariates=list(told),
    )


def total(row):
    return sum(row[name] for name in row if name.startswith("x"))


def true_difference(logger, episodes=400_000):
    """In the columns' total over the steps, between always and never acting."""
    always, never = (
        ladders(np.random.default_rng(0), episodes, logger, action)[0][:, :-1].sum(dtype=np.int64)
        for action in (1, 0)
    )
    return (always - never) / episodes


def coupled(rng, episodes, columns=30, covariates=10):
    """As above, but a rise also depends on a neighbour, a covariate and the level."""
    traits = rng.normal(size=(episodes, covariates))
    own_traits = traits[:, np.arange(columns) % covariates]
    states = np.empty((episodes, STEPS + 1, columns), dtype=np.int8)
    states[:, 0] = rng.integers(LEVELS, size=(episodes, columns))
    actions = np.zeros((episodes, STEPS + 1), dtype=np.int8)
    for step in range(STEPS):
        state = states[:, step]
        acts = actions[:, step] = rng.random(episodes) < 0.2 + 0.06 * state[:, 0]
        pull = 0.15 * (np.roll(state, 1, axis=1) - state) + 0.4 * own_traits
        pull += acts[:, None] * np.where(own_traits > 0, 1.0, 0.3)
        draws = rng.random(state.shape)
        rises, falls = draws < 0.8 / (1 + np.exp(1.8 - pull)), draws > 0.85
        states[:, step + 1] = (state + rises - falls).clip(0, LEVELS - 1)
    return states, actions, traits
