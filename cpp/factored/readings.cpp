#include "factored/readings.hpp"

#include <cmath>

namespace mcesid::factored {

double ReadingLaw::draw(double mean, double present, Index level, double uniform) const {
  if (level >= residual_levels()) {
    const double atom = atoms[level - residual_levels()];
    return std::isnan(atom) ? present : atom;
  }
  Index slice = first_slices[level];
  while (slice + 1 < first_slices[level + 1] && uniform >= shares[slice])
    uniform -= shares[slice++];
  const double place = std::min(uniform / shares[slice], 1.0);
  double reading = mean + centres[slice] + half_widths[slice] * (2 * place - 1);
  if (steps_a_unit > 0) reading = std::round(reading * steps_a_unit) / steps_a_unit;
  if (direction * (reading - present) < 0) reading = present;
  return std::clamp(reading, least, most);
}

Code ReadingLaw::bin_of(double reading) const {
  if (std::isnan(reading)) return static_cast<Code>(bins());
  const auto above = std::upper_bound(inner_edges.begin(), inner_edges.end(), reading);
  return static_cast<Code>(above - inner_edges.begin());
}

void ReadingLaw::spread(double mean, double present, const double* probabilities,
                        double* out) const {
  std::fill_n(out, bins(), 0.0);
  const Index last = bins() - 1;
  const Index lowest = direction > 0 && !std::isnan(present) ? bin_of(present) : 0;
  const Index highest = direction < 0 && !std::isnan(present) ? bin_of(present) : last;
  Index bin = lowest;
  for (Index level = 0; level < residual_levels(); ++level) {
    for (Index slice = first_slices[level]; slice < first_slices[level + 1]; ++slice) {
      const double width = 2 * half_widths[slice];
      const double low = mean + centres[slice] - half_widths[slice];
      const double mass = probabilities[level] * shares[slice];
      while (bin < highest && inner_edges[bin] <= low) ++bin;
      double placed = 0.0;
      while (bin < highest && inner_edges[bin] < low + width) {
        const double below = (inner_edges[bin] - low) / width;
        out[bin++] += mass * (below - placed);
        placed = below;
      }
      out[bin] += mass * (1 - placed);
    }
  }
  for (Index level = residual_levels(); level < levels(); ++level) {
    const double reading = draw(mean, present, level, 0.0);
    out[std::min<Index>(bin_of(std::isnan(reading) ? mean : reading), last)] +=
        probabilities[level];
  }
}

}  // namespace mcesid::factored
