"""`gaussian.fit`: the stationary linear model."""

import numpy as np
from numpy.typing import ArrayLike

from mcesid.base.checks import (
    checked_lookahead,
    number_in,
    one_of,
    whole_number,
)
from mcesid.base.errors import InputError
from mcesid.gaussian.arx_fit import METHODS, ArxOptions, Delay, fit_arx
from mcesid.gaussian.logging_policies import LoggingPolicy
from mcesid.gaussian.model import GaussianModel
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.selection import ORDER_LIMITS
from mcesid.logs.logs import Logs, episodes_of


def fit(
    logs: Logs,
    *,
    lags: int | tuple[int, int] | str = (1, 1),
    delay: Delay = 0,
    select: str = "simulation",
    feedthrough: bool = False,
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
    """A stationary linear model. With no `structure` and no `penalty` it is least squares.

    Args:
        logs: Real-valued logs. Their covariates are measured disturbances.
        lags: (na, nb) past outputs and inputs, one number for both, or "auto" to choose up to 20.
        delay: The steps before an input acts: one number, or one for each input and then each
            disturbance, in order or by name. `lags="auto"` chooses it if it is the number 0.
        select: How "auto" chooses: by "simulation" of held-out rows, or by "bic" at one step,
            which tries up to 10 lags and one delay for all inputs.
        feedthrough: Adds a term from a row's input to the same row's output, which "auto" keeps
            only if it helps. Leave it off for logs taken under feedback.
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
        threads: For the linear algebra; 1 by default.
        progress: Whether to show progress; by default, on a terminal.
    """
    episodes = episodes_of(logs).known_steps().moves()
    options = ArxOptions(
        lags=lags,
        delay=delay,
        select=one_of(select, "select", ORDER_LIMITS),
        method=one_of(method, "method", METHODS),
        feedthrough=_checked_feedthrough(feedthrough),
        intercept=bool(intercept),
        structure=structure,
        lookahead=checked_lookahead(lookahead),
        penalty=number_in(penalty, "penalty", 0),
        max_iterations=whole_number(max_iterations, "max_iterations"),
        logging_policy=logging_policy,
        target=target,
    )
    return GaussianModel(fit_arx(episodes, options, threads, progress), logs)


def _checked_feedthrough(feedthrough: object) -> bool:
    if not isinstance(feedthrough, bool | np.bool_):
        raise InputError(f"feedthrough must be True or False, not {feedthrough!r}.")
    return bool(feedthrough)
