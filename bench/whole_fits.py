"""Whole fits to one tolerance: beside JAX with L-BFGS, and beside scikit-learn."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import mcesid
from mcesid.logs.logs import transitions_of
from mcesid.optimise.lbfgs import InverseHessian, lbfgs_iterates
from peers.with_jax import backward
from tables import print_header, print_row
from timing import by_turns, give_blas_its_best
from workloads import STEPS, dense

PENALTY = 1.0
TOLERANCE = 1e-3
AGREEMENT = 1e-3
COMPARED_ROWS = 99
WARM_START_TOLERANCE = 0.02
CLASSES = 256
ATTRIBUTES = 16
ACTIONS = 4


def fit_with_jax(logs, features, policy):
    """Scaled L-BFGS on JAX's gradients, with our warm start from lookahead 0."""
    transitions = transitions_of(logs)
    logged = transitions.source, transitions.action, transitions.next
    counts = np.zeros(features.shape[:3])
    np.add.at(counts, logged, 1.0)
    arrays = jax.device_put((features, counts))

    def loss(theta, features, counts, lookahead):
        potentials = features @ theta
        w = backward(lambda w: logsumexp(potentials + w, axis=2), policy, lookahead)[0]
        return -jnp.vdot(counts, jax.nn.log_softmax(potentials + w, axis=2))

    compiled = jax.jit(jax.value_and_grad(loss), static_argnums=3)
    diagonal = (features[logged] ** 2).sum(axis=0)
    theta = np.zeros(len(diagonal))
    scale = 1 / np.sqrt(diagonal + PENALTY)
    for lookahead, tolerance in ((0, WARM_START_TOLERANCE), (STEPS - 1, TOLERANCE)):

        def penalised(x, lookahead=lookahead):
            value, gradient = compiled(x, *arrays, lookahead)
            return float(value) + PENALTY * (x @ x) / 2, np.array(gradient) + PENALTY * x

        for point in lbfgs_iterates(penalised, theta, InverseHessian(scale)):
            theta = point.x
            if np.abs(scale * point.gradient).max() <= tolerance:
                break
    return theta


def beside_jax():
    workload = dense(1024, 8)
    features = workload.features
    policy = workload.policy
    truth = mcesid.DiscreteModel.from_matrix(softmax(features @ workload.theta, axis=2))
    logs = truth.simulate(policy, episodes=2000)
    options = {
        "logging_policy": policy,
        "lookahead": STEPS - 1,
        "penalty": PENALTY,
        "tolerance": TOLERANCE,
    }

    def fit_with_mcesid():
        return mcesid.fit(logs, features, **options).theta

    return fit_with_mcesid, partial(fit_with_jax, logs, features, policy)


def one_hot(codes, size):
    return sparse.eye_array(size, format="csr")[codes]


def beside_scikit_learn(indicators: bool):
    """A weight for each attribute of the row and each next state."""
    rng = np.random.default_rng(0)
    attributes = rng.normal(size=(CLASSES, ACTIONS, ATTRIBUTES))
    matrix = softmax(attributes @ rng.normal(0, 0.4, (ATTRIBUTES, CLASSES)), axis=2)
    logs = mcesid.DiscreteModel.from_matrix(matrix).simulate(
        np.full((CLASSES, ACTIONS), 1 / ACTIONS), episodes=2000
    )
    transitions = transitions_of(logs)
    states = transitions.source
    actions = transitions.action
    if indicators:
        blocks = [
            mcesid.features.indicators(lambda o, a, n: (o, n)),
            mcesid.features.indicators(lambda o, a, n: (a, n)),
        ]
        rows = sparse.hstack([one_hot(states, CLASSES), one_hot(actions, ACTIONS)], format="csr")
    else:
        blocks = mcesid.features.bilinear(attributes, np.eye(CLASSES))
        rows = attributes[states, actions]

    def fit_with_mcesid():
        model = mcesid.fit(logs, blocks, lookahead=0, penalty=PENALTY, tolerance=TOLERANCE)
        return model.transition_matrix()[states[:COMPARED_ROWS], actions[:COMPARED_ROWS]]

    def fit_with_scikit_learn():
        model = LogisticRegression(C=1 / PENALTY, fit_intercept=False, tol=1e-7, max_iter=5000)
        return model.fit(rows, transitions.next).predict_proba(rows[:COMPARED_ROWS])

    return fit_with_mcesid, fit_with_scikit_learn


# The title, the peer, and a function that gives the two fits to time.
CASES = [
    ("Dense, lookahead 63", "JAX", beside_jax),
    (
        "256 states, 16 attributes, lookahead 0",
        "scikit-learn",
        partial(beside_scikit_learn, indicators=False),
    ),
    (
        "256 states, indicators, lookahead 0",
        "scikit-learn",
        partial(beside_scikit_learn, indicators=True),
    ),
]


def main() -> None:
    give_blas_its_best()
    print_header("Fit to 100,000 transitions", "Peer", "mcesid, s", "Peer, s", "Ratio")
    for title, peer_name, make_fits in CASES:
        fit, peer_fit = by_turns(*make_fits())
        np.testing.assert_allclose(fit.result, peer_fit.result, atol=AGREEMENT)
        ratio = peer_fit.seconds / fit.seconds
        print_row(
            title, peer_name, f"{fit.seconds:.2f}", f"{peer_fit.seconds:.1f}", f"{ratio:.1f}x"
        )


if __name__ == "__main__":
    main()
