"""`gaussian.fit`: the stationary linear model."""

import numpy as np
from numpy.typing import ArrayLike

from mcesid.base.checks import checked_lookahead, number_in, one_of, whole_number
from mcesid.base.errors import InputError
from mcesid.gaussian.choice import ORDER_LIMITS
from mcesid.gaussian.estimation import fit_gaussian
from mcesid.gaussian.logging_policies import LoggingPolicy
from mcesid.gaussian.model import GaussianModel
from mcesid.gaussian.options import METHODS, Delay, GaussianOptions
from mcesid.gaussian.policy import LinearPolicy
from mcesid.logs.logs import Logs, episodes_of


def fit(
    logs: Logs,
    *,
    lags: int | tuple[int, int] | str = "auto",
    delay: Delay = 0,
    select: str = "simulation",
    feedthrough: bool | None = None,
    keep_spikes: bool = False,
    intercept: bool = True,
    method: str = "likelihood",
    structure: ArrayLike | None = None,
    lookahead: int | str = "auto",
    penalty: float = 0.0,
    logging_policy: LoggingPolicy = None,
    target: LinearPolicy | None = None,
    max_iterations: int = 200,
    threads: int | None = None,
    progress: bool | None = None,
) -> GaussianModel:
    """A stationary linear model. At given lags, with no mask or penalty, it is least squares.

    Args:
        logs: Real-valued logs. Their covariates are measured disturbances.
        lags: (na, nb) past outputs and inputs, or one number for both. "auto" chooses up to 20,
            or else a low-order plant with dead time and a noise model of its own.
        delay: The steps before an input acts: one number, or one for each input and then each
            disturbance, in order or by name. `lags="auto"` chooses it if it is the number 0.
        select: How "auto" chooses: by "simulation" of held-out rows, or by "bic" at one step,
            which tries up to 10 lags and one delay for all inputs.
        feedthrough: Whether a row's input may act on the same row's output, which "auto" keeps
            only if it helps. Where the two move together it must be stated: True, or False if a
            controller set the inputs.
        keep_spikes: Whether a brief reading far from its neighbours is real. By default it is taken
            as an empty cell, and listed in the model's `spikes`.
        intercept: Whether to fit an offset.
        method: "likelihood", or "moments" for Yule-Walker.
        structure: A symmetric mask of the moments E[zz'] to match. With z = [o, a, o', 1] it
            applies to every lag; z may also be [output lags, input lags, o', 1], newest first.
        lookahead: The steps that a masked or penalised fit looks ahead. "auto" takes 3 if that
            converges and beats 0 by a standard error on held-out blocks of time.
        penalty: The weight of the squared potential, with each channel scaled to variance 1.
        logging_policy: The controller that ran, or one for each name. By default it is estimated.
        target: A controller to reweight the logs toward.
        max_iterations: The limit for a masked or penalised fit.
        threads: How many to use. By default the linear algebra has 1, and the rest all.
        progress: Whether to show progress; by default, on a terminal.
    """
    episodes = episodes_of(logs)
    options = GaussianOptions(
        lags=lags,
        delay=delay,
        select=one_of(select, "select", ORDER_LIMITS),
        method=one_of(method, "method", METHODS),
        feedthrough=None if feedthrough is None else _flag(feedthrough, "feedthrough"),
        keep_spikes=_flag(keep_spikes, "keep_spikes"),
        intercept=bool(intercept),
        structure=structure,
        lookahead=checked_lookahead(lookahead),
        penalty=number_in(penalty, "penalty", 0),
        max_iterations=whole_number(max_iterations, "max_iterations"),
        logging_policy=logging_policy,
        target=target,
    )
    return GaussianModel(fit_gaussian(episodes, options, threads, progress), logs)


def _flag(value: object, keyword: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{keyword} must be True or False, not {value!r}.")
    return bool(value)
