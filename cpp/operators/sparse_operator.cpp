#include "operators/sparse_operator.hpp"

namespace mcesid {

SparseOperator::SparseOperator(Index states, Index actions, std::vector<Index> row_starts,
                               std::vector<State> next_states)
    : Operator(states, actions),
      row_starts_(std::move(row_starts)),
      next_states_(std::move(next_states)) {
  require(length(row_starts_) == rows() + 1 && row_starts_.front() == 0 &&
              row_starts_.back() == size() &&
              std::is_sorted(row_starts_.begin(), row_starts_.end()),
          "row starts must rise from 0 to the number of entries");
  for (const State next : next_states_) require(next >= 0 && next < states, "no such next state");
  for (Index row = 0; row < rows(); ++row) {
    longest_row_ = std::max(longest_row_, entries(row).size());
  }
  require(longest_row_ <= states, "a row has more entries than there are states");
  // Blocks are also the least share of a thread, so those of long rows hold fewer states.
  constexpr Index kBlockEntries = 4096;
  block_states_ = std::min(Operator::block_states(),
                           round_up_to_lanes(1 + kBlockEntries / (1 + size() / states)));
  slices_ = Slices(row_starts_, next_states_, actions, block_states_);
  for_each_block({0, states}, block_states_, [&](Range block) {
    cost_before_.push_back(row_starts_[block.end * actions] + block.end * actions);
  });
}

Range SparseOperator::state_share(int part, int parts) const {
  const auto [begin, end] = weighted_share(cost_before_, part, parts);
  return {std::min(begin * block_states_, states()), std::min(end * block_states_, states())};
}

Index SparseOperator::read_row(const double* potentials, Index row, State* next,
                               double* out) const {
  const Range range = entries(row);
  std::copy_n(next_states() + range.begin, range.size(), next);
  std::copy_n(potentials + range.begin, range.size(), out);
  return range.size();
}

void SparseOperator::add_row(Index row, const State*, const double* flow, Index entries,
                             double* counts, double*) const {
  view(counts + row_starts_[row], entries) += view(flow, entries);
}

}  // namespace mcesid
