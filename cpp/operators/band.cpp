#include "operators/band.hpp"

namespace mcesid {

Band::Band(const std::vector<Index>& shape, const std::vector<Index>& offsets) {
  const Index axes = length(shape);
  require(axes > 0 && length(offsets) % axes == 0, "offsets must have one value an axis");
  for (const Index extent : shape) {
    require(extent > 0 && extent <= std::numeric_limits<State>::max() / states_, "bad shape");
    states_ *= extent;
  }
  line_length_ = shape.back();
  for (auto move = offsets.begin(); move != offsets.end(); move += axes) {
    require(move == offsets.begin() ||
                std::lexicographical_compare(move - axes, move, move, move + axes),
            "offsets must be distinct and sorted");
    Index jump = 0;
    for (Index axis = 0; axis < axes; ++axis) {
      require(-shape[axis] < move[axis] && move[axis] < shape[axis], "offset beyond the lattice");
      jump = jump * shape[axis] + move[axis];
    }
    jumps_.push_back(jump);
    last_moves_.push_back(move[axes - 1]);
    margin_ = std::max(margin_, std::abs(last_moves_.back()));
  }
  constexpr Index kShortLine = 64;
  if (line_length_ < kShortLine + 8 * margin_) margin_ = 0;

  for (const Direction direction : {kOutgoing, kIncoming}) {
    const Index sign = direction == kOutgoing ? 1 : -1;
    for (Index line = 0; line < states_ / line_length_; ++line) {
      for (Index offset = 0; offset < size(); ++offset) {
        bool inside = true;
        for (Index axis = axes - 2, rest = line; axis >= 0; rest /= shape[axis--]) {
          const Index moved = rest % shape[axis] + sign * offsets[offset * axes + axis];
          inside = inside && moved >= 0 && moved < shape[axis];
        }
        line_allows_[direction].push_back(inside);
      }
    }
  }
}

Index Band::find(Index state, Index next) const {
  for (Index offset = 0; offset < size(); ++offset) {
    if (state + jumps_[offset] == next && clip({state, state + 1}, offset, kOutgoing).size() > 0) {
      return offset;
    }
  }
  return size();
}

}  // namespace mcesid
