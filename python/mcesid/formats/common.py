"""The parts of the schema that every family shares."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from mcesid.base.arrays import AnyArray, Floats, Matrix
from mcesid.base.checks import LONGEST_HORIZON, ROUNDING, whole_number
from mcesid.logs.segments import Clock
from mcesid.optimise.report import Report
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Axis

Document = dict[str, Any]
T = TypeVar("T")

_REPORT_SCALARS = (
    "method",
    "converged",
    "reason",
    "iterations",
    "seconds",
    "operator",
    "kernels",
    "threads",
    "lookahead",
    "log_loss",
    "weight_power",
    "effective_sample_size",
    "ratio_cap",
    "rays",
    "temperature",
    "family_reason",
)
_REPORT_TUPLES = "blocks", "penalty", "residuals", "notes"


def optional(convert: Callable[..., T], value: Any, *arguments: Any) -> T | None:
    """`convert(value, *arguments)`, or None for None."""
    return None if value is None else convert(value, *arguments)


def array_in(
    document: Mapping[Any, Any] | Sequence[Any],
    key: Any,
    shape: tuple[int | None, ...],
    dtype: type = np.float64,
) -> AnyArray:
    """A finite array. None in `shape` is any length."""
    array = document[key]
    if (
        not isinstance(array, np.ndarray)
        or array.dtype != dtype
        or array.ndim != len(shape)
        or any(wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True))
    ):
        raise ValueError(f"{key} is not an array of shape {shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{key} is not finite")
    return array


def array_if_in(document: Document, key: str, shape: tuple[int | None, ...]) -> Floats | None:
    return None if document.get(key) is None else array_in(document, key, shape)


def probabilities_in(document: Document, key: str, shape: tuple[int | None, ...]) -> Floats:
    array = array_in(document, key, shape)
    if array.min(initial=0) < -ROUNDING or array.max(initial=0) > 1 + ROUNDING:
        raise ValueError(f"{key} holds a number that is no probability")
    return array


def probabilities_if_in(
    document: Document, key: str, shape: tuple[int | None, ...]
) -> Floats | None:
    return None if document.get(key) is None else probabilities_in(document, key, shape)


def read_horizon(document: Document) -> int | None:
    return optional(whole_number, document.get("horizon"), "horizon", 1, LONGEST_HORIZON)


def read_steps(document: Document, key: str) -> int | None:
    return optional(whole_number, document.get(key), key, 0)


def as_tuples(value: Any) -> Any:
    """JSON has only lists, and a label of several columns is a tuple."""
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value


def write_report(report: Any) -> Document:
    return {name: getattr(report, name) for name in (*_REPORT_SCALARS, *_REPORT_TUPLES)} | {
        "trace": report.trace,
        "validation": list(report.validation.items()),
    }


def read_report(document: Document) -> Report:
    stored_names = [name for name in (*_REPORT_SCALARS, *_REPORT_TUPLES) if name in document]
    return Report(
        **{name: as_tuples(document[name]) for name in stored_names},
        trace=document["trace"],
        validation=dict(document["validation"]),
    )


def write_reading(reading: dict[str, Any]) -> Document:
    """A column may be a position, which JSON does not allow as a key."""
    document = reading | {"bins": list((reading.get("bins") or {}).items())}
    if isinstance(reading.get("missing"), Mapping):
        document["missing"] = {"by_column": list(reading["missing"].items())}
    return document


def read_reading(document: Document) -> dict[str, Any]:
    reading = document | {"bins": dict(document["bins"]) or None}
    if isinstance(document.get("missing"), Mapping):
        reading["missing"] = dict(document["missing"]["by_column"])
    return reading


def write_clock(clock: Clock) -> Document:
    return {"column": clock.column, "first": clock.first, "period": clock.period}


def read_clock(document: Document) -> Clock:
    first = document.get("first")
    period = document.get("period")
    if not all(isinstance(value, int | float | None) for value in (first, period)):
        raise ValueError("the clock does not hold numbers")
    return Clock(str(document["column"]), first, period)


def write_labels(labels: Sequence[Label]) -> Any:
    if isinstance(labels, range):
        return {"range": [labels.start, labels.stop, labels.step]}
    return list(labels)


def _read_label(value: Any) -> Label:
    if isinstance(value, list | tuple):
        return tuple(map(_read_label, value))
    if not isinstance(value, str | int | float):
        raise ValueError("a label is neither text nor a number")
    return value


def read_label_list(value: Any) -> Sequence[Label]:
    return range(*value["range"]) if isinstance(value, dict) else list(map(_read_label, value))


def write_axis(axis: Axis) -> Document:
    return {
        "labels": write_labels(axis.labels),
        "ordered": axis.is_ordered,
        "edges": axis.edges,
        "bin_labels": axis.bin_labels,
    }


def read_axis(document: Document) -> Axis:
    labels = read_label_list(document["labels"])
    edges = array_if_in(document, "edges", (len(labels) + 1,))
    if edges is not None and not (edges[1:] >= edges[:-1]).all():
        raise ValueError("the bins' edges are out of order")
    bin_labels = None if edges is None else document.get("bin_labels") or "numbers"
    return Axis(labels, bool(document["ordered"]), edges, bin_labels)


def write_matrix(matrix: Matrix) -> Any:
    if not sparse.issparse(matrix):
        return matrix
    rows = sparse.csr_array(matrix)
    return {
        "values": rows.data,
        "columns": rows.indices,
        "row_starts": rows.indptr,
        "shape": rows.shape,
    }


def read_matrix(value: Any) -> Matrix:
    if not isinstance(value, dict):
        return value
    entries = value["values"], value["columns"], value["row_starts"]
    matrix = sparse.csr_array(entries, shape=tuple(value["shape"]))
    matrix.check_format()
    return matrix
