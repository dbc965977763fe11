"""Whatever reaches the extension, it returns or raises. The sanitisers run these too."""

import numpy as np
import pytest

from malformed import with_one_spoilt

TRIALS = 400
S, A = 3, 2
STARTS, NEXT = np.arange(S * A + 1) * 2, np.tile([0, 2], S * A)
POLICY = np.full((1, S, A), 0.5)

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning"
)


def use(core, team, operator, x):
    passes = core.Passes(operator, team)
    passes.backward(x["potentials"], x["policy"], x["steps"], x["w"])
    passes.forward(
        x["mass"], x["policies"], x["later_steps"], inflow=x["inflow"], arrivals=True, counts=True
    )
    operator.sample(x["potentials"], x["w"], x["rows"], x["uniforms"], team)
    operator.probabilities(x["potentials"], x["w"], x["rows"], x["row_starts"], team)


def running(size, width):
    arrays = {
        "potentials": np.linspace(-1, 1, size),
        "policy": POLICY,
        "w": np.zeros(S),
        "mass": POLICY,
        "inflow": np.zeros((1, S)),
    }
    return arrays | {
        "steps": 3,
        "later_steps": 3,
        "policies": [POLICY],
        "rows": np.array([2, 3]),
        "uniforms": np.array([0.1, 0.9]),
        "row_starts": np.arange(3) * width,
    }


def dense(core, team, x):
    use(core, team, core.DenseOperator(x["states"], x["actions"]), x)


def sparse(core, team, x):
    use(core, team, core.SparseOperator(x["states"], x["actions"], x["starts"], x["next"]), x)


def structured(core, team, x):
    use(
        core,
        team,
        core.StructuredOperator(
            x["shape"], x["actions"], x["offsets"], x["parts"], x["links"], x["listed"]
        ),
        x,
    )


def rays(core, team, x):
    passes = core.RayPasses(
        core.SparseOperator(S, A, STARTS, NEXT), x["corners"], x["weights"], x["patterns"]
    )
    stage = x["layers"], x["loadings"], x["temperatures"]
    values = passes.backward(*stage, x["steps"], team)
    passes.forward(
        *stage,
        values,
        x["mass"],
        x["first"],
        x["later"],
        x["readout"],
        team,
        row_weights=x["row_weights"],
        entropy=True,
    )


def tree(core, team, x):
    passes = core.TreePasses(x["roots"], x["actions"], x["starts"])
    passes.backward(x["gains"], x["temperatures"], team)
    passes.forward(x["logs"], team)


def maps(core, team, x):
    spare = core.RecycledOutput()
    core.combine(x["design"], x["thetas"], spare, team)
    core.contract(x["design"], x["counts"], True, team)
    core.mix_layers(x["design"], x["ratios"], x["starts"], spare, team)
    design = core.SparseDesign(x["features"], x["starts"], x["columns"], x["values"])
    design.combine(x["thetas"], spare, team)
    design.contract(x["slots"], False, team)
    core.rank_keys(x["keys"], team)
    layout = core.SparseOperator(S, A, STARTS, NEXT)
    core.row_moments(layout, [x["design"]], x["theta"], x["values"], x["w"], x["visits"], team)


SIZES = {"states": S, "actions": A}
BAND = {
    "shape": [S],
    "actions": A,
    "offsets": np.array([[-1], [0], [1]]),
    "links": np.array([1, 4]),
    "listed": np.array([0, 7]),
}
CALLS = {
    "dense": (dense, SIZES | running(S * A * S, S)),
    "sparse": (sparse, SIZES | {"starts": STARTS, "next": NEXT} | running(len(NEXT), 2)),
    "structured": (structured, BAND | {"parts": (True, True, True)} | running(22, S)),
    "band": (
        structured,
        BAND | {"parts": (False,) * 3, "links": NEXT[:0], "listed": NEXT[:0]} | running(6, S),
    ),
    "rays": (
        rays,
        {
            "corners": np.arange(16).reshape(1, 2, 8) % 8,
            "weights": np.full((1, 2, 8), 0.5),
            "patterns": np.zeros((1, S * A), int),
            "layers": np.ones((2, len(NEXT))),
            "loadings": np.ones((2, 8)),
            "temperatures": np.ones(8),
            "steps": 3,
            "mass": np.ones((S, 8)),
            "first": 1,
            "later": 2,
            "readout": np.ones((2, 8)),
            "row_weights": POLICY[0],
        },
    ),
    "tree": (
        tree,
        {
            "roots": S,
            "actions": A,
            "starts": STARTS,
            "gains": np.ones(12),
            "temperatures": np.ones(6),
            "logs": np.zeros(12),
        },
    ),
    "maps": (
        maps,
        {
            "design": np.ones((3, 12)),
            "thetas": np.ones((2, 3)),
            "counts": np.ones((2, 12)),
            "ratios": np.ones((3, 6)),
            "starts": STARTS,
            "features": 3,
            "columns": NEXT,
            "values": np.ones(12),
            "slots": np.ones((2, 6)),
            "keys": NEXT * 1000,
            "theta": np.ones(3),
            "w": np.zeros(S),
            "visits": np.ones((S, A)),
        },
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_spoilt_argument_ends_in_a_result_or_an_exception(core, rng, name):
    (call, arguments), team, refused = CALLS[name], core.Team(2, grain=1), 0
    call(core, team, arguments)
    for _ in range(TRIALS):
        changed, spoilt = with_one_spoilt(arguments, rng)
        if spoilt == "steps" and repr(changed[spoilt]) == repr(10**6):
            continue  # valid, and slow
        try:
            call(core, team, changed)
        except (ValueError, TypeError, MemoryError):
            refused += 1
    assert TRIALS / 2 < refused < TRIALS
