"""Learning which states resemble one another, from the moves between them under any action.

This is a latent space model. Each state has a learnt position x and any given attributes z. The
logit of a move from o to o' is

    -½ |x - x'|² - ½ Σ w (z - z')² + z·B z' + b(o') + stay [o = o']
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Matrix
from mcesid.logs.transitions import Transitions
from mcesid.optimise.lbfgs import InverseHessian, lbfgs_iterates
from mcesid.optimise.quadratic_model import penalty_at
from mcesid.tabular.features.affinity import LEAST_LOGIT, PositionAffinity, Similarity

_DIMENSIONS = 16
_SUBSPACE_ITERATIONS = 8
_MAX_ITERATIONS = 200
# The descent ends once this many iterations gain under so many nats a transition.
_WINDOW = 3
_MIN_GAIN = 3e-3
_PENALTY_FACTOR = 2.5
_MAX_PENALTY_STEPS = 8
# Where the descent happens to end moves the held-out loss by less than this.
_MIN_PENALTY_GAIN = 5 * _MIN_GAIN
_BLOCK_ENTRIES = 100_000  # of the table of logits, so that a block stays in cache


def moves_between(transitions: Transitions, weights: Floats) -> Matrix:
    """[S, S]: the weight of the moves from each state to each."""
    states = len(transitions.states)
    return sparse.csr_array((weights, (transitions.source, transitions.next)), (states, states))


def learn_affinity(
    similarity: Similarity, moves: Matrix, on_progress: Callable[[], None] = lambda: None
) -> PositionAffinity:
    likelihood = _AffinityLikelihood(similarity.attributes, moves)
    theta = likelihood.fit(similarity, likelihood.start(), on_progress)
    return likelihood.affinity(theta)


def tune_similarity(
    similarity: Similarity, moves: Matrix, held_out_moves: Matrix, on_progress: Callable[[], None]
) -> tuple[Similarity, PositionAffinity]:
    """Coordinate search: each penalty is raised, or else lowered, while the held-out loss falls."""
    training = _AffinityLikelihood(similarity.attributes, moves)
    held_out = _AffinityLikelihood(similarity.attributes, held_out_moves)
    min_gain = _MIN_PENALTY_GAIN * held_out_moves.sum()
    penalty_names = ["position_penalty"]
    if similarity.attributes.size:
        penalty_names.append("bilinear_penalty")

    best = similarity
    # Each starts afresh. From the last fit, more steps alone would pass for a gain.
    start = training.start()
    best_theta = training.fit(best, start, on_progress)
    best_loss, _ = held_out.loss(best_theta)
    for name in penalty_names:
        before = best
        for factor in (_PENALTY_FACTOR, 1 / _PENALTY_FACTOR):
            for _ in range(_MAX_PENALTY_STEPS):
                candidate = replace(best, **{name: getattr(best, name) * factor})
                theta = training.fit(candidate, start, on_progress)
                loss, _ = held_out.loss(theta)
                if loss > best_loss - min_gain:
                    break
                best = candidate
                best_theta = theta
                best_loss = loss
            if best is not before:
                break
    return best, training.affinity(best_theta)


class _AffinityParameters(NamedTuple):
    """Views of the parts of θ, in their order there."""

    positions: Floats  # x
    bilinear: Floats  # B
    attribute_weights: Floats  # w
    biases: Floats  # b
    stay: Floats


class _AffinityLikelihood:
    def __init__(self, attributes: Floats, moves: Matrix) -> None:
        self._attributes = attributes
        self._moves = moves
        self._reversed_moves = sparse.csr_array(moves.T)
        self._departures = moves.sum(axis=1)
        self._arrivals = moves.sum(axis=0)
        self._stays = moves.diagonal().sum()
        states, width = attributes.shape
        dimensions = min(_DIMENSIONS, states - 1)
        self._shapes = (states, dimensions), (width, width), (width,), (states,), (1,)
        self._sizes = [math.prod(shape) for shape in self._shapes]

    def _parts(self, theta: Floats) -> _AffinityParameters:
        flat_parts = np.split(theta, np.cumsum(self._sizes)[:-1])
        return _AffinityParameters(*map(np.reshape, flat_parts, self._shapes))

    def affinity(self, theta: Floats) -> PositionAffinity:
        """The logits as a low-rank product, less the terms that are constant along a row."""
        positions, bilinear, attribute_weights, biases, stay = self._parts(theta)
        attributes = self._attributes
        mixed_attributes = attributes @ bilinear + attributes * attribute_weights
        squared_norms = (positions * positions).sum(axis=1) + attributes**2 @ attribute_weights
        left = np.column_stack([positions, mixed_attributes, np.ones(len(attributes))])
        right = np.column_stack([positions, attributes, biases - squared_norms / 2])
        return PositionAffinity(left, right, float(stay[0]))

    def start(self) -> Floats:
        """Positions of 0 are a saddle, so they start from a spectral embedding."""
        theta = np.zeros(sum(self._sizes))
        parts = self._parts(theta)
        parts.positions[:] = self._spectral_embedding(parts.positions.shape[1])
        if parts.positions.any():
            parts.positions[:] /= 2 * np.sqrt((parts.positions**2).mean())
        smoothed_arrivals = self._arrivals + 1
        parts.biases[:] = np.log(smoothed_arrivals / smoothed_arrivals.mean())
        return theta

    def _spectral_embedding(self, dimensions: int) -> Floats:
        """Leading eigenvectors of the regularised graph of moves, by subspace iteration."""
        adjacency = self._moves + self._reversed_moves
        adjacency -= sparse.diags_array(adjacency.diagonal())
        degrees = adjacency.sum(axis=1)
        scale = 1 / np.sqrt(degrees + degrees.mean() + 1)[:, None]
        basis = np.random.default_rng(0).normal(size=(len(degrees), dimensions + 1))
        for _ in range(_SUBSPACE_ITERATIONS):
            # The shift favours positive eigenvalues, whose vectors put neighbours together.
            basis = np.linalg.qr(scale * (adjacency @ (scale * basis)) + basis / 4).Q
        # The first eigenvector only reflects the degrees.
        return scale * basis[:, 1:]

    def loss(self, theta: Floats) -> tuple[float, Floats]:
        """The negative log likelihood and its gradient."""
        value, left_gradient, right_gradient, stay_gradient = self._loss_of(self.affinity(theta))
        positions = self._parts(theta).positions
        dimensions = positions.shape[1]
        bias_gradient = right_gradient[:, -1]
        position_gradient = (
            left_gradient[:, :dimensions]
            + right_gradient[:, :dimensions]
            - bias_gradient[:, None] * positions
        )
        bilinear_gradient = self._attributes.T @ left_gradient[:, dimensions:-1]
        weight_gradient = bilinear_gradient.diagonal() - bias_gradient @ self._attributes**2 / 2
        return value, np.concatenate(
            [
                position_gradient.ravel(),
                bilinear_gradient.ravel(),
                weight_gradient,
                bias_gradient,
                [stay_gradient],
            ]
        )

    def _loss_of(self, affinity: PositionAffinity) -> tuple[float, Floats, Floats, float]:
        """The loss, and its gradients in the affinity's `left`, `right` and `stay`."""
        # The logits of the logged moves.
        left_gradient = -(self._moves @ affinity.right)
        right_gradient = -(self._reversed_moves @ affinity.left)
        stay_gradient = -self._stays
        value = np.vdot(affinity.left, left_gradient) - affinity.stay * self._stays

        # Each row's log normaliser. Single precision is enough for a prior.
        left = affinity.left.astype(np.float32)
        right = affinity.right.astype(np.float32)
        sources = np.flatnonzero(self._departures)
        for rows in np.array_split(sources, len(sources) * len(right) // _BLOCK_ENTRIES + 1):
            diagonal = np.arange(len(rows)), rows
            logits = left[rows] @ right.T
            logits[diagonal] += affinity.stay
            largest = logits.max(axis=1)
            logits -= largest[:, None]
            np.maximum(logits, LEAST_LOGIT, out=logits)
            exponentials = np.exp(logits, out=logits)
            normalisers = exponentials.sum(axis=1).astype(np.float64)
            row_weights = (self._departures[rows] / normalisers)[:, None]
            value += self._departures[rows] @ (np.log(normalisers) + largest)
            left_gradient[rows] += row_weights * (exponentials @ right)
            right_gradient += exponentials.T @ (row_weights * left[rows]).astype(np.float32)
            stay_gradient += row_weights[:, 0] @ exponentials[diagonal]
        return float(value), left_gradient, right_gradient, stay_gradient

    def _rough_hessian_diagonal(self) -> Floats:
        """Each logged move adds about 1 to everything that it depends on."""
        total = self._departures.sum()
        diagonal = np.empty(sum(self._sizes))
        parts = self._parts(diagonal)
        parts.positions[:] = (self._departures + self._arrivals)[:, None] / 2
        parts.bilinear[:] = total
        parts.attribute_weights[:] = total
        parts.biases[:] = self._arrivals
        parts.stay[:] = total / 4
        return diagonal

    def fit(self, settings: Similarity, start: Floats, on_progress: Callable[[], None]) -> Floats:
        """The θ of least penalised loss, by L-BFGS."""
        penalties = np.ones(len(start))
        self._parts(penalties).positions[:] = settings.position_penalty
        self._parts(penalties).bilinear[:] = settings.bilinear_penalty

        def penalised_loss(theta: Floats) -> tuple[float, Floats]:
            value, gradient = self.loss(theta)
            return value + penalty_at(theta, penalties), gradient + penalties * theta

        inverse_hessian = InverseHessian(1 / np.sqrt(self._rough_hessian_diagonal() + penalties))
        iterates = lbfgs_iterates(penalised_loss, start, inverse_hessian)
        min_gain = _MIN_GAIN * self._departures.sum()
        recent_values: deque[float] = deque(maxlen=_WINDOW)
        for point in islice(iterates, _MAX_ITERATIONS):
            on_progress()
            if len(recent_values) == _WINDOW and recent_values[0] - point.value < min_gain:
                break
            recent_values.append(point.value)
        return point.x
