"""Persistence of excitation: which coefficients the logs cannot determine, and why."""

from collections.abc import Iterator

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.errors import listing
from mcesid.gaussian.design import Lags
from mcesid.gaussian.least_squares import FILE_PRECISION, RANK_TOLERANCE, design_and_targets
from mcesid.gaussian.signals import Channels, Signals

_INTERCEPT = -1  # stands for the channel of the constant regressor
# A regressor with a smaller weight than this takes no part in a dependency of unit length.
_NEGLIGIBLE_WEIGHT = 1e-3
# An input must leave its usual level in this many samples to be told apart from the offset.
_MIN_EXCITED_SAMPLES = 3


def find_unidentified(
    root: Floats, signals: Signals, lags: Lags, is_used: Bools
) -> tuple[Bools, list[str]]:
    """Which of [regressors, 1] have an unidentified coefficient, and a warning for each cause.

    `is_used` marks those that the model has a coefficient for.
    """
    intercept = bool(is_used[-1])
    design, _ = design_and_targets(root, lags, intercept)
    channel = np.append(lags.regressor_channel, _INTERCEPT)
    warnings: dict[frozenset[int], str] = {}  # by the channels concerned

    constant = design[:, -1]
    spread = np.linalg.norm(design - np.outer(constant, constant @ design), axis=0)
    is_constant = (spread < RANK_TOLERANCE) & is_used & (channel != _INTERCEPT)
    for index in np.unique(channel[is_constant]).tolist():
        warnings[frozenset([index])] = _constant_warning(index, signals.channels)

    is_unidentified = is_constant.copy()
    varying = np.flatnonzero(is_used & ~is_constant)
    for weights in _linear_dependencies(design[:, varying], channel[varying], lags.outputs):
        collinear = varying[np.abs(weights) > _NEGLIGIBLE_WEIGHT]
        is_unidentified[collinear] = True
        involved = frozenset(channel[collinear].tolist()) - {_INTERCEPT}
        warnings.setdefault(involved, _collinearity_warning(involved, signals.channels))

    if intercept and lags.nb:
        for index, warning in _weak_inputs(signals, lags):
            warnings.setdefault(frozenset([index]), warning)
    return is_unidentified, list(warnings.values())


def _linear_dependencies(design: Floats, channel: Ints, outputs: int) -> list[Floats]:
    """Combinations of regressors, each of unit length, that are zero throughout the logs.

    A smooth output is nearly a combination of its past values, so only exact ones count there.
    """
    if len(channel) == 0:
        return []
    _, singular_values, right = np.linalg.svd(design)
    rank = (singular_values > RANK_TOLERANCE).sum()
    dependencies = list(right[rank:])

    for index in np.unique(channel[channel != _INTERCEPT]):
        newest = int((channel == index).argmax())
        # An output is regressed on the other channels, and an input on its past values too.
        is_other = channel != index if index < outputs else np.arange(len(channel)) != newest
        weights = np.zeros(len(channel))
        weights[is_other] = np.linalg.lstsq(
            design[:, is_other], design[:, newest], rcond=FILE_PRECISION
        )[0]
        weights[newest] = -1.0
        if np.linalg.norm(design @ weights) < FILE_PRECISION:
            dependencies.append(weights / np.linalg.norm(weights))
    return dependencies


def _weak_inputs(signals: Signals, lags: Lags) -> Iterator[tuple[int, str]]:
    """The channel of each input that is constant in all but a few samples, with a warning."""
    rows = lags.rows(signals)
    for index, name in enumerate(signals.channels.exogenous):
        values = signals.exogenous[rows - lags.delays[index], index]
        excited = int((values != np.median(values)).sum())
        if 0 < excited < _MIN_EXCITED_SAMPLES:
            warning = (
                f"The input {name!r} hardly excites the system: it is constant in all but "
                f"{excited} of {len(rows):,} samples, so its coefficients in B are barely "
                "identified apart from the offset. Log more before the step, or vary it."
            )
            yield lags.outputs + index, warning


def _constant_warning(index: int, channels: Channels) -> str:
    name = listing([channels.names[index]])
    if index < len(channels.outputs):
        subject = f"The output {name}"
    else:
        subject = f"The input {name} does not excite the system: it"
    return (
        f"{subject} is constant, so its coefficients are not identified. Vary it, or leave it out."
    )


def _collinearity_warning(involved: frozenset[int], channels: Channels) -> str:
    first_input = len(channels.outputs)
    outputs = listing(channels.names[index] for index in sorted(involved) if index < first_input)
    inputs = listing(channels.names[index] for index in sorted(involved) if index >= first_input)
    if outputs and inputs:
        return (
            f"The input {inputs} is an exact function of {outputs}, as under feedback with no "
            "noise or with more lags than a noise-free system has. Their coefficients in A and B "
            "are not identified apart. Add a test signal to the input, or use fewer lags."
        )
    if len(involved) > 1:
        return (
            f"The channels {outputs or inputs} duplicate one another, so their coefficients are "
            "not identified apart. Leave one out."
        )
    return (
        f"The channel {outputs or inputs} does not excite the system at this many lags, so its "
        "coefficients are not identified. Vary it more, or use fewer lags."
    )
