// Fewer changes of action between neighbouring states of a grid, at a price for each change.
#pragma once

#include "runtime/team.hpp"

namespace mcesid {

struct JoinRequest {
  std::vector<Index> shape;
  std::vector<bool> is_ordered;  // of each axis; only along those do states have neighbours
  Index actions;
  const double* scores;  // [states, actions]; -infinity forbids the action
  double change_price;
};

// One sweep of block coordinate ascent on a Potts model: each line of the grid in turn gets its
// best actions by Viterbi's algorithm. A state whose choice is -1 keeps it, and has no neighbours.
void join_runs(const JoinRequest& request, State* choices, const Team& team);

}  // namespace mcesid
