// A set of offsets on a C-ordered lattice of states. A step off the edge does not exist.
#pragma once

#include <algorithm>

#include "kernels/types.hpp"

namespace mcesid {

class Band {
 public:
  enum Direction { kOutgoing = 0, kIncoming = 1 };

  // `offsets` is [count, axes], distinct and in lexicographic order.
  Band(const std::vector<Index>& shape, const std::vector<Index>& offsets);

  Index states() const { return states_; }
  Index size() const { return length(jumps_); }
  // The change of state index that an offset makes.
  Index jump(Index offset) const { return jumps_[offset]; }

  // The states of a run that can take the offset, or that it can reach.
  Range clip(Range run, Index offset, Direction direction) const {
    const Index line = run.begin / line_length_;
    if (!line_allows_[direction][line * size() + offset]) return {run.begin, run.begin};
    const Index move = direction == kOutgoing ? last_moves_[offset] : -last_moves_[offset];
    const Index begin = std::max(run.begin, line * line_length_ - move);
    return {begin, std::max(begin, std::min(run.end, (line + 1) * line_length_ - move))};
  }

  // Calls task(offset, next state) for each step that a state can take, ascending.
  template <typename Task>
  void for_each_step(Index state, const Task& task) const {
    const Index line = state / line_length_;
    const Index position = state - line * line_length_;
    for (Index offset = 0; offset < size(); ++offset) {
      const Index moved = position + last_moves_[offset];
      if (moved >= 0 && moved < line_length_ && line_allows_[kOutgoing][line * size() + offset]) {
        task(offset, state + jumps_[offset]);
      }
    }
  }

  // The offset from one state to another, or size() if it is not in the band.
  Index find(Index state, Index next) const;

  // Cuts states into runs of at most `longest` that differ only along the last axis.
  template <typename Task>
  void for_each_run(Range states, Index longest, const Task& task) const {
    for (Index begin = states.begin; begin < states.end;) {
      const Index line_end = (begin / line_length_ + 1) * line_length_;
      const Index end = std::min({begin + longest, line_end, states.end});
      task(Range{begin, end});
      begin = end;
    }
  }

 private:
  Index states_ = 1;
  Index line_length_;
  std::vector<Index> jumps_;
  std::vector<Index> last_moves_;
  // [line, offset]: whether the offset stays inside the lattice on every axis but the last.
  std::vector<char> line_allows_[2];
};

}  // namespace mcesid
