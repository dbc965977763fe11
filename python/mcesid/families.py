"""The three families, and the choice among them. It goes by the columns, never by a test."""

import inspect
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, Protocol

from mcesid.base.arrays import Floats
from mcesid.base.checks import one_of
from mcesid.base.errors import InputError, listing
from mcesid.base.wording import flag_of
from mcesid.evaluation.model import Model, family_name
from mcesid.logs.columns import TypedColumn, is_thin_grid
from mcesid.logs.episodes import Episodes
from mcesid.logs.logs import Logs, episodes_of

# "A few long records" are at most this many episodes, of at least this many steps on average.
_FEW_AND_LONG = 20

Options = dict[str, Any]


class Rivals(Protocol):
    """A family's module for cross-validation."""

    def prepare_folds(self, logs: Logs, options: Options, /) -> tuple[Episodes, Options]:
        """The episodes to divide, and the options for every fold."""

    def held_out_losses(
        self, options: Options, train: Episodes, test: Episodes, /
    ) -> dict[str, Floats]:
        """Nats for each held-out step, by method."""


@dataclass(frozen=True)
class Family:
    """Its package is imported when it is first used."""

    name: str
    package: str

    @property
    def fit(self) -> Callable[..., Model[Any, Any]]:
        found: Callable[..., Model[Any, Any]] = import_module(f"mcesid.{self.package}").fit
        return found

    @property
    def rivals(self) -> Rivals:
        return import_module(f"mcesid.{self.package}.rivals")

    @cached_property
    def keywords(self) -> set[str]:
        return set(inspect.signature(self.fit).parameters) - {"logs"}


FAMILIES = {
    name: Family(name, package)
    for name, package in (
        ("discrete", "tabular"),
        ("factored", "factored"),
        ("gaussian", "gaussian"),
    )
}


def choose_family(logs: Logs, family: str, keywords: Collection[str]) -> tuple[Family, str]:
    """Also why, unless the user named it."""
    episodes = episodes_of(logs)
    one_of(family, "family", ["auto", *FAMILIES])
    if family != "auto":
        _accepting([family], keywords)
        return FAMILIES[family], ""
    name, reason = _by_columns(episodes)
    if not set(keywords) <= FAMILIES[name].keywords:
        candidates = _accepting(FAMILIES, keywords)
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
        remaining = [name for name in candidates if keyword in FAMILIES[name].keywords]
        if not (remaining or _takers(keyword)):
            known = sorted(set().union(*(family.keywords for family in FAMILIES.values())))
            raise InputError(f"No fit takes {keyword!r}. Choose from {listing(known, 40)}.")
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
    if _is_thin_grid(episodes) and episodes.elapsed is None:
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
