"""What a user may fix about the factors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

from mcesid.base.checks import is_auto, whole_number
from mcesid.base.errors import InputError
from mcesid.factored.inputs import Input
from mcesid.factored.schema import Schema
from mcesid.factored.variables import COLUMN_ROLES, MODELLED_ROLES, Variable
from mcesid.logs.episodes import Episodes

_MAX_HISTORY = 100
_MAX_AUTO_HISTORY = 12
_LOOK_BACK = 2  # steps beyond those in use, so that a delay is found
_AUTO_INTERACTIONS = 24  # the most that a factor may have, unless the user says

Interactions = str | int | Sequence[Sequence[str]] | None
Parents = Mapping[str, str | Sequence[str]]
Monotone = Mapping[tuple[str, str], int]


@dataclass(frozen=True)
class FactorSpec:
    """For one factor. Variables are given by their indices in the schema."""

    history: int | None  # None to search for it
    interactions: int | Sequence[tuple[Input, ...]]  # the most to search for, or those to use
    parents: frozenset[int] | None  # None for no limit
    monotone: Mapping[int, int]  # the sign of each monotone input
    has_running_inputs: bool = True

    def allows(self, variable: int) -> bool:
        """Whether ordinary terms may read a variable. Only its ramps read a monotone one."""
        is_parent = self.parents is None or variable in self.parents
        return is_parent and variable not in self.monotone

    def inputs_of(self, schema: Schema, variable: int, history: int) -> list[Input]:
        """Those that ordinary terms may read."""
        return [
            input_
            for input_ in schema.inputs_of(variable, history)
            if all(map(self.allows, schema.sources_of(input_.variable)))
            and (self.has_running_inputs or not schema.variables[input_.variable].is_running)
        ]

    def history_to_try(self, used: Iterable[Input], logs: Episodes) -> int:
        """How many earlier steps the next candidates may read."""
        history = self.history
        if history is None:
            in_use = max((input_.reach for input_ in used), default=0)
            history = min(in_use + _LOOK_BACK, _MAX_AUTO_HISTORY)
        return min(history, int(logs.lengths.max()) - 1)


def _parse_parents(schema: Schema, parents: Parents | None) -> dict[int, frozenset[int]]:
    if parents is None:
        return {}
    if not isinstance(parents, Mapping):
        raise InputError('parents must map a column to its inputs, as in {"status": ["age"]}.')
    parents_of = {}
    for name, listed in parents.items():
        variable = schema.index_of(name, "parents", *MODELLED_ROLES)
        parent_names = listed if isinstance(listed, list | tuple | set) else [listed]
        parents_of[variable] = frozenset(
            schema.index_of(parent, "parents", *COLUMN_ROLES, "ending") for parent in parent_names
        )
    return parents_of


def _is_direction(pair: object, sign: object) -> bool:
    return isinstance(pair, tuple) and len(pair) == 2 and sign in (1, -1)


def _require_ordered(variable: Variable) -> None:
    if not variable.axis.is_ordered or variable.levels < 2:
        raise InputError(
            f"monotone needs ordered columns that vary, and {variable.name!r} is not one. Give "
            "it as numbers, or as an ordered pandas categorical."
        )


def _parse_monotone(schema: Schema, monotone: Monotone | None) -> dict[int, dict[int, int]]:
    """For each variable, the sign of each of its monotone inputs."""
    if monotone is None:
        return {}
    if not isinstance(monotone, Mapping) or not all(
        _is_direction(pair, sign) for pair, sign in monotone.items()
    ):
        raise InputError(
            'monotone must map a column and an input to +1 or -1, as in {("status", "age"): +1}.'
        )
    signs_of: dict[int, dict[int, int]] = {}
    for (name, parent_name), sign in monotone.items():
        variable = schema.index_of(name, "monotone", *MODELLED_ROLES)
        parent = schema.index_of(parent_name, "monotone", *COLUMN_ROLES)
        _require_ordered(schema.variables[variable])
        _require_ordered(schema.variables[parent])
        if variable not in schema.order or Input(parent) not in schema.inputs_of(variable, 0):
            raise InputError(
                f"monotone names {parent_name!r} as an input of {name!r}, which cannot read it: a "
                "column that never changes has no inputs, and an action reads only what came "
                "before it."
            )
        signs_of.setdefault(variable, {})[parent] = int(sign)
    return signs_of


def _is_pair_or_triple(names: object) -> bool:
    if not isinstance(names, list | tuple):
        return False
    return len(names) in (2, 3) and len(set(map(str, names))) == len(names)


def _parse_interactions(
    schema: Schema, interactions: Interactions
) -> int | list[tuple[Input, ...]]:
    if is_auto(interactions) or interactions is True:
        return _AUTO_INTERACTIONS
    if interactions is None or interactions is False:
        return 0
    if isinstance(interactions, Integral):
        return whole_number(interactions, "interactions", 0)
    if not isinstance(interactions, list | tuple) or not all(map(_is_pair_or_triple, interactions)):
        raise InputError(
            'interactions must be "auto", the most that a column may have, or a list of pairs and '
            f"triples of columns, not {interactions!r}."
        )
    groups = []
    for names in interactions:
        variables = [schema.index_of(name, "interactions", *COLUMN_ROLES) for name in names]
        groups.append(tuple(map(Input, variables)))
    return groups


def _with_usable_interactions(spec: FactorSpec, inputs: list[Input]) -> FactorSpec:
    """The user lists interactions for the whole model. A factor takes those that it can read."""
    if isinstance(spec.interactions, int):
        return spec
    allowed = {input_ for input_ in inputs if spec.allows(input_.variable)}
    usable = [group for group in spec.interactions if allowed.issuperset(group)]
    return replace(spec, interactions=usable)


def factor_specs(
    schema: Schema,
    history: int | str,
    interactions: Interactions,
    parents: Parents | None,
    monotone: Monotone | None,
) -> dict[int, FactorSpec]:
    """From the keywords of `fit`, for each modelled variable."""
    steps = None if is_auto(history) else whole_number(history, "history", 0, _MAX_HISTORY)
    limit_or_groups = _parse_interactions(schema, interactions)
    parents_of = _parse_parents(schema, parents)
    signs_of = _parse_monotone(schema, monotone)
    specs = {}
    for variable in schema.order:
        spec = FactorSpec(
            steps, limit_or_groups, parents_of.get(variable), signs_of.get(variable, {})
        )
        if spec.parents is not None and not spec.parents.issuperset(spec.monotone):
            raise InputError(
                f"monotone gives {schema.variables[variable].name!r} an input that parents leaves "
                "out. List it in both."
            )
        specs[variable] = _with_usable_interactions(spec, schema.inputs_of(variable, 0))
    return specs
