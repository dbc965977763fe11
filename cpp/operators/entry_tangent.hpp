// The tangent of an operator that has one potential an entry, in CSR order.
#pragma once

#include "operators/operator.hpp"

namespace mcesid {

// The row starts and next states are null if every transition exists.
std::unique_ptr<Tangent> make_entry_tangent(const Operator& layout, Factors& factors,
                                            const Index* row_starts, const State* next_states);

}  // namespace mcesid
