"""The question that no test can settle: did a row's input cause its output, or answer it?"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from mcesid.base.errors import InputError
from mcesid.gaussian.choice import ModelChoice
from mcesid.gaussian.diagnostics import DECISIVE_P
from mcesid.gaussian.low_order import LowOrderModel


def require_no_same_row_effect(choice: ModelChoice) -> None:
    """For a fit that was not told whether there is feedthrough."""
    if choice.smallest.inputs and _same_row_p(choice) < DECISIVE_P:
        raise InputError(
            "The outputs move with the same row's inputs, and the logs cannot show which causes "
            "which. If a controller or an operator set the inputs from the outputs, give "
            "feedthrough=False (--no-feedthrough). If an input acts within its own row, give "
            "feedthrough=True (--feedthrough)."
        )


def _same_row_p(choice: ModelChoice) -> float:
    if choice.signals.is_mostly_complete:
        return choice.feedthrough_p()
    smallest = replace(choice.smallest, delay=0, feedthrough=True)
    model = replace(choice, smallest=smallest, are_delays_given=False).predictor
    if not isinstance(model, LowOrderModel) or not model.lags.feedthrough:
        return 1.0
    estimate = model.estimate
    direct = np.s_[:, model.lags.output_regressors : model.lags.output_regressors + smallest.inputs]
    errors = estimate.uncertainty.standard_errors()[direct]
    scores = estimate.system.coefficients[0][direct][errors > 0] / errors[errors > 0]
    return float(chdtrc(len(scores), scores @ scores))
