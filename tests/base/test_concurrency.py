"""Fits give the same bits alone, beside other threads, after a fork, and under joblib."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import mcesid
from helpers import ring_logs
from mcesid.base.errors import holding_warnings
from mcesid.base.progress import working


def fitted(seed):
    """Large enough that the kernels use both threads."""
    logs = ring_logs(3000, 100, np.random.default_rng(seed))
    model = mcesid.fit(logs, penalty=1.0, lookahead=2, tolerance=0.1, threads=2)
    with holding_warnings():  # of thin evidence
        simulated = model.simulate("logged", seed=seed, threads=2)
    return model.theta.tobytes(), simulated.to_frame().to_csv()


@pytest.fixture(scope="module")
def alone():
    return [fitted(seed) for seed in range(3)]


@pytest.mark.slow
def test_from_several_threads(alone):
    before = [pool["num_threads"] for pool in threadpool_info()]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fitted, range(3))) == alone
    assert [pool["num_threads"] for pool in threadpool_info()] == before


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.slow
def test_in_a_child_forked_after_a_fit(alone):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(fitted, range(3)).get(timeout=300) == alone


@pytest.mark.slow
def test_under_joblib(alone):
    assert joblib.Parallel(2)(joblib.delayed(fitted)(seed) for seed in range(3)) == alone


def test_blas_is_restored_by_whichever_thread_finishes_last():
    def counts():
        return [pool["num_threads"] for pool in threadpool_info()]

    before = counts()
    first = working("a", False)
    second = working("b", False)
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert 1 in counts()
        other.submit(second.__exit__, None, None, None).result()
    assert counts() == before


def test_one_problem_serves_several_threads(rng):
    constraint = mcesid.Constraint(np.full((60, 2), 0.5), np.zeros(3))
    problem = mcesid.MaxEntProblem(rng.normal(size=(60, 2, 60, 3)), [constraint], horizon=200)
    thetas = rng.normal(size=(24, 3))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(problem.dual, thetas))
    np.testing.assert_equal(together, list(map(problem.dual, thetas)))
