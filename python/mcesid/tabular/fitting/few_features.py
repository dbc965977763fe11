"""The likelihood of a few features that are stored for each entry, whose Hessian is small."""

import numpy as np

from mcesid.base.arrays import Floats, ratio
from mcesid.base.kernels import core
from mcesid.optimise.quadratic_model import LinearOperator, QuadraticModel, finite_part
from mcesid.tabular.features.feature_map import FeatureMap

# Of a feature's mean square. It keeps rounding from moving θ where no prediction depends on it.
_RIDGE = 1e-10


class RowMoments:
    """Moments of the features in each row of the first step, summed over the visits to the rows."""

    def __init__(
        self,
        features: FeatureMap,
        theta: Floats,
        next_values: Floats | None,
        visits: Floats,
        team: "core.Team",
    ) -> None:
        assert features.small_dense_designs is not None
        operator = features.layout.operator
        self.log_normaliser, self.mean, self.covariance, self._squared_mean = core.row_moments(
            operator, features.small_dense_designs, theta, features.base, next_values, visits, team
        )

    def inverse(self, penalties: Floats, row_stiffness: float = 0.0) -> LinearOperator:
        """Of the first step's curvature plus the penalties. It is 0 where those are infinite."""
        finite_penalties = finite_part(penalties)
        curvature = self.covariance + row_stiffness * self._squared_mean + np.diag(finite_penalties)
        mean_squares = self.covariance.diagonal() + self._squared_mean.diagonal() + finite_penalties
        scale = np.where(penalties < np.inf, np.sqrt(ratio(1.0, mean_squares)), 0.0)
        scales = np.outer(scale, scale)
        inverse: Floats = scales * np.linalg.inv(scales * curvature + _RIDGE * np.eye(len(scale)))
        return inverse.dot


class MyopicQuadraticModel(QuadraticModel):
    """At lookahead 0 the moments are the loss, its gradient and its Hessian."""

    def __init__(self, moments: RowMoments, logged_logits: float, logged_features: Floats) -> None:
        self._moments = moments
        self.value = moments.log_normaliser - logged_logits
        self.gradient = moments.mean - logged_features

    def times(self, direction: Floats) -> Floats:
        return self._moments.covariance @ direction

    def diagonal(self) -> Floats:
        return self._moments.covariance.diagonal()

    def preconditioner(self, penalties: Floats) -> LinearOperator:
        return self._moments.inverse(penalties)
