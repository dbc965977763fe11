// The exact off-policy recursion on the tree of histories.
//
// Histories are numbered level by level, the roots first. Node h * actions + a is history h
// followed by action a. Its edges are the next states, and edge e leads to history roots + e.
#pragma once

#include "runtime/team.hpp"

namespace mcesid {

class HistoryTree {
 public:
  // `edge_starts` has a value for each node of every history before the last level, and one more.
  HistoryTree(Index roots, Index actions, std::vector<Index> edge_starts);

  Index nodes() const { return length(edge_starts_) - 1; }
  Index edges() const { return edge_starts_.back(); }

  // Returns J, and writes log T for each edge. A node of temperature 0 is one that no policy
  // reaches: it adds nothing to J, and its T is the softmax of its gains.
  double backward(const double* gains, const double* temperatures, double* log_probabilities,
                  const Team& team) const;

  // Writes the product of T along the path to each edge.
  void forward(const double* log_probabilities, double* reach, const Team& team) const;

 private:
  Index roots_;
  Index actions_;
  std::vector<Index> edge_starts_;
  std::vector<Range> levels_;  // of histories that have nodes
};

}  // namespace mcesid
