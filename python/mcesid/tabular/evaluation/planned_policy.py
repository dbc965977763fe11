"""Telling a policy that was planned on some logs, since those logs flatter it."""

from typing import Any

import numpy as np

from mcesid.logs.read.cells import read_readings
from mcesid.specs.tables import is_table, open_table
from mcesid.tabular.evaluation.counts import TransitionCounts


class PlannedPolicy(np.ndarray[Any, np.dtype[np.float64]]):
    """Probabilities that remember which logs they were planned on."""

    fingerprint: int | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.fingerprint = getattr(source, "fingerprint", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from it is an ordinary array."""
        return array[()] if return_scalar else np.asarray(array)


def is_planned_on(policy: Any, counts: TransitionCounts) -> bool:
    """Whether it is a plan's policy or its table, made from these logs."""
    if isinstance(policy, PlannedPolicy):
        return policy.fingerprint == counts.fingerprint
    # By now the path of a table is a `TableFile`, so any text is an action or current practice.
    if not is_table(policy) or isinstance(policy, str):
        return False
    table, _ = open_table(policy, "policy")
    if "times_logged" not in table.frame:
        return False
    times_logged = read_readings(table, "times_logged")
    return times_logged is not None and bool(np.isin(times_logged, counts.visits).all())
