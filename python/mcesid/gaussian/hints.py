"""What a fit's residuals say that its keywords should have been."""

from dataclasses import replace

from mcesid.base.errors import warn
from mcesid.gaussian.candidates import Candidates
from mcesid.gaussian.design import Lags
from mcesid.gaussian.diagnostics import DECISIVE_P, SIGNIFICANT_P, Diagnostics
from mcesid.gaussian.free_run_validation import FreeRunValidator
from mcesid.gaussian.selection import ORDER_LIMITS, best_predictor, choose_by_simulation
from mcesid.gaussian.signals import Signals

# These keep a hint from costing much more than a second.
_MAX_ROWS = 3000
_MAX_REGRESSORS = 200
_MAX_FEEDTHROUGH_TEST_ORDER = 10

_MIN_ROWS_PER_CHANNEL = 20
_MIN_NRMSE_GAIN = 0.1  # ten points of fit


def hints(
    signals: Signals, lags: Lags, intercept: bool, diagnostics: Diagnostics, are_lags_auto: bool
) -> list[str]:
    """Advice for the summary. It is sought only where a residual test fails."""
    if not lags.inputs or not (diagnostics.p_values < SIGNIFICANT_P).any():
        return []
    signals = signals.head(_MAX_ROWS)
    channels = lags.outputs + lags.inputs
    rows = replace(lags, feedthrough=True).rows(signals)
    if len(rows) < _MIN_ROWS_PER_CHANNEL * channels:
        return []

    order_limit = min(max(_MAX_REGRESSORS // channels, 2), ORDER_LIMITS["simulation"])
    advice = []
    if not lags.feedthrough:
        advice += _feedthrough_hint(signals, lags, order_limit)
    if lags.na == lags.nb == 1 and not are_lags_auto:
        advice += _more_lags_hint(signals, lags, intercept, order_limit)
    return advice


def _feedthrough_hint(signals: Signals, lags: Lags, order_limit: int) -> list[str]:
    """Feedback leaves the same trace as feedthrough, so this warns only in open loop."""
    candidates = Candidates.of(
        signals,
        Lags(lags.outputs, lags.inputs, na=1, nb=1, delay=0, feedthrough=True),
        intercept=True,
        order_limit=min(order_limit, _MAX_FEEDTHROUGH_TEST_ORDER),
        are_delays_given=True,
    )
    if candidates.feedthrough_p() > DECISIVE_P:
        return []
    hint = (
        "The residuals correlate with the same row's input. If inputs act within their row, give "
        "feedthrough=True (--feedthrough). If a controller set them from that row's output, do not."
    )
    if candidates.feedback_p() > SIGNIFICANT_P:
        warn(hint)
    return [hint]


def _more_lags_hint(signals: Signals, lags: Lags, intercept: bool, order_limit: int) -> list[str]:
    candidates = Candidates.of(
        signals, lags, intercept, order_limit, are_delays_given=any(lags.delays)
    )
    validator = FreeRunValidator(candidates)
    auto_lags = choose_by_simulation(validator, best_predictor(candidates))
    auto_nrmse = validator.score(auto_lags).nrmse
    nrmse = validator.score(lags).nrmse
    # An NRMSE of 1 is that of a constant, which the other lags must beat too.
    is_far_better = auto_nrmse < min(nrmse, 1) - _MIN_NRMSE_GAIN
    if not is_far_better:
        return []
    return [
        'lags="auto" (--lags auto) would simulate far better: a held-out free-run fit of about '
        f"{100 * (1 - auto_nrmse):.0f}%, against {100 * (1 - nrmse):.3g}% with one lag."
    ]
