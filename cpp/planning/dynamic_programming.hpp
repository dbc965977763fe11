// Following a policy through a chain, and choosing one, over a horizon.
#pragma once

#include "planning/chain.hpp"

namespace mcesid {

// Probabilities [1 or steps, rows]; or else an action [steps, states], with -1 for none.
struct StepPolicy {
  Schedule probabilities;
  const State* choices = nullptr;
};

// Calls task(state, row, probability) for every action of the states.
template <typename Task>
void for_each_choice(const Operator& layout, const StepPolicy& policy, Index step, Range states,
                     const Task& task) {
  const Index actions = layout.actions();
  const double* probabilities = policy.choices ? nullptr : policy.probabilities.at(step);
  for (Index state = states.begin; state < states.end; ++state) {
    const Index chosen = policy.choices ? policy.choices[step * layout.states() + state] : 0;
    for (Index action = 0, row = state * actions; action < actions; ++action, ++row)
      task(state, row, probabilities ? probabilities[row] : static_cast<double>(action == chosen));
  }
}

struct Horizon {
  Index steps;
  double discount;
  const double* final_values = nullptr;  // [states]: V after the last step, if it is not 0
};

// masses[t] is each state's discounted probability at step t, and visits sums those of the rows.
void follow_masses(Chain& chain, const StepPolicy& policy, Horizon horizon, const double* initial,
                   double* masses, double* visits);

// Is shown each step's discounted V of the next step [states], and its mean from each row [rows].
using BackupObserver = std::function<void(Index step, const double* futures, const double* worth)>;

// values[t] is V at step t, up to the final values, where a row pays paid.at(t)[row].
// With `masses`, slopes[row] is the value's derivative in the policy's probability of that row.
void follow_values(Chain& chain, const StepPolicy& policy, Horizon horizon, Schedule paid,
                   double* values, const double* masses, double* slopes,
                   const BackupObserver& observer = {});

struct PlanRequest {
  Horizon horizon;
  const double* paid;        // [rows]
  const double* on_arrival;  // [states]
  Index outcomes;
  const double* ending_probabilities;  // [rows, outcomes]
  const double* ending_values;         // the same; paid beside `paid`
  const double* radii;                 // [rows]: of the balls of relative entropy; null for none
  double worst_share;                  // the weight of a ball's worst law, beside its centre's
  const double* preferences;           // [rows]: tiny shares, to break ties; -infinity forbids
  const double* prices;                // [steps, actions]: taken off what a step pays
  double* values;  // [states]: V after the last step, which becomes V at the first
  State* choices;  // [steps, states]; -1 where every action is forbidden
};

// Backward induction on a mixture of each row's law and the worst within its ball.
void plan_backward(Chain& chain, const PlanRequest& request);

// out[e] = left[the row of e] . right[columns[e]], for the entries of a CSR pattern.
void sampled_products(const double* left, const double* right, Index width, Index rows,
                      const Index* starts, const Index* columns, double* out, const Team& team);

}  // namespace mcesid
