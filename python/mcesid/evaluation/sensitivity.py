"""How far a hidden cause of both the action and its result could move a difference."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mcesid.base.errors import InputError
from mcesid.base.progress import working
from mcesid.base.wording import number
from mcesid.evaluation.estimates import Interval
from mcesid.reports.charts import GREY, ORANGE, Chart, Curve, Mark, Plot, Ribbon, Scale
from mcesid.reports.sections import Presentable, Section, TableBlock

MOST_GAMMA = 1e6
_LAST_BREAK_EVEN = 100.0
_BISECTIONS = 10
_CHARTED_GAMMAS = 7
_SHOWN_COLUMNS = 8


class DifferenceBounds(NamedTuple):
    lower: float
    least: float  # before sampling error
    most: float
    upper: float


class Sensitivity(Presentable):
    """Bounds on a forecast's difference from its baseline, if the logs lack a cause of the action.

    The cause is drawn afresh at each step. It may do anything to the step's result, and may change
    the odds between any two actions by a factor of up to `gamma`. `Forecast.sensitivity` makes one.
    """

    def __init__(
        self,
        gamma: float,
        bounds_at: Callable[[float], DifferenceBounds],
        yardstick: "pd.Series[float]",
        warnings: list[str],
        progress: bool | None,
    ) -> None:
        self._gamma = gamma
        self._bounds_at: Callable[[float], DifferenceBounds] | None = bounds_at
        self._bounds = bounds_at(gamma)
        self._yardstick = yardstick
        self._warnings = warnings
        self._progress = progress

    def __repr__(self) -> str:
        return f"<Sensitivity at gamma {self.gamma:g}: {self.lower:.6g} to {self.upper:.6g}>"

    def __getstate__(self) -> dict[str, Any]:
        return {"break_even": self.break_even} | vars(self) | {"_bounds_at": None}

    def _at(self, gamma: float) -> DifferenceBounds:
        if self._bounds_at is None:
            raise InputError("Pickled bounds keep only their own gamma. Ask the forecast again.")
        return self._bounds_at(gamma)

    @property
    def gamma(self) -> float:
        """The greatest factor on the odds between two actions. 1 is no hidden cause."""
        return self._gamma

    @property
    def lower(self) -> float:
        """The least difference, with its sampling error."""
        return self._bounds.lower

    @property
    def upper(self) -> float:
        """The greatest difference, with its sampling error."""
        return self._bounds.upper

    @property
    def without_sampling_error(self) -> Interval:
        """The least and the greatest difference that endless logs like these would leave."""
        return self._bounds.least, self._bounds.most

    @cached_property
    def break_even(self) -> float:
        """The least gamma at which the bounds hold 0, or infinity if that is over 100."""

        def holds_zero(log_gamma: float) -> bool:
            bounds = self._at(math.exp(log_gamma))
            return bounds.lower <= 0 <= bounds.upper

        low, high = 0.0, math.log(_LAST_BREAK_EVEN)
        with working("break_even", self._progress):
            if holds_zero(low):
                return 1.0
            if not holds_zero(high):
                return math.inf
            for _ in range(_BISECTIONS):
                middle = (low + high) / 2
                low, high = (low, middle) if holds_zero(middle) else (middle, high)
        return math.exp((low + high) / 2)

    @property
    def yardstick(self) -> "pd.Series[float]":
        """The gamma of each known column: how far it moves the odds between the logged actions."""
        return self._yardstick.copy()

    @property
    def warnings(self) -> list[str]:
        """The reasons to doubt the bounds."""
        return list(self._warnings)

    def _break_even_text(self) -> str:
        if self.break_even == 1:
            return "1: the difference is not established even with no hidden cause"
        if math.isinf(self.break_even):
            return f"over {_LAST_BREAK_EVEN:g}"
        return f"{self.break_even:.3g}: a hidden cause this strong could explain the difference"

    def _fields(self) -> dict[str, Any]:
        names = "gamma", "lower", "upper", "without_sampling_error", "break_even"
        fields = {name: getattr(self, name) for name in names}
        return {"sensitivity": fields | {"yardstick": self._yardstick.to_dict()}}

    def _sections(self) -> list[Section]:
        facts = [
            ("Gamma", f"{self.gamma:g}, the most that it multiplies the odds between two actions"),
            ("Difference", f"{number(self.lower)} to {number(self.upper)}, with sampling error"),
            ("Break-even", self._break_even_text()),
        ]
        table = self._yardstick.head(_SHOWN_COLUMNS).reset_index()
        blocks = [TableBlock("The same measure for what the logs do show", table, "{:.3g}".format)]
        return [Section("What if a cause is hidden?", facts, self.warnings, blocks, self._fields)]

    def _chart(self) -> Chart:
        last = max(self.gamma, 2.0, 1.25 * self.break_even if self.break_even < math.inf else 0)
        gammas = np.geomspace(1, last, _CHARTED_GAMMAS)
        lower, least, most, upper = np.transpose([self._at(gamma) for gamma in gammas.tolist()])
        span = np.array([min(lower[-1], 0), max(upper[-1], 0)])
        marks: list[Mark] = [
            Ribbon(gammas, least, most, "the bounds", opacity=0.35),
            Ribbon(gammas, lower, upper, "with sampling error", opacity=0.15),
            Curve(gammas, 0 * gammas, colour=GREY, style="thin"),
        ]
        if 1 < self.break_even < math.inf:
            marks.append(Curve(np.full(2, self.break_even), span, "break-even", ORANGE))
        for name, gamma in self._yardstick[self._yardstick <= last].head(1).items():
            marks.append(Curve(np.full(2, gamma), span, f"as strong as {name}", GREY, "dashed"))
        plot = Plot(marks, Scale("gamma"), Scale("difference from the baseline"))
        return Chart([plot], "The difference, as the hidden cause grows stronger.", height=3.4)

    def _page_sections(self) -> list[Section]:
        (section,) = self._sections()
        return [replace(section, blocks=[self._chart(), *section.blocks])]
