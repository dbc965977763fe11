"""The one way in: `fit` and `cross_validate` for any family."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from mcesid.base.checks import whole_number
from mcesid.base.errors import InputError
from mcesid.base.executor import Client, Executor
from mcesid.base.progress import working
from mcesid.evaluation.cross_validation import compare_methods
from mcesid.families import choose_family
from mcesid.logs.folds import held_out_shares
from mcesid.logs.logs import Logs, complete_cases, episodes_of

if TYPE_CHECKING:
    from mcesid.tabular.argument_types import FeaturesLike

_MOST_FOLDS = 1000

FamilyName = Literal["auto", "discrete", "factored", "gaussian"]


def fit(
    logs: Logs,
    features: "FeaturesLike | None" = None,
    *,
    family: FamilyName = "auto",
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Any:
    """A model of the system that produced the logs. It remembers them, for its later answers.

    The family is chosen from the columns, and the model's summary says why.

    - "gaussian", a `GaussianModel`, is for up to 20 records of at least 20 steps on average, with
      real-valued observations, numeric actions, no reward and no endings.
    - "factored", a `FactoredModel`, is for other logs with covariates or real-valued columns, and
      for a grid with more pairs of a state and an action than the logs have transitions.
    - "discrete", a `DiscreteModel`, is for the rest.

    Args:
        logs: From `read_logs`, `reduce_logs`, `Logs.from_frame` or `Logs.from_arrays`.
        features: The feature blocks of a discrete model, as for `mcesid.tabular.fit`.
        family: "auto", or the family to fit. A keyword of one family implies that family.
        seed: For dealing the episodes into folds, which only a discrete fit does.
        threads: How many to use; by default, one for each processor.
        progress: Whether to show a progress line; by default, on a terminal.
        **options: The keywords of one family's fit. `mcesid.tabular.fit` explains `support`,
            `logging_policy`, `target`, `lookahead`, `penalty`, `attributes`, `base`, `terminal`,
            `max_iterations` and `tolerance`. `mcesid.factored.fit` explains `history`,
            `interactions`, `parents` and `monotone`. `mcesid.gaussian.fit` explains `lags`,
            `delay`, `feedthrough` and the rest.
    """
    if features is not None:
        options["features"] = features
    chosen, reason = choose_family(logs, family, options)
    seed = whole_number(seed, "seed", 0)
    if "seed" in chosen.keywords:
        options["seed"] = seed
    model = chosen.fit(logs, **options, threads=threads, progress=progress)
    data = replace(model._data, report=replace(model.report, family_reason=reason))
    return type(model)(data, logs)


def cross_validate(
    logs: Logs,
    *,
    folds: int = 5,
    family: FamilyName = "auto",
    gaussian: bool = False,
    factored: bool = False,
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
        family: As for `fit`.
        gaussian: True is short for family="gaussian".
        factored: True is short for family="factored".
        steps: For a Gaussian model, adds `k_step_fit`: the fit that many steps ahead.
        seed: For dividing the episodes.
        client: A Dask client or a `concurrent.futures` executor to run the folds on.
        threads: How many each fit uses; by default, one for each processor.
        progress: Whether to show a progress line; by default, on a terminal.
        **options: Keywords for the fit.
    """
    episodes_of(logs).require_transitions()
    logs = complete_cases(logs)
    if not episodes_of(logs).transitions:
        raise InputError(
            "Cross-validation needs steps with no empty cell at either end, and there are none. "
            "Fit to one part of logs.split(), and diagnose the model on the other."
        )
    named = {
        name for name, is_named in (("gaussian", gaussian), ("factored", factored)) if is_named
    }
    named |= {family} - {"auto"}
    if len(named) > 1:
        raise InputError("A model is of one family, not both. Name only one.")
    chosen, _ = choose_family(logs, named.pop() if named else "auto", options)
    if steps is not None and chosen.name != "gaussian":
        raise InputError("steps applies only to a Gaussian model. Omit it.")
    episodes, options = chosen.rivals.prepare_folds(
        logs, options | {"threads": threads, "progress": False}
    )
    folds = whole_number(folds, "folds", 2, _MOST_FOLDS)
    shares = held_out_shares(episodes, folds, whole_number(seed, "seed", 0))
    if len(shares) < 2:
        raise InputError("The logs are too few to divide into folds. Give more transitions.")
    losses_of = partial(chosen.rivals.held_out_losses, options)
    with working("cross_validate", progress) as on_progress:
        table = compare_methods(episodes, shares, losses_of, Executor(client=client), on_progress)
    if steps is not None:
        from mcesid.gaussian.rivals import k_step_fits

        table["k_step_fit"] = k_step_fits(episodes, shares, options, steps, client)
    return table
