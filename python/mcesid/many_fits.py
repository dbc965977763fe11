"""A model for each of many groups: `fit_each`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from mcesid.base.checks import require_memory, whole_number
from mcesid.base.errors import InputError, holding_warnings, listing, warn
from mcesid.base.executor import Client, Executor
from mcesid.base.kernels import make_team
from mcesid.base.progress import progress_bar, working
from mcesid.evaluation.model import Model, family_name
from mcesid.families import choose_family
from mcesid.fitting import FamilyName, fit
from mcesid.logs.grouping import divided, joined, part_of
from mcesid.logs.logs import Logs, episodes_of, transitions_to_fit
from mcesid.spaces.labels import Label

_MOST_CLIENT_TASKS = 64  # each may be sent all the logs
_BYTES_KEPT_A_PAIR = 200  # of a state and an action, by a fitted model

AnyModel = Model[Any, Any]
# A model's type and data, which travel without the logs, and the warnings of its fit.
_Fitted = tuple[type[AnyModel], Any, list[str]]


def fit_each(
    logs: Logs | Mapping[Label, Logs],
    by: str | None = None,
    *,
    pool: bool = False,
    family: FamilyName = "auto",
    seed: int = 0,
    client: "Client | None" = None,
    threads: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> dict[Label, Any]:
    """A model for each group of episodes, such as each shop's. Each remembers its group's logs.

    Args:
        logs: The logs of all the groups, or a mapping from each group to its own.
        by: The column that names each episode's group: a covariate, or a column of `episode`.
        pool: Whether each model is shrunk toward the fit to all the groups, which must then be
            discrete. Without it, each is what `fit` gives for its group alone.
        family: As for `fit`.
        seed: For dealing the episodes into folds.
        client: A Dask client or a `concurrent.futures` executor to run the fits on.
        threads: How many fits run at once; by default, one for each processor.
        progress: Whether to show a progress bar; by default, on a terminal.
        **options: Keywords for every fit.
    """
    threads = make_team(threads).threads
    seed = whole_number(seed, "seed", 0)
    with working("fit_each", progress):
        whole, groups = _groups(logs, by, family, options)
    workers = min(threads, len(groups)) if client is None else 1
    executor = Executor(workers, client)
    if pool:
        fit_group = _pooled_fit(whole, groups, family, seed, threads, progress, options)
    else:
        fit_group = partial(fit, family=family, seed=seed, progress=False, **options)
    task = _GroupFits(fit_group, list(groups.items()), threads // workers if client is None else 1)

    fitted: list[_Fitted] = []
    with executor, progress_bar("fit_each", len(groups), progress) as advance:
        if client is None:
            stop_if_cancelled = executor.thread_safe(lambda: None)

            def fit_one(index: int) -> _Fitted:
                stop_if_cancelled()
                result = task.fit_one(index)
                advance(1)
                return result

            fitted = executor.map(fit_one, range(len(groups)))
        else:
            size = len(groups) // _MOST_CLIENT_TASKS + 1
            batches = [
                range(len(groups))[first : first + size] for first in range(0, len(groups), size)
            ]
            for results in executor.stream(task, batches):
                fitted += results
                advance(len(results))

    _warn_together({name: messages for name, (*_, messages) in zip(groups, fitted, strict=True)})
    return {
        name: model_type(data, group)
        for (name, group), (model_type, data, _) in zip(groups.items(), fitted, strict=True)
    }


def _groups(
    logs: Any, by: str | None, family: str, options: dict[str, Any]
) -> tuple[Logs | None, dict[Label, Logs]]:
    """Also the whole, if the groups were not given apart."""
    whole = None
    if isinstance(logs, Mapping):
        if by is not None or not logs:
            raise InputError(
                "A mapping must hold each group's logs, and needs no by=. Give one or the other."
            )
        groups = dict(logs)
        _require_room(next(iter(groups.values())), len(groups), family, options)
    elif isinstance(by, str):
        episodes, segments_of = divided(episodes_of(logs), by)
        for segments in islice(segments_of.values(), 1):
            _require_room(Logs(part_of(episodes, segments)), len(segments_of), family, options)
        whole = Logs(episodes)
        groups = {name: Logs(part_of(episodes, each)) for name, each in segments_of.items()}
    else:
        raise InputError(
            "by (--by) must name the column of the groups. Or give a mapping of separate logs."
        )
    if empty := [name for name, group in groups.items() if not episodes_of(group).transitions]:
        raise InputError(f"The logs of {listing(empty)} hold no transition. Leave them out.")
    return whole, groups


def _require_room(first_group: Logs, groups: int, family: str, options: dict[str, Any]) -> None:
    """However small its group, a discrete model keeps tables over all the states."""
    episodes = episodes_of(first_group)
    roles = episodes.observations, episodes.actions
    chosen, _ = choose_family(first_group, family, options)
    if chosen.name != "discrete" or any(role.is_real for role in roles):
        return
    states, actions = (len(role.enumerated[0]) for role in roles)
    require_memory(
        _BYTES_KEPT_A_PAIR * groups * states * actions,
        f"A model of {states:,} states for each of {groups:,} groups",
        "Fit fewer groups at a time.",
    )


def _pooled_fit(
    whole: Logs | None,
    groups: dict[Label, Logs],
    family: str,
    seed: int,
    threads: int,
    progress: bool | None,
    options: dict[str, Any],
) -> Callable[..., AnyModel]:
    from mcesid.tabular.fitting.pooling import Pool

    chosen, _ = choose_family(whole or next(iter(groups.values())), family, options)
    if chosen.name != "discrete":
        raise InputError(
            f"pool (--pool) applies only to discrete models, and these logs ask for a "
            f'{family_name(chosen.name)} one. Omit it, or say family="discrete". One factored '
            "model with the groups' column as a covariate also pools them."
        )
    if whole is None:
        whole = Logs(joined(list(map(transitions_to_fit, groups.values()))).as_episodes())
    options = options | {"seed": seed, "threads": threads, "progress": progress}
    with working("fit_each", progress) as on_progress:
        return Pool(whole, list(groups.values()), options, partial(on_progress, "pooling")).fit


@dataclass(frozen=True)
class _GroupFits:
    fit_group: Callable[..., AnyModel]
    groups: list[tuple[Label, Logs]]
    threads: int  # of each fit

    def fit_one(self, index: int) -> _Fitted:
        name, logs = self.groups[index]
        try:
            with holding_warnings() as messages:
                model = self.fit_group(logs, threads=self.threads)
        except InputError as error:
            raise type(error)(f"In the group {name!r}: {error}") from error
        return type(model), model._data, messages

    def __call__(self, indices: Sequence[int]) -> list[_Fitted]:
        return list(map(self.fit_one, indices))


def _warn_together(messages_by_group: dict[Label, list[str]]) -> None:
    groups_by_message: dict[str, list[Label]] = {}
    for name, messages in messages_by_group.items():
        for message in messages:
            groups_by_message.setdefault(message, []).append(name)
    for message, names in groups_by_message.items():
        warn(f"In {listing(names)}: {message}")
