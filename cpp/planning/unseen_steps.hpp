// The steps between two visits, filled in by a pass forward and one back (the E step of EM).
#pragma once

#include "runtime/team.hpp"

namespace mcesid {

// CSR over the rows of a state and an action. A terminal state's rows are empty.
struct PeriodLaw {
  Index states;
  Index actions;
  const Index* starts;
  const State* next_states;
  const double* probabilities;
};

// In the order of their rows, and then of their periods. The action stays in force.
struct Gaps {
  Index size;
  const Index* rows;
  const Index* periods;
  const State* reached;
  const double* counts;
};

// Gives each gap's probability, and the expected count of each of the law's entries. The work for a
// row grows with the states that it is likely to reach, and not with those that exist.
void fill_gaps(const PeriodLaw& law, const Gaps& gaps, double* gap_probabilities,
               double* expected_counts, const Team& team);

}  // namespace mcesid
