"""Labels of states, actions and episodes: their built-in form, their spellings and their order."""

import re
import unicodedata
from collections.abc import Hashable
from decimal import Decimal
from typing import Any

import numpy as np

Label = Any
"""What a state or an action is called: a string, a number or a tuple of them."""

# A leading zero makes a code, such as 007, and not a number.
_PLAIN_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d\d+|[eE][+-]\d)?")
_WHOLE_NUMBER = re.compile(r"([+-]?(?:0|[1-9]\d*))(?:\.0*)?")
_FORMULA = re.compile(r"'*\s*[=+@-]|'*[\t\r]")


def plain(value: Any) -> Label:
    """The built-in form of a label, which can be saved and compared."""
    if isinstance(value, np.generic):
        value = str(value) if isinstance(value, np.datetime64) else value.item()
    if isinstance(value, tuple | list | np.ndarray):
        return tuple(plain(part) for part in value)
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value % 1 == 0 else float(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return value if type(value) is kind else kind(getattr(value, "value", value))
    return str(value)


def identity(label: Label) -> Hashable:
    """What two spellings of one label, such as 3, "3.0" and " 3", have in common."""
    if isinstance(label, tuple):
        return tuple(map(identity, label))
    if not isinstance(label, str):
        return label
    text = unicodedata.normalize("NFC", label.strip())
    number = text.replace("\u2212", "-")
    if whole := _WHOLE_NUMBER.fullmatch(number):
        return int(whole[1])
    return plain(float(number)) if _PLAIN_NUMBER.fullmatch(number) else text


def as_cell(label: Label) -> Label:
    """A label for a CSV file. A leading apostrophe keeps a spreadsheet from running a formula."""
    return f"'{label}" if isinstance(label, str) and _FORMULA.match(label) else label


def sort_key(label: Label) -> tuple[int, Any]:
    if isinstance(label, tuple):
        return 2, tuple(map(sort_key, label))
    return (1, label) if isinstance(label, str) else (0, label)


def from_cell(text: str) -> str:
    """Undoes `as_cell`."""
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text
