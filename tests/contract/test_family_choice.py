"""How `mcesid.fit` chooses the family."""

import numpy as np
import pandas as pd
import pytest

import mcesid
from mcesid import InputError, Logs
from mcesid.families import choose_family

ROWS = 600


@pytest.fixture
def rows(rng):
    return pd.DataFrame(
        {
            "few": np.arange(ROWS) // 200,
            "many": np.arange(ROWS) // 10,
            "reading": rng.normal(size=ROWS),
            "dose": rng.normal(size=ROWS),
            "switch": rng.integers(2, size=ROWS),
            "work": rng.choice(["run", "fix"], ROWS),
            "ended": np.arange(ROWS) % 200 == 199,
            **{name: rng.integers(10, size=ROWS) for name in "xyz"},
        }
    )


def chosen(rows, keywords=(), **columns):
    family, _ = choose_family(Logs.from_frame(rows, **columns), "auto", keywords)
    return family.name


@pytest.mark.parametrize(
    ("columns", "family"),
    [
        ({"observation": "reading", "action": "dose"}, "gaussian"),
        ({"observation": "reading"}, "gaussian"),
        ({"observation": "reading", "action": "switch", "episode": "few"}, "gaussian"),
        ({"observation": "reading", "action": "switch", "covariates": "dose"}, "gaussian"),
        ({"observation": "reading", "action": "dose", "episode": "many"}, "factored"),
        ({"observation": "reading", "action": "work"}, "factored"),
        ({"observation": "reading", "action": "switch", "reward": "dose"}, "factored"),
        ({"observation": "reading", "terminated": "ended", "ending": "state"}, "factored"),
        ({"observation": ["reading", "work"]}, "factored"),
        ({"observation": "x", "action": "dose"}, "factored"),
        ({"observation": "x", "action": "work", "covariates": "switch"}, "factored"),
        ({"observation": ["x", "y", "z"], "action": "work"}, "factored"),
        ({"observation": ["x", "y"], "action": "work"}, "discrete"),
        ({"observation": "x", "action": "work"}, "discrete"),
        ({"observation": "reading", "action": "switch", "bins": 5}, "discrete"),
    ],
    ids=str,
)
def test_the_columns_decide(rows, columns, family):
    assert chosen(rows, **columns) == family


@pytest.mark.parametrize(
    ("keyword", "columns", "family"),
    [
        ("history", {"observation": "x"}, "factored"),
        ("history", {"observation": "reading"}, "factored"),
        ("lags", {"observation": "x"}, "gaussian"),
        ("lags", {"observation": "reading", "episode": "many"}, "gaussian"),
        ("features", {"observation": ["x", "y", "z"], "action": "work"}, "discrete"),
        ("penalty", {"observation": ["x", "y", "z"], "action": "work"}, "discrete"),
        ("penalty", {"observation": "reading", "episode": "many"}, "gaussian"),
    ],
    ids=str,
)
def test_a_keyword_implies_its_family(rows, keyword, columns, family):
    assert chosen(rows, [keyword], **columns) == family


def test_the_summary_gives_the_keyword_as_the_reason(rows):
    model = mcesid.fit(Logs.from_frame(rows, observation="x"), history=0)
    assert "factored, since 'history' was given" in model.summary()


def test_a_named_family_is_its_own_fit(rows):
    logs = Logs.from_frame(rows, observation="switch", action="work", episode="many")
    for family, package in (("discrete", mcesid.tabular), ("factored", mcesid.factored)):
        model = mcesid.fit(logs, family=family)
        assert model.log_loss(logs) == package.fit(logs).log_loss(logs)
        assert model.family == family


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"lags": 2, "history": 1}, "history .* only to a factored .* a Gaussian one"),
        ({"family": "discrete", "lags": 2}, "lags .* only to a Gaussian"),
        ({"family": "linear"}, "family .*'gaussian'"),
        ({"lag": 2}, "No fit takes 'lag'.*'lags'"),
    ],
    ids=str,
)
def test_keywords_that_no_one_family_takes_are_refused(rows, keywords, message):
    with pytest.raises(InputError, match=message):
        mcesid.fit(Logs.from_frame(rows, observation="x"), **keywords)
