import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import linear
import mcesid
from helpers import random_logs, ring_logs, transitions
from mcesid.tabular.rivals import logistic_regression

SOLVED = 1e-3


@pytest.mark.filterwarnings("ignore:.C. was deprecated:FutureWarning")
def test_the_baseline_is_scikit_learns_logistic_regression(rng):
    logs = random_logs(rng)
    o, a, n = np.transpose(transitions(logs))
    encode = lambda o, a: np.hstack([np.ones((len(o), 1)), np.eye(2)[a], np.eye(5)[o]])  # noqa: E731
    sklearn_fit = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-10, max_iter=1000).fit(
        encode(o, a), n
    )
    matrix = logistic_regression(logs, penalty=2.0).transition_matrix()
    np.testing.assert_allclose(matrix[o, a], sklearn_fit.predict_proba(encode(o, a)), atol=SOLVED)


def test_structure_beats_the_baselines_by_more_than_the_standard_error(rng):
    table = mcesid.cross_validate(ring_logs(40, 40, rng), folds=3)
    assert list(table.index) == ["mcesid", "smoothed counts", "logistic regression"]
    assert np.log2(3) < table.log_loss["mcesid"] < np.log2(3) + 0.3
    assert (table.difference[1:] > 3 * table.difference_error[1:]).all()
    np.testing.assert_allclose(table.difference, table.log_loss - table.log_loss["mcesid"])


def test_counts_are_validated_with_the_error_of_independent_transitions():
    table = {"o": 0, "n": [0, 1], "times": [8000, 2000]}
    logs = mcesid.Logs.from_frame(table, observation="o", next_observation="n", count="times")
    result = mcesid.cross_validate(logs, folds=2)
    np.testing.assert_allclose(result.log_loss, -np.log2([0.8, 0.2]) @ [0.8, 0.2], atol=SOLVED)
    np.testing.assert_allclose(result.standard_error, 0.4 * np.log2(4) / 100, atol=SOLVED)


@pytest.mark.slow
def test_real_valued_logs_are_set_beside_least_squares_and_no_change(rng):
    losses = mcesid.cross_validate(linear.logs_of(linear.run(rng, 3000))).log_loss
    assert losses["mcesid"] == pytest.approx(np.log2(2 * np.pi * np.e * 0.3**2), abs=0.1)
    assert losses["mcesid"] < losses["least squares"] < losses["no change"]
