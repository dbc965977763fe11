"""Whatever reaches the extension, it returns or raises. The sanitisers run these too."""

import numpy as np
import pytest

from malformed import with_one_spoilt

TRIALS = 400
STATES = 3
ACTIONS = 2
STARTS = np.arange(STATES * ACTIONS + 1) * 2
NEXT = np.tile([0, 2], STATES * ACTIONS)
POLICY = np.full((1, STATES, ACTIONS), 0.5)

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning"
)


def run_passes(core, team, operator, given):
    passes = core.Passes(operator, team)
    passes.backward(given["potentials"], given["policy"], given["steps"], given["w"])
    passes.forward(
        given["mass"],
        given["policies"],
        given["later_steps"],
        inflow=given["inflow"],
        arrivals=True,
        counts=True,
    )
    operator.sample(given["potentials"], given["w"], given["rows"], given["uniforms"], team)
    operator.probabilities(
        given["potentials"], given["w"], given["rows"], given["row_starts"], team
    )


def pass_arguments(size, row_length):
    return {
        "potentials": np.linspace(-1, 1, size),
        "policy": POLICY,
        "w": np.zeros(STATES),
        "mass": POLICY,
        "inflow": np.zeros((1, STATES)),
        "steps": 3,
        "later_steps": 3,
        "policies": [POLICY],
        "rows": np.array([2, 3]),
        "uniforms": np.array([0.1, 0.9]),
        "row_starts": np.arange(3) * row_length,
    }


def dense(core, team, given):
    run_passes(core, team, core.DenseOperator(given["states"], given["actions"]), given)


def sparse(core, team, given):
    run_passes(
        core,
        team,
        core.SparseOperator(given["states"], given["actions"], given["starts"], given["next"]),
        given,
    )


def structured(core, team, given):
    operator = core.StructuredOperator(
        given["shape"],
        given["actions"],
        given["offsets"],
        given["parts"],
        given["links"],
        given["listed"],
    )
    run_passes(core, team, operator, given)


def rays(core, team, given):
    passes = core.RayPasses(
        core.SparseOperator(STATES, ACTIONS, STARTS, NEXT),
        given["corners"],
        given["weights"],
        given["patterns"],
    )
    stage = given["layers"], given["loadings"], given["temperatures"]
    values = passes.backward(*stage, given["steps"], team)
    passes.forward(
        *stage,
        values,
        given["mass"],
        given["first"],
        given["later"],
        given["readout"],
        team,
        row_weights=given["row_weights"],
        entropy=True,
    )


def tree(core, team, given):
    passes = core.TreePasses(given["roots"], given["actions"], given["starts"])
    passes.backward(given["gains"], given["temperatures"], team)
    passes.forward(given["logs"], team)


def maps(core, team, given):
    spare = core.RecycledOutput()
    core.combine(given["design"], given["thetas"], spare, team)
    core.contract(given["design"], given["counts"], True, team)
    core.mix_layers(given["design"], given["ratios"], given["starts"], spare, team)
    design = core.SparseDesign(
        given["features"], given["starts"], given["columns"], given["values"]
    )
    design.combine(given["thetas"], spare, team)
    design.contract(given["slots"], False, team)
    core.rank_keys(given["keys"], team)
    layout = core.SparseOperator(STATES, ACTIONS, STARTS, NEXT)
    core.row_moments(
        layout,
        [given["design"]],
        given["theta"],
        given["values"],
        given["w"],
        given["visits"],
        team,
    )


SIZES = {"states": STATES, "actions": ACTIONS}
BAND = {
    "shape": [STATES],
    "actions": ACTIONS,
    "offsets": np.array([[-1], [0], [1]]),
    "links": np.array([1, 4]),
    "listed": np.array([0, 7]),
}
CALLS = {
    "dense": (dense, SIZES | pass_arguments(STATES * ACTIONS * STATES, STATES)),
    "sparse": (sparse, SIZES | {"starts": STARTS, "next": NEXT} | pass_arguments(len(NEXT), 2)),
    "structured": (structured, BAND | {"parts": (True, True, True)} | pass_arguments(22, STATES)),
    "band": (
        structured,
        BAND
        | {"parts": (False,) * 3, "links": NEXT[:0], "listed": NEXT[:0]}
        | pass_arguments(6, STATES),
    ),
    "rays": (
        rays,
        {
            "corners": np.arange(16).reshape(1, 2, 8) % 8,
            "weights": np.full((1, 2, 8), 0.5),
            "patterns": np.zeros((1, STATES * ACTIONS), int),
            "layers": np.ones((2, len(NEXT))),
            "loadings": np.ones((2, 8)),
            "temperatures": np.ones(8),
            "steps": 3,
            "mass": np.ones((STATES, 8)),
            "first": 1,
            "later": 2,
            "readout": np.ones((2, 8)),
            "row_weights": POLICY[0],
        },
    ),
    "tree": (
        tree,
        {
            "roots": STATES,
            "actions": ACTIONS,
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
            "w": np.zeros(STATES),
            "visits": np.ones((STATES, ACTIONS)),
        },
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_spoilt_argument_ends_in_a_result_or_an_exception(core, rng, name):
    call, arguments = CALLS[name]
    team = core.Team(2, grain=1)
    call(core, team, arguments)
    refused = 0
    for _ in range(TRIALS):
        changed, spoilt = with_one_spoilt(arguments, rng)
        if spoilt == "steps" and repr(changed[spoilt]) == repr(10**6):
            continue  # valid, and slow
        try:
            call(core, team, changed)
        except (ValueError, TypeError, MemoryError):
            refused += 1
    assert TRIALS / 2 < refused < TRIALS
