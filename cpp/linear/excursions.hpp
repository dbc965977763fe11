// Brief excursions in a series: a jump away from its level, and a jump back.
#pragma once

#include "runtime/types.hpp"

namespace mcesid::linear {

// An excursion has at most `longest` readings. Each lies over `least_jump` from the readings on
// both sides, and farther than those two are from each other.
std::vector<Range> find_excursions(const double* values, Range segment, double least_jump,
                                   Index longest);

}  // namespace mcesid::linear
