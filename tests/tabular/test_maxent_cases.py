"""The program against a conic solver's answers over every history."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mcesid
from conftest import cases

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than guessing")

TREE_BITS = 1e-4
TREE_BITS_WITH_ZEROS = 1e-3
GRID_BITS = {1: 1e-3, 2: 0.03}  # by the number of logging policies
GRID_RAYS = {1: 513, 2: 3169}
CONIC_SOLVER_BITS = 1e-5
MARKOV_ROOT = 1e-5
CASES = cases("maxent")
FEASIBLE = [case for case in CASES if case.values[0]["entropy_bits"] is not None]


def problem_of(case, **options):
    constraints = [mcesid.Constraint(**fields) for fields in case["constraints"]]
    shared = {name: case[name] for name in ("horizon", "initial", "target", "support", "terminal")}
    return mcesid.MaxEntProblem(case["features"], constraints, **shared, **options)


@pytest.mark.parametrize("case", FEASIBLE)
def test_tree(case):
    model = problem_of(case, recursion="exact").solve()
    tolerance = TREE_BITS if np.min(case["target"]) > 0 else TREE_BITS_WITH_ZEROS
    assert model.entropy == pytest.approx(case["entropy_bits"], abs=tolerance)
    assert model.certificate == pytest.approx(case["entropy_bits"], abs=tolerance)
    assert max(model.report.residuals) < MARKOV_ROOT


@pytest.mark.parametrize(
    "case", [case for case in FEASIBLE if len(case.values[0]["constraints"]) < 3]
)
def test_grid(case):
    policies = len(case["constraints"])
    model = problem_of(case, recursion="exact", rays=GRID_RAYS[policies]).solve()
    assert -CONIC_SOLVER_BITS < model.certificate - case["entropy_bits"] < GRID_BITS[policies]


@pytest.mark.parametrize("case", FEASIBLE)
def test_markov(case):
    model = problem_of(case).solve()
    assert model.entropy < case["entropy_bits"] + TREE_BITS
    assert max(model.report.residuals) < MARKOV_ROOT
    if root := case.get("markov"):
        live = ~np.isin(model.states, model.terminal)
        assert model.certificate is None
        assert model.entropy == pytest.approx(root["entropy_bits"], abs=MARKOV_ROOT)
        assert_allclose(model.theta, root["theta"], atol=MARKOV_ROOT)
        assert_allclose(
            model.transition_matrix()[live], np.array(root["first_step"])[live], atol=MARKOV_ROOT
        )


@pytest.mark.parametrize("recursion", ["markov", "exact"])
@pytest.mark.parametrize("case", [case for case in CASES if case not in FEASIBLE])
def test_infeasible(case, recursion):
    with pytest.raises(mcesid.InfeasibleError, match="constraint 0"):
        problem_of(case, recursion=recursion).solve()
