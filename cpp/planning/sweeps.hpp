// Following a policy through a chain, and choosing one, over a horizon.
#pragma once

#include "planning/chain.hpp"

namespace mcesid {

// Probabilities [1 or steps, rows]; or else an action [steps, states], with -1 for none.
struct StepPolicy {
  Schedule probabilities;
  const State* choices = nullptr;
};

struct Horizon {
  Index steps;
  double discount;
};

// masses[t] is each state's discounted probability at step t, and visits sums those of the rows.
void follow_masses(Chain& chain, const StepPolicy& policy, Horizon horizon, const double* initial,
                   double* masses, double* visits);

// values[t] is V at step t, up to the zeros of the last, where a row pays paid.at(t)[row].
// With `masses`, slopes[row] is the value's derivative in the policy's probability of that row.
void follow_values(Chain& chain, const StepPolicy& policy, Horizon horizon, Schedule paid,
                   double* values, const double* masses, double* slopes);

struct PlanRequest {
  Horizon horizon;
  const double* paid;        // [rows]
  const double* on_arrival;  // [states]
  Index outcomes;
  const double* ending_probabilities;  // [rows, outcomes]
  const double* ending_values;         // the same; paid beside `paid`
  const double* radii;                 // [rows]: of the balls of relative entropy; null for none
  const double* preferences;           // [rows]: small, to break ties; -infinity forbids the row
  double* values;  // [states]: V after the last step, which becomes V at the first
  State* choices;  // [steps, states]; -1 where every action is forbidden
};

// Backward induction on the worst transition law within each row's ball.
void plan_backward(Chain& chain, const PlanRequest& request);

// out[e] = left[the row of e] . right[columns[e]], for the entries of a CSR pattern.
void sampled_products(const double* left, const double* right, Index width, Index rows,
                      const Index* starts, const Index* columns, double* out, const Team& team);

}  // namespace mcesid
