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


def sweeps(core, team, given):
    classes = core.Classes(
        given["count"], given["labels"], given["gain_keys"], given["labels"], given["gain_keys"]
    )
    core.ClassAffinity(classes, given["pairs"], given["gains"], given["gains"])
    blocks = [
        (given["kind"], given["keys"], None, False, False),
        ("source gain", given["gain_places"], None, True, False),
        ("link", given["links"], None, True, False),
        ("listed", given["listed"], None, False, given["is_base"]),
    ]
    problem = core.SweepProblem(
        given["shape"],
        given["actions"],
        given["offsets"],
        True,
        given["logged"],
        blocks,
        None,
        classes,
    )
    counts, penalties = given["counts"], given["penalties"]
    stopping = given["tolerance"], 5, 0.2, 5
    core.fit_by_sweeps(problem, counts, given["theta"], penalties, stopping, team, lambda: None)
    fold = problem, counts, given["held_out"], None, stopping
    bounds = given["lowest"], np.full(4, 10.0)
    core.fit_folds_by_sweeps([fold, fold], penalties, bounds, team, core.Team(1), lambda: None)


def clusters(core, team, given):
    moves = given["sources"], given["taken"], given["nexts"], given["segments"]
    sizes = given["classes"], given["window"], 2
    core.cluster_states(
        given["states"], given["actions"], moves, given["weights"], *sizes, team, lambda: None
    )
    core.hash_groups([given["sources"]], 0, given["segments"], given["states"])


def regressions(core, team, given):
    tents = given["input"], given["size"], given["lower"], given["share"]
    basis = core.TentBasis([[], [tents]])
    basis.predict(given["codes"], given["weights"], team)
    cells = given["rows"], given["arrivals"], given["counts"], given["counts"]
    design = basis, given["codes"], given["slots"], given["width"], given["classes"], cells
    variances = given["noise"], given["variances"], given["variances"]
    reward = core.RewardRegression(*design, given["precision"], 1.0, *variances, team)
    reward.means(team)
    reward.deviations(team)
    reward.variance(given["visits"], np.ones(1), team)
    fit = core.FittedQ(basis, given["ridges"], given["codes"], given["reached"], team)
    steps = given["rewards"], given["goes_on"], given["practice"], given["errors"], given["prices"]
    fit.solve(given["discount"], *steps, 1.0, team)


def rules(core, team, given):
    scores, price = given["scores"], given["price"]
    core.policy_tree(given["codes"], scores, given["depth"], price, team)
    core.join_runs(scores, given["choices"], given["shape"], given["is_ordered"], price, team)


def chain(core, team, given):
    operator = core.SparseOperator(STATES, ACTIONS, STARTS, NEXT)
    law = core.Chain(operator, given["potentials"], given["w"], given["rows"], given["goes"], team)
    law.add(given["starts"], given["next"], given["potentials"])
    law.arrivals(given["visits"])
    masses, _ = law.masses(given["choices"], given["steps"], 0.9, given["initial"])
    law.values(given["choices"], given["steps"], 0.9, given["paid"], masses, given["w"])
    payments = given["visits"], given["initial"], given["endings"], given["endings"]
    caution = given["radii"], given["worst_share"]
    law.plan(given["steps"], 0.9, *payments, *caution, given["rows"], given["prices"], given["w"])


def worst_case(core, team, given):
    law = given["state_starts"], given["starts"], given["next"], given["law"], given["amounts"]
    shares = given["kept"], given["overriding"]
    question = given["initial"], given["steps"], 0.9, given["sign"], given["gamma"]
    core.worst_case(law, *shares, given["charges"], *question, team)


def gaps(core, team, given):
    each = given["rows"], given["periods"], given["reached"], given["counts"]
    core.fill_gaps(given["actions"], given["starts"], given["next"], given["law"], each, team)


ROWS = STATES * ACTIONS
LISTED_LAW = {"starts": STARTS, "next": NEXT, "law": np.full(len(NEXT), 0.5)}


def linear_system(core, team, given):
    system = core.LinearSystem(
        *(given[name] for name in ("states", "noisy", "rows", "columns", "values", "direct"))
    )
    stretches = given["readings"], given["bounds"], given["starts"]
    system.filter(*stretches, given["prior_mean"], given["prior_covariance"], given["kept"], team)
    system.free_responses(*stretches, given["first_steps"], team)
    one = given["one"]
    controller = core.LoopController(
        *(one, given["from_observation"], one, given["readout"], one, given["state_gain"], one),
        *(given["integrated"], given["signal"], given["drive"], given["loads"], given["limits"]),
    )
    loop = core.ClosedLoop(
        system, controller, given["solver"], one, given["sweeps"], given["mean"], given["root"]
    )
    loop.transition()
    loop.moments(0, 0, team)
    loop.moments(2, 0, team)
    loop.episodes(2, 0, team)


def series(core, team, given):
    names = "readings", "inputs", "starts", "order", "taps", "parameters", "delays"
    for starts_at_rest in (False, True):
        core.box_jenkins_errors(*map(given.get, names), starts_at_rest, True, True, team)
    core.excursions(given["readings"], given["starts"], 0.1, given["longest"])
    core.inverse_filtered(given["autoregression"], given["residuals"], given["is_predicted"])


CALLS = {
    "linear system": (
        linear_system,
        {
            "states": 2,
            "noisy": 1,
            "rows": np.array([0, 0, 0, 1]),
            "columns": np.array([0, 1, 4, 2]),
            "values": np.full((1, 4), 0.5),
            "direct": np.zeros((1, 1, 1)),
            "readings": np.ones((6, 2)),
            "bounds": np.array([[0, 3], [3, 6]]),
            "starts": np.zeros((2, 2)),
            "prior_mean": np.zeros(1),
            "prior_covariance": np.ones((1, 1)),
            "kept": np.array([2, 5]),
            "first_steps": np.zeros(2, int),
            "one": np.full((1, 1), 0.1),
            "from_observation": np.ones((1, 1)),
            "readout": np.ones((1, 1)),
            "state_gain": np.zeros((1, 2)),
            "integrated": np.array([0]),
            "signal": np.ones((4, 1)),
            "drive": np.ones((4, 1)),
            "loads": np.ones((4, 1)),
            "limits": np.array([[-1.0], [1.0]]),
            "solver": np.ones((1, 1)),
            "sweeps": 1,
            "mean": np.zeros(3),
            "root": np.ones((3, 2)),
        },
    ),
    "series": (
        series,
        {
            "readings": np.array([9.0, 0, 0, 5, 0, 0, 0, 9, 1, 2]),
            "inputs": np.ones((1, 10)),
            "starts": np.array([0, 8, 10]),
            "order": 2,
            "taps": 2,
            "parameters": np.full((11, 9), 0.1),
            "delays": np.arange(-1, 10)[:, None],
            "longest": 3,
            "autoregression": np.full((2, 4), 0.1),
            "residuals": np.ones((5, 2)),
            "is_predicted": np.ones(5, bool),
        },
    ),
    "worst case": (
        worst_case,
        LISTED_LAW
        | {
            "state_starts": np.arange(STATES + 1) * ACTIONS,
            "amounts": np.ones((1, len(NEXT))),
            "kept": np.full((1, ROWS), 0.25),
            "overriding": np.full((1, ROWS), 0.25),
            "charges": np.zeros(ROWS),
            "initial": np.ones(STATES),
            "steps": 3,
            "sign": 1.0,
            "gamma": 2.0,
        },
    ),
    "gaps": (
        gaps,
        LISTED_LAW
        | {
            "actions": ACTIONS,
            "rows": np.array([0, 0, 3]),
            "periods": np.array([1, 3, 2]),
            "reached": np.array([0, 2, 1]),
            "counts": np.ones(3),
        },
    ),
    "regressions": (
        regressions,
        {
            "input": 0,
            "size": 2,
            "lower": np.array([-1, 0, 1]),
            "share": np.array([0.0, 0.5, 0.0]),
            "codes": np.arange(STATES)[None],
            "weights": np.ones((3, 2)),
            "rows": np.array([0, 3, 3]),
            "arrivals": np.array([-1, -1, 0]),
            "counts": np.ones(3),
            "slots": [0, -1],
            "width": 2,
            "classes": 1,
            "precision": np.eye(3),
            "noise": 1.0,
            "variances": [1.0, 0.1],
            "visits": np.ones(ROWS),
            "ridges": np.ones(3),
            "reached": np.arange(ROWS)[None] % STATES,
            "rewards": np.ones((1, ROWS)),
            "goes_on": np.ones(ROWS),
            "practice": POLICY[0],
            "errors": np.zeros((ROWS, ACTIONS)),
            "prices": np.zeros((3, ACTIONS)),
            "discount": 0.9,
        },
    ),
    "rules": (
        rules,
        {
            "codes": np.indices((2, 3)).reshape(2, -1),
            "scores": np.sin(np.arange(12.0)).reshape(6, 2),
            "depth": 2,
            "price": 0.1,
            "choices": np.array([0, 1, -1, 0, 1, 1]),
            "shape": [2, 3],
            "is_ordered": [True, True],
        },
    ),
    "chain": (
        chain,
        {
            "potentials": np.full(len(NEXT), 0.1),
            "w": np.zeros(STATES),
            "rows": np.full(ROWS, 0.5),
            "goes": np.ones((1, STATES)),
            "starts": STARTS,
            "next": NEXT,
            "visits": np.ones(ROWS),
            "choices": np.zeros((3, STATES), np.int32),
            "steps": 3,
            "initial": np.ones(STATES),
            "paid": np.ones((1, ROWS)),
            "endings": np.full((ROWS, 1), 0.1),
            "radii": np.ones(ROWS),
            "worst_share": 0.5,
            "prices": np.zeros((3, ACTIONS)),
        },
    ),
    "sweeps": (
        sweeps,
        {
            "count": 2,
            "labels": np.array([0, 1, 1]),
            "gain_keys": np.array([0, 3]),
            "gain_places": np.array([0, 1]),
            "pairs": np.zeros((2, 2, ACTIONS)),
            "gains": np.zeros(2),
            "kind": "column",
            "keys": np.arange(6),
            "links": np.array([0, 5]),
            "listed": np.array([2, 8]),
            "is_base": False,
            "shape": [STATES],
            "actions": ACTIONS,
            "offsets": np.array([[0], [1]]),
            "logged": np.array([0, 2, 8, 16]),
            "counts": np.ones(4),
            "held_out": np.ones(4),
            "theta": np.zeros(12),
            "penalties": np.ones(4),
            "lowest": np.full(4, 0.1),
            "tolerance": 0.1,
        },
    ),
    "clusters": (
        clusters,
        {
            "states": STATES,
            "actions": ACTIONS,
            "sources": np.array([0, 1, 2, 0]),
            "taken": np.array([0, 1, 0, 1]),
            "nexts": np.array([1, 2, 0, 2]),
            "segments": np.array([0, 0, 0, 1]),
            "weights": np.ones(4),
            "classes": 2,
            "window": 2,
        },
    ),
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
