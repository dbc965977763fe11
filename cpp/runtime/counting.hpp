// Counting logs: which distinct transitions there are, and which each logged one is.
#pragma once

#include "runtime/team.hpp"

namespace mcesid {

// Returns the distinct keys, ascending, and sets codes[i] to the position of keys[i] among them.
// No key may be negative.
std::vector<Index> rank_keys(const Index* keys, Index size, Index* codes, const Team& team);

// Adds a hash of each row of the columns, and of the seed, to the sum of the row's group.
void add_row_hashes(const std::vector<const Index*>& columns, Index seed, const Index* groups,
                    Index size, std::uint64_t* sums);

}  // namespace mcesid
