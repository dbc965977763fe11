"""Labels of states, actions and episodes: their built-in form, their spellings and their order."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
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
            # A subclass may be an enumeration, whose value is the label.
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


def fold_name(name: object) -> str:
    """What two spellings of a column's name have in common, whatever their case and spacing."""
    return " ".join(str(name).split()).casefold()


def fold_spelling(label: str) -> str:
    """Without what typing varies: case, spacing, forms of a character, and a last full stop."""
    return fold_name(unicodedata.normalize("NFKC", label)).removesuffix(".")


def is_numeral(label: Label) -> bool:
    """A number, or text that spells one."""
    return type(identity(label)) in (int, float)


def are_tuples(labels: Sequence[Label]) -> bool:
    """Whether every label spans the same number of columns, and more than one."""
    if len(labels) == 0:
        return False
    return all(isinstance(label, tuple) and len(label) == len(labels[0]) > 1 for label in labels)


def sort_key(label: Label) -> tuple[int, Any]:
    """Numbers come first, then text, then tuples."""
    if isinstance(label, tuple):
        return 2, tuple(map(sort_key, label))
    return (1, label) if isinstance(label, str) else (0, label)


def sort_order(labels: Sequence[Label]) -> list[int]:
    """The positions that would sort the labels."""
    return sorted(range(len(labels)), key=lambda position: sort_key(labels[position]))


def as_cell(label: Label) -> Label:
    """A label for a CSV file. A leading apostrophe keeps a spreadsheet from running a formula."""
    return f"'{label}" if isinstance(label, str) and _FORMULA.match(label) else label


def from_cell(text: str) -> str:
    """Undoes `as_cell`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
