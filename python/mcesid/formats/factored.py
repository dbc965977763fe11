"""The schema of a factored model."""

import numpy as np

from mcesid.base.checks import one_of, whole_number
from mcesid.factored.bases import BasisExpansion, Outcome
from mcesid.factored.factor import Design, Factor, Term
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.model_data import FactoredData, Starts
from mcesid.factored.schema import Schema
from mcesid.factored.variables import Variable
from mcesid.formats.common import (
    Document,
    array_if_in,
    array_in,
    optional,
    read_axis,
    read_label_list,
    read_reading,
    read_report,
    write_axis,
    write_reading,
    write_report,
)

_ROLES = "observation", "action", "covariate", "ending", "reward"


def _write_variable(variable: Variable) -> Document:
    return {
        "name": variable.name,
        "role": variable.role,
        "axis": write_axis(variable.axis),
        "counts": variable.counts,
        "listed": variable.listed.astype(np.int64),
        "drift": variable.drift,
        "binned_by_user": variable.is_binned_by_user,
        "final": variable.final,
    }


def _read_variable(document: Document) -> Variable:
    axis = read_axis(document["axis"])
    listed = array_in(document, "listed", (len(axis),), np.int64)
    if not np.array_equal(np.sort(listed), range(len(axis))):
        raise ValueError("a column's levels are not each listed once")
    return Variable(
        str(document["name"]),
        one_of(document["role"], "role", _ROLES),
        axis,
        array_in(document, "counts", (len(axis),)),
        listed,
        optional(float, document["drift"]),
        document["binned_by_user"],
        tuple(document["final"]),
    )


def _write_view(view: BasisExpansion) -> Document:
    """As plain lists, since a model has thousands of these small arrays."""
    return {
        "variable": view.input.variable,
        "lag": view.input.lag,
        "change": view.input.is_change,
        "cells": view.cell_of_code.tolist(),
        "bases": [(size, lower.tolist(), share.tolist()) for size, lower, share in view.bases],
    }


def _read_view(document: Document) -> BasisExpansion:
    lag = whole_number(document["lag"], "lag", NEXT)
    return BasisExpansion(
        Input(whole_number(document["variable"], "variable", 0), lag, bool(document["change"])),
        np.array(document["cells"], dtype=np.int64),
        tuple((size, np.array(lower), np.array(share)) for size, lower, share in document["bases"]),
    )


def _write_factor(data: FactoredData, variable: int, places: dict[BasisExpansion, int]) -> Document:
    factor = data.factors[variable]
    outcome, is_free = factor.design.outcome, factor.penalties < np.inf
    return {
        "variable": variable,
        "of_level": outcome.of_level,
        "of_move": outcome.of_move,
        "blocks": outcome.block_of.tolist(),
        "terms": [
            ([places[own] for own in term.views], term.depth) for term in factor.design.terms
        ],
        "theta": factor.theta,
        "penalties": np.where(is_free, factor.penalties, 0.0),
        "examples": data.examples[variable],
        "parents": optional(sorted, data.parents.get(variable)),
    }


def _read_factor(document: Document, schema: Schema, views: list[BasisExpansion]) -> Factor:
    levels, blocks = schema.variables[document["variable"]].levels, np.array(document["blocks"])
    outcome = Outcome(
        array_in(document, "of_level", (len(blocks) - levels, levels)),
        array_in(document, "of_move", (len(blocks) - levels, 2 * levels - 1)),
        blocks,
    )
    terms = (Term(tuple(views[own] for own in used), depth) for used, depth in document["terms"])
    design = Design(schema.target(document["variable"]), outcome, tuple(terms))
    shape = (design.shape[0] * design.shape[1],)
    penalties = array_in(document, "penalties", shape)
    design.require_room(0)
    return Factor(
        design, array_in(document, "theta", shape), np.where(penalties > 0, penalties, np.inf)
    )


def _write_starts(starts: Starts) -> Document:
    return {
        "codes": list(starts.codes.items()),
        "readings": list(starts.readings.items()),
        "outcomes": starts.outcomes,
        "weights": starts.weights,
        "known": starts.are_known,
    }


def _read_starts(document: Document, schema: Schema) -> Starts:
    weights, codes = array_in(document, "weights", (None,)), dict(document["codes"])
    readings = dict(document["readings"])
    for variable in schema.with_role("observation", "covariate"):
        own = schema.variables[variable]
        # Only a covariate may be empty, which is coded as one past its levels.
        limit = own.levels + (own.role == "covariate")
        if array_in(codes, variable, weights.shape, np.uint16).max() >= limit:
            raise ValueError("a start has an unknown level")
    if any(own.shape != weights.shape for own in readings.values()):
        raise ValueError("the starts' readings have the wrong shape")
    outcomes = array_in(document, "outcomes", weights.shape, np.uint16)
    if outcomes.max() > len(schema.outcomes or [None]):
        raise ValueError("a start has an unknown outcome")
    return Starts(codes, readings, outcomes, weights, bool(document["known"]))


def write_factored(data: FactoredData) -> Document:
    schema = data.schema
    views = dict.fromkeys(view for own in data.factors.values() for view in own.design.views)
    places = {view: place for place, view in enumerate(views)}
    return {
        "variables": list(map(_write_variable, schema.variables)),
        "outcomes": schema.outcomes,
        "ending": schema.ending,
        "arrival": schema.arrival,
        "reward": schema.reward,
        "views": list(map(_write_view, views)),
        "factors": [_write_factor(data, variable, places) for variable in data.factors],
        "starts": _write_starts(data.starts),
        "transitions": data.transitions,
        "visits": data.visits,
        "report": write_report(data.report),
        "reading": optional(write_reading, data.reading),
    }


def read_factored(document: Document) -> FactoredData:
    schema = Schema(
        tuple(map(_read_variable, document["variables"])),
        optional(list, optional(read_label_list, document["outcomes"])),
        *(document[name] for name in ("ending", "arrival", "reward")),
    )
    views = list(map(_read_view, document["views"]))
    listed = {own["variable"]: own for own in document["factors"]}
    if list(listed) != schema.order:
        raise ValueError("the factors do not match the variables")
    factors = {variable: _read_factor(own, schema, views) for variable, own in listed.items()}
    shape = tuple(schema.count(schema.with_role(role)) for role in ("observation", "action"))
    return FactoredData(
        schema,
        factors,
        {
            variable: array_in(
                own, "examples", (len(factors[variable].design.held), None), np.uint16
            )
            for variable, own in listed.items()
        },
        _read_starts(document["starts"], schema),
        float(document["transitions"]),
        read_report(document["report"]),
        optional(read_reading, document.get("reading")),
        {i: frozenset(own["parents"]) for i, own in listed.items() if own["parents"] is not None},
        array_if_in(document, "visits", shape),
    )
