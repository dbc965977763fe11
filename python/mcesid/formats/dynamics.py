"""The schema of a discrete model's support and dynamics."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcesid.base.arrays import Bools, Floats
from mcesid.base.checks import require_memory, whole_number
from mcesid.base.kernels import core
from mcesid.formats.common import Document, array_if_in, array_in, optional, read_horizon
from mcesid.spaces.support import Lattice, Support, as_support
from mcesid.tabular.dynamics.histories import count_edges
from mcesid.tabular.dynamics.markov import MarkovDynamics, RatioPotentials
from mcesid.tabular.dynamics.protocol import Dynamics
from mcesid.tabular.dynamics.ray_grid import RayGrid, RaySchedule, count_rays
from mcesid.tabular.dynamics.rays import RayDynamics
from mcesid.tabular.dynamics.tree import TreeDynamics
from mcesid.tabular.features.affinity import BYTES_A_PAIR, Affinity
from mcesid.tabular.features.layouts import EntryLayout, Layout, StructuredLayout

# The groups of a structured layout's potentials, in its order.
_GROUPS = "by_next_state", "by_offset", "by_row", "by_link", "by_transition"


def write_support(support: Support) -> Document:
    if support.lattice is not None:
        return {
            "kind": "lattice",
            "grid": support.lattice.shape,
            "offsets": support.lattice.offsets,
        }
    if support.pattern is not None:
        return {
            "kind": "listed",
            "row_starts": support.pattern[0],
            "next_states": support.pattern[1],
        }
    return {"kind": "full"}


def read_support(document: Document, states: int, actions: int) -> Support:
    match document["kind"]:
        case "lattice":
            return as_support(Lattice(document["grid"], document["offsets"]), states, actions)
        case "listed":
            starts = array_in(document, "row_starts", (states * actions + 1,), np.int64)
            next_states = array_in(document, "next_states", (starts[-1],), np.int32)
            return Support(states, actions, pattern=(starts, next_states))
        case "full":
            return Support(states, actions)
    raise ValueError("unknown kind of support")


def _write_affinity(affinity: Affinity) -> Document:
    return {"left": affinity.left, "right": affinity.right, "stay": affinity.stay}


def _read_affinity(document: Document, states: int) -> Affinity:
    left = array_in(document, "left", (states, None))
    require_memory(BYTES_A_PAIR * states**2, "Its table of similar states", "")
    return Affinity(left, array_in(document, "right", left.shape), float(document["stay"]))


def _write_potentials(layout: Layout, potentials: Floats | RatioPotentials) -> Document:
    if isinstance(potentials, RatioPotentials):
        return {
            "kind": "ratios",
            "layers": potentials.layers,
            "ratios": potentials.ratios,
            "base": potentials.base,
        }
    if isinstance(layout, EntryLayout):
        return {"kind": "entries", "values": potentials}
    groups = (term.design.ravel() for term in layout.as_terms(potentials, ""))
    return dict(zip(_GROUPS, groups, strict=True)) | {
        "kind": "sums",
        "grid": layout.shape,
        "offsets": layout.offsets,
        "links": layout.links,
        "transitions": layout.listed,
        "affinity": optional(_write_affinity, layout.affinity),
    }


def _read_potentials(
    document: Document, support: Support
) -> tuple[Layout, Floats | RatioPotentials]:
    match document["kind"]:
        case "entries":
            return EntryLayout(support), array_in(document, "values", (support.size,))
        case "ratios":
            layers = array_in(document, "layers", (None, support.size))
            ratios = array_in(document, "ratios", (None, len(layers), support.rows))
            base = array_if_in(document, "base", (support.size,))
            return EntryLayout(support), RatioPotentials(layers, ratios, support.starts, base)
        case "sums":
            groups = [array_in(document, name, (None,)) for name in _GROUPS]
            offsets, links, listed = (
                array_in(document, name, (None,), np.int64)
                for name in ("offsets", "links", "transitions")
            )
            has_columns, has_rows = len(groups[0]) > 0, len(groups[2]) > 0
            affinity = optional(_read_affinity, document.get("affinity"), support.states)
            layout = StructuredLayout(
                support,
                tuple(document["grid"]),
                offsets,
                links,
                listed,
                has_columns,
                has_rows,
                affinity,
            )
            return layout, np.concatenate(groups)
    raise ValueError("unknown kind of potentials")


def _write_markov(dynamics: MarkovDynamics) -> Document:
    return {"potentials": _write_potentials(dynamics.layout, dynamics.potentials), "w": dynamics.w}


def _read_markov(document: Document, support: Support, _: Bools) -> Dynamics:
    horizon = read_horizon(document)
    layout, potentials = _read_potentials(document["potentials"], support)
    w = array_in(document, "w", (horizon or 1, support.states))
    dynamics = MarkovDynamics(layout, potentials, w, horizon)
    array_in({"potentials": dynamics.potentials_at(len(w) - 1)}, "potentials", (layout.size,))
    return dynamics


def _write_tree(dynamics: TreeDynamics) -> Document:
    return {"log_probabilities": dynamics.edge_logs}


def _read_tree(document: Document, support: Support, terminal: Bools) -> Dynamics:
    horizon, logs = read_horizon(document) or 0, array_in(document, "log_probabilities", (None,))
    if count_edges(support, terminal, horizon, len(logs)) != len(logs):
        raise ValueError("the tree has another size")
    return TreeDynamics(EntryLayout(support), terminal, horizon, logs)


def _write_rays(dynamics: RayDynamics) -> Document:
    return {
        "levels": dynamics.grid.levels,
        "factors": dynamics.schedule.factors,
        "row_patterns": dynamics.schedule.row_patterns,
        "layers": dynamics.layers,
        "loadings": dynamics.loadings[:, : len(dynamics.grid)],
        "temperatures": dynamics.temperatures[: len(dynamics.grid)],
    }


def _read_rays(document: Document, support: Support, _: Bools) -> Dynamics:
    horizon = whole_number(read_horizon(document), "horizon")
    factors = array_in(document, "factors", (None, None))
    levels, components = array_in(document, "levels", (None,)), factors.shape[1]
    rays = count_rays(len(levels), whole_number(components, "components", 2, 3))
    temperatures = array_in(document, "temperatures", (rays,))
    layers = array_in(document, "layers", (None, support.size))
    require_memory(8 * horizon * support.states * rays, "Its grid of rays", "")
    padding = 0, -rays % core.lanes
    return RayDynamics(
        EntryLayout(support),
        horizon,
        RayGrid(levels, components),
        RaySchedule(factors, document["row_patterns"]),
        layers,
        np.pad(array_in(document, "loadings", (len(layers), rays)), ((0, 0), padding)),
        np.pad(temperatures, padding, constant_values=1.0),
    )


_WRITERS: dict[str, Callable[[Any], Document]] = {
    "markov": _write_markov,
    "tree": _write_tree,
    "rays": _write_rays,
}
_READERS = {"markov": _read_markov, "tree": _read_tree, "rays": _read_rays}


def write_dynamics(dynamics: Dynamics) -> Document:
    return _WRITERS[dynamics.kind](dynamics) | {
        "kind": dynamics.kind,
        "horizon": dynamics.horizon,
        "support": write_support(dynamics.layout.support),
    }


def read_dynamics(document: Document, terminal: Bools, actions: int) -> Dynamics:
    support = read_support(document["support"], len(terminal), actions)
    return _READERS[document["kind"]](document, support, terminal)
