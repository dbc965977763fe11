"""What a fit's residuals say that its keywords should have been."""

import numpy as np
from scipy.special import chdtrc

from mcesid.base.arrays import Floats
from mcesid.base.errors import warn
from mcesid.gaussian.design import Lags, Units, factor
from mcesid.gaussian.diagnostics import Diagnostics
from mcesid.gaussian.selection import MOST_LAGS, Candidates, by_simulation
from mcesid.gaussian.signals import Signals

SUSPECT = 0.01  # a residual test's p
_CERTAIN = 1e-6
_EXAMINED_ROWS, _FEWEST_ROWS = 3000, 100
_PAST = 10
_FAR_BETTER = 0.1  # of the fit


def _gain_p(root: Floats, new: list[int], known: list[int], more: list[int], rows: int) -> float:
    """The chance that `more` columns would explain as much of some `new` one by luck."""
    before, after = (
        ((root[:, new] - root[:, own] @ np.linalg.lstsq(root[:, own], root[:, new])[0]) ** 2).sum(0)
        + 1e-18 * rows
        for own in (known, known + more)
    )
    ratios = (rows - len(known) - len(more)) * np.log(before / after).clip(min=0)
    return float(chdtrc(len(more), ratios).min()) * len(new)


def _same_row(signals: Signals, lags: Lags) -> list[str]:
    """Feedback leaves the same trace as feedthrough, but there outputs also predict the inputs."""
    past = min(_PAST, int(signals.lengths.max()) // 4 + 1)
    wide = Lags(lags.outputs, lags.inputs, past, past, 0, True)
    rows = wide.rows(signals)
    if len(rows) < 2 * len(wide.channel):
        return []
    root, first = factor(signals, wide, Units.of(signals, True), rows), past * lags.outputs
    outputs, same = list(range(first)), list(range(first, first + lags.inputs))
    inputs = [*range(first + lags.inputs, wide.regressors), -1]
    if (
        _gain_p(root, list(range(-1 - lags.outputs, -1)), outputs + inputs, same, len(rows))
        > _CERTAIN
    ):
        return []
    note = (
        "The residuals correlate with the same row's input. If inputs act within their row, give "
        "feedthrough=True (--feedthrough). If a controller set them from that row's output, do not."
    )
    if _gain_p(root, same, inputs, outputs, len(rows)) > SUSPECT:
        warn(note)
    return [note]


def _more_lags(signals: Signals, lags: Lags, intercept: bool) -> list[str]:
    candidates = Candidates.of(signals, lags, intercept, MOST_LAGS["simulation"], any(lags.delays))
    found, simulator = by_simulation(candidates)
    own = simulator.trial(lags).miss
    if not found.miss < min(own, 1) - _FAR_BETTER:
        return []
    return [
        'lags="auto" (--lags auto) would simulate far better: a held-out free-run fit of '
        f"{100 * (1 - found.miss):.0f}%, against {100 * (1 - own):.3g}% with one lag."
    ]


def hints(signals: Signals, lags: Lags, intercept: bool, diagnostics: Diagnostics) -> list[str]:
    """Notes for the summary. They are sought only where a residual test fails."""
    signals, notes = signals.head(_EXAMINED_ROWS), []
    if not (diagnostics.p_values < SUSPECT).any() or not lags.inputs:
        return []
    if not lags.feedthrough:
        notes += _same_row(signals, lags)
    if (lags.na, lags.nb) == (1, 1) and len(lags.rows(signals)) >= _FEWEST_ROWS + len(lags.channel):
        notes += _more_lags(signals, lags, intercept)
    return notes
