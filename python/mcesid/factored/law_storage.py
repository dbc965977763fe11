"""A real-valued column's law of readings, in a file."""

import numpy as np

from mcesid.base.checks import whole_number
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.reading_law import ReadingLaw, Slices
from mcesid.factored.regression import Regression, Spline
from mcesid.factored.schema import Schema
from mcesid.formats.common import Document, array_in, optional


def write_input(input_: Input) -> Document:
    return {"variable": input_.variable, "lag": input_.lag, "change": input_.is_change}


def read_input(document: Document) -> Input:
    lag = whole_number(document["lag"], "lag", NEXT)
    variable = whole_number(document["variable"], "variable", 0)
    return Input(variable, lag, bool(document["change"]))


def write_law(law: ReadingLaw) -> Document:
    mean, slices = law.mean, law.slices
    return {
        "terms": [
            [write_input(spline.input) | {"knots": spline.knots} for spline in term]
            for term in mean.terms
        ],
        "theta": mean.theta,
        "of_change": mean.origin is not None,
        "adjusting": mean.adjusting,
        "level_edges": law.level_edges,
        "first_slices": slices.firsts,
        "shares": slices.shares,
        "centres": slices.centres,
        "half_widths": slices.half_widths,
        "atoms": law.atoms.tolist(),
        "bounds": law.bounds,
        "decimals": law.decimals,
        "surprise": law.surprise,
    }


def read_law(document: Document, schema: Schema, variable: int) -> ReadingLaw:
    terms = tuple(
        tuple(Spline(read_input(spline), tuple(map(float, spline["knots"]))) for spline in term)
        for term in document["terms"]
    )
    mean = Regression(
        terms=terms,
        theta=array_in(document, "theta", (None,)),
        origin=Input(variable) if document["of_change"] else None,
        adjusting=whole_number(document["adjusting"], "adjusting", 0, len(terms)),
    )
    level_edges = array_in(document, "level_edges", (None,))
    shares = array_in(document, "shares", (None,))
    slices = Slices(
        firsts=array_in(document, "first_slices", (len(level_edges) + 2,), np.int64),
        shares=shares,
        centres=array_in(document, "centres", shares.shape),
        half_widths=array_in(document, "half_widths", shares.shape),
    )
    least, most = map(float, document["bounds"])
    return ReadingLaw(
        column=schema.variables[variable],
        target=schema.target(variable),
        mean=mean,
        level_edges=level_edges,
        slices=slices,
        atoms=np.array(document["atoms"], dtype=np.float64),
        bounds=(least, most),
        decimals=optional(int, document["decimals"]),
        surprise=float(document["surprise"]),
    )
