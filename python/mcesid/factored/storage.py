"""A factored model in a file.

The file lists each basis expansion once, under "views", and terms refer to them by index.
"""

import math

import numpy as np

from mcesid.base.checks import one_of, whole_number
from mcesid.base.kernels import make_team
from mcesid.factored.bases import BasisExpansion, InputBasis, OutcomeBasis
from mcesid.factored.batch import CodedBatch
from mcesid.factored.effects import summary_of
from mcesid.factored.factor import Design, Factor, FactorTerm
from mcesid.factored.inputs import RESIDUAL, Input
from mcesid.factored.law_storage import read_input, read_law, write_input, write_law
from mcesid.factored.model_data import FactoredData, FactorSummary, InputResponse, Starts
from mcesid.factored.schema import Schema
from mcesid.factored.start_law import ChainSchema, StartColumn, StartLaw, link_variable
from mcesid.factored.variables import KINDS, ROLES, Derivation, Variable
from mcesid.formats.common import (
    Document,
    array_if_in,
    array_in,
    optional,
    read_axis,
    read_clock,
    read_label_list,
    read_reading,
    read_report,
    read_steps,
    write_axis,
    write_clock,
    write_reading,
    write_report,
)
from mcesid.optimise.quadratic_model import finite_part


def _write_variable(variable: Variable) -> Document:
    return {
        "name": variable.name,
        "role": variable.role,
        "axis": write_axis(variable.axis),
        "counts": variable.counts,
        "listed": variable.display_order.astype(np.int64),
        "drift": variable.drift,
        "binned_by_user": variable.is_binned_by_user,
        "final": variable.final,
        "real": variable.is_real,
        "forecast": variable.is_forecast,
        "direction": variable.direction,
        "open_ended": variable.is_open_ended,
        "derivation": optional(Derivation._asdict, variable.derivation),
    }


def _read_derivation(document: Document) -> Derivation:
    sources = tuple(whole_number(source, "source", 0) for source in document["sources"])
    kind = one_of(document["kind"], "kind", KINDS)
    return Derivation(kind, sources, optional(int, document["level"]))


def _read_variable(document: Document) -> Variable:
    axis = read_axis(document["axis"])
    display_order = array_in(document, "listed", (len(axis),), np.int64)
    if not np.array_equal(np.sort(display_order), range(len(axis))):
        raise ValueError("a column's levels are not each listed once")
    return Variable(
        name=str(document["name"]),
        role=one_of(document["role"], "role", ROLES),
        axis=axis,
        counts=array_in(document, "counts", (len(axis),)),
        display_order=display_order,
        drift=optional(float, document["drift"]),
        is_binned_by_user=document["binned_by_user"],
        final=tuple(document["final"]),
        is_real=bool(document.get("real")),
        is_forecast=bool(document.get("forecast")),
        direction=whole_number(document.get("direction", 0), "direction", -1, 1),
        is_open_ended=bool(document.get("open_ended")),
        derivation=optional(_read_derivation, document.get("derivation")),
    )


def _write_expansion(expansion: BasisExpansion) -> Document:
    """As plain lists, since a model has thousands of these small arrays."""
    return {
        **write_input(expansion.input),
        "cells": expansion.cell_of_code.tolist(),
        "bases": [
            (basis.size, basis.lower.tolist(), basis.upper_share.tolist())
            for basis in expansion.bases
        ],
    }


def _read_expansion(document: Document) -> BasisExpansion:
    cell_of_code = np.array(document["cells"], dtype=np.int64)
    bases = tuple(
        InputBasis(size, np.array(lower), np.array(upper_share))
        for size, lower, upper_share in document["bases"]
    )
    return BasisExpansion(read_input(document), cell_of_code, bases)


def _write_factor(variable: int, factor: Factor, index_of: dict[BasisExpansion, int]) -> Document:
    outcome = factor.design.outcome
    terms = []
    for term in factor.design.terms:
        indices = [index_of[expansion] for expansion in term.expansions]
        terms.append((indices, term.depth))
    return {
        "variable": variable,
        "of_level": outcome.of_level,
        "of_move": outcome.of_move,
        "blocks": outcome.block_of.tolist(),
        "terms": terms,
        "adjusting": factor.design.adjusting,
        "law": optional(write_law, factor.law),
        "theta": factor.theta,
        "penalties": finite_part(factor.penalties),  # 0 stands for infinity
    }


def write_factors(factors: dict[int, Factor]) -> Document:
    index_of: dict[BasisExpansion, int] = {}
    for factor in factors.values():
        for expansion in factor.design.expansions:
            index_of.setdefault(expansion, len(index_of))
    return {
        "views": list(map(_write_expansion, index_of)),
        "factors": [_write_factor(*entry, index_of) for entry in factors.items()],
    }


def _read_outcome_basis(document: Document, levels: int) -> OutcomeBasis:
    block_of = np.array(document["blocks"])
    functions = len(block_of) - levels
    return OutcomeBasis(
        of_level=array_in(document, "of_level", (functions, levels)),
        of_move=array_in(document, "of_move", (functions, 2 * levels - 1)),
        block_of=block_of,
    )


def _read_factor(document: Document, schema: Schema, expansions: list[BasisExpansion]) -> Factor:
    variable = document["variable"]
    law = None
    target = schema.target(variable)
    levels = schema.variables[variable].levels
    if schema.variables[variable].is_real:
        law = read_law(document["law"], schema, variable)
        target = Input(variable, RESIDUAL)
        levels = law.levels
    terms = []
    for indices, depth in document["terms"]:
        terms.append(FactorTerm(tuple(expansions[index] for index in indices), depth))
    adjusting = whole_number(document.get("adjusting", 0), "adjusting", 0, len(terms))
    design = Design(target, _read_outcome_basis(document, levels), tuple(terms), adjusting)
    flat_shape = (math.prod(design.shape),)
    penalties = array_in(document, "penalties", flat_shape)
    design.require_room(rows=0)
    theta = array_in(document, "theta", flat_shape)
    return Factor(design, theta, np.where(penalties > 0, penalties, np.inf), law)


def read_factors(document: Document, schema: Schema, variables: list[int]) -> dict[int, Factor]:
    expansions = list(map(_read_expansion, document["views"]))
    entries = document["factors"]
    if [entry["variable"] for entry in entries] != variables:
        raise ValueError("the factors do not match the variables")
    return {entry["variable"]: _read_factor(entry, schema, expansions) for entry in entries}


def _write_summary(summary: FactorSummary) -> Document:
    responses = summary.responses.values()
    return {
        "bits": [response.bits for response in responses],
        "codes": [response.codes.tolist() for response in responses],
        "probabilities": [response.probabilities for response in responses],
        "transitions": summary.transitions,
    }


def _read_summary(document: Document, factor: Factor, levels: int) -> FactorSummary:
    responses = {}
    for index, bits in enumerate(document["bits"]):
        codes = np.array(document["codes"][index], dtype=np.int64)
        probabilities = array_in(document["probabilities"], index, (len(codes), levels))
        responses[factor.found_inputs[index]] = InputResponse(float(bits), codes, probabilities)
    return FactorSummary(responses, array_if_in(document, "transitions", (levels, levels)))


def _write_start_law(law: StartLaw) -> Document:
    columns = [
        {
            "variable": column.variable,
            "centres": column.centres.tolist(),
            "half_widths": column.half_widths,
            "decimals": column.decimals,
            "counts": link.counts,
            "ordered": link.axis.is_ordered,
        }
        for column, link in zip(law.columns, law.chain.variables, strict=True)
    ]
    facts = {"columns": columns, "episodes": law.episodes, "known": law.are_known}
    return facts | write_factors(law.factors)


def _read_start_law(document: Document) -> StartLaw:
    columns = []
    links: list[Variable] = []
    for entry in document["columns"]:
        centres = np.array(entry["centres"], dtype=np.float64)
        half_widths = array_if_in(entry, "half_widths", centres.shape)
        columns.append(StartColumn(entry["variable"], centres, half_widths, entry["decimals"]))
        counts = array_in(entry, "counts", centres.shape)
        links.append(link_variable(len(links), counts, bool(entry["ordered"])))
    chain = ChainSchema.of(links)
    factors = read_factors(document, chain, chain.order)
    return StartLaw(columns, chain, factors, float(document["episodes"]), bool(document["known"]))


def _read_logged_starts(document: Document) -> Starts:
    """Version 2 held every episode's first row."""
    weights = array_in(document, "weights", (None,))
    codes, readings = dict(document["codes"]), dict(document["readings"])
    outcomes = array_in(document, "outcomes", weights.shape, np.uint16)
    return Starts(codes, readings, outcomes, weights, bool(document["known"]))


def _require_valid(starts: Starts, schema: Schema) -> None:
    shape = starts.weights.shape
    for index in schema.with_role("observation", "covariate"):
        variable = schema.variables[index]
        # Only a covariate may be empty, which is coded as one past its levels.
        max_code = variable.levels if variable.role == "covariate" else variable.levels - 1
        if array_in(starts.codes, index, shape, np.uint16).max() > max_code:
            raise ValueError("a start has an unknown level")
    if any(numbers.shape != shape for numbers in starts.readings.values()):
        raise ValueError("the starts' readings have the wrong shape")
    if starts.outcomes.max() > len(schema.outcomes or [None]):
        raise ValueError("a start has an unknown outcome")


def write_factored(data: FactoredData, start_law: StartLaw) -> Document:
    schema = data.schema
    team = make_team()
    factors = write_factors(data.factors)
    for variable, entry in zip(data.factors, factors["factors"], strict=True):
        entry["summary"] = _write_summary(summary_of(data, variable, team))
        entry["parents"] = optional(sorted, data.parents.get(variable))
    return {
        **write_schema(schema),
        **factors,
        "start_law": _write_start_law(start_law),
        "transitions": data.transitions,
        "longest_episode": data.longest_episode,
        "visits": data.visits,
        "report": write_report(data.report),
        "reading": optional(write_reading, data.reading),
    }


def write_schema(schema: Schema) -> Document:
    return {
        "variables": list(map(_write_variable, schema.variables)),
        "outcomes": schema.outcomes,
        "ending": schema.action_ending,
        "arrival": schema.arrival_ending,
        "reward": schema.reward,
        "final_step": schema.final_step,
        "reward_reads_next": schema.reward_reads_next,
        "clock": optional(write_clock, schema.clock),
    }


def read_schema(document: Document) -> Schema:
    variables = tuple(map(_read_variable, document["variables"]))
    outcomes = optional(read_label_list, document["outcomes"])
    return Schema(
        variables=variables,
        clock=optional(read_clock, document.get("clock")),
        outcomes=optional(list, outcomes),
        action_ending=document["ending"],
        arrival_ending=document["arrival"],
        reward=document["reward"],
        final_step=read_steps(document, "final_step"),
        reward_reads_next=bool(document.get("reward_reads_next", True)),
    )


def read_factored(document: Document) -> tuple[FactoredData, StartLaw | None]:
    schema = read_schema(document)
    factors = read_factors(document, schema, schema.order)
    examples, summaries, parents = {}, {}, {}
    for (variable, factor), entry in zip(factors.items(), document["factors"], strict=True):
        if "summary" in entry:
            summaries[variable] = _read_summary(
                entry["summary"], factor, schema.variables[variable].levels
            )
        else:  # version 2
            codes = array_in(entry, "examples", (len(factor.found_inputs), None), np.uint16)
            by_input = dict(zip(factor.found_inputs, codes, strict=True))
            examples[variable] = CodedBatch(schema, np.arange(codes.shape[1]), by_input)
        if entry["parents"] is not None:
            parents[variable] = frozenset(entry["parents"])
    start_law = optional(_read_start_law, document.get("start_law"))
    if start_law is None:
        starts = _read_logged_starts(document["starts"])
    else:
        starts = start_law.starts(schema, make_team(1))
    _require_valid(starts, schema)
    data = FactoredData(
        schema=schema,
        factors=factors,
        examples=examples,
        summaries=summaries,
        starts=starts,
        transitions=float(document["transitions"]),
        longest_episode=read_steps(document, "longest_episode"),
        report=read_report(document["report"]),
        reading=optional(read_reading, document.get("reading")),
        parents=parents,
        visits=array_if_in(document, "visits", (schema.state_count, schema.action_count)),
    )
    return data, start_law
