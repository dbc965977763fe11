// A linear system beside logged rows: the Kalman filter, and runs without correction.
#pragma once

#include "linear/system.hpp"
#include "runtime/team.hpp"

namespace mcesid::linear {

// Stretches of logged rows, each with the state at its first row.
struct Stretches {
  MatrixView readings;  // [rows, outputs and then inputs], with NaN for an output that is not known
  Index count;
  const Index* bounds;   // [count, 2]: the first row, and the one after the last
  const double* states;  // [count, states], with NaN for an entry that is not known
};

struct Filtered {
  double* predictions;    // [rows, outputs], one step ahead
  double* log_densities;  // [rows], of the outputs that are known
  const Index* slots;     // [rows]: where in `states` each row's estimate goes, or -1
  double* states;
  double* covariance;  // of the noisy states, averaged over the stretches' last rows
};

// For a stationary system. The prior is of the noisy states, before a stretch shows any of them.
void kalman_filter(const LinearSystem& system, const Stretches& stretches, const Vector& prior_mean,
                   const Matrix& prior_covariance, const Filtered& out, const Team& team);

// Writes the response to the inputs alone into [rows, outputs]. A later stretch overwrites an
// earlier one. `first_steps` has the stage of each stretch's first row.
void run_free(const LinearSystem& system, const Stretches& stretches, const Index* first_steps,
              double* responses, const Team& team);

// Filters [rows, outputs] by 1 / A(q) in place, from an autoregression [outputs, lags * outputs].
// The rows that are not predicted become zero.
void inverse_filter(const MatrixView& autoregression, const bool* is_predicted, Index rows,
                    double* errors);

}  // namespace mcesid::linear
