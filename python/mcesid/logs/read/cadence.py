"""How far apart the steps are: their period, and the ties, gaps and uneven steps among them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Floats, Ints
from mcesid.base.errors import InputError, warn
from mcesid.logs.read.keywords import Keywords
from mcesid.logs.read.rules import Mark, has
from mcesid.logs.read.steps import NANOSECONDS_A_DAY, Steps
from mcesid.logs.read.typed_columns import Place

# As multiples of the period, with room for the rounding of the gaps.
_LONGEST_STEP = 1.5 * 1.01
_EVEN_STEPS = 0.8, 1.25
_DIGITS = 3
_DAYS_A_MONTH, _DAYS_THAT_MONTHS_VARY = 365.2425 / 12, 3


def elapsed_after(steps: Steps, marks: AnyArray, keywords: Keywords) -> Floats:
    """From each sorted row to the next, or NaN where that is a reset and not a step.

    Dates are in days, with every month as long as any other. Gaps are rounded to a few digits,
    so that the jitter of a clock does not make each its own.
    """
    is_reset = has(marks, Mark.LAST | Mark.BEFORE_REPEAT)
    if not keywords.names_episodes:
        flagged = has(marks, Mark.FLAGGED)
        is_reset |= has(marks, Mark.TRUNCATED) | (flagged & ~np.roll(flagged, -1))
        is_reset |= keywords.count is not None
    codes, gaps = pd.factorize(np.diff(steps.values, append=steps.values[-1]) * ~is_reset)
    gaps = gaps.astype(np.float64)
    if steps.kind == "date":
        gaps /= NANOSECONDS_A_DAY
        months = np.round(gaps / _DAYS_A_MONTH) * _DAYS_A_MONTH
        gaps = np.where(
            (months > 0) & (np.abs(gaps - months) < _DAYS_THAT_MONTHS_VARY), months, gaps
        )
    unit = 10.0 ** (np.floor(np.log10(np.where(gaps > 0, gaps, 1.0))) + 1 - _DIGITS)
    return np.where(is_reset, np.nan, (np.round(gaps / unit) * unit)[codes])


def may_split(kind: str, keywords: Keywords) -> bool:
    return keywords.gaps == "split" or (keywords.gaps == "auto" and kind == "count")


@dataclass(frozen=True)
class Cadence:
    period: float = 1.0  # the commonest gap
    splits: bool = False

    @classmethod
    def of(
        cls, elapsed: Floats, counts: Floats, kind: str, keywords: Keywords, place: Place
    ) -> "Cadence":
        """From the rounded gaps that follow rows, which are NaN after an episode's last."""
        codes, gaps = pd.factorize(elapsed)
        order = np.argsort(gaps)
        gaps, seen = gaps[order], np.bincount(codes + 1, counts, len(gaps) + 1)[order + 1]
        if ties := seen[gaps == 0].sum():
            where = place(int((elapsed == 0).argmax()))
            if kind == "count" or (not keywords.names_episodes and 2 * ties >= seen.sum()):
                raise InputError(
                    f"A step is repeated in {where}. Remove one row, or name the column that "
                    "tells their episodes apart."
                )
            warn(
                f"{ties:,.0f} rows have the same time as the next, the first in {where}. They keep "
                "the table's order. If that is wrong, give step= a second column that orders them."
            )
        if not (gaps > 0).any():
            return cls()
        cadence = cls(float(gaps[np.argmax(seen * (gaps > 0))]), may_split(kind, keywords))
        if keywords.gaps == "auto" and len(gaps) > 1:
            cadence._warn(elapsed / cadence.period, counts, kind, place)
        return cadence

    def _warn(self, periods: Floats, counts: Floats, kind: str, place: Place) -> None:
        is_gap = periods > _LONGEST_STEP
        is_uneven = (
            (periods > 0) & ~is_gap & ((periods < _EVEN_STEPS[0]) | (periods > _EVEN_STEPS[1]))
        )
        usual, findings = f"{self.period:g}" + " days" * (kind == "date"), []
        if gaps := counts[is_gap].sum():
            treatment = (
                "The record was split at {}, and no transition is taken across one"
                if self.splits
                else "There {are} {}, and each counts as one step"
            ).format(
                f"{gaps:,.0f} gap{'s' * int(gaps > 1)} in the steps",
                are="are" if gaps > 1 else "is",
            )
            findings.append(f"{treatment}. The first follows {place(int(is_gap.argmax()))}.")
        if uneven := counts[is_uneven].sum():
            findings.append(
                f"The steps are uneven: {uneven:,.0f} are shorter or longer than usual, first "
                f"after {place(int(is_uneven.argmax()))}. So a horizon counts visits and not time."
            )
        if findings:
            warn(
                f'{" ".join(findings)} The usual step is {usual}. Say gaps="split" or '
                'gaps="join" (--gaps) to cut or to bridge those over half as long again.'
                + " If the steps are dates, give step_format=."
                * (kind != "date")
            )

    def advance(self, elapsed: Floats) -> Ints:
        """How many steps each gap stands for. Any but 1 splits the record."""
        advance = np.ones(len(elapsed), dtype=np.int64)
        if self.splits:
            is_gap = elapsed > _LONGEST_STEP * self.period
            advance[is_gap] = np.round(elapsed[is_gap] / self.period).clip(2, 2**40)
        return advance
