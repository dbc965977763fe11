"""The ARX regression at given lags: by least squares, or by likelihood under a mask or penalty."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.progress import ProgressCallback
from mcesid.gaussian import least_squares
from mcesid.gaussian.design import (
    Lags,
    Units,
    checked_rows,
    moment_root,
    normalised,
    yule_walker_root,
)
from mcesid.gaussian.excitation import find_unidentified
from mcesid.gaussian.least_squares import FILE_PRECISION, RANK_TOLERANCE, ArxEstimate
from mcesid.gaussian.likelihood import (
    GaussianLikelihood,
    choose_lookahead,
    dynamics_of_logs,
    dynamics_under_policy,
)
from mcesid.gaussian.normal import mean_loss
from mcesid.gaussian.passes import LagDynamics
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.structure import as_mask
from mcesid.gaussian.uncertainty import UncertainSystem
from mcesid.optimise.report import Report

_LOOKAHEAD_FOLDS = 5


@dataclass(frozen=True)
class ArxRegression:
    signals: Signals
    lags: Lags
    mask: Bools  # the entries of E[zz'] to match
    units: Units
    rows: Ints
    root: Floats  # root'root is E[zz'], in working units
    samples: float  # the effective sample size

    @classmethod
    def of(
        cls,
        signals: Signals,
        counts: Floats,
        lags: Lags,
        intercept: bool,
        structure: Any,
        method: str,
    ) -> "ArxRegression":
        """`counts` are the signals' weights before any importance weighting."""
        rows = checked_rows(signals, lags, intercept)
        mask = as_mask(structure, lags)
        # With every offset free all means are matched, so that the origin does not matter.
        if not intercept or mask[-1, lags.regressors : -1].all():
            mask[-1] = intercept
            mask[:, -1] = intercept

        is_centred = bool(mask[-1].all())
        if method == "moments":
            root, units = yule_walker_root(signals, lags, is_centred)
        else:
            units = Units.of(signals, is_centred)
            root = moment_root(signals, lags, units, rows)
        weight = signals.weight[rows]
        kish_sample_size = weight.sum() ** 2 / (weight**2 / counts[rows]).sum()
        return cls(signals, lags, mask, units, rows, normalised(root), float(kish_sample_size))

    @property
    def _target_mask(self) -> Bools:
        """[outputs, z]: the matched moments that involve o'."""
        return self.mask[self.lags.regressors : -1]

    @property
    def intercept(self) -> bool:
        """Whether any output has an offset."""
        return bool(self._target_mask[:, -1].any())

    @property
    def is_masked(self) -> bool:
        """Whether the mask leaves out anything that least squares would match."""
        relevant = self._target_mask if self.intercept else self._target_mask[:, :-1]
        return not relevant.all()

    def solve_least_squares(self) -> tuple[ArxEstimate, Bools, list[str]]:
        """The estimate, which of [regressors, 1] are unidentified, and warnings that say why."""
        has_coefficient = self._target_mask[:, : self.lags.regressors].any(axis=0)
        is_used = np.append(has_coefficient, self.intercept)
        is_unidentified, warnings = find_unidentified(self.root, self.signals, self.lags, is_used)
        tolerance = FILE_PRECISION if is_unidentified.any() else RANK_TOLERANCE
        estimate = least_squares.solve(
            self.root, self.lags, self.intercept, self.samples, tolerance
        )
        return estimate, is_unidentified, warnings

    def maximise_likelihood(
        self,
        policy: LinearPolicy | None,
        penalty: float,
        lookahead: int | None,
        max_iterations: int,
        on_progress: ProgressCallback,
    ) -> tuple[ArxEstimate, Report]:
        """Under the mask and the penalty. A lookahead of None is chosen by cross-validation."""
        likelihood = GaussianLikelihood(
            self._dynamics(policy), self.mask, self.root, self.samples, penalty
        )
        is_cross_validated = lookahead is None
        validation: dict[int, float] = {}
        if lookahead is None:
            lookahead, validation = self._cross_validate_lookahead(likelihood, on_progress)

        on_iteration = partial(on_progress, "final fit")
        solution = likelihood.solve(lookahead, max_iterations, on_iteration)
        notes = []
        if is_cross_validated and lookahead > 0 and not solution.converged:
            # Only lookahead 0 is convex. On nearly noise-free logs others creep along a boundary.
            notes.append(f"A lookahead of {lookahead} did not converge, so the fit has none.")
            lookahead = 0
            solution = likelihood.solve(lookahead, max_iterations, on_iteration)

        method = "penalised likelihood" if penalty else "likelihood under a mask"
        report = Report(
            method=f"stationary, by {method}",
            converged=solution.converged,
            reason=solution.reason,
            iterations=len(solution.trace) - 1,
            trace=solution.trace,
            lookahead=lookahead,
            penalty=penalty,
            validation=validation,
            notes=tuple(notes),
        )
        return likelihood.estimate(solution.x, lookahead), report

    def _dynamics(self, policy: LinearPolicy | None) -> LagDynamics:
        """Under the policy if z holds all that it reads and sets, and otherwise as logged."""
        lags = self.lags
        holds_present_row = lags.delay == 0 and not lags.feedthrough and lags.na > 0
        if policy is None or not holds_present_row or len(policy.gain) != lags.inputs:
            return dynamics_of_logs(lags, self.root, self.intercept)
        if not self.intercept:
            policy = replace(policy, offset=np.zeros(lags.inputs))
        return dynamics_under_policy(lags, policy, self.units)

    def _cross_validate_lookahead(
        self, likelihood: GaussianLikelihood, on_progress: ProgressCallback
    ) -> tuple[int, dict[int, float]]:
        """The best lookahead on held-out blocks of time, and each lookahead's loss in bits."""
        if len(self.rows) < _LOOKAHEAD_FOLDS * len(self.mask):
            return 0, {}
        fold_roots = [
            moment_root(self.signals, self.lags, self.units, rows)
            for rows in np.array_split(self.rows, _LOOKAHEAD_FOLDS)
        ]
        on_iteration = partial(on_progress, "choosing the lookahead")
        best, losses = choose_lookahead(likelihood, fold_roots, on_iteration)
        return best, {lookahead: self._in_bits(nats) for lookahead, nats in losses.items()}

    def log_loss(self, estimate: ArxEstimate) -> float:
        """On the rows that were fitted, in bits a transition."""
        design, targets = least_squares.design_and_targets(self.root, self.lags, intercept=True)
        residuals = targets - design @ estimate.coefficients.T
        return self._in_bits(mean_loss(residuals, least_squares.floored(estimate.covariance)))

    def _in_bits(self, working_nats: float) -> float:
        """A loss in working units as bits in the readings' units."""
        log_jacobian = np.log(self.units.scale[: self.lags.outputs]).sum()
        return float(working_nats + log_jacobian) / math.log(2)


def plain_least_squares(signals: Signals, lags: Lags, intercept: bool) -> UncertainSystem:
    """It gives no warnings, since the user did not ask for this model and cannot mend it."""
    regression = ArxRegression.of(signals, signals.weight, lags, intercept, None, "likelihood")
    estimate, _, _ = regression.solve_least_squares()
    return estimate.restored(lags, regression.units)
