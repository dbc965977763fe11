// The temporal-difference errors of logged steps, which anchor a value to the logs.
#pragma once

#include "planning/dynamic_programming.hpp"

namespace mcesid {

// The distinct logged results of the rows.
struct LoggedResults {
  Index size;
  const State* rows;
  const State* next_states;     // -1 where none was logged, so that the row's mean stands in
  const double* continuations;  // the factor on the future: 0 after an ending
  const double* counts;
  Schedule amounts;  // what each paid
};

struct RowClasses {
  Index count;
  const State* of_row;
  const double* model_shares;  // [rows]: of the law; 1 for a row that was never logged
};

// out[step, class] sums the occupancy of the class's rows times their model shares.
void class_masses(const Chain& chain, const StepPolicy& policy, Index steps, const double* masses,
                  const RowClasses& classes, double* out);

// out[step, class] sums the errors of the class's logged steps.
void class_errors(Chain& chain, const StepPolicy& policy, Horizon horizon, Schedule paid,
                  const LoggedResults& results, const RowClasses& classes, double* values,
                  double* out);

// out[result] sums its error over the steps, times its row's model share, and times
// occupancy_weight * the row's occupancy + class_weights[step, its class].
void result_influences(Chain& chain, const StepPolicy& policy, Horizon horizon, Schedule paid,
                       const LoggedResults& results, const RowClasses& classes,
                       const double* masses, double occupancy_weight, const double* class_weights,
                       double* values, double* out);

}  // namespace mcesid
