// A real-valued column's next reading, given its mean and the level of its residual.
#pragma once

#include <cstdint>
#include <vector>

#include "factored/structure.hpp"

namespace mcesid::factored {

// A level is a run of slices, in each of which the residual is uniform. The levels after those are
// atoms: readings that recur exactly, with NaN for staying at the present one.
struct ReadingLaw {
  std::vector<Index> first_slices;  // of each level, and the end of the last
  std::vector<double> shares;       // of each slice within its level
  std::vector<double> centres;      // rising
  std::vector<double> half_widths;
  std::vector<double> atoms;
  std::vector<double> inner_edges;  // of the column's own bins
  double least, most;               // that a reading can be
  int direction;                    // 1 if it never falls, -1 if it never rises, and else 0
  double steps_a_unit;              // that readings are rounded to, or 0 for none

  Index residual_levels() const { return length(first_slices) - 1; }
  Index levels() const { return residual_levels() + length(atoms); }
  Index bins() const { return length(inner_edges) + 1; }

  // `present` is NaN where there is none.
  double draw(double mean, double present, Index level, double uniform) const;
  // bins() for no value.
  Code bin_of(double reading) const;
  // out [bins], from the probabilities of the levels.
  void spread(double mean, double present, const double* probabilities, double* out) const;
};

}  // namespace mcesid::factored
