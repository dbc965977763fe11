#include "linear/excursions.hpp"

#include <cmath>

namespace mcesid::linear {
namespace {

// The share of an excursion's size that it reaches at once. A smooth bump takes longer.
constexpr double kAbrupt = 0.25;
// At an end of a segment there is no jump back, so a longer one may be a real step.
constexpr Index kLongestAtAnEnd = 2;

}  // namespace

std::vector<Range> find_excursions(const double* values, Range segment, double least_jump,
                                   Index longest) {
  // The neighbours are good readings: on either side of the rows, or both on the same side.
  const auto stands_apart = [&](Range rows, Index neighbour, Index other_neighbour) {
    const auto [low, high] = std::minmax(values[neighbour], values[other_neighbour]);
    const double reach = std::max(least_jump, high - low);
    double nearest = kInfinity, farthest = 0;
    for (Index row = rows.begin; row < rows.end && nearest > reach; ++row) {
      const double distance = std::max(low - values[row], values[row] - high);
      nearest = std::min(nearest, distance);
      farthest = std::max(farthest, distance);
    }
    return nearest > std::max(reach, kAbrupt * farthest);
  };
  std::vector<Range> found;
  if (segment.size() < 2 * kLongestAtAnEnd + 2) return found;
  Index good = segment.begin;
  for (Index end = segment.begin + kLongestAtAnEnd; end > good; --end) {
    if (!stands_apart({segment.begin, end}, end, end + 1)) continue;
    found.push_back({segment.begin, end});
    good = end;
  }
  Index earlier = good;
  for (Index first = good + 1; first < segment.end;) {
    Index end = first;
    if (std::abs(values[first] - values[good]) > least_jump) {
      for (Index last = first; last < std::min(first + longest, segment.end); ++last) {
        const bool is_at_end = last + 1 == segment.end;
        if (is_at_end && last - first >= kLongestAtAnEnd) break;
        if (!stands_apart({first, last + 1}, good, is_at_end ? earlier : last + 1)) continue;
        end = last + 1;
        break;
      }
    }
    if (end > first) {
      found.push_back({first, end});
      first = end;
    } else {
      earlier = std::exchange(good, first++);
    }
  }
  return found;
}

}  // namespace mcesid::linear
