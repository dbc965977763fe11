"""`cross_validate`: held-out log loss, beside what people would use instead."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mcesid.api.baselines import counted_losses, logistic_regression
from mcesid.api.factored.validation import FACTORED_OPTIONS, factored_losses
from mcesid.api.fit import fit
from mcesid.api.gaussian.validation import gaussian_losses, k_step_fits
from mcesid.api.logs import Logs, episodes_of, transitions_of, transitions_to_fit
from mcesid.base.arrays import Floats, totals
from mcesid.base.checks import whole_number
from mcesid.base.errors import InputError, holding_warnings, listing, warn
from mcesid.base.executor import Client, Executor
from mcesid.base.progress import working
from mcesid.logs.episodes import Episodes
from mcesid.logs.folds import held_out_shares, resampling_units
from mcesid.logs.transitions import Transitions
from mcesid.tabular.endings import terminal_states, warn_of_dead_ends
from mcesid.tabular.model_data import ModelData
from mcesid.tabular.probabilities import score

_MOST_FOLDS = 1000
_Losses = dict[str, Floats]  # nats for each held-out transition; NaN where it has none


def _discrete_losses(train: Episodes, test: Episodes, options: dict[str, Any]) -> _Losses:
    shared = {name: options[name] for name in ("terminal", "threads", "progress")}
    known, held_out = Logs(train), Transitions.of(test)
    ours, theirs = (
        -score(model._data, _checked(model._data, held_out), options["threads"])
        for model in (fit(known, **options), logistic_regression(known, **shared))
    )
    return {
        "mcesid": ours,
        "smoothed counts": counted_losses(transitions_of(known), held_out),
        "logistic regression": theirs,
    }


def _checked(data: ModelData, record: Transitions) -> Transitions:
    """In the model's spaces, which a base may have changed, with every step kept."""
    record = record.in_spaces(data.states, data.actions)
    record.require_within(data.dynamics.layout.support)
    return record


def _fold(
    record: Episodes,
    losses_of: Callable[[Episodes, Episodes, dict[str, Any]], _Losses],
    options: dict[str, Any],
    share: Any,
) -> tuple[_Losses, list[str]]:
    with holding_warnings() as warned:
        losses = losses_of(record.part(1 - share), record.part(share), options)
    return losses, warned


def cross_validate(
    logs: Logs,
    *,
    folds: int = 5,
    gaussian: bool | None = None,
    factored: bool | None = None,
    steps: int | None = None,
    seed: int = 0,
    client: "Client | None" = None,
    threads: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Bits a held-out transition for each method, and its difference from mcesid's.

    Standard errors allow for dependence within episodes.

    Args:
        logs: The logs to divide.
        folds: How many parts to hold out in turn.
        gaussian: Whether to use `gaussian.fit`, with lags="auto". By default it is used for
            real-valued observations.
        factored: Whether to use `factored.fit`. By default it is used if one of its options is
            given, or for covariates beside observations that are not real-valued.
        steps: For a Gaussian model, adds `k_step_fit`: the fit that many steps ahead.
        seed: For dividing the episodes.
        client: A Dask client or a `concurrent.futures` executor to run the folds on.
        threads: How many each fit uses; by default, one for each processor.
        progress: Whether to show a progress line; by default, on a terminal.
        **options: Keywords for the fit.
    """
    record = episodes_of(logs)
    record.require_transitions()
    is_factored = bool(FACTORED_OPTIONS & set(options)) if factored is None else factored
    is_gaussian = record.observations.is_real and not is_factored if gaussian is None else gaussian
    if is_gaussian and is_factored:
        raise InputError("A model is Gaussian or factored, not both. Give the options of one.")
    is_factored |= factored is None and not is_gaussian and bool(record.covariates)
    if is_factored and (unknown := set(options) - FACTORED_OPTIONS):
        raise InputError(f"{listing(sorted(unknown))} does not apply to a factored model. Omit it.")
    if steps is not None and not is_gaussian:
        raise InputError("steps applies only to a Gaussian model. Omit it.")
    options |= {"threads": threads, "progress": False}
    if is_gaussian:
        options.setdefault("lags", "auto")
        record, losses_of = record.moves(), gaussian_losses
    elif is_factored:
        losses_of = factored_losses
    else:
        losses_of = _discrete_losses
        whole, terminal = transitions_to_fit(logs), options.get("terminal")
        options["terminal"] = terminal_states(whole, terminal)
        if terminal is None:
            warn_of_dead_ends(whole, options["terminal"])
        record = record.shortened(whole.lengths - whole.stopped_at(options["terminal"]).lengths)
    shares = held_out_shares(
        record, whole_number(folds, "folds", 2, _MOST_FOLDS), whole_number(seed, "seed", 0)
    )
    if len(shares) < 2:
        raise InputError("The logs are too few to divide into folds. Give more transitions.")
    results, notes = [], []
    with working("cross_validate", progress) as on_progress:
        for losses, warned in Executor(client=client).stream(
            partial(_fold, record, losses_of, options), shares
        ):
            results.append(pd.DataFrame(losses) / math.log(2))
            notes += warned
            on_progress(f"{len(results)} of {len(shares)} folds")
    for note in dict.fromkeys(notes):
        warn(f"In a fold: {note}")

    bits = pd.concat(results, ignore_index=True)
    scored = np.concatenate([np.flatnonzero(share) for share in shares])
    weights = (
        np.concatenate([(record.count * share)[share > 0] for share in shares])
        * bits.notna().all(axis=1).to_numpy()
    )
    if not weights.any():
        raise InputError(
            "No held-out run is longer than the lags. Give longer logs, fewer lags or fewer folds."
        )
    pieces, units = resampling_units(record)
    is_transition = record.is_transition[scored]
    transitions = weights @ is_transition

    def mean_and_error(values: Floats) -> tuple[float, float]:
        mean = float(weights @ (values := np.nan_to_num(values)) / transitions)
        errors = values - mean * is_transition
        if units is None:
            return mean, math.sqrt(weights @ errors**2) / transitions
        sums = totals(units[pieces.segment[scored]], weights * errors, 0)
        return mean, math.sqrt(sums @ sums * len(sums) / max(len(sums) - 1, 1)) / transitions

    rows = [
        (
            *mean_and_error(bits[name].to_numpy()),
            *mean_and_error((bits[name] - bits["mcesid"]).to_numpy()),
        )
        for name in bits
    ]
    table = pd.DataFrame(
        rows,
        pd.Index(bits.columns, name="method"),
        ["log_loss", "standard_error", "difference", "difference_error"],
    )
    if steps is not None:
        table["k_step_fit"] = k_step_fits(record, shares, options, steps, client)
    return table
