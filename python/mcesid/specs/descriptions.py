"""What a user asked for, in a few words for a report."""

import inspect
import itertools
import os
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import shape_of
from mcesid.base.errors import listing
from mcesid.specs.tables import is_table

_LONGEST = 160


def described(value: Any) -> str:
    """A policy or a reward, in whichever form it was given."""
    if isinstance(value, str) and value == "logged":
        return "current practice"
    if is_table(value) and not hasattr(value, "columns") and os.path.exists(value):
        return f"the table {Path(value).name}"
    if np.isscalar(value):
        return f"always {value!s}"
    if callable(value):
        name = getattr(value, "__name__", type(value).__name__)
        if name != "<lambda>":
            return f"the function {name}"
        with suppress(OSError, TypeError):  # typed at a prompt
            return f"the function in: {textwrap.shorten(inspect.getsource(value), _LONGEST)}"
        return "a function"
    if isinstance(value, Mapping | pd.Series):
        pairs = (f"{key}: {item}" for key, item in itertools.islice(value.items(), 12))
        return textwrap.shorten(", ".join(pairs), _LONGEST) + ", ..." * (len(value) > 12)
    if hasattr(value, "columns"):
        return f"a table of {len(value):,} rows, with the columns {listing(value.columns)}"
    return f"an array of shape {shape_of(value)}" if shape_of(value) else type(value).__name__
