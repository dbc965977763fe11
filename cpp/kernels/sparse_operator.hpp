// A listed support, with one potential an entry in CSR order.
#pragma once

#include "kernels/operator.hpp"

namespace mcesid {

class SparseOperator final : public Operator {
 public:
  SparseOperator(Index states, Index actions, std::vector<Index> row_starts,
                 std::vector<State> next_states);

  Index size() const override { return length(next_states_); }
  Index longest_row() const override { return longest_row_; }
  Index read_row(const double* potentials, Index row, State* next, double* out) const override;
  void add_row(Index row, const State* next, const double* flow, Index entries, double* counts,
               double* shared) const override;
  std::unique_ptr<Factors> make_factors() const override;

  Range entries(Index row) const { return {row_starts_[row], row_starts_[row + 1]}; }
  const State* next_states() const { return next_states_.data(); }

  // Calls task(indices, is_relative). Where every move is short, the indices are the 16-bit
  // differences from the source state, which saves a sixth of a sweep's bytes.
  template <typename Task>
  void with_indices(const Task& task) const {
    moves_.empty() ? task(next_states_.data(), false) : task(moves_.data(), true);
  }
  Range state_share(int part, int parts) const override {
    return weighted_share(cost_before_, part, parts);
  }

 private:
  std::vector<Index> row_starts_;
  std::vector<State> next_states_;
  std::vector<std::int16_t> moves_;
  std::vector<Index> cost_before_;
  Index longest_row_ = 0;
};

}  // namespace mcesid
