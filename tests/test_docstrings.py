"""The docstrings are the reference, so they explain every public parameter and member."""

import dataclasses
import inspect
import re
from typing import Any

import mcesid

MODULES = mcesid, mcesid.factored, mcesid.features, mcesid.gaussian, mcesid.plots, mcesid.tabular
# Labels are whatever the logs hold, and a lattice keeps its arguments in other types.
OF_ANY_TYPE = {
    "DiscreteModel.predict(observation)",
    "DiscreteModel.predict(action)",
    "Lattice(shape)",
    "Lattice(offsets)",
}


def public():
    """Each public function, class and member, by name."""
    for module in MODULES:
        for name in module.__all__:
            value = getattr(module, name)
            if not inspect.ismodule(value):
                yield name, value
            if inspect.isclass(value):
                for member in set(dir(value)) - set(dir(Exception)) - fields_of(value):
                    if member[0] != "_":
                        yield f"{name}.{member}", getattr(value, member)


def fields_of(cls):
    return (
        {field.name for field in dataclasses.fields(cls)}
        if dataclasses.is_dataclass(cls)
        else set()
    )


def parameters_of(value):
    """None for a class that only the package makes."""
    is_made_by_users = dataclasses.is_dataclass(value) or "Args:" in (value.__doc__ or "")
    if not callable(value) or (inspect.isclass(value) and not is_made_by_users):
        return []
    every = inspect.signature(value).parameters.values()
    return [
        parameter for parameter in every if parameter.name != "self" and parameter.name[0] != "_"
    ]


def test_everything_public_is_explained():
    unexplained = [name for name, value in public() if not inspect.getdoc(value)]
    unexplained += [
        f"{name}({parameter.name})"
        for name, value in public()
        for parameter in parameters_of(value)
        if not re.search(rf"(?m)^ +\**{parameter.name}: \S", inspect.getdoc(value) or "")
    ]
    assert unexplained == []


def test_every_parameter_has_a_type():
    untyped = [
        f"{name}({parameter.name})"
        for name, value in public()
        for parameter in parameters_of(value)
        if parameter.annotation in (Any, Any | None) and parameter.kind != parameter.VAR_KEYWORD
        if f"{name}({parameter.name})" not in OF_ANY_TYPE
    ]
    assert untyped == []
