"""Starting points for the fit of a Box-Jenkins model, whose likelihood has several optima."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.gaussian.box_jenkins import (
    NOISE_ORDER,
    OutputFit,
    OutputRecord,
    PlantStructure,
    Polynomials,
)
from mcesid.gaussian.system import autoregression_of, inverse_filtered, poles_of, stabilised

# Two taps let a dead time lie between samples, and so give it a standard error.
FEWEST_TAPS = 2
# Pairs of a pole and a zero, from which the noise model's fit may start.
_NOISE_FACTORS = list(product((0.0, 0.6, 0.9, 0.98, 0.999), (-0.6, 0.0, 0.6, 0.9, 0.98)))
_TREND_SPEEDS = 0.002, 0.006, 0.02, 0.06, 0.2
_PREFILTERINGS = 4


@dataclass(frozen=True)
class DelayLimits:
    """For each input, the delays that are allowed."""

    ranges: tuple[range, ...]

    def allow(self, delays: Sequence[int]) -> bool:
        return all(delay in allowed for delay, allowed in zip(delays, self.ranges, strict=True))

    def undelayed(self, index: int) -> int:
        return max(self.ranges[index].start, min(0, self.ranges[index][-1]))

    def selection_penalty(self, delays: Sequence[int]) -> float:
        """The best of many delays leads by luck, so one pays for the number that are shorter."""
        return sum(
            2 * math.log(1 + abs(delay - self.undelayed(index)))
            for index, delay in enumerate(delays)
        )


def scanned_start(
    record: OutputRecord,
    limits: DelayLimits,
    poles: Floats,
    noise: Floats,
    noise_orders: tuple[int, int],
) -> OutputFit:
    """The best first-order plant over a grid of poles and over every delay, under a fixed noise."""
    inputs = len(limits.ranges)
    input_of = np.repeat(np.arange(inputs), [len(allowed) for allowed in limits.ranges])
    delay_of = np.concatenate([list(allowed) for allowed in limits.ranges])
    # The errors are linear in the taps and the offset, so unit models give their regressors.
    unit_models = np.eye(inputs + 2)[[*(1 + input_of), inputs + 1, 0]]
    delays = np.append(delay_of, [0, 0]).repeat(inputs).reshape(-1, inputs)
    one_tap = PlantStructure(1, 1, (0,) * inputs, noise_orders)
    fits = []
    for pole in poles:
        unit_models[:, 0] = pole
        models = np.hstack([unit_models, np.tile(noise.ravel(), (len(unit_models), 1))])
        errors, _ = record.errors(one_tap, models, delays)
        regressors = errors[-1] - errors[:-1]
        regressors[-1] *= record.settings.intercept
        chosen, weights, squares = _best_of_each(regressors, errors[-1], input_of)
        numerators = np.pad(weights[:-1, None], [(0, 0), (0, FEWEST_TAPS - 1)])
        polynomials = Polynomials(np.array([pole]), numerators, weights[-1], noise)
        structure = replace(one_tap, taps=FEWEST_TAPS, delays=tuple(delay_of[chosen].tolist()))
        fits.append(OutputFit(structure, polynomials.packed(), squares))
    return min(fits, key=lambda fit: fit.deviance)


def _best_of_each(
    regressors: Floats, target: Floats, group_of: Ints
) -> tuple[list[int], Floats, float]:
    """One regressor from each group, beside the last, by coordinate search on least squares."""
    chosen: dict[int, int] = {}
    squares, products = np.einsum("ij,ij->i", regressors, regressors), regressors @ target
    groups = int(group_of[-1]) + 1
    for group in list(range(groups)) * min(groups, 2):
        chosen.pop(group, None)
        basis = np.linalg.qr(regressors[[*chosen.values(), -1]].T).Q
        members = np.flatnonzero(group_of == group)
        shared = regressors[members] @ basis
        unexplained = squares[members] - (shared**2).sum(axis=1) + 1e-9 * squares.max()
        gains = (products[members] - shared @ (target @ basis)) ** 2 / unexplained.clip(min=1e-300)
        chosen[group] = int(members[gains.argmax()])
    rows = [chosen[group] for group in range(groups)]
    design = regressors[[*rows, -1]].T
    weights: Any = np.linalg.lstsq(design, target)[0]
    return rows, weights, float(((target - design @ weights) ** 2).sum())


def _resized(array: Floats, size: int) -> Floats:
    """Along its last axis, with zeros for any new entries."""
    resized = np.zeros((*array.shape[:-1], size))
    resized[..., : array.shape[-1]] = array[..., :size]
    return resized


def conformed(start: Polynomials, structure: PlantStructure) -> Polynomials:
    """A start that meets the structure's sizes and constraints."""
    plant = _resized(start.plant, structure.order)
    if structure.integrates:
        plant[0] += 1 - plant.sum()
    numerators = _resized(start.numerators, structure.taps)
    return Polynomials(plant, numerators, start.offset, start.noise * structure.noise_mask)


def noise_starts(current: Polynomials) -> Iterator[Floats]:
    """The present noise, the plant's poles, trends, and factors alone and on the present."""
    yield current.noise
    yield np.array([_resized(current.plant, NOISE_ORDER), current.noise[1]])
    for speed in _TREND_SPEEDS:  # the Kalman filter of a smooth trend in white noise
        yield np.array([[2.0, -1.0], [-2 * (1 - speed), (1 - speed) ** 2 + speed**2]])
    pole, zero = current.noise[0, 0], -current.noise[1, 0]
    for new_pole, new_zero in _NOISE_FACTORS:
        yield np.array([[new_pole, 0.0], [-new_zero, 0.0]])
        if pole:
            yield np.array(
                [[pole + new_pole, -pole * new_pole], [-zero - new_zero, zero * new_zero]]
            )


def reordered(current: Polynomials, order: int) -> Iterator[Polynomials]:
    """With the same gain, and either a further lag or only the slowest poles."""
    poles = poles_of(current.plant)
    if order < len(poles):
        options = [(poles[:order], 1 / np.prod(1 - poles[order:]).real)]
    else:
        options = [(np.append(poles, pole), 1 - pole) for pole in (0.0, 0.4, 0.7, 0.9)]
    for kept, factor in options:
        yield Polynomials(
            autoregression_of(kept),
            factor * current.numerators,
            factor * current.offset,
            current.noise,
        )


def steiglitz_mcbride(
    record: OutputRecord, structure: PlantStructure, current: Polynomials
) -> Polynomials:
    """Least squares on series that are filtered by the noise model and by the last plant."""
    rows, scored = np.arange(len(record.readings)), record.scored_rows
    output = np.interp(rows, scored, record.readings[scored])
    series = np.column_stack(
        [output, *record.inputs, np.full(len(rows), record.settings.intercept)]
    )
    autoregression, moving_average = current.noise
    series[NOISE_ORDER:] -= autoregression[0] * series[1:-1] + autoregression[1] * series[:-2]
    series[: scored[0] + NOISE_ORDER, 0] = 0.0
    series[:NOISE_ORDER] = 0.0
    series = inverse_filtered(series, stabilised(-moving_average))

    channels = np.repeat(
        np.arange(len(structure.delays) + 1),
        [structure.order, *[structure.taps] * len(structure.delays)],
    )
    input_lags = np.add.outer(structure.delays, np.arange(structure.taps))
    lags = 1 + np.append(np.arange(structure.order), input_lags)
    plant = current.plant
    for _ in range(_PREFILTERINGS):
        filtered = inverse_filtered(series, stabilised(plant))
        lagged = filtered[(scored[:, None] - lags).clip(min=0), channels]
        design = np.column_stack([lagged, filtered[scored, -1]])
        weights = np.linalg.lstsq(design.T @ design, design.T @ filtered[scored, 0])[0]
        plant = weights[: structure.order]
    return Polynomials.unpacked(np.append(weights, current.noise), structure)
