// What one sweep leaves for the next, and for the products with its curvature.
#pragma once

#include "sweep/background.hpp"

namespace mcesid {

struct CellCounts {
  Array by_entry;
  Array by_row;  // of the groups
};

struct SweepState {
  CellCounts training;
  CellCounts held_out;  // or empty

  Array factors;  // by slot
  RowSums sums;
  RowSums sum_changes;
  // [state, stride], for the background.
  Array row_weights;
  Array row_flows;

  // By local potential.
  Array variances;  // of its prior; at 0 it is held at 0
  Array potentials;
  Array gains;   // their exponentials
  Array pivots;  // a link's inverse pivot, or the share of its flow that an entry keeps

  Array log_probabilities;  // by entry
  Array inverse_sums;       // by row of the groups
  // For each source, the inverse of the intercepts' curvature. Without local links it is diagonal.
  Array inverses;
  std::vector<Index> inverse_starts;
};

}  // namespace mcesid
