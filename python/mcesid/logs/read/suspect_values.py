"""Cells that would be read as something that they probably are not, and so are refused."""

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray
from mcesid.base.errors import InputError
from mcesid.logs.columns import TypedColumn
from mcesid.logs.read.places import DescribeRow
from mcesid.spaces.labels import Label, fold_spelling, is_numeral

# Codes for no value are nines, as in 99 and -999. Two neighbours often give other reasons.
_NINES = np.array([10.0**digits - 1 for digits in range(1, 10)] + [99.9, 999.9, 9999.9])
_NEIGHBOURING_CODES = 2
_NEAREST_VALUES = 10  # whose spacing shows how far apart the real values lie
_GAP_IN_SPACINGS = 2
_USES_TIMES_SPACINGS = 10
# A vocabulary this large tells The from the on purpose.
_MOST_TYPED_LABELS = 200
_LONGEST_LETTERED_ID = 2  # such as a and A, where the letters have run out


def _is_set_apart(values: AnyArray, uses: AnyArray, least_code: float) -> bool:
    """Whether the last of these rising values is a code, and not the end of a long tail."""
    size = abs(values[-1])
    if size not in _NINES or size < least_code:
        return False
    is_code = (np.abs(values) >= size - _NEIGHBOURING_CODES) & (values * values[-1] > 0)
    others = values[~is_code][-_NEAREST_VALUES:]
    are_prices = 2 * np.count_nonzero(others % 10 == 9) > len(others)
    if len(others) < 2 or are_prices:
        return False
    spacings = (values[is_code][0] - others[-1]) / np.diff(others).max()
    return spacings > _GAP_IN_SPACINGS and spacings * uses[is_code].sum() > _USES_TIMES_SPACINGS


def has_nines_at_an_end(numbers: AnyArray) -> bool:
    return any(abs(extreme) in _NINES for extreme in _extremes(numbers))


def _extremes(numbers: AnyArray) -> tuple[float, float]:
    return np.fmax.reduce(numbers, initial=0), np.fmin.reduce(numbers, initial=0)


def require_no_stray_code(
    name: str, numbers: AnyArray, describe_row: DescribeRow | None, least_code: float = 9
) -> None:
    """`numbers` has NaN for no value."""
    for sign, code in zip((1, -1), _extremes(numbers), strict=True):
        if abs(code) not in _NINES:
            continue
        uses = pd.Series(sign * numbers).value_counts().sort_index()
        if _is_set_apart(uses.index.to_numpy(), uses.to_numpy(), least_code):
            row = int((numbers == code).argmax())
            place = "" if describe_row is None else f", first in {describe_row(row)}"
            raise InputError(
                f"Column {name!r} has {code:g} far from its other values{place}. If it means no "
                f"value, say missing={{{name!r}: {code:g}}} (--missing {name}={code:g}). If it is "
                f"a real number, say missing={{{name!r}: []}} (--missing {name}=). If the numbers "
                "are names, list the column in categorical= (--categorical)."
            )


def _is_word(label: Label) -> bool:
    """A code such as 007 is neither a word nor a number."""
    return isinstance(label, str) and not is_numeral(label) and not label.isdecimal()


def require_no_word_among_numbers(column: TypedColumn, describe_row: DescribeRow) -> None:
    axis = column.axis
    if axis is None or axis.is_ordered:
        return
    is_word = np.array([*map(_is_word, axis.labels), False])
    if 0 < is_word.sum() < sum(map(is_numeral, axis.labels)):
        row = int(is_word[column.values].argmax())
        word = axis.labels[column.values[row]]
        raise InputError(
            f"Column {column.name!r} holds numbers, but has {word!r} in {describe_row(row)}. "
            "Correct it, or list it in missing= (--missing) if it means no value. If the cells "
            "are names, list the column in categorical= (--categorical)."
        )


def require_distinct_spellings(name: str, labels: list[Label], are_ids: bool = False) -> None:
    """Refuses two labels that differ only as typing does."""
    if len(labels) > _MOST_TYPED_LABELS and not are_ids:
        return
    label_by_spelling: dict[str, str] = {}
    for label in labels:
        if not isinstance(label, str) or (are_ids and len(label) <= _LONGEST_LETTERED_ID):
            continue
        first = label_by_spelling.setdefault(fold_spelling(label), label)
        if first != label:
            raise InputError(
                f"Column {name!r} has both {first!r} and {label!r}. If they mean the same, spell "
                "them alike. If not, list the column in categorical= (--categorical)."
            )
