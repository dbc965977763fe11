// A dense E cut into panels of source states. Each panel is three contiguous tiles: the columns of
// the states before it, of its own states (the diagonal tile), and of those after it.
#pragma once

#include "operators/operator.hpp"

namespace mcesid {

enum class Side { kBefore, kDiagonal, kAfter };

// Some whole rows of one tile.
struct Tile {
  double* data;
  Range rows;
  Range columns;
  Side side;
  Eigen::Map<RowMatrix> matrix() const { return {data, rows.size(), columns.size()}; }
};

class Panels {
 public:
  explicit Panels(const Operator& layout)
      : layout_(layout), states_(layout.states()), width_(states_) {
    resize_large(values_, layout.size());
  }

  // The values are meaningless after a change.
  void cut_into_at_most(Index count) { width_ = round_up_to_lanes((states_ + count - 1) / count); }

  Index count() const { return (states_ + width_ - 1) / width_; }
  Index panel_of(Index row) const { return row / (width_ * layout_.actions()); }

  Range states(Index panel, Side side = Side::kDiagonal) const {
    const Index begin = panel * width_, end = std::min(begin + width_, states_);
    if (side == Side::kDiagonal) return {begin, end};
    return side == Side::kBefore ? Range{0, begin} : Range{end, states_};
  }

  // Calls task(tile) on the tiles that hold these rows, cut down to them.
  template <typename Task>
  void for_each_tile(Range wanted, const Task& task) {
    for (Index begin = wanted.begin; begin < wanted.end;) {
      const Index panel = panel_of(begin);
      const Range all = layout_.rows_of(states(panel)), some{begin, std::min(all.end, wanted.end)};
      for (const Side side : {Side::kBefore, Side::kDiagonal, Side::kAfter}) {
        const Range columns = states(panel, side);
        if (columns.size() == 0) continue;
        const Index first = all.begin * states_ + all.size() * columns.begin;
        task(Tile{&values_[first + (begin - all.begin) * columns.size()], some, columns, side});
      }
      begin = some.end;
    }
  }

 private:
  const Operator& layout_;
  Index states_;
  Index width_;
  Array values_;
};

}  // namespace mcesid
