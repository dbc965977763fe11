// The least value of a policy, if a hidden cause moved both the logged actions and their results.
//
// Where the policy keeps the usual action, a step follows its row's law. Where it overrides it, the
// step follows the worst law whose ratio to that one is within [1 / gamma, gamma].
#pragma once

#include "planning/dynamic_programming.hpp"

namespace mcesid {

// Some rows of each state, and each row's results. Both lists are CSR.
struct ListedLaw {
  Index states;
  const Index* first_rows;      // [states + 1]
  const Index* first_entries;   // [rows + 1]
  const State* next_states;     // [entries]; -1 where the episode ends
  const double* probabilities;  // [entries]; an entry with 0 only asks for its derivative
  Schedule amounts;             // [1 or steps, entries]

  Index rows() const { return first_rows[states]; }
  Index entries() const { return first_entries[rows()]; }
};

struct WorstCaseRequest {
  Horizon horizon;
  double sign;  // on the amounts
  double gamma;
  Schedule kept;          // [stages, rows]: the probability of a row's action, as the usual one
  Schedule overriding;    // the same, in place of another
  const double* charges;  // [rows]: taken off an overriding step
  const double* initial;  // [states]
};

// The value from each state, and the derivatives of that from `initial`.
struct WorstCase {
  double* values;            // [states]
  double* in_probabilities;  // [entries], up to a constant for each row
  double* in_kept;           // [stages, rows]
  double* in_overriding;     // the same
};

void find_worst_case(const ListedLaw& law, const WorstCaseRequest& request, const WorstCase& out,
                     const Team& team);

}  // namespace mcesid
