"""Whatever is given to the public interface or the loader, it gives a result or an InputError."""

import io
import json
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest

import linear
import mcesid
from helpers import FIXTURES, random_logs
from malformed import spoilt, with_one_spoilt
from mcesid import InputError, gaussian

TRIALS = 250

pytestmark = pytest.mark.filterwarnings("ignore::mcesid.McesidWarning", "ignore::RuntimeWarning")

_rng = np.random.default_rng(0)
LOGS = random_logs(_rng, 3)
SIGNALS = linear.logs_of(linear.run(_rng, 60))
MATRIX = _rng.dirichlet(np.ones(3), (3, 2))
POLICY = np.full((3, 2), 0.5)
FEATURES = _rng.normal(size=(3, 2, 3, 2))
INITIAL = np.full(3, 1 / 3)
MODEL = mcesid.fit(LOGS, FEATURES)
LINEAR = gaussian.fit(SIGNALS, lags=2)
RUN = {"policy": POLICY, "horizon": 3, "initial": INITIAL, "threads": 1}
ROWS = {
    "o": np.array([0, 1, 2, 1]),
    "a": np.array([0, 1, 0, 1]),
    "r": np.ones(4),
    "t": np.arange(4),
}


def program(policy, mean, epsilon, norm, **options):
    constraint = mcesid.Constraint(policy, mean, epsilon, norm)
    return mcesid.MaxEntProblem(constraints=[constraint], **options).solve(max_iterations=3)


def frame(o, a, r, t, **options):
    return mcesid.Logs.from_frame({"o": o, "a": a, "r": r, "t": t}, reward="r", step="t", **options)


def plan_and_rule(model, **question):
    return model.plan(**question).summary()


def ask_everything(gamma, **question):
    forecast = MODEL.what_if(POLICY, baseline="logged", reward=MATRIX, **question)
    return forecast.curve, forecast.ending_intervals, forecast.sensitivity(gamma).break_even


def fit_visits(t, w, **options):
    rows = {"o": [0, 1, 1, 0, 0, 1], "e": [0, 0, 0, 1, 1, 1], "t": t, "w": w}
    roles = {"observation": "o", "episode": "e", "step": "t", "weights": "w"}
    return mcesid.fit(mcesid.Logs.from_frame(rows, **roles, **options))


def act(plan, x, step):
    return plan.act({"x": x, "x[-1]": 0, "side": "left", "age": 30, "step": step})


PLANS = sorted(FIXTURES.glob("plans/*.mcesid"))
PLAN_ROWS = json.loads((FIXTURES / "plans/v3.json").read_text())["factored"]["rows"]
CALLS = {
    "plan": (
        partial(plan_and_rule, MODEL),
        {
            "logs": LOGS,
            "reward": MATRIX,
            "horizon": 3,
            "discount": 0.9,
            "minimise": True,
            "allowed": np.ones((3, 2), bool),
            "budget": {1: 1.0},
            "caution": 1.0,
            "initial": INITIAL,
            "seed": 0,
        },
    ),
    **{
        f"act {path.stem}": (
            partial(act, mcesid.load(path)),
            {"x": np.ones(2), "step": np.arange(2)},
        )
        for path in PLANS
    },
    "from_arrays": (
        mcesid.Logs.from_arrays,
        {
            "observations": np.array([[0, 1, 2], [2, 1, 0]]),
            "actions": np.array([[0, 1], [1, 0]]),
            "rewards": np.ones((2, 2)),
            "terminated": np.array([0, 1]),
            "logged_by": ["x", "y"],
            "state_space": 3,
            "action_space": [0, 1],
        },
    ),
    "from_frame": (
        frame,
        ROWS | {"observation": "o", "action": ["a"], "bins": None, "missing": ["?"]},
    ),
    "from_matrix": (
        mcesid.DiscreteModel.from_matrix,
        {"matrix": MATRIX, "initial": INITIAL, "terminal": [2], "state_space": 3},
    ),
    "lattice": (mcesid.Lattice, {"shape": np.array([3, 3]), "offsets": np.array([[0, 1], [1, 0]])}),
    "fit": (
        mcesid.fit,
        {
            "logs": LOGS,
            "features": FEATURES,
            "support": np.ones((3, 2, 3), int),
            "logging_policy": POLICY,
            "target": POLICY,
            "lookahead": 1,
            "penalty": 1.0,
            "base": None,
            "terminal": None,
            "max_iterations": 3,
            "seed": 0,
        },
    ),
    "what_if": (
        MODEL.what_if,
        RUN | {"reward": MATRIX, "discount": 0.9, "baseline": POLICY, "bootstrap": 0},
    ),
    "compare": (
        MODEL.compare,
        {"policies": {"a": 0, "b": POLICY}, "baseline": "a", "reward": 1, "until": [2]},
    ),
    "bounds": (ask_everything, {"gamma": 2.0, "horizon": 2, "until": None}),
    "visits": (
        fit_visits,
        {"t": np.array([0, 2, 5.5, 0, 1, 4]), "w": np.ones(6), "period": 1.0, "gaps": "auto"},
    ),
    "simulate": (MODEL.simulate, RUN | {"episodes": 2, "seed": 0}),
    "predict": (MODEL.predict, {"observation": 0, "action": 1, "step": 0, "history": [(0, 1)]}),
    "program": (
        program,
        {
            "policy": POLICY,
            "mean": np.zeros(2),
            "epsilon": 5.0,
            "norm": 2,
            "features": FEATURES,
            "horizon": 2,
            "initial": INITIAL,
            "target": np.tile([0.4, 0.6], (3, 1)),
            "recursion": "exact",
            "rays": 9,
            "support": "full",
        },
    ),
    "gaussian fit": (
        gaussian.fit,
        {
            "logs": SIGNALS,
            "lags": [1, 1],
            "delay": 0,
            "method": "likelihood",
            "structure": np.ones((6, 6)),
            "lookahead": 1,
            "penalty": 1.0,
            "logging_policy": None,
            "target": None,
            "max_iterations": 2,
            "feedthrough": False,
            "keep_spikes": False,
        },
    ),
    "process model": (
        mcesid.load(FIXTURES / "v3-gaussian-low-order.mcesid").process_model,
        {"output": "level", "input": "valve", "order": 2},
    ),
    "linear policy": (
        gaussian.LinearPolicy,
        {"gain": np.ones((2, 2)), "offset": np.ones(2), "covariance": np.eye(2)},
    ),
    "gaussian what_if": (
        LINEAR.what_if,
        {
            "policy": np.ones((3, 1)),
            "horizon": 3,
            "initial": np.ones(2),
            "observation_cost": np.eye(2),
            "reference": np.ones(2),
            "baseline": "logged",
        },
    ),
    "gaussian predict": (
        LINEAR.predict,
        {"past_observations": np.ones((2, 2)), "past_actions": np.ones((2, 1))},
    ),
}
SLOW_IF_LARGE = "horizon", "lookahead", "episodes", "rays", "state_space"


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_a_spoilt_argument_ends_in_a_result_or_an_input_error(rng, name):
    (call, arguments) = CALLS[name]
    faults = {}
    call(**arguments)
    for _ in range(TRIALS):
        changed, spoilt_name = with_one_spoilt(arguments, rng)
        if spoilt_name in SLOW_IF_LARGE and repr(changed[spoilt_name]) == repr(10**6):
            continue
        try:
            call(**changed)
        except InputError:
            pass
        except Exception as error:
            faults[spoilt_name, repr(error)] = changed[spoilt_name]
    assert not faults, faults


def leaves(node):
    """Each place in a manifest, as its container and key."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from leaves(child)


def damaged(path, rng):
    """A whole zip with a spoilt array or manifest, or else a file with spoilt bytes."""
    if rng.random() < 0.2:
        content = np.frombuffer(path.read_bytes(), np.uint8).copy()
        content[rng.integers(len(content), size=3)] = rng.integers(256, size=3)
        return content.tobytes()
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if rng.random() < 0.5:
        manifest = json.loads(members["manifest.json"])
        places = list(leaves(manifest))
        (node, key), (other, other_key) = (places[i] for i in rng.integers(len(places), size=2))
        node[key] = json.loads(
            json.dumps(other[other_key] if rng.random() < 0.3 else spoilt(0, rng), default=str)
        )
        members["manifest.json"] = json.dumps(manifest)
    else:
        name = f"{rng.integers(len(members) - 1)}.npy"
        stream = io.BytesIO()
        np.save(stream, as_array(spoilt(np.load(io.BytesIO(members[name])), rng)))
        members[name] = stream.getvalue()
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def as_array(value):
    return value if isinstance(value, np.ndarray) else np.array(value, dtype=object)


def use_model(model):
    is_gaussian = isinstance(model, gaussian.GaussianModel)
    policy = "logged" if is_gaussian else lambda _: model.actions[0]
    model.what_if(policy, horizon=2)
    model.log_loss(model.simulate(policy, horizon=3, episodes=3))


def use_plan(plan):
    plan.summary()
    plan.act(pd.DataFrame(PLAN_ROWS))
    plan.act(pd.DataFrame(PLAN_ROWS).assign(step=1, **{"x[-1]": 0}))


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.mcesid")) + PLANS, ids=lambda p: p.stem)
def test_a_damaged_file_is_refused_or_runs(rng, tmp_path, path):
    use = use_plan if path in PLANS else use_model
    use(mcesid.load(path))
    faults = set()
    refused = 0
    for _ in range(TRIALS):
        (tmp_path / "damaged").write_bytes(damaged(path, rng))
        try:
            use(mcesid.load(tmp_path / "damaged"))
        except InputError:
            refused += 1
        except Exception as error:
            faults.add(repr(error))
    assert not faults, faults
    assert refused > TRIALS / 4
