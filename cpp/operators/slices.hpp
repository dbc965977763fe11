// A sparse support rearranged so that a register's worth of rows is worked at once (SELL-C-σ).
//
// The rows of each block of states are sorted by length, and cut into slices of kLanes. A slice
// interleaves its rows as deep as its shortest, and each row's tail follows. Nothing is padded, so
// a block's entries keep the places that they have in CSR order, in another order.
#pragma once

#include <array>

#include "runtime/types.hpp"

namespace mcesid {

class Slices {
 public:
  struct Slice {
    std::array<State, kLanes> rows;
    Index first;  // the place of its first entry
    State depth;  // 0 if it has fewer than kLanes rows
    std::uint8_t row_count;
    bool has_tails;
    Range body() const { return {first, first + depth * kLanes}; }
  };

  // Where one row's entries are.
  struct Places {
    Index first;
    Index depth;
    Range tail;

    // Calls task(position in the row, place).
    template <typename Task>
    void for_each(const Task& task) const {
      for (Index k = 0; k < depth; ++k) task(k, first + k * kLanes);
      for (Index k = 0; k < tail.size(); ++k) task(depth + k, tail.begin + k);
    }
  };

  Slices() = default;
  Slices(const std::vector<Index>& row_starts, const std::vector<State>& next_states, Index actions,
         Index block_states);

  // `block` is a whole block of states, here and below.
  template <typename Task>
  void for_each_slice(Range block, const Task& task) const {
    const Index index = block.begin / block_states_;
    for (Index s = first_slices_[index]; s < first_slices_[index + 1]; ++s) task(slices_[s]);
  }

  // Calls task(row, its places).
  template <typename Task>
  void for_each_row(const Slice& slice, const Task& task) const {
    Index tail = slice.body().end;
    for (Index lane = 0; lane < slice.row_count; ++lane) {
      const Index row = slice.rows[lane], end = tail + (lengths_[row] - slice.depth);
      task(row, Places{slice.first + lane, slice.depth, {tail, end}});
      tail = end;
    }
  }

  // Calls task(an index for each place, the state that they count from). Where each block's next
  // states lie close together the indices have 16 bits, which saves a sixth of a sweep's bytes.
  template <typename Task>
  void with_indices(Range block, const Task& task) const {
    wide_.empty() ? task(narrow_.data(), origins_[block.begin / block_states_])
                  : task(wide_.data(), State{0});
  }

 private:
  void cut(Range rows, Index first);
  template <typename Narrowed>
  std::vector<Narrowed> arrange(const std::vector<Index>& row_starts,
                                const std::vector<State>& next_states) const;

  Index block_states_ = 1;
  std::vector<State> lengths_;  // by row
  std::vector<Slice> slices_;
  std::vector<Index> first_slices_{0};  // by block
  std::vector<State> origins_;          // by block
  std::vector<std::uint16_t> narrow_;
  std::vector<State> wide_;
};

}  // namespace mcesid
