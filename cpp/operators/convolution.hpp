// A band's products over one run of states. Arrays over (state, action) are flat, and each
// action's factor is repeated along a tile, so that any number of actions fills the registers.
#pragma once

#include <numeric>

#include "operators/band.hpp"
#include "operators/by_action.hpp"

namespace mcesid {

class Convolution {
 public:
  Convolution(const Band& band, Index actions, Index run_states)
      : band_(band),
        actions_(actions),
        period_(std::min(std::lcm(actions, kWidth), run_states * actions)),
        tiles_(band.size(), run_states * actions) {}

  template <typename ByAction>
  void set_factors(Index offset, const ByAction& factors) {
    double* tile = &tiles_(offset, 0);
    view(tile, actions_) = factors;
    for (Index done = actions_; done < tiles_.cols(); done *= 2)
      std::copy_n(tile, std::min(done, tiles_.cols() - done), tile + done);
  }

  // sums[o, a] += sum over offsets of factor[offset, a] * values[neighbour of o, a]
  void add(Range run, Band::Direction direction, const double* values, double* sums) const {
    band_.for_each_group(run, direction, [&](const Band::Group& group, Range part) {
      const Index first = part.begin * actions_, size = part.size() * actions_;
      double* out = sums + (part.begin - run.begin) * actions_;
      if (group.size == 1) {
        view(out, size) += view(&tiles_(group.offsets[0], 0), size) *
                           view(values + (first + group.jumps[0] * actions_), size);
        return;
      }
      in_chunks<kWidth>(size, [&](Index e, auto width) {
        using Chunk = Eigen::Array<double, width, 1>;
        Chunk total = Chunk::Map(out + e);
        for (Index tap = 0; tap < group.size; ++tap) {
          total += Chunk::Map(&tiles_(group.offsets[tap], e)) *
                   Chunk::Map(values + (first + group.jumps[tap] * actions_ + e));
        }
        Chunk::Map(out + e) = total;
      });
    });
  }

  // The length of each offset's tile of flows, in which the actions repeat.
  Index period() const { return period_; }

  // flows[offset, a] += sum over the run of sent[o - offset, a] * received[o, a]
  void correlate(Range run, const double* sent, const double* received, double* flows) const {
    for (Index offset = 0; offset < band_.size(); ++offset) {
      const Range part = band_.clip(run, offset, Band::kIncoming);
      if (part.size() == 0) continue;
      const double* left = sent + (part.begin - band_.jump(offset)) * actions_;
      const double* right = received + (part.begin - run.begin) * actions_;
      const Index size = part.size() * actions_, periods = size / period_, rest = size % period_;
      double* out = flows + offset * period_;
      in_chunks<kWidth>(periods > 0 ? period_ : 0, [&](Index first, auto width) {
        using Chunk = Eigen::Array<double, width, 1>;
        Chunk total = Chunk::Map(out + first);
        for (Index e = first; e < periods * period_; e += period_)
          total += Chunk::Map(left + e) * Chunk::Map(right + e);
        Chunk::Map(out + first) = total;
      });
      view(out, rest) += view(left + size - rest, rest) * view(right + size - rest, rest);
    }
  }

 private:
  static constexpr Index kWidth = 4 * kLanes;

  const Band& band_;
  Index actions_;
  Index period_;
  RowMatrix tiles_;
};

}  // namespace mcesid
