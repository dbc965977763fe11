"""Random operators, each with its own statement of what its potentials mean."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

KINDS = (
    "dense",
    "sparse",
    "background",
    "band",
    "background and band",
    "bare band",
    "bare background and band",
    "affinity",
    "affinity and band",
    "classes",
    "classes and band",
)


@dataclass
class Case:
    operator: object
    incidence: sparse.csr_array  # [S·A·S, size]: the potentials that add up to each transition's
    allowed: np.ndarray  # [S, A, S]
    affinity: np.ndarray | None = None  # [S, A or 1, S]

    def cube(self, potentials):
        totals = (self.incidence @ potentials).reshape(self.allowed.shape)
        totals += 0 if self.affinity is None else self.affinity
        return np.where(self.allowed, totals, -np.inf)

    def slots(self, counts):
        return counts.ravel() @ self.incidence


def make(core, kind, shape, actions, rng):
    states = math.prod(shape)
    if kind not in ("dense", "sparse"):
        return _structured(core, shape, actions, kind, rng)
    allowed = np.ones((states, actions, states), dtype=bool)
    operator = core.DenseOperator(states, actions)
    if kind == "sparse":
        allowed = rng.random(allowed.shape) < rng.uniform(0.1, 1.0, (states, actions, 1))
        allowed[np.arange(states), :, rng.integers(states, size=states)] = True
        starts = np.append(0, allowed.sum(axis=2).cumsum())
        operator = core.SparseOperator(states, actions, starts, np.nonzero(allowed)[2])
    incidence = sparse.eye_array(allowed.size, format="csr")[:, np.flatnonzero(allowed)]
    return Case(operator, incidence, allowed)


def _structured(core, shape, actions, kind, rng):
    has_background = "background" in kind
    has_band = "band" in kind
    extras = "bare" not in kind
    has_affinity = "affinity" in kind or "classes" in kind
    has_background |= has_affinity
    states = math.prod(shape)
    reach = [range(-min(2, size - 1), min(2, size - 1) + 1) for size in shape]
    offsets = [
        offset
        for offset in itertools.product(*reach)
        if has_band and (rng.random() < 0.6 or not any(offset))
    ]
    o, a, n = np.indices((states, actions, states))
    moves = np.stack(np.unravel_index(n, shape), -1) - np.stack(np.unravel_index(o, shape), -1)
    takes = [(moves == offset).all(axis=-1) for offset in offsets]
    allowed = np.full(o.shape, has_background) | np.any(takes, axis=0)
    links = np.flatnonzero(allowed[:, 0] & (rng.random((states, states)) < 0.3 * extras))
    listed = np.flatnonzero(allowed & (rng.random(o.shape) < 0.2 * extras))
    affinity = logs = None
    if has_affinity:  # which needs a link under the band and under each listed entry
        make_affinity = _classes if "classes" in kind else _table
        affinity, logs = make_affinity(core, states, actions, rng)
        needs_link = np.any([*takes, np.isin((o * actions + a) * states + n, listed)], axis=(0, 2))
        links = np.union1d(links, np.flatnonzero(needs_link))
    has_columns, has_rows = rng.random(2) < 0.6 * extras
    parts = [n * actions + a == key for key in range(states * actions * has_columns)]
    parts += [taken & (a == action) for taken in takes for action in range(actions)]
    parts += [o * actions + a == key for key in range(states * actions * has_rows)]
    parts += [o * states + n == key for key in links]
    parts += [(o * actions + a) * states + n == key for key in listed]
    table = np.array(offsets, dtype=np.int64).reshape(-1, len(shape))
    flags = has_background, bool(has_columns), bool(has_rows)
    operator = core.StructuredOperator(shape, actions, table, flags, links, listed, affinity)
    incidence = sparse.csr_array(np.reshape(parts, (len(parts), o.size)).T, dtype=float)
    return Case(operator, incidence, allowed, logs)


def _table(core, states, actions, rng):
    logs = -rng.exponential(2, (states, states))
    return core.TableAffinity(logs), logs[:, None]


def _classes(core, states, actions, rng, count=3):
    of_source, of_next = rng.integers(count, size=(2, states))
    pairs = rng.normal(size=(count, count, actions))
    to_class = rng.normal(size=(states, count)) * (rng.random((states, count)) < 0.5)
    from_class = rng.normal(size=(count, states)) * (rng.random((count, states)) < 0.5)
    logs = pairs[of_source][:, of_next].transpose(0, 2, 1)
    logs += (to_class[:, of_next] + from_class[of_source])[:, None]
    classes = core.Classes(
        count, of_source, np.flatnonzero(to_class), of_next, np.flatnonzero(from_class)
    )
    gains = to_class[to_class != 0], from_class[from_class != 0]
    return core.ClassAffinity(classes, pairs, *gains), logs
