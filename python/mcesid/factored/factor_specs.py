"""What a user may fix about the factors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from mcesid.base.checks import is_auto, whole_number
from mcesid.base.errors import InputError
from mcesid.factored.inputs import Input
from mcesid.factored.schema import Schema

_LONGEST_HISTORY = 100
_MOST_INTERACTIONS = 24
_MOST_JOINED = 3

Interactions = str | int | Sequence[Sequence[str]] | None
Parents = Mapping[str, str | Sequence[str]]
Monotone = Mapping[tuple[str, str], int]


@dataclass(frozen=True)
class FactorSpec:
    """For one factor."""

    history: int | None = None
    interactions: int | Sequence[tuple[Input, ...]] = _MOST_INTERACTIONS
    parents: frozenset[int] | None = None
    monotone: Mapping[int, int] = field(default_factory=dict)


def _modelled(schema: Schema, name: object, source: str) -> int:
    return schema.column(name, source, "observation", "action", "ending", "reward")


def _parents(schema: Schema, parents: Parents | None) -> dict[int, frozenset[int]]:
    if not isinstance(parents, Mapping | None):
        raise InputError('parents must map a column to its inputs, as in {"status": ["age"]}.')
    roles = "observation", "action", "covariate", "ending"
    return {
        _modelled(schema, name, "parents"): frozenset(
            schema.column(own, "parents", *roles)
            for own in (inputs if isinstance(inputs, list | tuple | set) else [inputs])
        )
        for name, inputs in (parents or {}).items()
    }


def _monotone(schema: Schema, monotone: Monotone | None) -> dict[int, dict[int, int]]:
    found: dict[int, dict[int, int]] = {}
    if not isinstance(monotone, Mapping | None) or not all(
        isinstance(pair, tuple) and len(pair) == 2 and sign in (1, -1)
        for pair, sign in (monotone or {}).items()
    ):
        raise InputError(
            'monotone must map a column and an input to +1 or -1, as in {("status", "age"): +1}.'
        )
    for (name, cause), sign in (monotone or {}).items():
        variable = _modelled(schema, name, "monotone")
        source = schema.column(cause, "monotone", "observation", "action", "covariate")
        for own in (schema.variables[variable], schema.variables[source]):
            if not own.axis.is_ordered or own.levels < 2:
                raise InputError(
                    f"monotone needs ordered columns that vary, and {own.name!r} is not one. Give "
                    "it as numbers, or as an ordered pandas categorical."
                )
        if variable not in schema.order or Input(source) not in schema.inputs_of(variable, 0):
            raise InputError(
                f"monotone names {cause!r} as an input of {name!r}, which cannot read it: a column "
                "that never changes has no inputs, and an action reads only what came before it."
            )
        found.setdefault(variable, {})[source] = int(sign)
    return found


def _interactions(schema: Schema, interactions: Interactions) -> int | list[tuple[Input, ...]]:
    if is_auto(interactions) or interactions is True:
        return _MOST_INTERACTIONS
    if interactions is None or interactions is False:
        return 0
    if isinstance(interactions, Integral):
        return whole_number(interactions, "interactions", 0)
    if not isinstance(interactions, list | tuple) or not all(
        isinstance(own, list | tuple) and 2 <= len(set(own)) == len(own) <= _MOST_JOINED
        for own in interactions
    ):
        raise InputError(
            'interactions must be "auto", the most that a column may have, or a list of pairs and '
            f"triples of columns, not {interactions!r}."
        )
    roles = "observation", "action", "covariate"
    return [
        tuple(Input(schema.column(name, "interactions", *roles)) for name in own)
        for own in interactions
    ]


def factor_specs(
    schema: Schema,
    history: int | str,
    interactions: Interactions,
    parents: Parents | None,
    monotone: Monotone | None,
) -> dict[int, FactorSpec]:
    """From the keywords of `fit`, for each modelled variable."""
    steps = None if is_auto(history) else whole_number(history, "history", 0, _LONGEST_HISTORY)
    joined, limits = _interactions(schema, interactions), _parents(schema, parents)
    signs, specs = _monotone(schema, monotone), {}
    for variable in schema.order:
        allowed, directed = limits.get(variable), signs.get(variable, {})
        if allowed is not None and not allowed >= set(directed):
            raise InputError(
                f"monotone gives {schema.variables[variable].name!r} an input that parents leaves "
                "out. List it in both."
            )
        usable = {
            own
            for own in schema.inputs_of(variable, 0)
            if (allowed is None or own.variable in allowed) and own.variable not in directed
        }
        own = joined if isinstance(joined, int) else [one for one in joined if usable >= set(one)]
        specs[variable] = FactorSpec(steps, own, allowed, directed)
    return specs
