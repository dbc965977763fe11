// A set of offsets on a C-ordered lattice of states. A step off the edge does not exist.
#pragma once

#include <algorithm>
#include <array>

#include "runtime/types.hpp"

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
    const Index line = State(run.begin) / State(line_length_);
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

  // Cuts states into runs of at most `longest` that differ only along the last axis. The ends of
  // a long line are runs of their own, so that in the others no offset is clipped.
  template <typename Task>
  void for_each_run(Range states, Index longest, const Task& task) const {
    for (Index begin = states.begin; begin < states.end;) {
      const Index line_begin = begin / line_length_ * line_length_;
      Index stop = line_begin + line_length_;
      if (begin < stop - margin_) stop -= margin_;
      if (begin < line_begin + margin_) stop = line_begin + margin_;
      const Index end = std::min({begin + longest, stop, states.end});
      task(Range{begin, end});
      begin = end;
    }
  }

  // Offsets that are applied in one sweep.
  struct Group {
    static constexpr Index kMost = 16;
    Index size = 0;
    std::array<Index, kMost> offsets;
    std::array<Index, kMost> jumps;
  };

  // Calls task(group, the states that can take it). Offsets that the whole run can take come
  // together, and the others one at a time.
  template <typename Task>
  void for_each_group(Range run, Direction direction, const Task& task) const {
    Group whole, single;
    for (Index offset = 0; offset < size(); ++offset) {
      const Range part = clip(run, offset, direction);
      if (part.size() == 0) continue;
      Group& group = part.size() == run.size() ? whole : single;
      group.offsets[group.size] = offset;
      group.jumps[group.size++] = direction == kOutgoing ? jumps_[offset] : -jumps_[offset];
      if (&group == &whole && whole.size < Group::kMost) continue;
      task(group, part);
      group.size = 0;
    }
    if (whole.size > 0) task(whole, run);
  }

 private:
  Index states_ = 1;
  Index line_length_;
  Index margin_ = 0;
  std::vector<Index> jumps_;
  std::vector<Index> last_moves_;
  // [line, offset]: whether the offset stays inside the lattice on every axis but the last.
  std::vector<char> line_allows_[2];
};

}  // namespace mcesid
