"""Random small programs whose true system is known, and sums over all their episodes."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

import mcesid
import reference
from reference import random_policy

STATES = 3
ACTIONS = 2
FEATURES = 3
HORIZON = 3


@dataclass
class World:
    matrix: np.ndarray
    features: np.ndarray
    initial: np.ndarray
    target: np.ndarray
    logging_policies: list
    terminal: list
    base: object

    def mean(self, policy):
        policy = policy * ~np.isin(range(STATES), self.terminal)[:, None]
        first = self.initial[:, None] * reference.at(policy, 0, 2)
        return np.tensordot(
            reference.forward([self.matrix] * HORIZON, first, policy)[1], self.features, 3
        )

    def problem(self, epsilon=0.0, norm=2, **options):
        constraints = [
            mcesid.Constraint(policy, self.mean(policy), epsilon, norm)
            for policy in self.logging_policies
        ]
        given = {name: getattr(self, name) for name in ("initial", "target", "terminal", "base")}
        return mcesid.MaxEntProblem(self.features, constraints, horizon=HORIZON, **given | options)

    def episodes(self, policy):
        """Each episode's observations, actions, and probability apart from the dynamics'."""

        def extend(observed, taken, weight):
            if len(taken) == HORIZON or observed[-1] in self.terminal:
                yield observed, taken, weight
                return
            row = (
                policy(observed, taken)
                if callable(policy)
                else reference.at(policy, len(taken), 2)[observed[-1]]
            )
            for action, state in itertools.product(np.flatnonzero(row), range(STATES)):
                yield from extend([*observed, state], [*taken, action], weight * row[action])

        for state in range(STATES):
            yield from (
                episode for episode in extend([state], [], self.initial[state]) if episode[1]
            )

    def true_probability(self, observed, taken):
        return self.matrix[observed[:-1], taken, observed[1:]].prod()

    def true_loss(self, model):
        """Bits an episode under the target, less the base's."""
        base = 1.0 if self.base is None else self.base.transition_matrix()
        log_base = np.broadcast_to(np.log2(base), self.matrix.shape)
        return sum(
            weight
            * self.true_probability(o, a)
            * (bits(model, o, a) + log_base[o[:-1], a, o[1:]].sum())
            for o, a, weight in self.episodes(self.target)
        )

    def model_mean(self, model, policy):
        return sum(
            weight * 2 ** -bits(model, o, a) * self.features[o[:-1], a, o[1:]].sum(axis=0)
            for o, a, weight in self.episodes(policy)
        )


@functools.cache
def _as_logs(observed, taken):
    return mcesid.Logs.from_arrays([list(observed)], [list(taken)])


def bits(model, observed, taken):
    return len(taken) * model.log_loss(_as_logs(tuple(observed), tuple(taken)), threads=1)


def world(seed, n_logging_policies=1, timed=False, deterministic=False, ends=False, based=False):
    """With no logging policies, the target is the only policy."""
    rng = np.random.default_rng(seed)
    shape = (HORIZON, STATES, ACTIONS) if timed else (STATES, ACTIONS)
    target = random_policy(rng, *shape)
    if deterministic:
        target = np.eye(ACTIONS)[target.argmax(axis=-1)]
    base = mcesid.DiscreteModel.from_matrix(random_policy(rng, STATES, ACTIONS, STATES))
    return World(
        matrix=random_policy(rng, STATES, ACTIONS, STATES),
        features=rng.normal(size=(STATES, ACTIONS, STATES, FEATURES)),
        initial=rng.dirichlet(np.ones(STATES)),
        target=target,
        logging_policies=[random_policy(rng, *shape) for _ in range(n_logging_policies)]
        or [target],
        terminal=[2] if ends else [],
        base=base if based else None,
    )
