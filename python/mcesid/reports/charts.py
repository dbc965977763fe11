"""Charts as plain data. Each family says what to show, and `mcesid.plots` draws it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from mcesid.base.arrays import AnyArray

BLUE = "#1f6fb2"
ORANGE = "#d9730d"
GREY = "#6b6b6b"
MOST_PLOTS = 6  # in one chart, or lines in one plot


@dataclass(frozen=True)
class Curve:
    x: AnyArray
    y: AnyArray
    label: str = ""
    colour: str | int = BLUE  # a number takes that colour of the palette
    style: Literal["line", "thin", "dashed", "steps", "marked", "points", "crosses"] = "line"
    errors: AnyArray | None = None  # the half-height of a bar at each point


@dataclass(frozen=True)
class Ribbon:
    x: AnyArray
    lower: AnyArray
    upper: AnyArray
    label: str = ""
    colour: str | int = BLUE
    opacity: float = 0.2
    step: Literal["mid", "post"] | None = None


@dataclass(frozen=True)
class Bars:
    x: AnyArray
    heights: AnyArray
    label: str = ""
    colour: str = BLUE


@dataclass(frozen=True)
class Heatmap:
    """`values` is [y, x], and is stretched over the sizes of the plot's scales. NaN is blank."""

    values: AnyArray
    label: str
    limits: tuple[float, float]
    is_log: bool = True
    palette: str = "Blues"
    blank: str = "white"


@dataclass(frozen=True)
class Regions:
    """A map of categories, stretched as a heatmap is. `values` index `names`, and -1 is blank."""

    values: AnyArray
    names: Sequence[str]


@dataclass(frozen=True)
class Scale:
    """With `name_of`, its positions are the whole numbers below `size`, and have those names."""

    label: str = ""
    name_of: Callable[[int], object] | None = None
    size: int = 0
    is_log: bool = False
    limits: tuple[float | None, float | None] = None, None


Mark = Curve | Ribbon | Bars | Heatmap | Regions


@dataclass(frozen=True)
class Plot:
    marks: Sequence[Mark]
    x: Scale
    y: Scale
    title: str = ""
    is_square: bool = False


@dataclass(frozen=True)
class Chart:
    """Plots in rows of `columns`, each row `height` inches high."""

    plots: Sequence[Plot]
    caption: str
    columns: int = 1
    height: float = 3.0
