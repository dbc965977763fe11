"""The command line."""

import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest

import linear
import mcesid
from helpers import STANDARD_ERRORS, random_logs
from mcesid.cli.main import main

COLUMNS = "--episode episode --observation observation --action action"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, rng):
    monkeypatch.chdir(tmp_path)
    random_logs(rng).to_frame().to_csv("logs.csv", index=False)

    def run_command(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run_command


def test_the_demo_beats_counts_and_forecasts_the_truth(run, seed):
    result = json.loads(run(f"demo --json --seed {seed} -o fleet.csv").out)
    assert list(pd.read_csv("fleet.csv")) == ["vehicle", "month", "wear", "work", "cost"]
    assert result["log_loss"]["mcesid"] < result["log_loss"]["smoothed counts"]
    for cost in result["cost"].values():
        standard_error = np.ptp(cost["interval"]) / 2 / 1.96
        assert abs(cost["forecast"] - cost["truth"]) < STANDARD_ERRORS * standard_error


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
    rig = str(tmp_path / "rig.dat")
    model = str(tmp_path / "rig.mcesid")
    columns = ["--observation", "1", "2", "--action", "0"]
    assert main(["fit", rig, *columns, "--family", "discrete"]) == 2
    assert "--bins" in capsys.readouterr().err
    assert main(["fit", rig, *columns, "--gaussian", "--lags", "auto", "-o", model, "--json"]) == 0
    fitted = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(fitted["A"], linear.A, atol=0.1)
    assert main(["score", model, rig, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["log_loss"] == pytest.approx(fitted["log_loss"])


@pytest.mark.slow
def test_a_rule_is_costed_with_an_interval_and_a_page(run, tmp_path):
    (tmp_path / "rule.csv").write_text("state,action\n..1,0\n2..,1\n")
    (tmp_path / "cost.csv").write_text("state,action,cost\n3..,..,2\n..,1,1\n")
    run(f"fit logs.csv {COLUMNS} -o m.mcesid")
    question = (
        "m.mcesid --policy rule.csv --baseline logged --reward cost.csv --horizon 6 --logs "
        "logs.csv --bootstrap 20"
    )
    result = json.loads(run(f"what-if {question} --json").out)
    cost = np.outer([0, 0, 0, 2, 2], [1, 1]) + np.array([0, 1])
    model = mcesid.load("m.mcesid")
    with warnings.catch_warnings(action="ignore"):
        expected = model.what_if(
            [0, 0, 1, 1, 1],
            horizon=6,
            reward=cost,
            baseline="logged",
            logs=model.read_logs("logs.csv"),
        )
    assert (result["value"], result["difference"]) == pytest.approx(
        (expected.value, expected.difference)
    )
    assert result["interval"][0] < result["value"] < result["interval"][1]
    run(f"report {question}")
    assert "95% interval" in (tmp_path / "m.html").read_text()
    assert "also an input" in run(f"report {question} -o rule.csv", status=2).err
    assert (
        len(json.loads(run(f"cross-validate logs.csv {COLUMNS} --folds 2 --json").out)["methods"])
        == 3
    )


@pytest.mark.parametrize("output", ["simulated.csv", "simulated.parquet"])
@pytest.mark.slow
def test_simulated_logs_keep_labels_as_text_and_score_as_they_are(run, rng, tmp_path, output):
    labels = np.array(["=1+1", "@x", "'=y", "-", "plain"])
    frame = pd.DataFrame(
        {
            "unit": np.arange(300) // 10,
            "mode": rng.choice(labels, 300),
            "speed": rng.normal(size=300),
            "push": rng.integers(-1, 2, 300),
        }
    )
    frame.to_parquet("modes.parquet")
    run(
        "fit modes.parquet --episode unit --observation mode speed --bins speed=3 --action push "
        "-o m.mcesid"
    )
    run(f"simulate m.mcesid --horizon 9 --episodes 40 --seed 3 -o {output}")
    model = mcesid.load("m.mcesid")
    expected = model.log_loss(model.simulate("logged", horizon=9, episodes=40, seed=3))
    assert json.loads(run(f"score m.mcesid {output} --json").out)["log_loss"] == pytest.approx(
        expected
    )
    assert not re.search(r"(?m)(^|,)[=@]", run("simulate m.mcesid").out)


@pytest.mark.slow
def test_a_gaussian_model_runs_gains_or_inputs(run, rng, tmp_path):
    o, u = linear.run(rng)
    pd.DataFrame(np.column_stack([o[:-1], u]), columns=["x", "y", "u"]).to_csv("rig.csv")
    run("fit rig.csv --gaussian --observation x y --action u -o m.mcesid")
    (tmp_path / "gains.csv").write_text("y,x,offset\n0.1,-0.3,2\n")
    (tmp_path / "inputs.csv").write_text("u\n1\n0\n2\n")
    for name, policy in (
        ("gains", mcesid.gaussian.LinearPolicy([-0.3, 0.1], 2)),
        ("inputs", [1, 0, 2]),
    ):
        result = json.loads(
            run(f"what-if m.mcesid --policy {name}.csv --initial 0 -3 --action-cost 3 --json").out
        )
        assert result["value"] == pytest.approx(
            mcesid.load("m.mcesid").what_if(policy, initial=[0, -3], action_cost=3).value
        )
    assert run("simulate m.mcesid --horizon 2 --episodes 1").out.startswith("episode,step,x,y,u,")


def test_several_step_columns_and_a_file_after_one(run, tmp_path):
    rows = pd.read_csv("logs.csv")
    rows.assign(year=rows.step // 4, part=rows.step % 4)[::-1].to_csv("back.csv")
    lines = f"fit back.csv --step year part {COLUMNS}", f"fit --step step logs.csv {COLUMNS}"
    losses = [
        json.loads(run(f"{line} --penalty 1 --lookahead 0 --json").out)["log_loss"]
        for line in lines
    ]
    assert losses[0] == pytest.approx(losses[1])
