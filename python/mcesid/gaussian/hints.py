"""What a fit's residuals say that its keywords should have been."""

from dataclasses import replace

from mcesid.base.errors import warn
from mcesid.gaussian.candidates import Candidates
from mcesid.gaussian.design import Lags
from mcesid.gaussian.diagnostics import CERTAIN, SUSPECT, Diagnostics
from mcesid.gaussian.selection import MOST_LAGS, Simulator, by_simulation
from mcesid.gaussian.signals import Signals

_EXAMINED_ROWS, _ROWS_A_CHANNEL = 3000, 20
_TESTED_LAGS = 10
_MOST_REGRESSORS = 200  # so that a hint never costs much more than a second
_FAR_BETTER = 0.1  # of the fit


def _same_row(signals: Signals, lags: Lags, most: int) -> list[str]:
    """Feedback leaves the same trace as feedthrough, but there outputs also predict the inputs."""
    least = Lags(lags.outputs, lags.inputs, 1, 1, 0, True)
    own = Candidates.of(signals, least, True, min(most, _TESTED_LAGS), True)
    first, new = own.widest.na * lags.outputs, list(range(-1 - lags.outputs, -1))
    outputs, same = list(range(first)), list(range(first, first + lags.inputs))
    inputs = [*range(first + lags.inputs, own.widest.regressors), -1]
    if own.gain_p_value(new, outputs + inputs, same) > CERTAIN:
        return []
    note = (
        "The residuals correlate with the same row's input. If inputs act within their row, give "
        "feedthrough=True (--feedthrough). If a controller set them from that row's output, do not."
    )
    if own.gain_p_value(same, inputs, outputs) > SUSPECT:
        warn(note)
    return [note]


def _more_lags(signals: Signals, lags: Lags, intercept: bool, most: int) -> list[str]:
    simulator = Simulator(Candidates.of(signals, lags, intercept, most, any(lags.delays)))
    found, own = (simulator.trial(tried).miss for tried in (by_simulation(simulator)[0], lags))
    if not found < min(own, 1) - _FAR_BETTER:
        return []
    return [
        'lags="auto" (--lags auto) would simulate far better: a held-out free-run fit of about '
        f"{100 * (1 - found):.0f}%, against {100 * (1 - own):.3g}% with one lag."
    ]


def hints(
    signals: Signals, lags: Lags, intercept: bool, diagnostics: Diagnostics, are_lags_auto: bool
) -> list[str]:
    """Notes for the summary. They are sought only where a residual test fails."""
    signals, channels = signals.head(_EXAMINED_ROWS), lags.outputs + lags.inputs
    if (
        not lags.inputs
        or not (diagnostics.p_values < SUSPECT).any()
        or len(replace(lags, feedthrough=True).rows(signals)) < _ROWS_A_CHANNEL * channels
    ):
        return []
    most = min(max(_MOST_REGRESSORS // channels, 2), MOST_LAGS["simulation"])
    notes = [] if lags.feedthrough else _same_row(signals, lags, most)
    if lags.na == lags.nb == 1 and not are_lags_auto:
        notes += _more_lags(signals, lags, intercept, most)
    return notes
