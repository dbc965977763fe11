// The mean and covariance of a few features within each row, from one read of them.
#pragma once

#include "operators/operator.hpp"

namespace mcesid {

// An entry's logit is θ·g + fixed + W(its next state).
struct RowLogits {
  std::vector<const double*> features;  // each has a value for every entry
  const double* theta = nullptr;
  const double* fixed = nullptr;  // by entry, or null
  const double* w = nullptr;      // by state, or null
};

// Sums over the rows, each weighted by its visits.
struct RowMoments {
  double log_sum = 0.0;
  Eigen::VectorXd mean;
  RowMatrix covariance;
  RowMatrix mean_squared;  // of the outer product of a row's mean with itself
};

// The operator must be dense or sparse. Rows with no visits are never read.
RowMoments row_moments(const Operator& layout, const RowLogits& logits, const double* visits,
                       const Team& team);

}  // namespace mcesid
