// Matrices so small that a library's set-up would cost more than the arithmetic.
#pragma once

#include "runtime/types.hpp"

namespace mcesid {

// In place, by Gauss-Jordan elimination. A pivot that is 0, or lost to rounding, drops its
// variable.
inline void invert_positive_definite(double* matrix, Index size) {
  for (Index k = 0; k < size; ++k) {
    double* pivot_row = matrix + k * size;
    const double inverse = pivot_row[k] > 0.0 ? 1.0 / pivot_row[k] : 0.0;
    pivot_row[k] = 1.0;
    for (Index j = 0; j < size; ++j) pivot_row[j] *= inverse;
    for (Index i = 0; i < size; ++i) {
      double* row = matrix + i * size;
      if (i == k || row[k] == 0.0) continue;
      const double factor = std::exchange(row[k], 0.0);
      for (Index j = 0; j < size; ++j) row[j] -= factor * pivot_row[j];
    }
  }
}

}  // namespace mcesid
