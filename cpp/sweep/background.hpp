// Sums over all the next states of a row, as though it had no cells: each then weighs its column's
// factor, times any affinity or the classes' weight. A sweep takes the cells' share away again.
//
// Arrays by row are [state, stride], and the others are by slot.
#pragma once

#include "sweep/problem.hpp"

namespace mcesid {

// A value for each row, or with a stride of 0 one for each action.
struct RowSums {
  Array values;
  Index stride = 0;
  const double* of(Index state) const { return values.data() + state * stride; }
};

class Background {
 public:
  virtual ~Background() = default;

  // `factors` are the exponentials of the potentials. They must stay unchanged until the next call.
  virtual void sum_rows(const double* factors, RowSums& sums) = 0;

  // Adds the flows through each slot, where a row's flows are its weight times the factors.
  virtual void push(const double* weights, double* flows) = 0;

  // The change of the sums along a direction of the potentials, which must then stay unchanged.
  virtual void change_rows(const double* direction, RowSums& changes) = 0;

  // Sets the weights that `push_change` starts from. They must stay unchanged.
  virtual void hold_weights(const double* weights) = 0;

  // Adds the change of the flows, along the last direction and a change of the weights.
  virtual void push_change(const double* weight_changes, double* flows) = 0;
};

// The problem must outlive it.
std::unique_ptr<Background> make_background(const SweepProblem& problem, const Team& team);

}  // namespace mcesid
