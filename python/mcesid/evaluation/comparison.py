"""Several policies beside one baseline, as a table."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import starmap
from typing import Any, Self

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.checks import whole_number
from mcesid.base.errors import InputError
from mcesid.base.wording import number
from mcesid.evaluation.estimates import Estimates, Interval
from mcesid.reports.sections import Section, TableBlock

_MOST_POLICIES = 1000  # the contrasts grow as their square
_UNKNOWN = math.nan, math.nan
_COLUMNS = [
    *("value", "lower", "upper"),
    *("difference", "difference_lower", "difference_upper"),
    *("ratio", "ratio_lower", "ratio_upper"),
]


def ratio_interval(values: Floats, intervals: Floats) -> Interval:
    """Fieller's, from a value, the baseline's and their difference. NaN if it is unbounded.

    The widths of the three intervals give the two variances and the covariance.
    """
    value, baseline, _ = values
    of_value, of_baseline, of_difference = (np.diff(intervals).ravel() / 2) ** 2
    most_covariance = math.sqrt(of_value * of_baseline)
    covariance = np.clip(
        (of_value + of_baseline - of_difference) / 2, -most_covariance, most_covariance
    )
    leading = baseline**2 - of_baseline
    if not leading > 0:
        return _UNKNOWN
    centre = (value * baseline - covariance) / leading
    reach = math.sqrt(max(centre**2 - (value**2 - of_value) / leading, 0.0))
    lower = min(centre - reach, value / baseline)
    is_positive = intervals[0].min() * baseline >= 0 and intervals[0].max() * baseline >= 0
    return max(lower, 0.0) if is_positive else lower, max(centre + reach, value / baseline)


@dataclass(frozen=True)
class Comparison:
    names: list[Hashable]
    policies: dict[str, Any]  # by what messages call them, with any further baseline last
    baseline: int  # its place among those

    @classmethod
    def of(cls, policies: object, baseline: object) -> Self:
        if not isinstance(policies, Mapping) or not policies:
            raise InputError(
                'compare takes a mapping from names to policies, as in {"never": 0, "always": 1}.'
            )
        whole_number(len(policies), "The number of policies", 1, _MOST_POLICIES)
        names = list(policies)
        stated = {f"policy {name!r}": policy for name, policy in policies.items()}
        if baseline is None:
            return cls(names, stated, 0)
        if isinstance(baseline, str) and baseline in policies:
            return cls(names, stated, names.index(baseline))
        for place, policy in enumerate(policies.values()):
            if policy is baseline or (isinstance(policy, str) and policy == str(baseline)):
                return cls(names, stated, place)
        return cls(names, stated | {"baseline": baseline}, len(names))

    @property
    def contrasts(self) -> Floats:
        """Each value, and then each of the others' differences from the baseline."""
        values = np.eye(len(self.policies))
        return np.vstack([values, np.delete(values - values[self.baseline], self.baseline, axis=0)])

    def table(self, estimates: Estimates[Any]) -> pd.DataFrame:
        values, count = estimates.required_values, len(self.policies)
        intervals = np.array(estimates.intervals or [_UNKNOWN] * len(self.contrasts))
        no_difference = np.zeros(2) if estimates.intervals else _UNKNOWN
        of_differences = np.insert(intervals[count:], self.baseline, no_difference, axis=0)
        usual, rows = values[self.baseline], []
        for place in range(len(self.names)):
            value = values[place]
            difference = value - usual
            ends = np.array([intervals[place], intervals[self.baseline], of_differences[place]])
            ratio = value / usual if usual else math.nan
            ratio_ends = ratio_interval(np.array([value, usual, difference]), ends)
            rows.append([value, *ends[0], difference, *ends[2], ratio, *ratio_ends])
        index = pd.Index(self.names, name="policy", tupleize_cols=False)
        return pd.DataFrame(rows, index, _COLUMNS)


def comparison_section(table: pd.DataFrame, baseline: str) -> Section:
    """With each interval beside its figure."""

    def cell(figure: float, lower: float, upper: float) -> str:
        if math.isnan(figure):
            return "-"
        return number(figure) + (
            "" if math.isnan(lower) else f" ({number(lower)} to {number(upper)})"
        )

    shown = pd.DataFrame({"policy": list(map(str, table.index))})
    for first in range(0, len(_COLUMNS), 3):
        shown[_COLUMNS[first]] = list(starmap(cell, table.iloc[:, first : first + 3].to_numpy()))
    block = TableBlock(f"Expected totals beside {baseline}, with 95% intervals", shown)
    return Section(blocks=[block], fields=lambda: {"policies": table.reset_index()})
