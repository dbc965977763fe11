"""`fit_each`, on simulated groups whose systems are known."""

import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import poisson

import mcesid
from mcesid import InputError, Logs, McesidWarning
from mcesid.cli.main import main

SAME_FIT = 1e-9
TOP = 11
COLUMNS = {"episode": "run", "observation": "level", "action": "act"}

pytestmark = pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")


def walks(rng, rises, runs=2, steps=25, hazards=None):
    """A level rises by a Poisson number, less 3 after acting. Each site has its own mean rise."""
    rows = []
    for site, rise in enumerate(rises):
        for run in range(runs):
            level = 5
            for _ in range(steps + 1):
                act = int(rng.random() < (0.7 if level > 5 else 0.2))
                ends = hazards is not None and rng.random() < hazards[site]
                rows.append((f"site {site}", f"{site}/{run}", run, level, act, ends, level - act))
                if ends:
                    break
                level = int(np.clip(level + rng.poisson(rise) - 3 * act, 0, TOP))
    return pd.DataFrame(rows, columns=["site", "run", "number", "level", "act", "ends", "paid"])


def true_system(rise):
    level, act, count = np.indices((TOP + 1, 2, 30))
    matrix = np.zeros((TOP + 1, 2, TOP + 1))
    reached = (level + count - 3 * act).clip(0, TOP)
    np.add.at(matrix, (level, act, reached), poisson.pmf(count, rise))
    return mcesid.DiscreteModel.from_matrix(matrix, initial=5)


def by_covariate(table, **columns):
    return Logs.from_frame(table, covariates="site", **COLUMNS, **columns)


def test_each_model_is_the_fit_to_its_group_alone(rng):
    table = walks(rng, [1, 1.5, 2])
    separate = {
        site: Logs.from_frame(rows, state_space=TOP + 1, **COLUMNS)
        for site, rows in table.groupby("site")
    }
    two_columns = COLUMNS | {"episode": ["number", "site"]}
    for models in (
        mcesid.fit_each(separate),
        mcesid.fit_each(by_covariate(table, state_space=TOP + 1), "site", threads=1),
        mcesid.fit_each(Logs.from_frame(table, state_space=TOP + 1, **two_columns), by="site"),
    ):
        assert list(models) == list(separate)
        for site, model in models.items():
            alone = mcesid.fit(separate[site], threads=1)
            assert_allclose(model.transition_matrix(), alone.transition_matrix(), atol=SAME_FIT)
            question = {"horizon": 5, "reward": lambda level: level}
            assert model.what_if(1, **question).interval == pytest.approx(
                alone.what_if(1, **question).interval
            )


def test_pooling_lowers_the_error_and_keeps_each_groups_difference(rng):
    rises = rng.uniform(0.8, 2, 40)
    logs = by_covariate(walks(rng, rises))
    question = {"horizon": 15, "reward": lambda level: level}

    def policy(level):
        return 1 * (level > 3)

    truths = np.array([true_system(rise).what_if(policy, **question).value for rise in rises])
    errors = {}
    for pool in False, True:
        models = mcesid.fit_each(logs, "site", pool=pool)
        forecasts = [models[f"site {site}"].what_if(policy, **question) for site in range(40)]
        errors[pool] = np.sqrt(np.mean(([each.value for each in forecasts] - truths) ** 2))
    lower, upper = np.transpose([each.interval for each in forecasts])
    assert errors[True] < 0.9 * errors[False]
    assert errors[True] < 0.7 * truths.std()  # which one model for all would have
    assert np.mean((lower <= truths) & (truths <= upper)) >= 0.85


def test_pooling_helps_with_a_reward_that_moves_with_the_next_state(rng):
    def paid(level, act, reached):
        return 3 * (reached - level) + 4 * act

    rises = rng.uniform(1.2, 1.5, 60)
    table = walks(rng, rises)
    table["paid"] = paid(table.level, table.act, table.groupby("run")["level"].shift(-1))
    logs = by_covariate(table, reward="paid")
    policy = 1 * (np.arange(TOP + 1) > 3)
    truths = [true_system(rise).what_if(policy, reward=paid, horizon=15).value for rise in rises]
    errors = {}
    for pool in False, True:
        models = mcesid.fit_each(logs, "site", pool=pool)
        values = [models[f"site {site}"].what_if(policy, horizon=15).value for site in range(60)]
        errors[pool] = np.sqrt(np.mean(np.subtract(values, truths) ** 2))
    assert errors[True] < 0.8 * errors[False]


def test_pooling_unrelated_groups_does_no_harm(rng):
    policy = np.full((6, 2), 0.5)
    question = {"horizon": 10, "reward": np.arange(6.0)}
    systems = [
        mcesid.DiscreteModel.from_matrix(rng.dirichlet(np.full(6, 0.3), (6, 2))) for _ in range(40)
    ]
    logs = {
        group: system.simulate(policy, horizon=10, episodes=30, seed=group)
        for group, system in enumerate(systems)
    }
    truths = np.array([system.what_if(1, **question).value for system in systems])
    errors = {}
    for pool in False, True:
        forecasts = [
            model.what_if(1, **question) for model in mcesid.fit_each(logs, pool=pool).values()
        ]
        errors[pool] = np.sqrt(np.mean(([each.value for each in forecasts] - truths) ** 2))
    lower, upper = np.transpose([each.interval for each in forecasts])
    assert errors[True] < 1.15 * errors[False]
    assert np.mean((lower <= truths) & (truths <= upper)) >= 0.85


@pytest.mark.parametrize("ending", ["action", "state"])
def test_endings_are_pooled_as_far_as_the_groups_are_alike(rng, ending):
    for hazards, error in (np.full(30, 0.04), 0.01), (np.resize([0.02, 0.3], 30), 0.06):
        table = walks(rng, np.ones(30), runs=8, hazards=hazards)
        logs = by_covariate(table, terminated="ends", ending=ending, state_space=TOP + 1)
        models = mcesid.fit_each(logs, "site", pool=True, terminal=[])
        ended = [
            models[f"site {site}"].what_if("logged", horizon=1, initial=5).endings.sum()
            for site in range(30)
        ]
        assert np.abs(ended - hazards).mean() < error + 0.01 * (ending == "state")


def test_separate_logs_are_pooled_in_a_space_that_holds_them_all(rng, tmp_path):
    table = walks(rng, [1, 1, 1]).rename(columns={"paid": "reward"})
    table.loc[table.site == "site 0", "level"] += 2
    separate = {
        site: Logs.from_frame(rows, reward="reward", **COLUMNS)
        for site, rows in table.groupby("site")
    }
    models = mcesid.fit_each(separate, pool=True)
    every_level = list(range(table.level.min(), table.level.max() + 1))
    assert [model.states for model in models.values()] == [every_level] * 3

    model = models["site 1"]
    model.save(tmp_path / "site.mcesid")
    loaded = mcesid.load(tmp_path / "site.mcesid")
    assert "Pooled" in loaded.summary()
    assert loaded.what_if(1).value == pytest.approx(model.what_if(1).value)
    assert np.isfinite(model.plan(horizon=5).value)


def test_a_client_gives_the_same_models_in_every_family(rng):
    table = walks(rng, [1, 2])
    table["reading"] = table.level + rng.normal(size=len(table))
    of_readings = Logs.from_frame(table, covariates="site", **COLUMNS | {"observation": "reading"})
    cases = [
        (by_covariate(table), {"pool": True}, "discrete"),
        (by_covariate(table), {"family": "factored"}, "factored"),
        (of_readings, {"feedthrough": False}, "gaussian"),
    ]
    with ProcessPoolExecutor(1, get_context("spawn")) as client:
        for logs, options, family in cases:
            here = mcesid.fit_each(logs, "site", threads=1, **options)
            there = mcesid.fit_each(logs, "site", client=client, threads=1, **options)
            assert {model.family for model in there.values()} == {family}
            for site, model in here.items():
                assert there[site].report.log_loss == pytest.approx(model.report.log_loss)


def test_warnings_name_their_groups(rng):
    logs = by_covariate(walks(rng, [1, 2]))
    with pytest.warns(McesidWarning, match="In 'site [01]'.*did not converge"):
        mcesid.fit_each(logs, "site", max_iterations=1, tolerance=1e-9, penalty=0.1, lookahead=0)


def test_bad_input(rng):
    table = walks(rng, [1, 2])
    logs = by_covariate(table)
    changing = by_covariate(table.assign(site=table.level > 5))
    with_another = Logs.from_frame(table, covariates=["site", "number"], **COLUMNS)
    binned = {edge: Logs.from_frame(table, bins=[0, edge, 12], **COLUMNS) for edge in (4, 6)}
    one_row = by_covariate(pd.concat([table, table[:1].assign(site="new", run="new")]))
    for given, options, message in (
        (logs, {}, "must name the column"),
        (logs, {"by": "shop"}, "Choose from 'run', 'site'"),
        ({"a": logs}, {"by": "site"}, "needs no by="),
        ({"a": table}, {}, "Expected Logs"),
        (changing, {"by": "site"}, "has several"),
        (one_row, {"by": "site"}, "'new' hold no transition"),
        (with_another, {"by": "site", "pool": True}, "only to discrete"),
        (binned, {"pool": True}, "different bins"),
        (logs, {"by": "site", "lookahead": -1}, "In the group 'site [01]': lookahead"),
    ):
        with pytest.raises(InputError, match=message):
            mcesid.fit_each(given, **options)


def test_the_command_saves_a_file_for_each_group(rng, tmp_path, capsys):
    table = walks(rng, [1, 1, 2])
    table["site"] = table.site.map({"site 0": "../north", "site 1": "a", "site 2": "A/B"})
    table.to_csv(tmp_path / "sites.csv", index=False)
    folder = tmp_path / "models"
    command = ["fit-each", str(tmp_path / "sites.csv"), "--by", "site", "--pool", "-o", str(folder)]
    command += ["--episode", "run", "--observation", "level", "--action", "act", "--json"]
    assert main(command) == 0
    files = {row["group"]: row["file"] for row in json.loads(capsys.readouterr().out)["models"]}
    assert sorted(path.name for path in folder.iterdir()) == sorted(files.values())
    model = mcesid.load(folder / files["../north"])
    assert model.log_loss(model.read_logs(tmp_path / "sites.csv")) < np.log2(TOP)
    assert main(command) != 0
    assert "empty folder" in capsys.readouterr().err
