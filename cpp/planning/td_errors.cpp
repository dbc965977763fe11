#include "planning/td_errors.hpp"

namespace mcesid {
namespace {

constexpr Index kCostOfError = 4;

// Of one step of a backward pass.
struct Errors {
  const LoggedResults& results;
  const double* amounts;
  const double* paid;
  const double* futures;
  const double* worth;

  double at(Index result) const {
    const Index row = results.rows[result], next = results.next_states[result];
    const double future = next < 0 ? worth[row] : futures[next];
    return amounts[result] - paid[row] + (results.continuations[result] * future - worth[row]);
  }
};

template <typename Task>
void for_each_backup(Chain& chain, const StepPolicy& policy, Horizon horizon, Schedule paid,
                     const LoggedResults& results, double* values, const Task& task) {
  follow_values(chain, policy, horizon, paid, values, nullptr, nullptr,
                [&](Index step, const double* futures, const double* worth) {
                  task(step,
                       Errors{results, results.amounts.at(step), paid.at(step), futures, worth});
                });
}

}  // namespace

void class_masses(const Chain& chain, const StepPolicy& policy, Index steps, const double* masses,
                  const RowClasses& classes, double* out) {
  const Operator& layout = chain.layout();
  view(out, steps * classes.count).setZero();
  chain.team().share_in_rounds(steps, layout.rows(), [&](Range step_range) {
    for (Index step = step_range.begin; step < step_range.end; ++step) {
      const double* now = masses + step * layout.states();
      double* modelled = out + step * classes.count;
      for_each_choice(layout, policy, step, {0, layout.states()},
                      [&](Index state, Index row, double probability) {
                        const double mass = now[state] * probability;
                        if (mass == 0.0) return;
                        modelled[classes.of_row[row]] += mass * classes.model_shares[row];
                      });
    }
  });
}

void class_errors(Chain& chain, const StepPolicy& policy, Horizon horizon, Schedule paid,
                  const LoggedResults& results, const RowClasses& classes, double* values,
                  double* out) {
  const Team& team = chain.team();
  const int parts = team.parts(results.size * kCostOfError);
  PartialSums sums;
  for_each_backup(chain, policy, horizon, paid, results, values, [&](Index step, Errors errors) {
    sums.gather(team, parts, out + step * classes.count, classes.count,
                [&](int part, double* totals) {
                  const Range share = even_share(results.size, part, parts);
                  for (Index result = share.begin; result < share.end; ++result)
                    totals[classes.of_row[results.rows[result]]] +=
                        results.counts[result] * errors.at(result);
                });
  });
}

void result_influences(Chain& chain, const StepPolicy& policy, Horizon horizon, Schedule paid,
                       const LoggedResults& results, const RowClasses& classes,
                       const double* masses, double occupancy_weight, const double* class_weights,
                       double* values, double* out) {
  const Operator& layout = chain.layout();
  const Team& team = chain.team();
  Array row_weights(layout.rows());
  view(out, results.size).setZero();
  for_each_backup(chain, policy, horizon, paid, results, values, [&](Index step, Errors errors) {
    const double* now = masses + step * layout.states();
    const double* of_class = class_weights + step * classes.count;
    team.share(layout.states(), layout.actions(), [&](Range states) {
      for_each_choice(
          layout, policy, step, states, [&](Index state, Index row, double probability) {
            const double weight =
                occupancy_weight * now[state] * probability + of_class[classes.of_row[row]];
            row_weights[row] = classes.model_shares[row] * weight;
          });
    });
    team.share(results.size, kCostOfError, [&](Range share) {
      for (Index result = share.begin; result < share.end; ++result)
        out[result] += row_weights[results.rows[result]] * errors.at(result);
    });
  });
}

}  // namespace mcesid
