"""Which column of a table is which."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from helpers import INPUTS, random_system
from mcesid import InputError, McesidWarning
from mcesid.specs.tables import by_state


@pytest.fixture
def model(rng):
    return random_system(rng, 4, 2)


def test_a_spare_column_is_ignored(model):
    with pytest.warns(McesidWarning, match=r"ignored: 'year'"):
        found = model.what_if(0, reward=INPUTS / "reward_extra_column.csv").value
    assert found == pytest.approx(model.what_if(0, reward=[0, 1, 2, 3]).value)


@pytest.mark.parametrize("header", ["actions,cost", "state,next,cost", "state,labour,parts"])
def test_roles_taken_by_position_are_listed(model, tmp_path, header):
    (tmp_path / "cost.csv").write_text(f"{header}\n{'1,' * header.count(',')}5\n")
    with pytest.warns(
        McesidWarning,
        match=r"by position.* as the .*understood are 'state', 'action', 'next_state'",
    ):
        model.what_if(0, reward=tmp_path / "cost.csv")


def test_a_refusal_lists_them_too(model):
    with pytest.raises(InputError, match=r"action 30 is unknown.*'labour' as the action"):
        model.what_if(0, reward=pd.DataFrame({"state": [1], "labour": [30], "parts": [5]}))


def test_a_trailing_comma_and_a_column_of_notes(model):
    expected = model.what_if([0, 0, 1, 1], horizon=3).occupancy
    assert_allclose(model.what_if(INPUTS / "policy_trailing.csv", horizon=3).occupancy, expected)
    noted = pd.DataFrame({"why": ["cheap", None], "state": ["..1", "2.."], "action": [0, 1]})
    with pytest.warns(McesidWarning, match=r"ignored: 'why'"):
        assert_allclose(model.what_if(noted, horizon=3).occupancy, expected)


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
