"""A factored model's file holds no one's record, and still begins episodes as the logs did."""

import io
import pickle
import re
import zipfile

import numpy as np
import pandas as pd
import pytest

import mcesid
from mcesid.spaces.rounding import decimals_of, roundest

SHARE_ERROR = 0.02  # of a share of 3,000 people, beside the logs' own
CORRELATION_ERROR = 0.05


def payroll(rng, people):
    age = rng.integers(20, 95, people)
    salary = (400 * age + rng.lognormal(9, 0.5, people)).round(2)
    first = pd.DataFrame({"episode": range(people), "age": age, "salary": salary})
    first["grade"] = np.where(rng.random(people) < age / 100, "senior", "junior")
    first["bonus"] = np.where(age < 30, np.nan, rng.choice([0, 500], people))
    rows = first.loc[first.index.repeat(4)].reset_index(drop=True)
    # With fewer decimals, a bin's mean or edge would equal some reading by chance.
    rows["weight"] = rng.normal(75, 12, len(rows)).round(8)
    return rows.assign(act=rng.integers(2, size=len(rows)), reward=rng.normal(size=len(rows)) * 1e3)


def fitted(table):
    roles = {"observation": ["weight", "grade"], "covariates": ["age", "salary", "bonus"]}
    return mcesid.factored.fit(
        mcesid.Logs.from_frame(table, action="act", reward="reward", **roles)
    )


def numbers_in(path):
    with zipfile.ZipFile(path) as archive:
        text = archive.read("manifest.json").decode()
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = [np.load(io.BytesIO(archive.read(name))).ravel() for name in names]
    return np.concatenate([np.array(re.findall(r"-?\d+\.?\d*", text), dtype=float), *arrays])


@pytest.mark.parametrize("people", [3, 12, 40, 300])
def test_no_reading_can_be_found_in_the_file(rng, tmp_path, people):
    table = payroll(rng, people)
    fitted(table).save(tmp_path / "model")
    stored = numbers_in(tmp_path / "model")
    for column in ("salary", "weight", "reward"):
        assert not np.isin(table[column], stored).any()


def test_the_file_does_not_grow_with_the_people(rng):
    table = payroll(rng, 1000)
    repeated = pd.concat(table.assign(episode=table.episode + 1000 * copy) for copy in range(2))
    model = fitted(repeated)
    arrays = []
    pickle.dumps(model, 5, buffer_callback=arrays.append)
    lengths = {length for array in arrays for length in memoryview(array).shape}
    assert arrays
    assert 2000 not in lengths


def test_a_loaded_model_begins_as_the_logs_did(rng):
    table = payroll(rng, 3000)
    loaded = pickle.loads(pickle.dumps(fitted(table)))
    drawn = loaded.simulate("logged", horizon=1, episodes=20_000).to_frame().query("step == 0")
    logged = table.drop_duplicates("episode")
    drawn["grade"] = [grade for _, grade in drawn.observation]
    for condition in ("age >= 65", "salary > 5e4", "age > 70 and grade == 'senior'", "bonus > 0"):
        share = logged.eval(condition).mean()
        assert drawn.eval(condition).mean() == pytest.approx(share, abs=SHARE_ERROR)
    correlation = logged.age.corr(logged.salary)
    assert drawn.age.corr(drawn.salary) == pytest.approx(correlation, abs=CORRELATION_ERROR)
    assert drawn.bonus[drawn.age < 28].isna().mean() > 0.9
    assert set(drawn.bonus.dropna()) == {0, 500}
    assert (drawn.age % 1 == 0).all()
    assert drawn.age.between(20, 94).all()


def test_the_roundest_number_in_a_range():
    values = np.array([47, 41_234.56, 6.9, -0.03, 1.2345e-200])
    slack = np.array([0.05, 90, 0.005, 0.1, 1e-202])
    found = roundest(values, values - slack, values + slack)
    assert found.tolist() == [47, 41_200, 6.9, 0, 1.23e-200]
    assert [decimals_of(np.array(x)) for x in ([3.0, np.nan], [6.9, 7.25], [1 / 3])] == [0, 2, None]
