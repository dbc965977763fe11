"""Learning which states resemble one another, from the moves between them under any action.

Each state has a learnt position x and any given attributes z. The logit of a move from o to o' is

    -½ |x - x'|² - ½ Σ w (z - z')² + z·B z' + b(o') + stay [o = o']
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Matrix
from mcesid.logs.transitions import Transitions
from mcesid.optimise.lbfgs import Curvature, Point, descend
from mcesid.tabular.features.affinity import LEAST_LOG, Affinity, Similarity

_DIMENSIONS = 16
_SPECTRAL_ROUNDS = 8
_MOST_ITERATIONS = 200
# The descent ends once this many iterations gain under so many nats a transition.
_WINDOW, _LEAST_GAIN = 3, 3e-3
_PENALTY_FACTOR, _MOST_FACTORS = 2.5, 8
_BLOCK_ENTRIES = 100_000  # of the table of logits, so that a block stays in cache


def learn_affinity(
    similarity: Similarity, moves: Matrix, on_progress: Callable[[], None] = lambda: None
) -> Affinity:
    problem = _Problem(similarity.attributes, moves)
    return problem.affinity(problem.solved(similarity, problem.start(), on_progress))


def tune_similarity(
    best: Similarity, moves: Matrix, held_out: Matrix, on_progress: Callable[[], None]
) -> tuple[Similarity, Affinity]:
    """Each penalty in turn is raised, or else lowered, while the held-out loss falls."""
    problem, judge = _Problem(best.attributes, moves), _Problem(best.attributes, held_out)
    theta = problem.solved(best, problem.start(), on_progress)
    least = judge.loss(theta)[0]
    for name in ("position_penalty", "bilinear_penalty")[: 1 + bool(best.attributes.size)]:
        first = best
        for factor in (_PENALTY_FACTOR, 1 / _PENALTY_FACTOR):
            for _ in range(_MOST_FACTORS):
                trial = replace(best, **{name: getattr(best, name) * factor})
                found = problem.solved(trial, theta, on_progress)
                if (loss := judge.loss(found)[0]) > least - _LEAST_GAIN * held_out.sum():
                    break
                best, theta, least = trial, found, loss
            if best is not first:
                break
    return best, problem.affinity(theta)


def moves_between(record: Transitions, weights: Floats) -> Matrix:
    """[S, S]: the weight of the moves from each state to each."""
    return sparse.csr_array((weights, (record.source, record.next)), (len(record.states),) * 2)


class _Problem:
    """θ holds x, B, w, b and stay, in that order."""

    def __init__(self, attributes: Floats, moves: Matrix) -> None:
        self._z, self._moves, self._reversed = attributes, moves, sparse.csr_array(moves.T)
        self._leaving, self._arriving = moves.sum(axis=1), moves.sum(axis=0)
        self._stays = moves.diagonal().sum()
        states, width = attributes.shape
        rank = min(_DIMENSIONS, states - 1)
        self._shapes = (states, rank), (width, width), (width,), (states,), (1,)
        self._sizes = [int(np.prod(shape)) for shape in self._shapes]

    def _parts(self, theta: Floats) -> Iterator[Floats]:
        return map(np.reshape, np.split(theta, np.cumsum(self._sizes)[:-1]), self._shapes)

    def affinity(self, theta: Floats) -> Affinity:
        (x, bilinear, w, b, stay), z = self._parts(theta), self._z
        left = np.column_stack([x, z @ bilinear + z * w, np.ones(len(z))])
        right = np.column_stack([x, z, b - ((x * x).sum(axis=1) + z**2 @ w) / 2])
        return Affinity(left, right, float(stay[0]))

    def start(self) -> Floats:
        """x from the leading eigenvectors of the graph of moves, since 0 is a saddle."""
        theta = np.zeros(sum(self._sizes))
        x, _, _, b, _ = self._parts(theta)
        links = self._moves + self._reversed
        links -= sparse.diags_array(links.diagonal())
        degrees = links.sum(axis=1)
        scale = 1 / np.sqrt(degrees + degrees.mean() + 1)[:, None]
        basis = np.random.default_rng(0).normal(size=(len(x), x.shape[1] + 1))
        for _ in range(_SPECTRAL_ROUNDS):
            basis = np.linalg.qr(scale * (links @ (scale * basis)) + basis / 4).Q
        x[:] = scale * basis[:, 1:]
        x /= 2 * np.sqrt((x * x).mean()) if x.any() else 1
        b[:] = np.log((self._arriving + 1) / (self._arriving + 1).mean())
        return theta

    def loss(self, theta: Floats) -> tuple[float, Floats]:
        """The negative log likelihood and its gradient. Single precision is enough for a prior."""
        own, z = self.affinity(theta), self._z
        left, right = own.left.astype(np.float32), own.right.astype(np.float32)
        by_left, by_right = -(self._moves @ own.right), -(self._reversed @ own.left)
        value, by_stay = np.vdot(own.left, by_left) - own.stay * self._stays, -self._stays
        sources = np.flatnonzero(self._leaving)
        for rows in np.array_split(sources, len(sources) * len(z) // _BLOCK_ENTRIES + 1):
            table, diagonal = left[rows] @ right.T, (np.arange(len(rows)), rows)
            table[diagonal] += own.stay
            largest = table.max(axis=1)
            table -= largest[:, None]
            np.exp(np.maximum(table, LEAST_LOG, out=table), out=table)
            sums = table.sum(axis=1).astype(np.float64)
            shares = (self._leaving[rows] / sums)[:, None]
            value += self._leaving[rows] @ (np.log(sums) + largest)
            by_left[rows] += shares * (table @ right)
            by_right += table.T @ (shares * left[rows]).astype(np.float32)
            by_stay += shares[:, 0] @ table[diagonal]
        x = next(self._parts(theta))
        rank, by_b = x.shape[1], by_right[:, -1]
        by_x = by_left[:, :rank] + by_right[:, :rank] - by_b[:, None] * x
        by_bilinear = z.T @ by_left[:, rank:-1]
        by_w = by_bilinear.diagonal() - by_b @ z**2 / 2
        return float(value), np.concatenate(
            [by_x.ravel(), by_bilinear.ravel(), by_w, by_b, [by_stay]]
        )

    def solved(
        self, settings: Similarity, theta: Floats, on_progress: Callable[[], None]
    ) -> Floats:
        by_part = settings.position_penalty, settings.bilinear_penalty, 1.0, 1.0, 1.0
        penalties, total = np.repeat(by_part, self._sizes), self._leaving.sum()

        def penalised(point: Floats) -> tuple[float, Floats]:
            value, gradient = self.loss(point)
            return value + float(point @ (penalties * point)) / 2, gradient + penalties * point

        # Rough curvatures: each logged move adds about 1 to everything that it depends on.
        curvatures = np.repeat([0, total, total, 0, total / 4], self._sizes)
        x, _, _, b, _ = self._parts(curvatures)
        x[:], b[:] = (self._leaving + self._arriving)[:, None] / 2, self._arriving
        points: list[Point] = []
        curvature = Curvature(1 / np.sqrt(curvatures + penalties))
        for point in islice(descend(penalised, theta, curvature), _MOST_ITERATIONS):
            on_progress()
            points = [*points[-_WINDOW:], point]
            if len(points) > _WINDOW and points[0].value - point.value < _LEAST_GAIN * total:
                break
        return points[-1].x
