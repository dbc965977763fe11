"""Held-out log losses of several methods, with standard errors that are clustered by episode."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Floats, totals
from mcesid.base.errors import InputError, holding_warnings, warn
from mcesid.base.executor import Executor
from mcesid.base.progress import ProgressCallback
from mcesid.logs.episodes import Episodes
from mcesid.logs.folds import resampling_units

# From training and held-out episodes: each method's nats for each held-out step, NaN for none.
HeldOutLosses = Callable[[Episodes, Episodes], dict[str, Floats]]


def _fold(episodes: Episodes, losses_of: HeldOutLosses, share: AnyArray) -> tuple[Any, list[str]]:
    with holding_warnings() as warnings:
        losses = losses_of(episodes.weighted_subset(1 - share), episodes.weighted_subset(share))
    return losses, warnings


def compare_methods(
    episodes: Episodes,
    shares: Sequence[AnyArray],
    losses_of: HeldOutLosses,
    executor: Executor,
    on_progress: ProgressCallback,
) -> pd.DataFrame:
    """A row for each method. The differences are from the first. `shares` are the folds'."""
    tables, messages = [], []
    for losses, warnings in executor.stream(partial(_fold, episodes, losses_of), shares):
        tables.append(pd.DataFrame(losses) / math.log(2))
        messages += warnings
        on_progress(f"{len(tables)} of {len(shares)} folds")
    for message in dict.fromkeys(messages):
        warn(f"In a fold: {message}")

    bits = pd.concat(tables, ignore_index=True)
    scored = np.concatenate([np.flatnonzero(share) for share in shares])
    weights = np.concatenate([(episodes.count * share)[share > 0] for share in shares])
    weights[bits.isna().any(axis=1).to_numpy()] = 0.0
    if not weights.any():
        raise InputError(
            "No held-out run is longer than the lags. Give longer logs, fewer lags or fewer folds."
        )
    pieces, units = resampling_units(episodes)
    is_transition = episodes.is_transition[scored]
    transitions = weights @ is_transition

    def mean_and_error(values: Floats) -> tuple[float, float]:
        mean = float(weights @ values / transitions)
        deviations = values - mean * is_transition
        if units is None:
            return mean, math.sqrt(weights @ deviations**2) / transitions
        sums = totals(units[pieces.segment[scored]], weights * deviations, 0)
        return mean, math.sqrt(sums @ sums * len(sums) / max(len(sums) - 1, 1)) / transitions

    by_method = np.nan_to_num(bits.to_numpy().T)
    rows = [
        (*mean_and_error(losses), *mean_and_error(losses - by_method[0])) for losses in by_method
    ]
    columns = ["log_loss", "standard_error", "difference", "difference_error"]
    return pd.DataFrame(rows, pd.Index(bits.columns, name="method"), columns)
