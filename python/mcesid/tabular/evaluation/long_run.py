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
from mcesid.tabular.evaluation.posterior import PosteriorMean
from mcesid.tabular.model_data import DiscreteData

_DENSE_SHARE = 0.1  # of a matrix's entries, past which a dense solve is the faster


def solve_left(matrix: Matrix, vector: Floats) -> Floats:
    """x with x @ matrix = vector."""
    if matrix.nnz > _DENSE_SHARE * len(vector) ** 2:
        return np.linalg.solve(matrix.toarray().T, vector)
    return np.atleast_1d(spsolve(sparse.csc_array(matrix.T), vector))


def chain_matrices(law: PosteriorMean, policy: Floats) -> tuple[Matrix, Matrix]:
    """[S, S] each: the probability of moving to a state and going on, and of ending there."""
    data, (size, actions) = law.data, policy.shape
    used_rows = np.flatnonzero(policy)
    require_memory(
        BYTES_AN_ENTRY * data.dynamics.layout.support.lengths[used_rows].sum(),
        "The long run of this model",
        "Use what_if with a long horizon, or fit with a Lattice or a sparse support.",
    )
    starts, reached, probabilities = data.dynamics.rows(0, used_rows, law.team)
    rows = used_rows[segment_ids(np.diff(starts))]
    probabilities = probabilities * (policy.ravel() * law.model_weights)[rows]
    survival = data.endings.survival_after(rows, reached)
    entries = rows // actions, reached
    going_on = sparse.csr_array((probabilities * survival, entries), (size, size))
    ending = sparse.csr_array((probabilities * (1 - survival), entries), (size, size))
    weights = policy.ravel()[used_rows]
    taken = sparse.csr_array((weights, (used_rows // actions, used_rows)), (size, policy.size))
    listed = taken @ law.listed_moves
    by_action = taken @ law.ending_probabilities.sum(axis=1)
    ending += listed[:, size:] + sparse.diags_array(by_action + data.terminal)
    return going_on + listed[:, :size], ending


def leaving_matrix(going_on: Matrix, ending: Floats) -> Matrix:
    """I - P. Summing what leaves keeps a small probability that 1 - P[s, s] would round away."""
    moving = going_on - sparse.diags_array(going_on.diagonal())
    return sparse.csr_array(sparse.diags_array(moving.sum(axis=1) + ending) - moving)


def long_run_shares(data: DiscreteData, policy: Floats, initial: Floats) -> Floats:
    """The Cesàro limit of the occupancy, which exists for periodic and reducible chains too."""
    going_on, ending = chain_matrices(PosteriorMean(data, None, 0.0, make_team()), policy)
    going_on.setdiag(0)
    going_on.eliminate_zeros()
    leaving = leaving_matrix(going_on, ending.sum(axis=1))
    _, classes = connected_components(going_on, connection="strong")
    source, reached = going_on.nonzero()
    exits = source[classes[source] != classes[reached]]
    leaks = np.append(exits, np.flatnonzero(ending.sum(axis=1)))
    is_recurrent = ~np.isin(classes, classes[leaks])

    visits = np.zeros(len(initial))
    transient = np.flatnonzero(~is_recurrent)
    if len(transient):
        visits[transient] = solve_left(leaving[transient][:, transient], initial[transient])
    entering = totals(classes, (initial + visits @ going_on) * is_recurrent, 0)

    # Each recurrent class is solved relative to one of its states, all in one system.
    anchors = np.flatnonzero(is_recurrent)[np.unique(classes[is_recurrent], return_index=True)[1]]
    relative = np.zeros(len(initial))
    relative[anchors] = 1.0
    others = np.flatnonzero(is_recurrent & (relative == 0))
    if len(others):
        relative[others] = solve_left(leaving[others][:, others], (relative @ going_on)[others])
    class_scales = ratio(entering, totals(classes, relative, 0))
    shares = (visits @ ending + relative * class_scales[classes]).clip(min=0)
    if not abs(shares.sum() - 1) < ROUNDING:
        raise InputError(
            "The chain mixes so slowly that its long run is lost in rounding. Use what_if with the "
            "horizon that matters."
        )
    return shares / shares.sum()
