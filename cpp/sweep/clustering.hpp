// Classes of states, by regularised spectral clustering of the logged moves.
//
// States are embedded by the leading singular vectors of two matrices of log(1 + count): that of
// the moves, and that of the states which lie within a few steps of each other. The embeddings are
// joined, and divided by spherical k-means.
#pragma once

#include "runtime/team.hpp"

namespace mcesid {

// Logged moves, in their order within each segment.
struct MoveSequence {
  Index states;
  Index count;
  const Index* sources;
  const Index* nexts;
  const Index* segments;
  const double* weights;  // at least 0
};

struct StateLabels {
  std::vector<State> of_source;
  std::vector<State> of_next;
};

// With a `window` of 1 step, only the moves are embedded.
StateLabels cluster_states(const MoveSequence& moves, Index classes, Index window,
                           const Team& team);

}  // namespace mcesid
