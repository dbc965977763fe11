"""The command line."""

import json

import numpy as np
import pytest

import linear
import mcesid
from helpers import random_logs
from mcesid.cli.main import main

COLUMNS = "--episode episode --observation observation --action action"
DEMO_FORECAST = 0.05  # relative error


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, rng):
    monkeypatch.chdir(tmp_path)
    random_logs(rng).to_frame().to_csv("logs.csv", index=False)

    def run_command(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run_command


def test_the_demo_beats_counts_and_forecasts_the_truth(run):
    result = json.loads(run("demo --json").out)
    assert result["log_loss"]["mcesid"] < result["log_loss"]["smoothed counts"]
    for cost in result["cost"].values():
        assert cost["forecast"] == pytest.approx(cost["truth"], rel=DEMO_FORECAST)


def test_fit_then_score_with_remembered_columns(run):
    assert "Converged" in run(f"fit logs.csv {COLUMNS} -o model.mcesid").out
    scored = json.loads(run("score model.mcesid logs.csv --json").out)
    assert scored["log_loss"] == pytest.approx(mcesid.load("model.mcesid").report.log_loss)
    assert scored["transitions"] == 240


def test_bins_are_remembered(run, tmp_path):
    (tmp_path / "wide.csv").write_text("x\n0.5\n9.5\n0.1\n9.9\n")
    (tmp_path / "low.csv").write_text("x\n0.5\n1.5\n")
    run("fit wide.csv --observation x --bins 2 -o model.mcesid")
    loss = json.loads(run("score model.mcesid low.csv --json").out)["log_loss"]
    assert 2**-loss == pytest.approx(mcesid.load("model.mcesid").predict(0)[0])


def test_warnings_go_to_standard_error(run):
    printed = run(f"fit logs.csv {COLUMNS} --max-iterations 1 --penalty 1 --lookahead 0 --json")
    assert printed.err.startswith("Warning: The fit did not converge")
    assert json.loads(printed.out)["converged"] is False


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --observation 0", "absent.csv"),
        ("fit logs.csv", "--observation"),
        ("fit logs.csv --observation stat", "'observation'"),
        (f"fit logs.csv {COLUMNS} -o logs.csv", "would be lost"),
        (f"fit logs.csv {COLUMNS} -o absent/model", "Cannot write"),
        (f"fit logs.csv {COLUMNS} --threads 0", "threads"),
        (f"fit logs.csv {COLUMNS} --bins many", "--bins"),
        ("score logs.csv logs.csv", "not an mcesid model"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(run, line, message):
    printed = run(line, status=2)
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)


def test_a_gaussian_model_is_fitted_and_scored(tmp_path, capsys, rng):
    o, u = linear.run(rng)
    np.savetxt(tmp_path / "rig.dat", np.column_stack([u, o[:-1]]))
    rig, model = str(tmp_path / "rig.dat"), str(tmp_path / "rig.mcesid")
    columns = ["--observation", "1", "2", "--action", "0"]
    assert main(["fit", rig, *columns]) == 2
    assert "--gaussian" in capsys.readouterr().err
    assert main(["fit", rig, *columns, "--gaussian", "--lags", "auto", "-o", model, "--json"]) == 0
    fitted = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(fitted["A"], linear.A, atol=0.1)
    assert main(["score", model, rig, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["log_loss"] == pytest.approx(fitted["log_loss"])
