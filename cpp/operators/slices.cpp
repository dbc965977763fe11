#include "operators/slices.hpp"

#include <numeric>

namespace mcesid {

Slices::Slices(const std::vector<Index>& row_starts, const std::vector<State>& next_states,
               Index actions, Index block_states)
    : block_states_(block_states), lengths_(row_starts.size() - 1) {
  for (Index row = 0; row < length(lengths_); ++row)
    lengths_[row] = State(row_starts[row + 1] - row_starts[row]);
  bool is_narrow = true;
  for_each_block({0, length(lengths_)}, block_states * actions, [&](Range rows) {
    cut(rows, row_starts[rows.begin]);
    const Index first = row_starts[rows.begin], size = row_starts[rows.end] - first;
    const auto next = Eigen::ArrayX<State>::Map(next_states.data() + first, size);
    origins_.push_back(size > 0 ? next.minCoeff() : 0);
    if (size > 0 && next.maxCoeff() - origins_.back() > std::numeric_limits<std::uint16_t>::max())
      is_narrow = false;
  });
  if (is_narrow) {
    narrow_ = arrange<std::uint16_t>(row_starts, next_states);
  } else {
    std::fill(origins_.begin(), origins_.end(), 0);
    wide_ = arrange<State>(row_starts, next_states);
  }
}

// Adds the slices of a block's rows, whose entries begin at `first`.
void Slices::cut(Range rows, Index first) {
  std::vector<State> order(rows.size());
  std::iota(order.begin(), order.end(), State(rows.begin));
  std::stable_sort(order.begin(), order.end(),
                   [&](State left, State right) { return lengths_[left] > lengths_[right]; });
  for_each_block({0, rows.size()}, kLanes, [&](Range group) {
    const State depth = group.size() == kLanes ? lengths_[order[group.end - 1]] : 0;
    Slice slice{{}, first, depth, std::uint8_t(group.size()), false};
    for (Index lane = 0; lane < group.size(); ++lane) {
      slice.rows[lane] = order[group.begin + lane];
      first += lengths_[slice.rows[lane]];
    }
    slice.has_tails = first > slice.body().end;
    slices_.push_back(slice);
  });
  first_slices_.push_back(length(slices_));
}

template <typename Narrowed>
std::vector<Narrowed> Slices::arrange(const std::vector<Index>& row_starts,
                                      const std::vector<State>& next_states) const {
  std::vector<Narrowed> indices;
  indices.reserve(next_states.size());
  prefer_huge_pages(indices.data(), next_states.size() * sizeof(Narrowed));
  indices.resize(next_states.size());
  for (Index block = 0; block < length(origins_); ++block) {
    for (Index s = first_slices_[block]; s < first_slices_[block + 1]; ++s) {
      for_each_row(slices_[s], [&](Index row, const Places& places) {
        places.for_each([&](Index k, Index place) {
          indices[place] = Narrowed(next_states[row_starts[row] + k] - origins_[block]);
        });
      });
    }
  }
  return indices;
}

}  // namespace mcesid
