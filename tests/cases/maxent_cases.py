"""Small programs of Eq. 9, solved over every history, with the root of the Markov recursion."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
from discrete_tools import ACTIONS, FEATURES, at_step, markov_matrices, minimiser, random_rows
from jax.scipy.special import logsumexp
from scipy.optimize import least_squares
from scipy.special import xlogy

STATES = 3
HORIZON = 3
DUALITY_GAP_BITS = 2e-5
ROOT = 1e-9


def _live(case):
    return 1.0 - np.isin(range(STATES), case["terminal"])


def _policies(case):
    """The target, and then each constraint's."""
    return [case["target"], *(constraint["policy"] for constraint in case["constraints"])]


def _starts(case):
    """[states, policies]."""
    others = (constraint.get("initial", case["initial"]) for constraint in case["constraints"])
    return np.stack([case["initial"], *others], -1)


def _flows(case, matrices, policy, present):
    for step, matrix in enumerate(matrices):
        flow = ((present * _live(case))[:, None] * at_step(policy, step))[..., None] * matrix
        present = flow.sum((0, 1))
        yield flow


def _expected(case, matrices, policy, initial):
    flows = _flows(case, matrices, policy, initial)
    return sum(jnp.einsum("sap,sapk->k", flow, case["features"]) for flow in flows)


def _primal_bits(case):
    """A variable for each history: its causally conditioned probability. None if infeasible."""
    entropy = 0
    rules = []
    means = [0] * len(case["constraints"])
    level = [(state, 1.0, weights) for state, weights in enumerate(_starts(case))]
    for step in range(HORIZON):
        below = []
        for state, reach, weights in level:
            for action in range(ACTIONS) if state not in case["terminal"] else ():
                reached = np.flatnonzero(case["support"][state, action])
                further = cp.Variable(len(reached), nonneg=True)
                acted = weights * [
                    at_step(policy, step)[state, action] for policy in _policies(case)
                ]
                rules.append(cp.sum(further) == reach)
                entropy -= acted[0] * cp.sum(cp.rel_entr(further, reach)) if acted[0] else 0
                gained = further @ case["features"][state, action, reached]
                means = [
                    mean + weight * gained for mean, weight in zip(means, acted[1:], strict=True)
                ]
                below += [
                    (next_state, further[index], acted) for index, next_state in enumerate(reached)
                ]
        level = below
    for mean, constraint in zip(means, case["constraints"], strict=True):
        miss = mean - constraint["mean"]
        rules.append(
            cp.norm(miss, constraint["norm"]) <= constraint["epsilon"]
            if constraint["epsilon"]
            else miss == 0
        )
    problem = cp.Problem(cp.Maximize(entropy), rules)
    problem.solve(solver="SCS", eps=1e-8, max_iters=200_000)
    return None if problem.status == "infeasible" else problem.solution.opt_val / np.log(2)


def _tree_dual(case, theta):
    potentials = jnp.einsum("sapk,ik->sapi", case["features"], theta)

    def value(step, weights):  # the last axis runs over the policies
        if step == HORIZON:
            return jnp.zeros(weights.shape[:-1])
        probabilities = np.stack([at_step(policy, step) for policy in _policies(case)], -1)
        acted = weights[..., None, :] * probabilities
        gains = jnp.einsum("...sai,sapi->...sap", acted[..., 1:], potentials)
        gains += value(step + 1, np.repeat(acted[..., None, :], STATES, -2))
        soft = logsumexp(gains / acted[..., :1], -1, where=case["support"])
        return (acted[..., 0] * soft).sum(-1) * _live(case)

    means = np.array([constraint["mean"] for constraint in case["constraints"]])
    return value(0, _starts(case)).sum() - (theta * means).sum()


def _smooth_dual_norm(theta, norm, softness):
    if norm == 1:
        return softness * logsumexp(jnp.concatenate([theta, -theta], 1) / softness, 1).sum()
    return jnp.sqrt(softness**2 + ((theta**2).sum(1) if norm == 2 else theta**2)).sum()


def _dual_bits(case, epsilon, norm):
    flat = np.full(len(case["constraints"]) * FEATURES, 0.01)
    for softness in (1e-2, 1e-4, 1e-6):

        def dual(flat, softness=softness):
            theta = flat.reshape(-1, FEATURES)
            return _tree_dual(case, theta) + epsilon * _smooth_dual_norm(theta, norm, softness)

        flat = minimiser(dual, flat)
    return dual(flat) / np.log(2)


def _markov_root(case, epsilon):
    """Where the Markov recursion meets constraints that are L2 balls, if that can be found."""
    target = case["target"]
    initial = case["initial"]
    constraints = case["constraints"]
    ratios = np.stack([constraint["policy"] / target for constraint in constraints], -1)

    def model(theta):
        potentials = jnp.einsum("sai,sapk,ik->sap", ratios, case["features"], theta)
        return markov_matrices(potentials, target, HORIZON, case["support"], _live(case))

    @jax.jit
    def residual(flat):
        theta = flat.reshape(-1, FEATURES)
        misses = jnp.stack(
            [c["mean"] - _expected(case, model(theta), c["policy"], initial) for c in constraints]
        )
        lengths = jnp.linalg.norm(misses + theta, axis=1, keepdims=True)
        return (misses - (misses + theta) * jnp.minimum(1, epsilon / lengths)).ravel()

    start = np.zeros(len(constraints) * FEATURES)
    tight = dict.fromkeys(["xtol", "ftol", "gtol"], 1e-14)
    root = least_squares(residual, start, jac=jax.jit(jax.jacfwd(residual)), **tight)
    if abs(root.fun).max() >= ROOT:
        return {}
    theta = root.x.reshape(-1, FEATURES)
    matrices = np.array(model(theta))
    flows = np.array(list(_flows(case, matrices, target, initial)))
    bits = -xlogy(flows, matrices).sum() / np.log(2)
    assert bits <= case["entropy_bits"] + DUALITY_GAP_BITS, case["name"]
    return {"markov": {"theta": theta, "entropy_bits": bits, "first_step": matrices[0]}}


def _case(
    rng,
    name,
    n_logging_policies=0,
    epsilon=0.0,
    norm=2,
    terminal=(),
    is_sparse=False,
    is_varying=False,
    untaken=0.0,  # the logging policy's probability of an action that the target never takes
    has_separate_starts=False,
    scale=1,
):
    features = rng.normal(size=(STATES, ACTIONS, STATES, FEATURES)).round(2)
    support = np.ones((STATES, ACTIONS, STATES), bool)
    support[0, 0, 2] = support[1, 1, 0] = not is_sparse
    matrix = random_rows(rng, STATES, ACTIONS, STATES, weight=0.5) * support
    matrix /= matrix.sum(-1, keepdims=True)
    initial = random_rows(rng, STATES)
    target_shape = (HORIZON, STATES, ACTIONS) if is_varying else (STATES, ACTIONS)
    target = random_rows(rng, *target_shape)
    policies = [random_rows(rng, STATES, ACTIONS) for _ in range(n_logging_policies)] or [target]
    if untaken:
        target[0] = (1, 0)
        policies[0][0] = (1 - untaken, untaken)
    case = {
        "name": name,
        "horizon": HORIZON,
        "features": features,
        "support": support,
        "terminal": list(terminal),
        "initial": initial,
        "target": target,
        "constraints": [],
    }
    for policy in policies:
        constraint = {"policy": policy, "epsilon": epsilon, "norm": norm}
        if has_separate_starts:
            constraint["initial"] = random_rows(rng, STATES)
        mean = _expected(case, [matrix] * HORIZON, policy, constraint.get("initial", initial))
        case["constraints"].append(constraint | {"mean": scale * np.array(mean)})
    bits = case["entropy_bits"] = _primal_bits(case)
    if bits is not None and not untaken:
        assert abs(_dual_bits(case, epsilon, norm) - bits) < DUALITY_GAP_BITS, name
    if n_logging_policies and norm == 2 and not (untaken or has_separate_starts):
        case |= _markov_root(case, epsilon)
    return case


def maxent_cases(rng):
    return [
        _case(rng, "on-policy"),
        _case(rng, "on-policy, sparse support, terminal state", is_sparse=True, terminal=[2]),
        _case(rng, "on-policy, time-varying policy", is_varying=True),
        _case(rng, "on-policy, L2 ball", epsilon=0.1),
        _case(rng, "on-policy, L1 ball", epsilon=0.1, norm=1),
        _case(rng, "on-policy, box", epsilon=0.1, norm="inf"),
        _case(rng, "on-policy, infeasible", scale=200),
        _case(rng, "one other policy", 1),
        _case(rng, "one other policy, terminal state", 1, terminal=[2]),
        _case(rng, "one other policy, own initial distribution", 1, has_separate_starts=True),
        _case(rng, "one other policy, target never takes an action", 1, untaken=0.02),
        _case(rng, "one other policy, target never takes a common action", 1, untaken=0.25),
        _case(rng, "one other policy, L2 ball", 1, epsilon=0.05),
        _case(rng, "two other policies", 2),
        _case(rng, "two other policies, L2 balls", 2, epsilon=0.05),
        _case(rng, "three other policies, L1 balls", 3, epsilon=0.05, norm=1),
    ]
