"""Whether the state is enough."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mcesid
from helpers import STANDARD_ERRORS
from mcesid import InputError, Logs

SIZE = 10
EPISODES = 150
STEPS = 20
TRIALS = 20
CAUSES = {
    "delay": "previous action",
    "momentum": "previous state",
    "drift": "half of the log",
    "ageing": "step number",
    "frailty": "past residuals",
    "build-up": "running total",
}


def walks(rng, cause, is_named):
    """A walk that an action pushes up, with one more cause that the state does not hold."""
    states = np.empty((EPISODES, STEPS + 1), int)
    actions = np.empty((EPISODES, STEPS), int)
    states[:, 0] = rng.integers(SIZE, size=EPISODES)
    frailty = rng.choice([-1.5, 1.5], EPISODES)
    for step in range(STEPS):
        actions[:, step] = rng.random(EPISODES) < 0.8 - 0.06 * states[:, step]
        before = max(step - 1, 0)
        hidden = {
            "delay": 2 * actions[:, before] - 1,
            "momentum": 1.5 * (states[:, step] - states[:, before]),
            "drift": np.linspace(-1.5, 1.5, EPISODES),
            "ageing": 3 * step / STEPS - 1.5,
            "frailty": frailty,
            "build-up": 0.4 * actions[:, :step].sum(axis=1) - 2,
        }.get(cause, 0)
        move = np.round(0.8 * actions[:, step] - 0.4 + 0.3 * hidden + rng.normal(0, 0.7, EPISODES))
        states[:, step + 1] = (states[:, step] + move).clip(0, SIZE - 1)
    names = rng.permutation(list("abcdefghij")) if is_named else np.arange(SIZE)
    return Logs.from_arrays(names[states].tolist(), actions)


def diagnosed(logs, **options):
    return mcesid.fit(logs, **{"penalty": 1.0, "lookahead": 0} | options).diagnose(logs)


@pytest.mark.parametrize("cause", CAUSES)
@pytest.mark.slow
def test_what_the_state_lacks_is_found(rng, cause):
    found = [diagnosed(walks(rng, cause, False)).table.found[CAUSES[cause]] for _ in range(TRIALS)]
    assert sum(found) >= 18


@pytest.mark.parametrize("cause", ["delay", "momentum"])
@pytest.mark.slow
def test_it_is_found_among_states_with_no_order(rng, cause):
    assert sum(bool(diagnosed(walks(rng, cause, True)).warnings) for _ in range(TRIALS)) >= 15


@pytest.mark.parametrize(
    ("features", "most"),
    [("auto", 1), (mcesid.features.displacement(3, by_action=False), 3)],
    ids=["good", "poor"],
)
@pytest.mark.slow
def test_markov_logs_seldom_warn_even_under_a_poor_model(rng, features, most):
    found = [diagnosed(walks(rng, None, False), features=features).warnings for _ in range(TRIALS)]
    assert sum(map(bool, found)) <= most


def test_episodes_that_are_cut_off_show_no_ageing(rng):
    lengths = np.minimum(rng.geometric(0.2, 3000), 5)
    episode = np.repeat(np.arange(3000), lengths)
    done = (
        np.append(np.diff(episode) > 0, True) & ((lengths < 5) | (rng.random(3000) < 0.2))[episode]
    )
    frame = {"e": episode, "s": rng.integers(3, size=len(episode)), "done": done}
    assert (
        diagnosed(
            Logs.from_frame(frame, episode="e", observation="s", terminated="done", ending="action")
        ).warnings
        == []
    )


def test_what_a_reward_remembers_is_found(rng):
    actions = rng.integers(2, size=(600, 5))
    scores = np.full(actions.shape, np.nan)
    scores[:, -1] = rng.normal(actions[:, -2])
    table = {"e": np.arange(600).repeat(5), "s": rng.integers(2, size=3000), "a": actions.ravel()}
    roles = {"episode": "e", "observation": "s", "action": "a", "reward": "score"}
    logs = Logs.from_frame(table | {"score": scores.ravel()}, **roles)
    assert diagnosed(logs).table.found["previous action"]


def test_current_practice_is_set_beside_the_logs(rng):
    logs = walks(rng, None, False)
    found = diagnosed(logs)
    rows = logs.to_frame().dropna(subset="action")
    assert_allclose(found.steps.logged, rows.groupby("step").observation.mean())
    assert (
        abs(found.steps.forecast - found.steps.logged)
        < STANDARD_ERRORS * found.steps.standard_error
    ).all()
    assert "hidden cause" in found.summary()


def test_counts_cannot_be_diagnosed():
    table = {"s": [0, 1], "n": [1, 0], "times": [50, 50]}
    with pytest.raises(InputError, match="whole episodes"):
        diagnosed(Logs.from_frame(table, observation="s", next_observation="n", count="times"))
