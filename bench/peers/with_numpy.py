"""The passes in tuned NumPy: one exp, threaded BLAS, reused buffers, and Numba where it helps.

Unlike mcesid's, they have no way to recover when a sum underflows. As in the kernels,
u = exp(W - max W), and Z is the product of the factors with u.
"""

import numba
import numpy as np
from scipy import sparse


class _Passes:
    def __init__(self, workload):
        self.workload = workload
        self.policy = workload.policy
        self.u = np.empty((workload.steps, len(self.policy)))
        self.z = np.empty((workload.steps, self.policy.size))

    def backward(self, multiply, shift):
        w = np.zeros(len(self.policy))
        shift = np.einsum("sa,sa->s", self.policy, shift.reshape(self.policy.shape))
        for u, z in zip(self.u[::-1], self.z[::-1], strict=True):
            largest = w.max()
            np.exp(w - largest, out=u)
            z[:] = multiply(u)
            w = np.einsum("sa,sa->s", self.policy, np.log(z).reshape(self.policy.shape))
            w += shift + largest
        return w.mean()

    def forward(self, push, policy, out):
        """Leaves m / Z for each step in `out`."""
        occupancy = self.workload.initial
        for u, z, scaled in zip(self.u, self.z, out, strict=True):
            np.divide((occupancy[:, None] * policy).ravel(), z, out=scaled)
            occupancy = push(scaled) * u


def _exponentiate(potentials):
    shift = potentials.max(axis=1)
    potentials -= shift[:, None]
    return np.exp(potentials, out=potentials), shift


class Dense(_Passes):
    def __call__(self, theta):
        features = self.workload.features.reshape(-1, len(theta))
        factors, shift = _exponentiate((features @ theta).reshape(self.policy.size, -1))
        value = self.backward(factors.dot, shift)
        self.forward(factors.T.dot, self.policy, self.z)
        factors *= self.z.T @ self.u
        return value, factors.ravel() @ features


class Reweighted(_Passes):
    def __call__(self, theta):
        logging_policies = self.workload.logging_policies
        states = len(self.policy)
        features = self.workload.features.reshape(self.policy.size, states, -1)
        by_row = (logging_policies / self.policy).reshape(len(logging_policies), -1).T @ theta
        factors, shift = _exponentiate((features @ by_row[:, :, None])[..., 0])
        value = self.backward(factors.dot, shift)
        scaled = np.empty((len(logging_policies), *self.z.shape))
        occupancy = np.tile(self.workload.initial, (len(logging_policies), 1))
        for step, (u, z) in enumerate(zip(self.u, self.z, strict=True)):
            scaled[:, step] = (occupancy[:, :, None] * logging_policies).reshape(
                len(logging_policies), -1
            ) / z
            # Three matrix-vector products beat OpenBLAS's thin matrix product.
            occupancy = np.array([vector @ factors for vector in scaled[:, step]]) * u
        counts = scaled.transpose(0, 2, 1) @ self.u
        counts *= factors
        features = features.reshape(factors.size, -1)
        return value, np.array([layer.ravel() @ features for layer in counts])


@numba.njit(parallel=True, fastmath=True)
def _sampled_product(factors, successors, scaled, u):
    """factors *= (scaled' u) at the support's entries. `u` has time as its last axis."""
    rows = len(factors)
    block = 64
    for first in numba.prange((rows + block - 1) // block):
        scaled_block = scaled[:, first * block : (first + 1) * block].T.copy()
        for index in range(len(scaled_block)):
            row = first * block + index
            for entry in range(factors.shape[1]):
                total = 0.0
                ahead = u[successors[row, entry]]
                for step in range(len(ahead)):
                    total += scaled_block[index, step] * ahead[step]
                factors[row, entry] *= total


class Sparse(_Passes):
    def __call__(self, theta):
        features = self.workload.features.reshape(-1, len(theta))
        successors = self.workload.successors.reshape(self.policy.size, -1)
        factors, shift = _exponentiate((features @ theta).reshape(successors.shape))
        starts = np.arange(0, factors.size + 1, factors.shape[1], dtype=np.int32)
        matrix = sparse.csr_array(
            (factors.ravel(), successors.ravel(), starts), (len(factors), len(self.policy))
        )
        value = self.backward(matrix.dot, shift)
        self.forward(matrix.T.dot, self.policy, self.z)
        _sampled_product(factors, successors, self.z, self.u.T.copy())
        return value, factors.ravel() @ features


class Lattice:
    """It stores nothing for each transition: a step is a product with shifted copies of u."""

    def __init__(self, workload):
        self.workload = workload
        self.policy = workload.policy.T.copy()
        height, width = workload.shape
        self.u = np.zeros((workload.steps, height + 2, width + 2))
        self.z = np.empty((workload.steps, *self.policy.shape))
        self.ahead = np.empty((len(workload.offsets), height, width))
        self.windows = [
            np.s_[1 + y : 1 + y + height, 1 + x : 1 + x + width] for y, x in workload.offsets
        ]

    def shifted(self, u):
        for ahead, window in zip(self.ahead, self.windows, strict=True):
            ahead[:] = u[window]
        return self.ahead.reshape(len(self.ahead), -1)

    def __call__(self, theta):
        shape = self.workload.shape
        factors = np.exp(theta.reshape(len(self.policy), -1))
        w = np.zeros(self.policy.shape[1])
        scratch = np.empty_like(self.policy)
        for u, z in zip(self.u[::-1], self.z[::-1], strict=True):
            largest = w.max()
            np.exp((w - largest).reshape(shape), out=u[1:-1, 1:-1])
            np.log(np.matmul(factors, self.shifted(u), out=z), out=scratch)
            w = np.einsum("as,as->s", self.policy, scratch) + largest
        occupancy = self.workload.initial
        counts = 0.0
        for u, z in zip(self.u, self.z, strict=True):
            np.divide(self.policy, z, out=scratch)
            scratch *= occupancy
            ahead = self.shifted(u)
            counts += scratch @ ahead.T
            arrived = np.zeros_like(u)
            np.matmul(factors.T, scratch, out=ahead)
            for sent, window in zip(self.ahead, self.windows, strict=True):
                arrived[window] += sent
            occupancy = (arrived * u)[1:-1, 1:-1].ravel()
        return w.mean(), (counts * factors).ravel()


def evaluator(workload):
    kinds = {"dense": Dense, "reweighted": Reweighted, "sparse": Sparse, "lattice": Lattice}
    return kinds[workload.kind](workload)
