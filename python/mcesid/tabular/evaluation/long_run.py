"""Where a system spends its time in the long run."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from mcesid.base.arrays import Floats, Matrix, ratio, segment_ids, totals
from mcesid.base.checks import ROUNDING, require_memory
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.spaces.support import BYTES_AN_ENTRY
from mcesid.tabular.model_data import DiscreteData

_DENSE_SHARE = 0.1  # of a matrix's entries, past which a dense solve is the faster


def _solve_left(matrix: Matrix, vector: Floats) -> Floats:
    """x with x @ matrix = vector."""
    if matrix.nnz > _DENSE_SHARE * len(vector) ** 2:
        return np.linalg.solve(matrix.toarray().T, vector)
    return np.atleast_1d(spsolve(sparse.csc_array(matrix.T), vector))


def _chain(data: DiscreteData, policy: Floats) -> tuple[Matrix, Matrix]:
    """[S, S] each: the probability of moving to a state and going on, and of ending there."""
    size, actions = policy.shape
    used_rows = np.flatnonzero(policy)
    require_memory(
        BYTES_AN_ENTRY * data.dynamics.layout.support.lengths[used_rows].sum(),
        "The long run of this model",
        "Use what_if with a long horizon, or fit with a Lattice or a sparse support.",
    )
    starts, reached, probabilities = data.dynamics.rows(0, used_rows, make_team())
    rows = used_rows[segment_ids(np.diff(starts))]
    moving = policy * data.endings.going_on
    probabilities = probabilities * moving.ravel()[rows]
    survival = data.endings.survival_after(rows, reached)
    entries = rows // actions, reached
    going_on = sparse.csr_array((probabilities * survival, entries), (size, size))
    ending = sparse.csr_array((probabilities * (1 - survival), entries), (size, size))
    return going_on, ending + sparse.diags_array((policy - moving).sum(axis=1) + data.terminal)


def long_run_shares(data: DiscreteData, policy: Floats, initial: Floats) -> Floats:
    """The Cesàro limit of the occupancy, which exists for periodic and reducible chains too."""
    going_on, ending = _chain(data, policy)
    going_on.setdiag(0)
    going_on.eliminate_zeros()
    # Summing what leaves keeps a small probability that 1 - P[s, s] would round away.
    outflow = going_on.sum(axis=1) + ending.sum(axis=1)
    leaving = sparse.csr_array(sparse.diags_array(outflow) - going_on)
    _, classes = connected_components(going_on, connection="strong")
    source, reached = going_on.nonzero()
    exits = source[classes[source] != classes[reached]]
    leaks = np.append(exits, np.flatnonzero(ending.sum(axis=1)))
    is_recurrent = ~np.isin(classes, classes[leaks])

    visits = np.zeros(len(initial))
    transient = np.flatnonzero(~is_recurrent)
    if len(transient):
        visits[transient] = _solve_left(leaving[transient][:, transient], initial[transient])
    entering = totals(classes, (initial + visits @ going_on) * is_recurrent, 0)

    # Each recurrent class is solved relative to one of its states, all in one system.
    anchors = np.flatnonzero(is_recurrent)[np.unique(classes[is_recurrent], return_index=True)[1]]
    relative = np.zeros(len(initial))
    relative[anchors] = 1.0
    others = np.flatnonzero(is_recurrent & (relative == 0))
    if len(others):
        relative[others] = _solve_left(leaving[others][:, others], (relative @ going_on)[others])
    class_scales = ratio(entering, totals(classes, relative, 0))
    shares = (visits @ ending + relative * class_scales[classes]).clip(min=0)
    if not abs(shares.sum() - 1) < ROUNDING:
        raise InputError(
            "The chain mixes so slowly that its long run is lost in rounding. Use what_if with the "
            "horizon that matters."
        )
    return shares / shares.sum()
