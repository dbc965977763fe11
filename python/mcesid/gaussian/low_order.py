"""A low-order plant with dead time for each output, with noise of its own, joined in one system."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from mcesid.base.arrays import Floats, starts_of
from mcesid.base.progress import ProgressCallback
from mcesid.gaussian.box_jenkins import (
    NOISE_ORDER,
    LikelihoodSettings,
    OutputFit,
    OutputRecord,
    Polynomials,
    fit_output,
)
from mcesid.gaussian.constancy import LinearisedFit
from mcesid.gaussian.design import Lags, Units
from mcesid.gaussian.least_squares import FILE_PRECISION, floored
from mcesid.gaussian.noise_prior import with_noise_filter
from mcesid.gaussian.normal import correlation_and_scale, square_root
from mcesid.gaussian.plant_search import search_plant
from mcesid.gaussian.plant_starts import DelayLimits
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import (
    System,
    autoregression_of,
    is_unstable,
    poles_of,
    stabilised,
)
from mcesid.gaussian.uncertainty import UncertainSystem, Uncertainty

_MOST_DELAY = 100
_ROWS_PER_DELAY = 12  # that a segment needs, for so long a delay to be tried
_SEARCH_READINGS = 5000  # of an output, on which its structure is chosen
_MOST_READINGS = 200_000  # on which it is then fitted
# An output with this many times an ARX model's variance needs the other outputs' past.
_COUPLED = 1.25
_FEW_IMPUTED = 0.01  # the share of rows with filled-in inputs, up to which they are ignored


@dataclass(frozen=True)
class LowOrderModel:
    signals: Signals
    units: Units
    settings: LikelihoodSettings
    records: tuple[OutputRecord, ...] = ()
    fits: tuple[OutputFit, ...] = ()

    @classmethod
    def search(
        cls,
        signals: Signals,
        smallest: Lags,
        settings: LikelihoodSettings,
        are_delays_given: bool,
        arx: System | None,
        on_progress: ProgressCallback,
    ) -> "LowOrderModel | None":
        """None if the logs cannot determine one, or if the outputs must be modelled together.

        `smallest` has any delays and feedthrough, and `arx` is the best ARX predictor.
        """
        if not all(map(np.ptp, signals.readings())):
            return None
        units = Units.of(signals, settings.intercept)
        limits = _delay_limits(signals, smallest, are_delays_given)
        suggested_delays = None
        if arx is not None:
            suggested_delays = [-1 if arx.lags.feedthrough else delay for delay in arx.lags.delays]
        model: LowOrderModel | None = cls(signals, units, settings)
        for output in range(smallest.outputs):
            on_progress("seeking a low-order plant")
            record = _record(signals, units, output, _SEARCH_READINGS, settings)
            with np.errstate(all="ignore"):  # a trial model may overflow, and then it loses
                fit = search_plant(record, limits, suggested_delays)
            model = model._with_output(fit) if model and fit else None
            if model is None or (arx is not None and model._is_far_behind(arx)):
                return None
        return model if model and model._influences is not None else None

    def _with_output(self, start: OutputFit) -> "LowOrderModel | None":
        """With the next output, fitted to all of its readings."""
        structure, output = start.structure, len(self.fits)
        record = _record(self.signals, self.units, output, _MOST_READINGS, self.settings)
        record = record.after_burn_in(max(structure.delays) + structure.taps)
        if len(record.scored_rows) <= len(start.parameters):
            return None
        fit = _refitted_if_stable(record, start)
        if math.isinf(fit.deviance):
            return None
        fit = _with_stable_noise(record, fit)
        return replace(self, records=(*self.records, record), fits=(*self.fits, fit))

    def _is_far_behind(self, arx: System) -> bool:
        """Whether the outputs so far show that the rest are not worth a search."""
        size = len(self.fits)
        if size == arx.lags.outputs:
            return False
        covariance = self.units.restore_covariance(self._covariance)
        excess = np.linalg.slogdet(np.linalg.solve(arx.covariances[0, :size, :size], covariance))
        return bool(excess.logabsdet > size * math.log(_COUPLED))

    def refitted(self, signals: Signals) -> "LowOrderModel | None":
        """To other rows, with the same structures."""
        model: LowOrderModel | None = replace(self, signals=signals, records=(), fits=())
        for fit in self.fits:
            model = model and model._with_output(fit)
        return model if model and model._influences is not None else None

    @property
    def size(self) -> int:
        """How many parameters were fitted."""
        pairs = zip(self.records, self.fits, strict=True)
        return sum(len(record.free_directions(fit.structure)) for record, fit in pairs)

    def linearised(self) -> Iterator[LinearisedFit]:
        """In the plant's parameters, for each output."""
        for record, fit in zip(self.records, self.fits, strict=True):
            directions = record.free_directions(replace(fit.structure, noise_orders=(0, 0)))
            errors, jacobian = record.linearised(fit.structure, fit.parameters, directions)
            yield LinearisedFit(errors, jacobian.T, np.roll(record.readings[record.scored_rows], 1))

    def _lags_of(self, fit: OutputFit) -> Lags:
        structure = fit.structure
        lags = Lags(
            outputs=len(self.fits),
            inputs=len(structure.delays),
            na=structure.order,
            nb=structure.taps - (max(structure.delays) < 0),
            delay=0,
            feedthrough=min(structure.delays) < 0,
        )
        return lags.with_delays([max(delay, 0) for delay in structure.delays])

    @cached_property
    def lags(self) -> Lags:
        return reduce(Lags.covering, map(self._lags_of, self.fits))

    @cached_property
    def _influences(self) -> list[Floats] | None:
        """[parameters, rows] for each output: how each unit innovation moves the estimate.

        An integrator's pole is free here, since the logs can only show it to be near 1.
        """
        influences = []
        for record, fit in zip(self.records, self.fits, strict=True):
            directions = record.free_directions(replace(fit.structure, integrates=False))
            errors, jacobian = record.linearised(fit.structure, fit.parameters, directions)
            scale = np.linalg.norm(jacobian, axis=1)
            if not (np.isfinite(scale) & (scale > 0)).all():
                return None
            left, singular_values, right = np.linalg.svd(jacobian / scale[:, None], False)
            if singular_values[-1] < FILE_PRECISION**2:
                return None
            deviation = math.sqrt(errors @ errors / max(len(errors) - len(directions), 1))
            if self.signals.is_imputed[:-1].mean() > _FEW_IMPUTED:
                # The errors are large just where an input was filled in: White's covariance.
                right = right * errors / errors.std()
            influence = deviation * (left / singular_values / scale[:, None]) @ right
            influences.append(directions.T @ influence)
        return influences

    def _on_common_rows(self, series: Sequence[Floats]) -> Floats:
        """Each output's [..., scored rows] stacked, with zero where that output is not scored."""
        rows = reduce(np.union1d, [record.scored_rows for record in self.records])
        blocks = []
        for record, values in zip(self.records, series, strict=True):
            blocks.append(np.zeros((len(values), len(rows))))
            blocks[-1][:, np.searchsorted(rows, record.scored_rows)] = values
        return np.vstack(blocks)

    @cached_property
    def _covariance(self) -> Floats:
        """Of the innovations."""
        scaled = []
        for record, fit in zip(self.records, self.fits, strict=True):
            errors, scale = record.errors(fit.structure, fit.parameters[None])
            scaled.append(errors / scale / math.sqrt(errors.size))
        root = self._on_common_rows(scaled)
        return floored(root @ root.T)

    def _parameter_changes(self) -> list[Floats]:
        """[directions, parameters] for each output: a root of the estimates' joint covariance."""
        assert self._influences is not None
        sizes = [len(influence) for influence in self._influences]
        influences = self._on_common_rows(self._influences)
        correlation, _ = correlation_and_scale(self._covariance)
        shared = correlation.repeat(sizes, axis=0).repeat(sizes, axis=1)
        root = square_root(influences @ influences.T * shared)
        return np.hsplit(root.T, starts_of(np.array(sizes))[1:-1])

    def _laid_out(self, parameters: Sequence[Floats], lags: Lags) -> tuple[Floats, Floats]:
        """Each output's [models, parameters] as a system's coefficients and its noise filter.

        The noise joins the plant's output, so in the difference equation it is multiplied by A(q).
        """
        models, outputs = len(parameters[0]), lags.outputs
        structures = [fit.structure for fit in self.fits]
        order = max(
            max(each.order + each.noise_orders[1], each.noise_orders[0]) + 2 * each.has_trend
            for each in structures
        )
        coefficients = np.zeros((models, outputs, lags.regressors + 1))
        filters = np.zeros((models, 2, outputs, order + 2 * NOISE_ORDER))
        for output, (fit, values) in enumerate(zip(self.fits, parameters, strict=True)):
            structure = fit.structure
            polynomials = Polynomials.unpacked(values, structure)
            terms = [(output, age) for age in range(structure.order)]
            for index, delay in enumerate(structure.delays):
                terms += [(outputs + index, delay + tap) for tap in range(structure.taps)]
            columns = [*map(lags.terms.index, terms), -1]
            coefficients[:, output, columns] = values[:, : len(columns)]
            # A trend is a double pole at 1 that the noise never excites.
            trend = np.array([1.0, -2.0, 1.0] if structure.has_trend else [1.0])
            for model, (plant, noise) in enumerate(
                zip(polynomials.plant, polynomials.noise, strict=True)
            ):
                denominator = np.convolve(trend, np.append(1, -noise[0]))[1:]
                moving_average = np.convolve(trend, np.append(1, noise[1]))
                numerator = np.convolve(np.append(1, -plant), moving_average)[1:]
                filters[model, 0, output, : len(denominator)] = -denominator
                filters[model, 1, output, : len(numerator)] = numerator
        return coefficients, filters[..., :order]

    @cached_property
    def estimate(self) -> UncertainSystem:
        return self.estimate_for(self.lags)

    def estimate_for(self, lags: Lags) -> UncertainSystem:
        """In the readings' units, and laid out for any lags that cover its own."""
        centre = [fit.parameters[None] for fit in self.fits]
        coefficients, filters = self._laid_out(centre, lags)
        # The layout is quadratic, so central differences give its derivative exactly.
        changes = self._parameter_changes()
        above, below = (
            self._laid_out(
                [mean + sign * change for mean, change in zip(centre, changes, strict=True)], lags
            )
            for sign in (0.5, -0.5)
        )
        samples = min(len(record.scored_rows) for record in self.records)
        uncertainty = Uncertainty(above[0] - below[0], None, samples, above[1] - below[1])
        plant = System(
            lags,
            self.units.restore(lags, coefficients),
            self.units.restore_covariance(self._covariance)[None],
        )
        trending = [output for output, fit in enumerate(self.fits) if fit.structure.has_trend]
        system = with_noise_filter(plant, filters, self.signals.head(_MOST_READINGS), trending)
        return UncertainSystem.fitted(system, uncertainty.restored(lags, self.units))


def _delay_limits(signals: Signals, smallest: Lags, are_delays_given: bool) -> DelayLimits:
    typical_length = int(np.average(signals.lengths, weights=signals.lengths))
    longest = min(typical_length // _ROWS_PER_DELAY, _MOST_DELAY)
    ranges = []
    for delay in smallest.delays:
        first = -1 if smallest.feedthrough and delay == 0 else delay
        ranges.append(range(first, (delay if are_delays_given else longest) + 1))
    return DelayLimits(tuple(ranges))


def _record(
    signals: Signals, units: Units, output: int, readings: int, settings: LikelihoodSettings
) -> OutputRecord:
    """Up to so many readings of one output, in working units."""
    known = np.flatnonzero(~np.isnan(signals.observations[:, output]))
    signals = signals.head(int(known[:readings].max(initial=0)) + 1)
    values = units.standardised(signals.values)
    inputs = np.ascontiguousarray(values[:, len(signals.channels.outputs) :].T)
    return OutputRecord(values[:, output].copy(), inputs, signals.lengths, settings)


def _refitted_if_stable(
    record: OutputRecord, start: OutputFit, holds_noise_poles: bool = False
) -> OutputFit:
    """Or else the start, whose remaining step is then the way to the unstable fit."""
    starts = start.parameters[None]
    fit = fit_output(record, start.structure, starts, holds_noise_poles=holds_noise_poles)
    if fit.is_stable:
        return fit
    with np.errstate(all="ignore"):
        shortfall = record.deviances(start.structure, starts)[0] - fit.deviance
    return replace(start, remaining_step=math.sqrt(max(shortfall, 0.0)))


def _with_noise(fit: OutputFit, autoregression: Floats, moving_average: Floats) -> OutputFit:
    polynomials = replace(fit.polynomials, noise=np.array([autoregression, moving_average]))
    return replace(fit, parameters=polynomials.packed())


def _with_stable_noise(record: OutputRecord, fit: OutputFit) -> OutputFit:
    """Any poles past the unit circle are put on it, and any zeros are mirrored into it."""
    autoregression, moving_average = fit.polynomials.noise
    poles = poles_of(autoregression)
    if is_unstable(poles):
        autoregression = autoregression_of(poles / np.maximum(np.abs(poles), 1))
        start = _with_noise(fit, autoregression, moving_average)
        fit = _refitted_if_stable(record, start, holds_noise_poles=True)
        autoregression, moving_average = fit.polynomials.noise
    return _with_noise(fit, autoregression, -stabilised(-moving_average))
