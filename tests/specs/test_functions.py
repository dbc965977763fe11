"""A function means what it returns for one label at a time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import mcesid
from helpers import random_system
from mcesid import DiscreteModel, InputError, Logs

EXACT = 1e-10
TEXT = {"state_space": ["new", "worn", "worn out"], "action_space": ["run", "fix", "sell"]}
GRID = {"state_space": [(x, y) for x in range(4) for y in range(4)], "action_space": 2}


@pytest.mark.parametrize(
    ("spaces", "function"),
    [
        (TEXT, lambda s: "fix" if "worn" in s else "run"),
        (TEXT, lambda s: [1.0, 0.0, 0.0]),
        (TEXT, lambda s: "fix" if len(s) > 3 else "run"),
        (TEXT, lambda s: "sell" if s[-1] == "t" else "run"),
        (GRID, lambda s: np.sum(s) >= 5),
        (GRID, lambda s: np.max(s) == 3),
        (GRID, lambda s: (s[0] > 1) + (s[1] > 1) == 2),
    ],
)
def test_a_function_is_its_mapping(rng, spaces, function):
    model = random_system(rng, len(spaces["state_space"]), 3 if spaces is TEXT else 2, **spaces)
    from_function, from_mapping = (
        model.what_if(policy, horizon=3).occupancy
        for policy in (function, {s: function(s) for s in model.states})
    )
    assert_allclose(from_function, from_mapping, atol=EXACT)


def test_one_state_in_thousands_is_not_missed():
    names = [f"state {index}" for index in range(5000)]
    model = DiscreteModel.from_matrix(sparse.eye_array(5000), state_space=names)
    for reward in (lambda s: "1234" in s, lambda s, a, n: "1234" in n):
        assert model.what_if(horizon=1, reward=reward).value == pytest.approx(1 / 5000)


def test_a_function_written_for_arrays_keeps_its_meaning(rng):
    model = random_system(rng)
    expected = [1, 1, 0, 0, 0]

    def is_low(s):
        return ~(s > 1)

    for reward in (is_low, lambda s: 1.0 * is_low(s), lambda s: (s < 2).astype(float)):
        assert model.what_if(0, reward=reward).value == pytest.approx(
            model.what_if(0, reward=expected).value
        )


def test_a_failure_names_the_label(rng):
    with pytest.raises(InputError, match=r"failed for state 'worn'.*KeyError"):
        random_system(rng, 3, 3, **TEXT).what_if(lambda s: {"new": "run"}[s])


def test_a_default_that_could_be_an_action_is_refused(rng):
    model = random_system(rng)
    with pytest.raises(InputError, match=r"'fixed' could be the action or a constant"):
        model.what_if(1, horizon=1, reward=lambda s, fixed=0: fixed)
    assert model.what_if(1, horizon=1, reward=lambda s, *, fixed=0: fixed).value == 0


@pytest.fixture
def bridges(rng):
    frame = {
        "bci": rng.uniform(40, 100, 600),
        "wet": rng.integers(2, size=600),
        "work": rng.integers(2, size=600),
    }

    def fitted(observation="bci", **options):
        logs = Logs.from_frame(
            frame,
            observation=observation,
            action="work",
            bins={"bci": [0, 60, 70, 80, 100]},
            **options,
        )
        return mcesid.fit(logs, penalty=1.0, lookahead=0)

    return fitted


def test_bins_in_the_logs_own_units(bridges, tmp_path):
    numbers = bridges(bin_labels="numbers")
    bridges().save(tmp_path / "model")
    values = mcesid.load(tmp_path / "model")
    assert values.states == [30, 65, 75, 90]
    assert_allclose(values.predict(61.7, 1), numbers.predict(1, 1))
    expected = numbers.what_if(lambda number: number < 2, initial=3, horizon=3).occupancy
    table = pd.DataFrame({"bci": ["..70", "70.."], "work": [1, 0]})
    for policy in (lambda bci: bci < 70, table, {-5: 1, 60: 1, 79.9: 0, 1000: 0}):
        assert_allclose(
            values.what_if(policy, initial=83.2, horizon=3).occupancy, expected, atol=EXACT
        )


def test_bins_and_columns_are_shown_by_name(bridges):
    model = bridges(["bci", "wet"])
    forecast = model.what_if(lambda state: state[1], horizon=3, initial={"wet": 1, "bci": 0})
    assert "bci: 4 bins, cut at 60, 70, 80" in model.summary()
    assert "(bci 60 to 70, wet 0)" in model.summary()
    assert set(forecast.evidence.bci) == {"under 60", "60 to 70", "70 to 80", "80 or more"}
    assert forecast.marginal("bci").columns[0] == 30
    assert_allclose(
        forecast.marginal("wet"), forecast.occupancy.reshape(4, 4, 2).sum(axis=1), atol=EXACT
    )
    with pytest.raises(InputError, match=r"no column 'dry'.*'bci', 'wet'"):
        forecast.marginal("dry")
