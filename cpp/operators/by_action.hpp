// Moving between arrays over states and arrays over (state, action).
#pragma once

#include <type_traits>

#include "runtime/types.hpp"

namespace mcesid {

// Calls task(actions), as a constant if it is small: only then are the loops below vectorised.
template <typename Task>
void with_constant(Index actions, const Task& task) {
  switch (actions) {
    case 1:
      return task(std::integral_constant<Index, 1>());
    case 2:
      return task(std::integral_constant<Index, 2>());
    case 3:
      return task(std::integral_constant<Index, 3>());
    case 4:
      return task(std::integral_constant<Index, 4>());
    default:
      return task(actions);
  }
}

// Calls task(first action, a constant width) on whole lanes that cover the actions, as many at
// once as stay in registers. The last may overrun by less than a lane.
template <typename Task>
void in_lanes(Index actions, const Task& task) {
  for (Index first = 0; first < actions; first += 4 * kLanes) {
    const Index left = actions - first;
    if (left <= kLanes) return task(first, std::integral_constant<int, kLanes>());
    if (left <= 2 * kLanes) return task(first, std::integral_constant<int, 2 * kLanes>());
    if (left <= 3 * kLanes) return task(first, std::integral_constant<int, 3 * kLanes>());
    task(first, std::integral_constant<int, 4 * kLanes>());
  }
}

// out[o, a] = by_state[o] * by_row[o, a]
inline void scale_by_state(const double* __restrict by_state, const double* __restrict by_row,
                           Index states, Index actions, double* __restrict out) {
  with_constant(actions, [=](auto width) {
    for (Index o = 0; o < states; ++o) {
      for (Index a = 0; a < width; ++a) out[o * width + a] = by_state[o] * by_row[o * width + a];
    }
  });
}

// out[o] = sum over a of first[o, a] * second[o, a]
inline void sum_over_actions(const double* __restrict first, const double* __restrict second,
                             Index states, Index actions, double* __restrict out) {
  if (actions >= kLanes) {
    for (Index o = 0; o < states; ++o) {
      out[o] = (view(first + o * actions, actions) * view(second + o * actions, actions)).sum();
    }
    return;
  }
  with_constant(actions, [=](auto width) {
    for (Index o = 0; o < states; ++o) {
      double sum = first[o * width] * second[o * width];
      for (Index a = 1; a < width; ++a) sum += first[o * width + a] * second[o * width + a];
      out[o] = sum;
    }
  });
}

// out[o, a] = by_action[a, o]
inline void interleave(const double* __restrict by_action, Index states, Index actions,
                       double* __restrict out) {
  with_constant(actions, [=](auto width) {
    for (Index o = 0; o < states; ++o) {
      for (Index a = 0; a < width; ++a) out[o * width + a] = by_action[a * states + o];
    }
  });
}

// out[a, o] = by_row[o, a]
inline void deinterleave(const double* __restrict by_row, Index states, Index actions,
                         double* __restrict out) {
  with_constant(actions, [=](auto width) {
    for (Index o = 0; o < states; ++o) {
      for (Index a = 0; a < width; ++a) out[a * states + o] = by_row[o * width + a];
    }
  });
}

}  // namespace mcesid
