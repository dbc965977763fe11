"""Which coefficients the logs cannot determine, and why."""

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.errors import listing
from mcesid.gaussian.design import Lags
from mcesid.gaussian.least_squares import split
from mcesid.gaussian.signals import Signals

RANK_TOLERANCE = 1e-10
# A relation between channels that holds to the precision at which files are usually written.
ROUNDING = 1e-5
_INVOLVED = 1e-3
_FEWEST_CHANGES = 3


def _null_space(columns: Floats, tolerance: float) -> Floats:
    _, values, vectors = np.linalg.svd(columns)
    return vectors[(values > tolerance).sum() :]


def _relations(known: Floats, channel: Ints, outputs: int) -> list[Floats]:
    """Combinations of regressors that are zero throughout the logs.

    A smooth output is nearly a combination of its own lags, so only exact ones count there.
    """
    found = list(_null_space(known, RANK_TOLERANCE))
    for own in np.unique(channel[channel >= 0]):
        # An output is compared with the other channels, and an input with its own past too.
        column = int((channel == own).argmax())
        others = channel != own if own < outputs else np.arange(len(channel)) != column
        weights = np.zeros(len(channel))
        weights[others] = np.linalg.lstsq(known[:, others], known[:, column], rcond=ROUNDING)[0]
        weights[column] = -1.0
        if np.linalg.norm(known @ weights) < ROUNDING:
            found.append(weights / np.linalg.norm(weights))
    return found


def _explain(involved: frozenset[int], signals: Signals, is_constant: bool) -> str:
    names, first_input = signals.channels.names, len(signals.channels.outputs)
    outputs = listing(names[c] for c in sorted(involved) if c < first_input)
    inputs = listing(names[c] for c in sorted(involved) if c >= first_input)
    if is_constant:
        kind = (
            f"The input {inputs} does not excite the system: it"
            if inputs
            else f"The output {outputs}"
        )
        return (
            f"{kind} is constant, so its coefficients are not identified. Vary it, or leave it out."
        )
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


def examine(root: Floats, signals: Signals, lags: Lags, is_used: Bools) -> tuple[Bools, list[str]]:
    """Which used entries of u have an unidentified coefficient, and a message for each cause."""
    intercept = bool(is_used[-1])
    known, _ = split(root, lags, intercept)
    channel = np.append(lags.channel[: lags.regressors], -1)
    is_hidden, messages = np.zeros(len(channel), dtype=bool), {}
    is_constant = (
        np.linalg.norm(known - np.outer(known[:, -1], known[:, -1] @ known), axis=0)
        < RANK_TOLERANCE
    )
    is_constant &= is_used & (channel >= 0)
    for own in np.unique(channel[is_constant]).tolist():
        messages[frozenset([own])] = _explain(frozenset([own]), signals, True)
    varying = np.flatnonzero(is_used & ~is_constant)
    relations = (
        _relations(known[:, varying], channel[varying], lags.outputs) if len(varying) else []
    )
    for relation in relations:
        is_involved = np.abs(relation) > _INVOLVED
        is_hidden[varying[is_involved]] = True
        involved = frozenset(channel[varying[is_involved]].tolist()) - {-1}
        messages.setdefault(involved, _explain(involved, signals, False))
    rows = lags.rows(signals)
    for own, name in enumerate(signals.channels.drivers if lags.nb else ()):
        column = signals.drivers[rows - lags.delays[own], own]
        changes = int((column != np.median(column)).sum())
        if 0 < changes < _FEWEST_CHANGES and intercept:
            messages.setdefault(
                frozenset([lags.outputs + own]),
                f"The input {name!r} hardly excites the system: it is constant in all but "
                f"{changes} of {len(rows):,} samples, so its coefficients in B are barely "
                "identified apart from the offset. Log more before the step, or vary it.",
            )
    return is_hidden | is_constant, list(messages.values())
