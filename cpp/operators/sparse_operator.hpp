// A listed support, with one potential an entry in CSR order.
#pragma once

#include "operators/operator.hpp"
#include "operators/slices.hpp"

namespace mcesid {

class SparseOperator final : public Operator {
 public:
  SparseOperator(Index states, Index actions, std::vector<Index> row_starts,
                 std::vector<State> next_states);

  Index size() const override { return length(next_states_); }
  Index longest_row() const override { return longest_row_; }
  Index block_states() const override { return block_states_; }
  Range state_share(int part, int parts) const override;
  Index read_row(const double* potentials, Index row, State* next, double* out) const override;
  void add_row(Index row, const State* next, const double* flow, Index entries, double* counts,
               double* shared) const override;
  std::unique_ptr<Factors> make_factors() const override;

  Range entries(Index row) const { return {row_starts_[row], row_starts_[row + 1]}; }
  const Index* row_starts() const { return row_starts_.data(); }
  const State* next_states() const { return next_states_.data(); }
  const Slices& slices() const { return slices_; }

 private:
  std::vector<Index> row_starts_;
  std::vector<State> next_states_;
  Slices slices_;
  std::vector<Index> cost_before_{0};  // by block
  Index block_states_ = 1;
  Index longest_row_ = 0;
};

}  // namespace mcesid
