"""ARX regressions at many orders and delays, all from the moments of the widest."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc

from mcesid.base.arrays import Floats, Ints, triangle_of
from mcesid.base.checks import require_memory
from mcesid.gaussian.constancy import LinearisedFit
from mcesid.gaussian.design import (
    MIN_ROWS_PER_COLUMN,
    Lags,
    Units,
    checked_rows,
    moment_root,
    normalised,
)
from mcesid.gaussian.diagnostics import SIGNIFICANT_P
from mcesid.gaussian.least_squares import FILE_PRECISION, RANK_TOLERANCE, floored_spectrum
from mcesid.gaussian.signals import Signals

_CONSTANT_COLUMN = -1
_MAX_DELAY = 20
_VALIDATION_SHARE = 1 / 3
_MAX_VALIDATION_ROWS = 5000


@dataclass(frozen=True)
class Candidates:
    """Regressions on subsets of the widest z. All use the same rows, so they can be compared.

    Attributes:
        widest: The lags that contain every candidate's.
        delays: Those to try. It is empty if there is no choice.
        rows: The early ones are for estimation, and the late ones for validation.
    """

    signals: Signals
    units: Units
    intercept: bool
    widest: Lags
    delays: range
    rows: Ints

    @classmethod
    def of(
        cls,
        signals: Signals,
        smallest: Lags,
        intercept: bool,
        order_limit: int,
        are_delays_given: bool,
    ) -> "Candidates":
        """`smallest` has na = nb = 1, any given delays, and any feedthrough."""
        all_rows = checked_rows(signals, smallest, intercept)
        max_delay = _MAX_DELAY if smallest.inputs and not are_delays_given else 0
        options = []
        for order in range(order_limit, 0, -1):
            # Extra lags of the inputs make room for a delay. They shrink along with the order.
            delay = max_delay * (order - 1) // (order_limit - 1)
            options.append(replace(smallest, na=order, nb=order + delay))
        widest = _widest_affordable(signals, all_rows, options)

        columns = len(widest.channel)
        require_memory(
            64 * columns * (columns + _MAX_VALIDATION_ROWS),
            f"Choosing among {widest.regressors:,} regressors",
            "Give the lags.",
        )
        longest_delay = widest.nb - widest.na
        delays = range(longest_delay + 1) if longest_delay else range(0)
        units = Units.of(signals, intercept)
        return cls(signals, units, intercept, widest, delays, widest.rows(signals))

    @property
    def max_order(self) -> int:
        """The largest na or nb to try."""
        return self.widest.na

    def widest_structures(self) -> list[Lags]:
        """The highest orders, without feedthrough and, where that is allowed, with it."""
        choices = [False, True] if self.widest.feedthrough else [False]
        return [replace(self.widest, nb=self.max_order, feedthrough=choice) for choice in choices]

    @cached_property
    def validation_rows(self) -> Ints:
        count = min(int(len(self.rows) * _VALIDATION_SHARE), _MAX_VALIDATION_ROWS)
        return self.rows[len(self.rows) - count :]

    @cached_property
    def estimation_root(self) -> Floats:
        """Of Σ zz' over the rows before the validation rows."""
        rows = self.rows[: len(self.rows) - len(self.validation_rows)]
        return moment_root(self.signals, self.widest, self.units, rows)

    @cached_property
    def root(self) -> Floats:
        """Of Σ zz' over all the rows."""
        validation_root = moment_root(self.signals, self.widest, self.units, self.validation_rows)
        return triangle_of(self.estimation_root, validation_root)

    @cached_property
    def _column_of(self) -> dict[tuple[int, int], int]:
        return {term: column for column, term in enumerate(self.widest.terms)}

    @property
    def target_columns(self) -> list[int]:
        """Where o' lies in the widest z."""
        return list(range(-1 - self.widest.outputs, -1))

    def design_columns(self, lags: Lags) -> list[int]:
        """Where any constant, and then the regressors of `lags`, lie in the widest z."""
        columns = [self._column_of[term] for term in lags.terms]
        return [_CONSTANT_COLUMN, *columns] if self.intercept else columns

    def columns(self, lags: Lags) -> list[int]:
        """The design and then the targets. A smaller nb uses a leading part of the design."""
        return self.design_columns(lags) + self.target_columns

    def _design_width(self, lags: Lags) -> int:
        return int(self.intercept) + lags.regressors

    def coefficients(self, root: Floats, lags: Lags, nb_values: Iterable[int]) -> Iterator[Floats]:
        """[design columns, outputs] by least squares, for each nb. None may exceed `lags.nb`."""
        columns = self.columns(lags)
        # A trace of ridge keeps channels that say nothing from making the triangle singular.
        ridge = RANK_TOLERANCE * np.linalg.norm(root[:, _CONSTANT_COLUMN]) * np.eye(len(columns))
        triangle = triangle_of(root[:, columns], ridge)
        for nb in nb_values:
            width = self._design_width(replace(lags, nb=nb))
            yield solve_triangular(triangle[:width, :width], triangle[:width, -lags.outputs :])

    def _bic_by_nb(self, lags: Lags) -> Floats:
        """The `bic` of each nb up to `lags.nb`. A single QR factorisation serves them all."""
        triangle = triangle_of(self.root[:, self.columns(lags)])
        triangle /= np.linalg.norm(self.root[:, _CONSTANT_COLUMN])
        count = len(self.rows)
        nb_values = np.arange(1, (lags.nb if lags.inputs else 1) + 1)
        widths = self._design_width(lags) - (lags.nb - nb_values) * lags.inputs
        targets = triangle[::-1, -lags.outputs :]
        # The residuals of a design lie in the triangle's rows below it.
        covariances = np.cumsum(targets[:, :, None] * targets[:, None, :], axis=0)[::-1][widths]
        return _log_determinants(covariances) + widths * lags.outputs * math.log(count) / count

    def bic(self, lags: Lags) -> float:
        """The Bayesian information criterion, divided by the number of rows."""
        return float(self._bic_by_nb(lags)[-1])

    def best_by_bic(self, options: Iterable[Lags]) -> Lags:
        """The best among the options, each of which is also tried with every smaller nb."""
        scores = [(self._bic_by_nb(lags), lags) for lags in options]
        bics, best = min(scores, key=lambda score: score[0].min())
        return replace(best, nb=int(bics.argmin()) + 1)

    def _wilks_p(self, targets: list[int], design: list[int], added: list[int]) -> float:
        """Wilks's test that the added columns explain no more of the targets than the design."""
        # The number of rows, with Bartlett's correction.
        multiplier = len(self.rows) - len(design) - len(added) - (len(targets) - len(added) + 1) / 2
        if not added or multiplier < 1:
            return 1.0
        root = normalised(self.root)

        covariances = [
            _residual_covariance(root, used, targets) for used in (design, design + added)
        ]
        without, with_added = _log_determinants(np.array(covariances))
        return float(chdtrc(len(targets) * len(added), multiplier * max(without - with_added, 0)))

    def linearised(self, lags: Lags) -> Iterator[LinearisedFit]:
        """The regression of each output, on up to as many rows as validation has."""
        rows = self.rows[:: len(self.rows) // _MAX_VALIDATION_ROWS + 1]
        transitions = self.units.standardised(lags.gather(self.signals.values, rows), lags.channel)
        design, targets = np.hsplit(transitions, [lags.regressors])
        design = np.column_stack([design, np.full(len(rows), self.intercept)])
        residuals = targets - design @ np.linalg.lstsq(design, targets)[0]
        for errors, levels in zip(residuals.T, self.signals.observations[rows].T, strict=True):
            yield LinearisedFit(errors, design, levels)

    def is_adequate(self, lags: Lags) -> bool:
        """Whether the other regressors add nothing to the one-step predictions of `lags`."""
        design = self.design_columns(lags)
        others = [column for column in range(self.widest.regressors) if column not in design]
        return self._wilks_p(self.target_columns, design, others) > SIGNIFICANT_P

    def _input_columns(self, matrix: int) -> tuple[list[int], list[int]]:
        """The inputs that this matrix of B multiplies, and all older inputs with the constant."""
        widest = self.widest
        start = widest.output_regressors + matrix * widest.inputs
        end = start + widest.inputs
        return list(range(start, end)), [*range(end, widest.regressors), _CONSTANT_COLUMN]

    def _feedback_columns(self) -> tuple[list[int], list[int], list[int]]:
        """The inputs of a row, all older inputs, and the outputs that they could answer."""
        widest = self.widest
        # With feedthrough a row's input shows in that row's output without any feedback.
        outputs = list(range(widest.outputs * widest.feedthrough, widest.output_regressors))
        return *self._input_columns(1 if widest.feedthrough else 0), outputs

    def feedback_p(self) -> float:
        """The test that outputs do not help to predict the inputs that follow: Granger's."""
        return self._wilks_p(*self._feedback_columns())

    def free_shares(self) -> Floats:
        """For each input, the share of its new movement that does not answer the outputs."""
        inputs, older_inputs, outputs = self._feedback_columns()
        variances = [
            _residual_covariance(normalised(self.root), design, inputs).diagonal()
            / max(1 - len(design) / len(self.rows), FILE_PRECISION)
            + FILE_PRECISION**2
            for design in (older_inputs + outputs, older_inputs)
        ]
        return np.asarray(variances[0] / variances[1])

    def feedthrough_p(self) -> float:
        """The test that a row's inputs add nothing to the prediction of that row's outputs.

        The widest lags must have feedthrough.
        """
        outputs = list(range(self.widest.output_regressors))
        inputs, older_inputs = self._input_columns(0)
        return self._wilks_p(self.target_columns, outputs + older_inputs, inputs)


def _log_determinants(covariances: Floats) -> Floats:
    scale, eigenvalues, _ = floored_spectrum(covariances)
    return np.asarray(np.log(eigenvalues * scale**2).sum(axis=-1))


def _residual_covariance(root: Floats, design: list[int], targets: list[int]) -> Floats:
    coefficients = np.linalg.lstsq(root[:, design], root[:, targets])[0]
    residuals = root[:, targets] - root[:, design] @ coefficients
    return residuals.T @ residuals


def _widest_affordable(signals: Signals, all_rows: Ints, options: list[Lags]) -> Lags:
    """The first option that keeps half of the rows and, if any can, half of each input's variation.

    A step test may have all of that variation in its first few rows.
    """

    def variation(rows: Ints) -> Floats:
        return len(rows) * signals.exogenous[rows].var(axis=0)

    total_variation = variation(all_rows)
    with_enough_rows = []
    for lags in options[:-1]:
        rows = lags.rows(signals)
        if len(rows) < max(len(all_rows) / 2, MIN_ROWS_PER_COLUMN * len(lags.channel)):
            continue
        if (variation(rows) >= total_variation / 2).all():
            return lags
        with_enough_rows.append(lags)
    return with_enough_rows[0] if with_enough_rows else options[-1]
