"""A result as sections, which are rendered as text, HTML or JSON."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.wording import number
from mcesid.reports.charts import Chart

Fact = tuple[str, str]  # a heading, and its text

_LEAST_HEADING_WIDTH = 14


@dataclass(frozen=True)
class TableBlock:
    caption: str
    frame: pd.DataFrame
    float_format: Callable[[float], str] = number

    def _cell_text(self, value: Any) -> str:
        if pd.isna(value) is True:
            return "-"
        return self.float_format(value) if isinstance(value, float) else str(value)

    def as_text(self) -> str:
        """A first column of text names the rows, and is aligned on the left."""
        columns = []
        for position, (title, values) in enumerate(self.frame.items()):
            cells = [str(title), *map(self._cell_text, values.tolist())]
            names_rows = position == 0 and pd.api.types.is_string_dtype(values)
            align = str.ljust if names_rows else str.rjust
            width = max(map(len, cells))
            columns.append([align(cell, width) for cell in cells])
        return "\n".join(map("  ".join, zip(*columns, strict=True)))

    def as_html(self) -> str:
        """pandas escapes the cells and the titles."""
        titled = self.frame.rename(columns=lambda title: str(title).replace("_", " "))
        return titled.to_html(index=False, border=0, float_format=self.float_format, na_rep="")


@dataclass(frozen=True)
class Listing:
    """Text whose lines and indents matter."""

    caption: str
    text: str

    def as_text(self) -> str:
        return self.text


@dataclass(frozen=True)
class Section:
    title: str = ""
    facts: Sequence[Fact] = ()
    warnings: Sequence[str] = ()
    blocks: Sequence[str | TableBlock | Listing | Chart] = ()
    # The same for a program. It is a function, since only JSON needs the work done.
    fields: Callable[[], Mapping[str, Any]] = dict


def as_text(sections: Sequence[Section]) -> str:
    """Without the charts."""
    paragraphs = []
    for section in sections:
        facts = [*section.facts, *(("Warning", message) for message in section.warnings)]
        width = max([_LEAST_HEADING_WIDTH, *(len(heading) for heading, _ in facts)])
        lines = [f"  {heading:<{width}} {text}" for heading, text in facts]
        paragraphs.append("\n".join(filter(None, [section.title, *lines])))
        for block in section.blocks:
            if isinstance(block, TableBlock | Listing):
                rows = (f"  {line}" for line in block.as_text().splitlines())
                paragraphs.append("\n".join(filter(None, [block.caption, *rows])))
            elif isinstance(block, str):
                paragraphs.append(block)
    return "\n\n".join(filter(None, paragraphs))


def as_html(sections: Sequence[Section], **page: Any) -> str:
    """For a notebook; or, given the template's `title`, `answer` and `image_of`, a whole page."""
    return _template().render(sections=sections, **page)


@functools.cache
def _template() -> Any:
    import jinja2  # only pages and notebooks pay for it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mcesid.reports", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["table"] = lambda block: isinstance(block, TableBlock)
    environment.tests["listing"] = lambda block: isinstance(block, Listing)
    return environment.get_template("page.html.jinja")


def as_json(sections: Sequence[Section]) -> dict[str, Any]:
    """In the types that JSON has."""
    return {name: _plain(value) for section in sections for name, value in section.fields().items()}


def _plain(value: Any) -> Any:
    """A table becomes records, and an empty cell or a number that is not finite becomes null."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_null = value is pd.NA or (isinstance(value, float) and not math.isfinite(value))
    return None if is_null else value


class Presentable(ABC):
    """What has sections has a summary, and shows as a table in a notebook."""

    @abstractmethod
    def _sections(self) -> list[Section]: ...

    def summary(self) -> str:
        """The main facts, as a few lines of text."""
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())
