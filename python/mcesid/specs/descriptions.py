"""What a user asked for, in a few words for a report."""

import inspect
import itertools
import os
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import shape_of
from mcesid.base.errors import listing
from mcesid.specs.policies import Policy

_MOST_CHARACTERS = 160
_MOST_ITEMS = 12


@dataclass(frozen=True)
class Description:
    text: str


def picklable(value: Any) -> Any:
    """A function gives way to its description, since a lambda cannot be pickled."""
    return Description(described(value)) if callable(value) else value


def described(value: Any) -> str:
    """A policy or a reward, in whichever form it was given."""
    if isinstance(value, Description):
        return value.text
    if isinstance(value, str) and value == "logged":
        return "current practice"
    if isinstance(value, str | os.PathLike) and os.path.exists(value):
        return f"the table {Path(value).name}"
    if np.isscalar(value):
        return f"always {value!s}"
    if isinstance(value, Policy):
        return f"the {value.name}"
    if callable(value):
        return _describe_function(value)
    if isinstance(value, Mapping | pd.Series):
        pairs = (f"{key}: {item}" for key, item in itertools.islice(value.items(), _MOST_ITEMS))
        text = textwrap.shorten(", ".join(pairs), _MOST_CHARACTERS)
        return f"{text}, ..." if len(value) > _MOST_ITEMS else text
    if hasattr(value, "columns"):
        return f"a table of {len(value):,} rows, with the columns {listing(value.columns)}"
    shape = shape_of(value)
    return f"an array of shape {shape}" if shape else type(value).__name__


def _describe_function(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    if name != "<lambda>":
        return f"the function {name}"
    try:
        source = inspect.getsource(function)
    except (OSError, TypeError):  # typed at a prompt
        return "a function"
    return f"the function in: {textwrap.shorten(source, _MOST_CHARACTERS)}"
