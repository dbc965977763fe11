// Inputs that are the same on every platform, and the printing of results for compare.py.
#pragma once

#include <cstdio>
#include <random>
#include <string>

#include "runtime/team.hpp"

namespace mcesid::platforms {

// The standard fixes this engine's output, but not that of its distributions.
inline Index below(Index bound) {
  static std::mt19937 engine(0);
  return static_cast<Index>(engine() % bound);
}

inline Array uniform(Index size, double low = 0.0, double high = 1.0) {
  constexpr Index kSteps = 1 << 20;
  Array values(size);
  for (double& value : values) value = low + (high - low) * (below(kSteps) + 0.5) / kSteps;
  return values;
}

template <typename Values>
void print(const std::string& name, const Team& team, const Values& values) {
  std::printf("%s, %d threads:", name.c_str(), team.threads);
  for (const auto value : values) std::printf(" %.17g", static_cast<double>(value));
  std::printf("\n");
}

void print_enumerated(const Team& team);
void print_factored(const Team& team);

}  // namespace mcesid::platforms
