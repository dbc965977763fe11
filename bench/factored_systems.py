"""Simulated systems of many columns, whose true answers are known."""

import numpy as np
import pandas as pd

import mcesid

LEVELS = 10
STEPS = 20


def _at_random(state, previous, traits):
    return 0.5


def _on_a_covariate(state, previous, traits):
    return np.where(traits[:, 0] > 0, 0.8, 0.2)


def _on_the_previous_state(state, previous, traits):
    return np.where(previous[:, 0] >= LEVELS // 2, 0.8, 0.2)


# Each logging policy, with the effects of the covariate and of the previous state on the
# probability of a rise. What a policy reacts to has an effect, and so confounds.
LOGGING_POLICIES = {
    "at random": (_at_random, 0.0, 0.0),
    "on a covariate": (_on_a_covariate, 0.05, 0.0),
    "on the previous state": (_on_the_previous_state, 0.0, 0.05),
}


def _next_state(rng, state, rise_probability):
    draws = rng.random(state.shape)
    rises = draws < rise_probability
    falls = draws > 0.85
    return (state + rises - falls).clip(0, LEVELS - 1)


def ladders(rng, episodes, policy_name="at random", action=None, columns=6, covariates=1):
    """Each column rises with probability 0.1 + 0.1 a, and falls with 0.15.

    Gives the states [episodes, steps + 1, columns], the actions and the covariates.
    """
    action_probability, trait_effect, past_effect = LOGGING_POLICIES[policy_name]
    traits = rng.normal(size=(episodes, covariates))
    states = np.empty((episodes, STEPS + 1, columns), dtype=np.int8)
    states[:, 0] = rng.integers(LEVELS, size=(episodes, columns))
    actions = np.zeros((episodes, STEPS + 1), dtype=np.int8)
    for step in range(STEPS):
        state = states[:, step]
        previous = states[:, max(step - 1, 0)]
        is_chosen = rng.random(episodes) < action_probability(state, previous, traits)
        actions[:, step] = is_chosen if action is None else action
        push = trait_effect * np.sign(traits[:, 0]) + past_effect * np.sign(previous[:, 0] - 4.5)
        rise_probability = 0.1 + 0.1 * actions[:, step] + push
        states[:, step + 1] = _next_state(rng, state, rise_probability[:, None])
    return states, actions, traits


def as_logs(states, actions, traits):
    episodes, rows, columns = states.shape
    observed = pd.DataFrame(states.reshape(-1, columns)).add_prefix("x")
    covariates = pd.DataFrame(traits.repeat(rows, axis=0)).add_prefix("z")
    frame = pd.concat([observed, covariates], axis=1)
    return mcesid.Logs.from_frame(
        frame.assign(unit=np.arange(episodes).repeat(rows), a=actions.ravel()),
        episode="unit",
        observation=list(observed),
        action="a",
        covariates=list(covariates),
    )


def total(row):
    return sum(row[name] for name in row if name.startswith("x"))


def true_difference(policy_name, episodes=400_000):
    """In the columns' total over the steps, between always and never acting."""

    def total_under(action):
        states, _, _ = ladders(np.random.default_rng(0), episodes, policy_name, action)
        return states[:, :-1].sum(dtype=np.int64)

    return (total_under(1) - total_under(0)) / episodes


def coupled(rng, episodes, columns=30, covariates=10):
    """As above, but a rise also depends on a neighbour, a covariate and the level."""
    traits = rng.normal(size=(episodes, covariates))
    column_traits = traits[:, np.arange(columns) % covariates]
    states = np.empty((episodes, STEPS + 1, columns), dtype=np.int8)
    states[:, 0] = rng.integers(LEVELS, size=(episodes, columns))
    actions = np.zeros((episodes, STEPS + 1), dtype=np.int8)
    for step in range(STEPS):
        state = states[:, step]
        acts = rng.random(episodes) < 0.2 + 0.06 * state[:, 0]
        actions[:, step] = acts
        pull = 0.15 * (np.roll(state, 1, axis=1) - state) + 0.4 * column_traits
        pull += acts[:, None] * np.where(column_traits > 0, 1.0, 0.3)
        states[:, step + 1] = _next_state(rng, state, 0.8 / (1 + np.exp(1.8 - pull)))
    return states, actions, traits
