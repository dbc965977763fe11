"""Which column of a table is which."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from helpers import INPUTS, random_system
from mcesid import InputError
from mcesid.specs.tables import by_state


@pytest.fixture
def model(rng):
    return random_system(rng, 4, 2)


def test_a_spare_column_is_refused(model):
    with pytest.raises(InputError, match=r"'year', whose role is not clear"):
        model.what_if(0, reward=INPUTS / "reward_extra_column.csv")
    rules = pd.DataFrame({"state": range(4), "current": 0, "proposed": 1})
    with pytest.raises(InputError, match=r"'current', 'proposed', whose role is not clear"):
        model.what_if(rules)


@pytest.mark.parametrize("header", ["actions,cost", "state,next,cost", "state,labour,parts"])
def test_no_role_is_taken_by_position(model, tmp_path, header):
    (tmp_path / "cost.csv").write_text(f"{header}\n{'1,' * header.count(',')}5\n")
    with pytest.raises(InputError, match=r"understood are 'state', 'action', 'next_state'"):
        model.what_if(0, reward=tmp_path / "cost.csv")


def test_a_trailing_comma_is_no_column(model):
    expected = model.what_if([0, 0, 1, 1], horizon=3).occupancy
    assert_allclose(model.what_if(INPUTS / "policy_trailing.csv", horizon=3).occupancy, expected)


def test_a_header_alone_is_refused(model):
    with pytest.raises(InputError, match=r"no rows"):
        model.what_if(0, reward=INPUTS / "reward_header_only.csv")


def test_numbers_for_each_state(model, rng):
    states = model._data.states
    values = rng.normal(size=(4, 2))
    frame = pd.DataFrame(values, columns=["x", "y"])
    for form in (
        values,
        frame,
        frame[::-1],
        frame.assign(state=range(4))[::-1].reset_index(drop=True),
    ):
        assert_allclose(by_state(form, states, "attributes"), values)
    with pytest.raises(InputError, match=r"0 rows for state 3"):
        by_state(frame[:3], states, "attributes")
