"""The stationary likelihood under a mask or a penalty, where the lookahead matters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, triangle_of
from mcesid.gaussian.design import Lags, Units
from mcesid.gaussian.least_squares import ArxEstimate
from mcesid.gaussian.normal import mean_loss, square_root
from mcesid.gaussian.passes import Chain, Stage
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.structure import Basis
from mcesid.gaussian.uncertainty import Uncertainty
from mcesid.optimise.newton import inverse_root, newton
from mcesid.optimise.report import Solution

# The likelihood of noise-free logs has no maximum, so this variance is added, in working units.
ADDED_VARIANCE = 1e-12
_TOLERANCE = 1e-3  # standard errors
_TRIED_LOOKAHEAD = 3
_FOLD_ITERATIONS = 50


def _newest(lags: Lags) -> Ints:
    """The actions in u that the step before did not hold."""
    terms = set(lags.terms)
    return np.flatnonzero(
        [c >= lags.outputs and (c, age - 1) not in terms for c, age in lags.terms]
    )


def make_chain(lags: Lags, gain: Floats, noise: Floats) -> Chain:
    """`gain` gives the newest action from u, and is zero at that action itself."""
    size, newest = lags.regressors + 1, _newest(lags)
    places = {pair: place for place, pair in enumerate(zip(lags.channel, lags.age, strict=True))}
    advance, covariance = np.zeros((size, size + lags.outputs)), np.zeros((size, size))
    advance[-1, -1] = 1.0
    for row in range(lags.regressors):
        if (source := places.get((lags.channel[row], lags.age[row] - 1))) is not None:
            advance[row, source] = 1.0
    if len(newest):
        advance[newest], covariance[np.ix_(newest, newest)] = gain @ advance, noise
    return Chain(lags.outputs, advance, covariance)


def chain_of_policy(lags: Lags, policy: LinearPolicy, units: Units) -> Chain:
    """For a model with no delay."""
    centre, scale = (np.split(part, [lags.outputs]) for part in (units.centre, units.scale))
    gain = np.zeros((lags.inputs, lags.regressors + 1))
    gain[:, : lags.outputs] = policy.gain * scale[0]
    gain[:, -1] = policy.gain @ centre[0] + policy.offset - centre[1]
    return make_chain(
        lags, gain / scale[1][:, None], policy.covariance / scale[1] / scale[1][:, None]
    )


def chain_of_logs(lags: Lags, root: Floats, intercept: bool) -> Chain:
    """Under the regression of the newest action on the rest of u."""
    known = np.column_stack([root[:, : lags.regressors], root[:, -1] * intercept])
    newest = _newest(lags)
    actions = known[:, newest]
    known[:, newest] = 0.0
    gain = np.linalg.lstsq(known, actions, rcond=1e-10)[0]
    errors = actions - known @ gain
    return make_chain(lags, np.asarray(gain.T, dtype=np.float64), errors.T @ errors)


@dataclass(frozen=True)
class Likelihood:
    """Nats a transition, for moments E[zz'] = root'root in working units."""

    chain: Chain
    mask: Bools
    root: Floats
    samples: float
    penalty: float

    @cached_property
    def basis(self) -> Basis:
        return Basis.of(self.mask)

    @cached_property
    def _penalties(self) -> Floats:
        """The means go free, so that the origin does not matter."""
        return (self.basis.columns < self.basis.size - 1) * self.penalty / self.samples

    def stages(self, theta: Floats, lookahead: int) -> list[Stage] | None:
        return self.chain.backward(self.basis.matrix(theta), lookahead + 1)

    def _errors(self, stage: Stage, root: Floats) -> tuple[Floats, Floats]:
        """E[ee'] and E[ue'], for the errors e. Working from the root avoids cancellation."""
        known = root[:, self.chain.known]
        errors = root[:, self.chain.new] - known @ stage.coefficients.T
        return errors.T @ errors + ADDED_VARIANCE * np.eye(self.chain.outputs), known.T @ errors

    def loss_on(self, stage: Stage, root: Floats) -> float:
        squares, _ = self._errors(stage, root)
        return mean_loss(square_root(squares).T, stage.covariance)

    def loss(self, theta: Floats, lookahead: int) -> tuple[float, Floats]:
        """With the penalty, and its gradient."""
        chain, stages = self.chain, self.stages(theta, lookahead)
        if stages is None:
            return math.inf, theta
        squares, crossed = self._errors(stages[0], self.root)
        # The model's E[zz'] less the logs'.
        gap = np.zeros(self.mask.shape)
        gap[:, chain.new] = -stages[0].lift @ crossed
        gap += gap.T
        gap[chain.new, chain.new] += stages[0].covariance - squares
        gap += sum(chain.forward(stages[1:], chain.onward(gap)))
        pull = self._penalties * theta
        return self.loss_on(stages[0], self.root) + float(pull @ theta) / 2, self.basis.coordinates(
            gap
        ) + pull

    def _linearised(self, theta: Floats, lookahead: int) -> tuple[Stage, Floats, Floats]:
        """The first stage, its tangents, and the root of the Fisher information."""
        stages = self.stages(theta, lookahead) or []
        for forms in self.chain.tangents(stages, self.basis.directions()):  # noqa: B007
            pass
        return (
            stages[0],
            forms,
            self.chain.information_root(stages[0], forms, self.root[:, self.chain.known].T),
        )

    def _penalised(self, information_root: Floats) -> Floats:
        return np.vstack([information_root, np.diag(np.sqrt(self._penalties))[self._penalties > 0]])

    def _start(
        self, lookahead: int, max_iterations: int, on_progress: Callable[[], None]
    ) -> Floats:
        noise = self.basis.white_noise(self.chain.outputs)
        if lookahead == 0:
            return noise
        # Only lookahead 0 is convex. Where the mask allows, cancel the value that it leaves.
        myopic = self.solve(0, max_iterations, on_progress).x
        value = np.zeros(self.mask.shape)
        value[np.ix_(self.chain.known, self.chain.known)] = (self.stages(myopic, 0) or [])[0].value
        starts = [
            noise + 0.5**halvings * (start - noise)
            for start in (myopic - self.basis.coordinates(value), myopic)
            for halvings in range(40)
        ]
        return min([noise, *starts], key=lambda theta: self.loss(theta, lookahead)[0])

    def solve(
        self, lookahead: int, max_iterations: int, on_progress: Callable[[], None]
    ) -> Solution:
        """By Fisher scoring. The trace is of totals, so its decrement is in standard errors."""

        def total(theta: Floats) -> tuple[float, Floats]:
            value, gradient = self.loss(theta, lookahead)
            return self.samples * value, self.samples * gradient

        def root(theta: Floats) -> Floats:
            return math.sqrt(self.samples) * self._penalised(self._linearised(theta, lookahead)[2])

        start = self._start(lookahead, max_iterations, on_progress)
        return newton(
            total, root, start, _TOLERANCE, max_iterations, on_progress, is_convex=lookahead == 0
        )

    def estimate(self, theta: Floats, lookahead: int) -> ArxEstimate:
        stage, forms, information = self._linearised(theta, lookahead)
        inverse = inverse_root(self._penalised(information))
        errors = information @ inverse @ inverse.T / math.sqrt(self.samples)
        changes = np.tensordot(errors, self.chain.coefficient_changes(stage, forms), 1)
        return ArxEstimate(
            stage.coefficients, stage.covariance, Uncertainty(changes, None, self.samples)
        )


def choose_lookahead(
    whole: Likelihood, folds: Sequence[Floats], on_progress: Callable[[], None]
) -> tuple[int, dict[int, float]]:
    """0, unless a lookahead beats it on held-out folds by more than a standard error.

    Each fold is an R with R'R = Σ zz'. Also gives the held-out nats, in working units.
    """
    losses: dict[int, list[float]] = {0: [], _TRIED_LOOKAHEAD: []}
    for index, held_out in enumerate(folds):
        root = triangle_of(*folds[:index], *folds[index + 1 :])
        samples = whole.samples * (len(folds) - 1) / len(folds)
        training = Likelihood(
            whole.chain, whole.mask, root / np.linalg.norm(root[:, -1]), samples, whole.penalty
        )
        for lookahead, own in losses.items():
            theta = training.solve(lookahead, _FOLD_ITERATIONS, on_progress).x
            stage = (training.stages(theta, lookahead) or [])[0]
            own.append(training.loss_on(stage, held_out / np.linalg.norm(held_out[:, -1])))
    gains = np.subtract(losses[0], losses[_TRIED_LOOKAHEAD])
    is_better = gains.mean() > max(gains.std(ddof=1) / math.sqrt(len(folds)), 1 / whole.samples)
    return _TRIED_LOOKAHEAD * int(is_better), {
        steps: float(np.mean(own)) for steps, own in losses.items()
    }
