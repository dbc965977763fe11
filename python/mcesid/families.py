"""The three families, and the choice among them. It goes by the columns, never by a test."""

import inspect
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from mcesid import factored, gaussian, tabular
from mcesid.base.arrays import Floats
from mcesid.base.checks import one_of
from mcesid.base.errors import InputError, listing
from mcesid.base.wording import flag_of
from mcesid.evaluation.model import Model, family_name
from mcesid.factored import rivals as factored_rivals
from mcesid.gaussian import rivals as gaussian_rivals
from mcesid.logs.columns import TypedColumn
from mcesid.logs.episodes import Episodes
from mcesid.logs.logs import Logs, episodes_of
from mcesid.tabular import rivals as tabular_rivals
from mcesid.tabular.preparation import is_thin_grid

# "A few long records" are at most this many episodes, of at least this many steps on average.
_FEW_AND_LONG = 20

Options = dict[str, Any]


@dataclass(frozen=True)
class Family:
    name: str
    fit: Callable[..., Model[Any, Any]]
    # For cross-validation: the episodes to divide with the options for every fold, and the losses.
    prepare_folds: Callable[[Logs, Options], tuple[Episodes, Options]]
    held_out_losses: Callable[[Options, Episodes, Episodes], dict[str, Floats]]

    @property
    def keywords(self) -> set[str]:
        return set(inspect.signature(self.fit).parameters) - {"logs"}


FAMILIES = {
    name: Family(name, package.fit, rivals.prepare_folds, rivals.held_out_losses)
    for name, package, rivals in (
        ("discrete", tabular, tabular_rivals),
        ("factored", factored, factored_rivals),
        ("gaussian", gaussian, gaussian_rivals),
    )
}


def choose_family(logs: Logs, family: str, keywords: Collection[str]) -> tuple[Family, str]:
    """Also why, unless the user named it."""
    episodes = episodes_of(logs)
    one_of(family, "family", ["auto", *FAMILIES])
    candidates = _accepting(list(FAMILIES) if family == "auto" else [family], keywords)
    if family != "auto":
        return FAMILIES[family], ""
    name, reason = _by_columns(episodes)
    if name not in candidates:
        deciding = [keyword for keyword in keywords if keyword not in FAMILIES[name].keywords]
        # Of the discrete and the Gaussian family, only one can take these observations.
        is_gaussian = "gaussian" in candidates and episodes.observations.is_real
        name = "gaussian" if is_gaussian else candidates[0]
        if name == "discrete" and episodes.covariates:
            raise InputError(
                f"{_applies_only(deciding[0])}, and these logs have covariates, which need a "
                "factored one. Omit it, or read the logs without them."
            )
        reason = f"{listing(deciding)} {'was' if len(deciding) == 1 else 'were'} given"
    return FAMILIES[name], f"{family_name(name)}, since {reason}"


def _takers(keyword: str) -> list[str]:
    return [name for name, family in FAMILIES.items() if keyword in family.keywords]


def _applies_only(keyword: str) -> str:
    takers = " or ".join(map(family_name, _takers(keyword)))
    return f"{keyword} ({flag_of(keyword)}) applies only to a {takers} model"


def _accepting(names: Collection[str], keywords: Collection[str]) -> list[str]:
    """Those families that take every keyword. There must be one."""
    candidates = list(names)
    for keyword in keywords:
        takers = _takers(keyword)
        if not takers:
            known = sorted(set().union(*(family.keywords for family in FAMILIES.values())))
            raise InputError(f"No fit takes {keyword!r}. Choose from {listing(known, 40)}.")
        remaining = [name for name in candidates if name in takers]
        if not remaining:
            raise InputError(
                f"{_applies_only(keyword)}, and the other keywords ask for a "
                f"{' or '.join(map(family_name, candidates))} one. Give those of one family."
            )
        candidates = remaining
    return candidates


def _by_columns(episodes: Episodes) -> tuple[str, str]:
    if _suits_gaussian(episodes):
        return "gaussian", "the logs are a few long records of real-valued readings"
    if episodes.covariates:
        return "factored", "the logs have covariates"
    if episodes.observations.is_real or episodes.actions.is_real:
        return "factored", "the logs have real-valued columns"
    if _is_thin_grid(episodes):
        return "factored", "the logs hardly cover the grid that their columns make"
    return "discrete", "the states and the actions can be listed"


def _is_numeric(column: TypedColumn) -> bool:
    axis = column.axis
    return axis is None or (
        axis.is_ordered and axis.edges is None and axis.values.dtype.kind in "biuf"
    )


def _suits_gaussian(episodes: Episodes) -> bool:
    columns = *episodes.observations.columns, *episodes.actions.columns, *episodes.covariates
    records = episodes.episodes
    return (
        episodes.observations.is_real
        and all(map(_is_numeric, columns))
        and episodes.reward is None
        and not episodes.terminated.any()
        and records <= _FEW_AND_LONG <= episodes.transitions / max(records, 1)
    )


def _is_thin_grid(episodes: Episodes) -> bool:
    """A space that the user declared is to be enumerated, however thinly it is logged."""
    observations = episodes.observations
    if observations.declared is not None:
        return False
    columns = *observations.columns, *episodes.actions.columns
    pairs = math.prod(len(column.axis or ()) for column in columns)
    return is_thin_grid(len(observations.columns), pairs, episodes.transitions)
