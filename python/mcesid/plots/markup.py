"""Pieces of the report page."""

import base64
import io
import warnings
from collections.abc import Iterable
from html import escape
from typing import Any

import pandas as pd

from mcesid.base.wording import number


def figure_html(figure: Any, caption: str) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings():
        # A label in a script that the font lacks is still spelt out in the page's text.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(image, format="png", dpi=140)
    source = base64.b64encode(image.getvalue()).decode()
    return (
        f'<figure><img alt="{escape(caption)}" src="data:image/png;base64,{source}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )


def facts_html(lines: Iterable[tuple[str, str]]) -> str:
    rows = (f"<tr><th>{escape(name)}</th><td>{escape(value)}</td></tr>" for name, value in lines)
    return f'<table class="facts">{"".join(rows)}</table>'


def table_html(table: pd.DataFrame) -> str:
    titled = table.rename(columns=lambda title: str(title).replace("_", " "))
    return titled.to_html(index=False, border=0, float_format=number, na_rep="")


def warnings_html(messages: Iterable[str]) -> str:
    return "".join(f'<p class="warning">{escape(message)}</p>' for message in messages)
