// Classes of states, by regularised spectral clustering of the logged moves.
//
// States are embedded by the leading singular vectors of two matrices of log(1 + count): that of
// the moves, and that of the states which lie within a few steps of each other. The embeddings are
// joined, and divided by spherical k-means. States may then be exchanged between classes, so as to
// raise the likelihood of the classes that each action joins.
#pragma once

#include "runtime/team.hpp"

namespace mcesid {

// Logged moves, in their order within each segment.
struct MoveSequence {
  Index states;
  Index actions;
  Index count;
  const Index* sources;
  const Index* taken;  // actions
  const Index* nexts;
  const Index* segments;
  const double* weights;  // at least 0
};

struct StateLabels {
  std::vector<State> of_source;
  std::vector<State> of_next;
};

struct ClusterOptions {
  Index classes;
  Index window;  // in steps. At 1, only the moves are embedded
  Index exchange_rounds;
};

StateLabels cluster_states(const MoveSequence& moves, const ClusterOptions& options,
                           const Team& team);

}  // namespace mcesid
