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
from mcesid.api.logs import transitions_of
from mcesid.optimise.lbfgs import Curvature, descend
from peers.with_jax import backward
from timing import by_turns, give_blas_its_best
from workloads import STEPS, dense

PENALTY, TOLERANCE, AGREEMENT = 1.0, 1e-3, 1e-3
WARM_START_TOLERANCE = 0.02
CLASSES, ATTRIBUTES, ACTIONS = 256, 16, 4


def fit_with_jax(logs, features, policy):
    """Scaled L-BFGS on JAX's gradients, with our warm start from lookahead 0."""
    record, counts = transitions_of(logs), np.zeros(features.shape[:3])
    np.add.at(counts, (record.source, record.action, record.next), 1.0)
    arrays = jax.device_put((features, counts))

    def loss(theta, features, counts, lookahead):
        potentials = features @ theta
        w = backward(lambda w: logsumexp(potentials + w, axis=2), policy, lookahead)[0]
        return -jnp.vdot(counts, jax.nn.log_softmax(potentials + w, axis=2))

    compiled = jax.jit(jax.value_and_grad(loss), static_argnums=3)
    diagonal = (features[record.source, record.action, record.next] ** 2).sum(axis=0)
    theta, scale = np.zeros(len(diagonal)), 1 / np.sqrt(diagonal + PENALTY)
    for lookahead, tolerance in ((0, WARM_START_TOLERANCE), (STEPS - 1, TOLERANCE)):

        def penalised(x, lookahead=lookahead):
            value, gradient = compiled(x, *arrays, lookahead)
            return float(value) + PENALTY * (x @ x) / 2, np.array(gradient) + PENALTY * x

        for point in descend(penalised, theta, Curvature(scale)):
            theta = point.x
            if np.abs(scale * point.gradient).max() <= tolerance:
                break
    return theta


def beside_jax():
    workload = dense(1024, 8)
    features, policy = workload.features, workload.policy
    logs = mcesid.DiscreteModel.from_matrix(softmax(features @ workload.theta, axis=2)).simulate(
        policy, episodes=2000
    )
    options = {
        "logging_policy": policy,
        "lookahead": STEPS - 1,
        "penalty": PENALTY,
        "tolerance": TOLERANCE,
    }
    return lambda: mcesid.fit(logs, features, **options).theta, partial(
        fit_with_jax, logs, features, policy
    )


def beside_scikit_learn(indicators: bool):
    """A weight for each attribute of the row and each next state."""
    rng = np.random.default_rng(0)
    attributes = rng.normal(size=(CLASSES, ACTIONS, ATTRIBUTES))
    matrix = softmax(attributes @ rng.normal(0, 0.4, (ATTRIBUTES, CLASSES)), axis=2)
    logs = mcesid.DiscreteModel.from_matrix(matrix).simulate(
        np.full((CLASSES, ACTIONS), 1 / ACTIONS), episodes=2000
    )
    record, blocks = transitions_of(logs), mcesid.features.bilinear(attributes, np.eye(CLASSES))
    rows = attributes[record.source, record.action]
    if indicators:
        blocks = [
            mcesid.features.indicators(key)
            for key in (lambda o, a, n: (o, n), lambda o, a, n: (a, n))
        ]
        rows = sparse.hstack(
            [
                sparse.eye_array(size, format="csr")[own]
                for size, own in ((CLASSES, record.source), (ACTIONS, record.action))
            ],
            format="csr",
        )

    def ours():
        return mcesid.fit(
            logs, blocks, lookahead=0, penalty=PENALTY, tolerance=TOLERANCE
        ).transition_matrix()[record.source[:99], record.action[:99]]

    def theirs():
        model = LogisticRegression(C=1 / PENALTY, fit_intercept=False, tol=1e-7, max_iter=5000)
        return model.fit(rows, record.next).predict_proba(rows[:99])

    return ours, theirs


def main() -> None:
    give_blas_its_best()
    print(
        "| Fit to 100,000 transitions | Peer | mcesid, s | Peer, s | Ratio |\n" + "| --- " * 5 + "|"
    )
    for title, peer, make in (
        ("Dense, lookahead 63", "JAX", beside_jax),
        (
            "256 states, 16 attributes, lookahead 0",
            "scikit-learn",
            partial(beside_scikit_learn, False),
        ),
        ("256 states, indicators, lookahead 0", "scikit-learn", partial(beside_scikit_learn, True)),
    ):
        (our_seconds, ours), (seconds, theirs) = by_turns(*make())
        np.testing.assert_allclose(ours, theirs, atol=AGREEMENT)
        print(
            f"| {title} | {peer} | {our_seconds:.2f} | {seconds:.1f} | "
            f"{seconds / our_seconds:.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
