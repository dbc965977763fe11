"""The likelihood of a few features that are stored for each entry, whose Hessian is small."""

from collections.abc import Callable

import numpy as np

from mcesid.base.arrays import Floats, ratio
from mcesid.base.kernels import core
from mcesid.optimise.quadratic_model import QuadraticModel, finite_part
from mcesid.tabular.features.feature_map import FeatureMap

# Of a feature's mean square. It keeps rounding from moving θ where no prediction depends on it.
_RIDGE = 1e-10


class Moments:
    """Sums over the visited rows of the first step, from one read of the features."""

    def __init__(
        self,
        features: FeatureMap,
        theta: Floats,
        w: Floats | None,
        visits: Floats,
        team: "core.Team",
    ) -> None:
        assert features.few_designs is not None
        self.log_sum, self.mean, self.covariance, self._mean_squared = core.row_moments(
            features.layout.operator, features.few_designs, theta, features.base, w, visits, team
        )

    def inverse(self, penalties: Floats, row_stiffness: float = 0.0) -> Callable[[Floats], Floats]:
        """Of the first step's curvature plus the penalties. It is 0 where those are infinite."""
        finite = finite_part(penalties)
        squares = self.covariance.diagonal() + self._mean_squared.diagonal() + finite
        scale = np.sqrt(ratio(1.0, squares)) * (penalties < np.inf)
        matrix = self.covariance + row_stiffness * self._mean_squared + np.diag(finite)
        scales = np.outer(scale, scale)
        inverse: Floats = scales * np.linalg.inv(scales * matrix + _RIDGE * np.eye(len(scale)))
        return inverse.dot


class MyopicQuadraticModel(QuadraticModel):
    """At lookahead 0 the moments are the loss, its gradient and its Hessian."""

    def __init__(self, moments: Moments, logged_logits: float, logged_features: Floats) -> None:
        self._moments = moments
        self.value, self.gradient = moments.log_sum - logged_logits, moments.mean - logged_features

    def times(self, direction: Floats) -> Floats:
        return self._moments.covariance @ direction

    def diagonal(self) -> Floats:
        return self._moments.covariance.diagonal()

    def preconditioner(self, penalties: Floats) -> Callable[[Floats], Floats]:
        return self._moments.inverse(penalties)
