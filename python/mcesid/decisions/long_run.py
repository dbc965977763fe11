"""Where a system spends its time in the long run."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from mcesid.base.arrays import Floats, Matrix, owners_of, ratio, totals
from mcesid.base.checks import ROUNDING, require_memory
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.spaces.support import BYTES_AN_ENTRY
from mcesid.tabular.model_data import ModelData

_DENSE_SHARE = 0.1  # of a matrix's entries, past which a dense solve is the faster


def _solve_left(matrix: Matrix, vector: Floats) -> Floats:
    """x with x @ matrix = vector."""
    if matrix.nnz > _DENSE_SHARE * len(vector) ** 2:
        return np.linalg.solve(matrix.toarray().T, vector)
    return np.atleast_1d(spsolve(sparse.csc_array(matrix.T), vector))


def _chain(data: ModelData, policy: Floats) -> tuple[Matrix, Matrix]:
    """[S, S] each: the chance of moving to a state and going on, and of ending there."""
    size, actions = policy.shape
    rows = np.flatnonzero(policy)
    require_memory(
        BYTES_AN_ENTRY * data.dynamics.layout.support.lengths[rows].sum(),
        "The long run of this model",
        "Use what_if with a long horizon, or fit with a Lattice or a sparse support.",
    )
    starts, reached, chances = data.dynamics.rows(0, rows, make_team())
    moving = policy if data.endings is None else policy * data.endings.going_on
    row = rows[owners_of(np.diff(starts))]
    chances, goes_on = (
        chances * moving.ravel()[row],
        data.survival[row % actions % len(data.survival), reached],
    )
    going, ending = (
        sparse.csr_array((chances * share, (row // actions, reached)), (size, size))
        for share in (goes_on, 1 - goes_on)
    )
    return going, ending + sparse.diags_array((policy - moving).sum(axis=1) + data.terminal)


def long_run_shares(data: ModelData, policy: Floats, initial: Floats) -> Floats:
    """The limit of the mean occupancy, which exists for periodic and reducible chains too."""
    going, ending = _chain(data, policy)
    going.setdiag(0)
    going.eliminate_zeros()
    # Summing what leaves keeps a small chance that 1 - P[s, s] would round away.
    leaving = sparse.csr_array(sparse.diags_array(going.sum(axis=1) + ending.sum(axis=1)) - going)
    _, classes = connected_components(going, connection="strong")
    source, reached = going.nonzero()
    leaks = np.append(
        source[classes[source] != classes[reached]], np.flatnonzero(ending.sum(axis=1))
    )
    is_closed = ~np.isin(classes, classes[leaks])
    visits, passing = np.zeros(len(initial)), np.flatnonzero(~is_closed)
    if len(passing):
        visits[passing] = _solve_left(leaving[passing][:, passing], initial[passing])
    entering = totals(classes, (initial + visits @ going) * is_closed, 0)

    # Each closed class is solved relative to one of its states, all in one system.
    anchors = np.flatnonzero(is_closed)[np.unique(classes[is_closed], return_index=True)[1]]
    relative = np.zeros(len(initial))
    relative[anchors] = 1.0
    if len(others := np.flatnonzero(is_closed & (relative == 0))):
        relative[others] = _solve_left(leaving[others][:, others], (relative @ going)[others])
    shares = (
        visits @ ending + relative * ratio(entering, totals(classes, relative, 0))[classes]
    ).clip(min=0)
    if not abs(shares.sum() - 1) < ROUNDING:
        raise InputError(
            "The chain mixes so slowly that its long run is lost in rounding. Use what_if with the "
            "horizon that matters."
        )
    return shares / shares.sum()
