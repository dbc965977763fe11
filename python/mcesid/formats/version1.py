"""The migration from format version 1, which held the fields of release 0.1.0's classes.

Its files and its pickles both come to objects with those fields as attributes.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from mcesid.formats.common import (
    Document,
    optional,
    read_matrix,
    write_labels,
    write_matrix,
    write_reading,
)


def decoded(value: Any) -> Any:
    """A manifest's content as such objects."""
    match value:
        case list():
            return list(map(decoded, value))
        case {"tuple": items}:
            return tuple(decoded(items))
        case {"range": bounds}:
            return range(*bounds)
        case {"dict": pairs}:
            return dict(decoded(pairs))
        case {"csr": [values, columns, starts, shape]}:
            return read_matrix(
                {
                    "values": values,
                    "columns": columns,
                    "row_starts": starts,
                    "shape": decoded(shape),
                }
            )
        case {"class": _, "fields": dict(fields)}:
            return SimpleNamespace(**{name: decoded(item) for name, item in fields.items()})
        case dict():
            raise ValueError("unknown kind of value")
    return value


def migrated(old: Any) -> tuple[str, Document]:
    """The family, and the model's document of version 2."""
    if hasattr(old, "channels"):
        return "gaussian", _gaussian(old)
    return "discrete", _discrete(old)


def _unchanged(old: Any, *names: str) -> Document:
    """The attributes that version 2 stores under the same names."""
    return {name: getattr(old, name) for name in names}


def _report(old: Any) -> Document:
    return vars(old) | {"validation": list(old.validation.items())}


def _reading(old: dict[str, Any]) -> Document:
    """A terminated row was always a last observation."""
    return write_reading(old | {"ending": "state"})


def _space(old: Any) -> Document:
    axes = [
        {"labels": write_labels(axis.labels), "ordered": axis.is_ordered, "edges": axis.edges}
        for axis in old.axes
    ]
    return {"axes": axes, "grid": old.grid, "columns": old.names}


def _support(old: Any) -> Document:
    if old.lattice is not None:
        return {"kind": "lattice", "grid": old.lattice.shape, "offsets": old.lattice.offsets}
    if old.pattern is not None:
        return {"kind": "listed", "row_starts": old.pattern[0], "next_states": old.pattern[1]}
    return {"kind": "full"}


def _potentials(old: Any, layout: Any) -> Document:
    if hasattr(old, "ratios"):
        return {"kind": "ratios"} | _unchanged(old, "layers", "ratios", "base")
    if not hasattr(layout, "links"):
        return {"kind": "entries", "values": old}
    actions = layout.support.actions
    rows = layout.support.states * actions
    sizes = {
        "by_next_state": rows if layout.has_columns else 0,
        "by_offset": len(layout.offsets) * actions,
        "by_row": rows if layout.has_rows else 0,
        "by_link": len(layout.links),
        "by_transition": len(layout.listed),
    }
    groups = np.split(old, np.cumsum(list(sizes.values()))[:-1])
    keys = {"grid": layout.shape, "transitions": layout.listed} | _unchanged(
        layout, "offsets", "links"
    )
    return {"kind": "sums"} | keys | dict(zip(sizes, groups, strict=True))


def _dynamics(old: Any) -> Document:
    shared = {"horizon": old.horizon, "support": _support(old.layout.support)}
    if hasattr(old, "edge_logs"):
        return shared | {"kind": "tree", "log_probabilities": old.edge_logs}
    if hasattr(old, "w"):
        potentials = _potentials(old.potentials, old.layout)
        return shared | {"kind": "markov", "potentials": potentials, "w": old.w}
    levels = len(old.grid.levels)
    components = old.grid.components
    rays = levels**components - (levels - 1) ** components  # without the kernels' padding
    return (
        shared
        | _unchanged(old.schedule, "factors", "row_patterns")
        | {
            "kind": "rays",
            "levels": old.grid.levels,
            "layers": old.layers,
            "loadings": old.loadings[:, :rays],
            "temperatures": old.temperatures[:rays],
        }
    )


def _term(old: Any) -> Document:
    return vars(old) | {"design": write_matrix(old.design)}


def _features(old: Any) -> Any:
    if isinstance(old, np.ndarray):
        return old
    return {
        "grid": old.shape,
        "terms": list(map(_term, old.terms)),
        "base_terms": list(map(_term, old.base_terms)),
    }


def _logged(old: Any) -> Document:
    return _unchanged(old, "episodes", "visits", "policy") | {
        "policies": list(old.policies.items()),
        "reward": optional(_unchanged, old.reward, "for_row", "on_arrival"),
        "reading": optional(_reading, old.reading),
    }


def _settings(old: Any) -> Document:
    return _unchanged(old, "penalties", "lookahead", "target") | {
        "features": _features(old.features),
        "logger_given": old.is_logger_given,
    }


def _guarantee(old: Any) -> Document:
    return _unchanged(old, "entropy", "certificate", "guessing") | {
        "features": _features(old.features)
    }


def _discrete(old: Any) -> Document:
    return _unchanged(old, "terminal", "initial", "survival", "theta") | {
        "states": _space(old.states),
        "actions": _space(old.actions),
        "dynamics": _dynamics(old.dynamics),
        "report": _report(old.report),
        "logged": optional(_logged, old.logged),
        "settings": optional(_settings, old.recipe),
        "guarantee": optional(_guarantee, old.guarantee),
    }


def _gaussian(old: Any) -> Document:
    return {
        **_unchanged(old.channels, "outputs", "inputs"),
        **_unchanged(old.system.lags, "na", "nb", "delay"),
        **_unchanged(old.system, "horizon", "coefficients", "covariances"),
        **_unchanged(old, "initial_mean", "initial_covariance", "standard_errors", "entropy"),
        "policy": _unchanged(old.policy, "gain", "offset", "covariance"),
        "report": _report(old.report),
        "diagnostics": optional(vars, old.diagnostics),
        "reading": optional(_reading, old.reading),
    }
