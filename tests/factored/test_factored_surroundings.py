"""A factored model in the tools that every family shares."""

import json
import shlex

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from small_panels import echoes, logs_of, machines, patients, wear_of

import mcesid
from helpers import STANDARD_ERRORS, seed_from
from mcesid import InputError, factored
from mcesid.cli.main import main

SUMMATION_ORDER = 1e-14

READING = "--episode unit --step month --observation wear mode --action work --covariates load age"


def test_an_environment_samples_the_model(rng):
    model = factored.fit(patients(rng, "action"))
    check_env(model.to_gymnasium(horizon=4, minimise=False))
    environment = gymnasium.make(model.to_gymnasium(horizon=4, minimise=False).spec)
    totals = np.zeros(1000)
    environment.reset(seed=seed_from(rng))
    for episode in range(len(totals)):
        environment.reset()
        is_over = False
        while not is_over:
            _, reward, has_ended, is_cut_off, info = environment.step(model.actions.index(1))
            totals[episode] = totals[episode] + reward
            is_over = has_ended or is_cut_off
        assert ("outcome" in info) == has_ended
    error = totals.std() / len(totals) ** 0.5
    assert abs(totals.mean() - model.what_if(1, horizon=4).value) < STANDARD_ERRORS * 1.1 * error


def test_an_environment_shows_the_covariates(rng):
    model = factored.fit(logs_of(machines(rng, 60)))
    environment = model.to_gymnasium(reward=wear_of, horizon=3, given={"site": "west", "age": 30})
    environment.reset(seed=0)
    shown = zip(environment.levels.items(), environment.step(0)[0], strict=True)
    row = {name: levels[place] for (name, levels), place in shown}
    assert (row["site"], row["age"]) == ("west", 31)


def test_cross_validation_shows_what_covariates_and_history_gain(rng):
    table = mcesid.cross_validate(logs_of(machines(rng)), folds=3)
    assert table.difference["each column alone"] > 2 * table.difference_error["each column alone"]
    table = mcesid.cross_validate(echoes(rng, 100), folds=2, history=1)
    assert table.difference["no interactions or history"] > 0.3
    with pytest.raises(InputError, match=r"penalty .* applies only to"):
        mcesid.cross_validate(echoes(rng, 20), factored=True, penalty=1)


def test_the_figures_show_the_model(rng):
    model = factored.fit(logs_of(machines(rng)))
    test = logs_of(machines(rng))
    panels = {panel.get_xlabel(): panel for panel in mcesid.plots.effects(model, "wear").axes}
    load, wear = panels["load"].lines[0].get_data()
    assert load.tolist() == [-1, -0.5, 0.5, 1]
    assert wear[2:].mean() - wear[:2].mean() == pytest.approx(0.18, abs=0.1)
    forecast = model.what_if("run", horizon=5, episodes=500)
    drawn = mcesid.plots.forecast(forecast).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(drawn, forecast.marginal("wear") @ np.arange(5))
    predicted, observed, cases = model._charts().reliability(test)
    assert cases.sum() == 7 * test.n_transitions
    assert np.abs(predicted - observed) @ cases / cases.sum() < 0.03


@pytest.mark.slow
def test_the_commands_do_what_the_functions_do(rng, tmp_path, monkeypatch, capsys):
    def run(command, code=0):
        assert main([*shlex.split(command), "--json"]) == code
        printed = capsys.readouterr()
        return printed.err if code else json.loads(printed.out)

    monkeypatch.chdir(tmp_path)
    frame = machines(rng, 150).replace({"noisy": "<b>$noisy", "run": "=run"})
    frame.to_csv("logs.csv")
    pd.DataFrame({"wear": range(5), "cost": range(5)}).to_csv("cost.csv", index=False)
    flags = "--history 0 --interactions wear,work --parents mode=wear --monotone wear,load=+1"
    fitted = run(f"fit logs.csv {READING} {flags} -o model.mcesid")
    logs = logs_of(frame, covariates=["load", "age"])
    model = factored.fit(logs, 0, [("wear", "work")], {"mode": ["wear"]}, {("wear", "load"): 1})
    assert run("score model.mcesid logs.csv")["log_loss"] == model.log_loss(logs)
    assert fitted["log_loss"] == pytest.approx(model.log_loss(logs), rel=SUMMATION_ORDER)

    question = "--policy service --baseline logged --reward cost.csv --horizon 3 --logs logs.csv"
    question += " --given load=1,1,-1 --initial wear=2 --episodes 500"
    with mcesid.base.errors.holding_warnings():
        forecast = model.what_if(
            "service",
            **{
                "baseline": "logged",
                "reward": wear_of,
                "horizon": 3,
                "logs": logs,
                "episodes": 500,
            },
            given={"load": [1, 1, -1]},
            initial={"wear": 2},
        )
    assert run(f"what-if model.mcesid {question}")["interval"] == pytest.approx(forecast.interval)
    run(f"report model.mcesid {question}")
    page = (tmp_path / "model.html").read_text()
    assert ("What matters" in page, "&lt;b&gt;$noisy" in page, "<b>" in page) == (True, True, False)

    run("simulate model.mcesid --horizon 4 --episodes 50 -o sampled.csv")
    assert "'=run" in (tmp_path / "sampled.csv").read_text()
    assert run("score model.mcesid sampled.csv")["transitions"] == 200
    assert len(run("diagnose model.mcesid logs.csv")["table"]) == 6
    assert len(run(f"cross-validate logs.csv {READING} --folds 2")["methods"]) == 3
    assert "needs the logs" in run("plan --minimise model.mcesid --reward cost.csv", 2)
    assert "(--bootstrap) applies only" in run(f"what-if model.mcesid {question} --bootstrap 9", 2)
    assert "(--penalty) applies only" in run(f"fit logs.csv {READING} --penalty 1", 2)
    assert "(--history) applies only" in run(f"fit logs.csv {READING} --history 1 --gaussian", 2)
