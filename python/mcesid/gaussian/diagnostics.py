"""How well a linear model follows logs, channel by channel."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import toeplitz
from scipy.special import chdtrc

from mcesid.base.arrays import Bools, Floats, ratio
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import System

SUSPECT, CERTAIN = 0.01, 1e-6  # a p that chance seldom gives, and one that it does not
_TESTED_LAGS = 20


@dataclass(frozen=True, eq=False)
class Diagnostics(Fields):
    transitions: int
    fits: Floats  # [3, outputs]: one step, free run and no change, in percent
    autocorrelation: Floats  # [lags, outputs], from lag 1
    input_correlation: Floats  # [lags, outputs, inputs], from the latest action
    p_values: Floats  # [2, outputs]: of whiteness, and of independence from the inputs
    same_row_correlation: Floats | None = None  # [outputs, inputs]; older files lack it

    def table(self, outputs: tuple[str, ...]) -> pd.DataFrame:
        columns = (
            "one_step_fit",
            "free_run_fit",
            "no_change_fit",
            "whiteness_p",
            "input_correlation_p",
        )
        return pd.DataFrame(
            np.vstack([self.fits, self.p_values]).T, pd.Index(outputs, name="output"), list(columns)
        )


def _unit_columns(values: Floats, is_known: Bools) -> Floats:
    """Centred, of length 1, and zero where not known."""
    centred = np.where(is_known[:, None], values - values[is_known].mean(axis=0), 0.0)
    return ratio(centred, np.linalg.norm(centred, axis=0))


def _correlations(later: Floats, earlier: Floats, signals: Signals, lags: range) -> Floats:
    """[lags, later's columns, earlier's], within runs."""
    size = len(later)
    return np.stack(
        [
            (later[lag:] * (signals.position[lag:, None] >= lag)).T @ earlier[: size - lag]
            for lag in lags
        ]
    )


def fit_of(misses: Floats, observed: Floats) -> Floats:
    """In percent for each output, over the rows whose misses are known."""
    is_known = ~np.isnan(misses[:, 0])
    if not is_known.any():
        raise InputError("No run is longer than the lags and the steps. Give fewer steps.")
    spread = np.linalg.norm(observed[is_known] - observed[is_known].mean(axis=0), axis=0)
    with np.errstate(over="ignore"):
        return 100 * (1 - ratio(np.linalg.norm(misses[is_known], axis=0), spread, np.nan))


def diagnose(system: System, signals: Signals) -> Diagnostics:
    errors, observed = system.errors(signals), signals.observations
    is_predicted = ~np.isnan(errors[:, 0])
    count = int(is_predicted.sum())
    spread = np.linalg.norm(observed[is_predicted] - observed[is_predicted].mean(axis=0), axis=0)
    with np.errstate(over="ignore", invalid="ignore"):  # an unstable model's free run
        misses = errors, observed - system.free_run(signals), np.diff(observed, axis=0, prepend=0)
        sizes = np.array([np.linalg.norm(miss[is_predicted], axis=0) for miss in misses])
        fits = 100 * (1 - ratio(np.where(np.isnan(sizes), np.inf, sizes), spread, np.nan))

    lags = max(
        min(_TESTED_LAGS, count // 4, int(signals.lengths.max()) - system.lags.memory - 1), 1
    )
    residuals = _unit_columns(errors, is_predicted)
    inputs = _unit_columns(signals.drivers, ~np.isin(np.arange(len(errors)), signals.repeats))
    own = _correlations(residuals, residuals, signals, range(1, lags + 1)).diagonal(0, 1, 2).copy()
    pairs = np.array(
        [
            (signals.position[is_predicted] - system.lags.memory >= lag).sum()
            for lag in range(1, lags + 1)
        ]
    )
    ljung_box = count * (count + 2) * ratio(own**2, pairs[:, None]).sum(axis=0)

    # The score test of regressing the residuals on inputs, which allows for coloured ones.
    crossed = _correlations(residuals, inputs, signals, range(lags + 1))
    among = _correlations(inputs, inputs, signals, range(lags + 1))
    blocks = np.concatenate([among, among[:0:-1].swapaxes(1, 2)])[
        toeplitz(-np.arange(lags + 1), np.arange(lags + 1))
    ]
    width = (lags + 1) * inputs.shape[1]
    scores = crossed.swapaxes(0, 1).reshape(len(spread), width)
    inverse = np.linalg.pinv(blocks.swapaxes(1, 2).reshape(width, width), rtol=1e-8, hermitian=True)
    explained = count * np.einsum("ik,kl,il->i", scores, inverse, scores)
    untested = max(width - (system.lags.nb + system.lags.feedthrough) * inputs.shape[1], 1)
    p_values = (
        chdtrc(max(lags - system.lags.na, 1), ljung_box),
        chdtrc(untested, explained) if width else np.full(len(spread), np.nan),
    )
    return Diagnostics(count, fits, own, crossed[1:], np.array(p_values), crossed[0])
