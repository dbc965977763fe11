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
from mcesid.tabular.features.affinity import BYTES_A_PAIR, PositionAffinity
from mcesid.tabular.features.classes import ClassAffinity, StateClasses
from mcesid.tabular.features.layouts import EntryLayout, Layout, StructuredLayout

# The key in a file of each kind of a structured layout's slots, in the layout's order.
_SLOT_KEYS = {
    "column": "by_next_state",
    "offset": "by_offset",
    "row": "by_row",
    "link": "by_link",
    "listed": "by_transition",
}


def _write_support(support: Support) -> Document:
    if support.lattice is not None:
        return {
            "kind": "lattice",
            "grid": support.lattice.shape,
            "offsets": support.lattice.offsets,
        }
    if support.pattern is not None:
        row_starts, next_states = support.pattern
        return {"kind": "listed", "row_starts": row_starts, "next_states": next_states}
    return {"kind": "full"}


def _read_support(document: Document, states: int, actions: int) -> Support:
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


def _write_affinity(affinity: PositionAffinity) -> Document:
    return {"left": affinity.left, "right": affinity.right, "stay": affinity.stay}


def _read_affinity(document: Document, states: int) -> PositionAffinity:
    left = array_in(document, "left", (states, None))
    require_memory(BYTES_A_PAIR * states**2, "Its table of similar states", "")
    right = array_in(document, "right", left.shape)
    return PositionAffinity(left, right, float(document["stay"]))


def _write_classes(affinity: ClassAffinity) -> Document:
    classes = affinity.classes
    return {
        "of_source": classes.of_source,
        "of_next": classes.of_next,
        "by_pair": affinity.pairs,
        "source_keys": classes.source_keys,
        "source_gains": affinity.source_gains,
        "next_keys": classes.next_keys,
        "next_gains": affinity.next_gains,
    }


def _read_classes(document: Document, support: Support) -> ClassAffinity:
    count = len(document["by_pair"])
    classes = StateClasses(
        count,
        *(array_in(document, key, (support.states,), np.int64) for key in ("of_source", "of_next")),
        *(array_in(document, key, (None,), np.int64) for key in ("source_keys", "next_keys")),
    )
    affinity = ClassAffinity(
        classes,
        array_in(document, "by_pair", (count, count, support.actions)),
        array_in(document, "source_gains", classes.source_keys.shape),
        array_in(document, "next_gains", classes.next_keys.shape),
    )
    _ = affinity.kernel  # which checks the labels and the keys
    return affinity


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
    affinity = layout.affinity
    terms = layout.as_terms(potentials, name="")
    slot_values = {_SLOT_KEYS[term.kind]: term.design.ravel() for term in terms}
    return slot_values | {
        "kind": "sums",
        "grid": layout.shape,
        "offsets": layout.offsets,
        "links": layout.links,
        "transitions": layout.listed,
        "affinity": _write_affinity(affinity) if isinstance(affinity, PositionAffinity) else None,
        "classes": _write_classes(affinity) if isinstance(affinity, ClassAffinity) else None,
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
            return _read_structured(document, support)
    raise ValueError("unknown kind of potentials")


def _read_structured(document: Document, support: Support) -> tuple[StructuredLayout, Floats]:
    slot_values = {kind: array_in(document, key, (None,)) for kind, key in _SLOT_KEYS.items()}
    layout = StructuredLayout(
        support,
        offsets=array_in(document, "offsets", (None,), np.int64),
        links=array_in(document, "links", (None,), np.int64),
        listed=array_in(document, "transitions", (None,), np.int64),
        has_columns=len(slot_values["column"]) > 0,
        has_rows=len(slot_values["row"]) > 0,
        affinity=optional(_read_affinity, document.get("affinity"), support.states)
        or optional(_read_classes, document.get("classes"), support),
        shape=tuple(document["grid"]),
    )
    return layout, np.concatenate(list(slot_values.values()))


def _write_markov(dynamics: MarkovDynamics) -> Document:
    return {
        "potentials": _write_potentials(dynamics.layout, dynamics.potentials),
        "w": dynamics.next_values,
    }


def _read_markov(document: Document, support: Support, terminal: Bools) -> Dynamics:
    horizon = read_horizon(document)
    layout, potentials = _read_potentials(document["potentials"], support)
    next_values = array_in(document, "w", (horizon or 1, support.states))
    dynamics = MarkovDynamics(layout, potentials, next_values, horizon)
    # A damaged file must fail here, and not when the model first reaches its last step.
    last_potentials = dynamics.potentials_at(len(next_values) - 1)
    array_in({"potentials": last_potentials}, "potentials", (layout.size,))
    return dynamics


def _write_tree(dynamics: TreeDynamics) -> Document:
    return {"log_probabilities": dynamics.edge_log_probabilities}


def _read_tree(document: Document, support: Support, terminal: Bools) -> Dynamics:
    horizon = read_horizon(document) or 0
    log_probabilities = array_in(document, "log_probabilities", (None,))
    edges = len(log_probabilities)
    if count_edges(support, terminal, horizon, limit=edges) != edges:
        raise ValueError("the tree has another size")
    return TreeDynamics(EntryLayout(support), terminal, horizon, log_probabilities)


def _write_rays(dynamics: RayDynamics) -> Document:
    # The padding to whole SIMD lanes depends on the processor, so it is not stored.
    rays = len(dynamics.grid)
    return {
        "levels": dynamics.grid.levels,
        "factors": dynamics.schedule.factors,
        "row_patterns": dynamics.schedule.row_patterns,
        "layers": dynamics.layers,
        "loadings": dynamics.loadings[:, :rays],
        "temperatures": dynamics.temperatures[:rays],
    }


def _read_rays(document: Document, support: Support, terminal: Bools) -> Dynamics:
    horizon = whole_number(read_horizon(document), "horizon")
    factors = array_in(document, "factors", (None, None))
    levels = array_in(document, "levels", (None,))
    if not (np.diff(levels) > 0).all():
        raise ValueError("the rays' levels do not rise")
    components = whole_number(factors.shape[1], "components", 2, 3)
    rays = count_rays(len(levels), components)
    temperatures = array_in(document, "temperatures", (rays,))
    layers = array_in(document, "layers", (None, support.size))
    require_memory(8 * horizon * support.states * rays, "Its grid of rays", "")
    loadings = array_in(document, "loadings", (len(layers), rays))
    padding = 0, -rays % core.lanes
    return RayDynamics(
        EntryLayout(support),
        horizon,
        RayGrid(levels, components),
        RaySchedule(factors, document["row_patterns"]),
        layers,
        np.pad(loadings, ((0, 0), padding)),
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
        "support": _write_support(dynamics.layout.support),
    }


def read_dynamics(document: Document, terminal: Bools, actions: int) -> Dynamics:
    support = _read_support(document["support"], len(terminal), actions)
    return _READERS[document["kind"]](document, support, terminal)
