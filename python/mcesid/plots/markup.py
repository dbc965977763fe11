"""Pieces of the report page."""

import base64
import io
import warnings
from html import escape
from typing import Any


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
