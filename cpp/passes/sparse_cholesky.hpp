// Solves (X' diag(weights) X + diag(penalties)) x = b for a sparse design X.
//
// The narrowest features are eliminated first, which fills in little when blocks are nested.
#pragma once

#include "operators/linear_maps.hpp"

namespace mcesid {

// What depends on the design alone.
class CholeskyPattern {
 public:
  // Features that lie in different `sections` of the slots are taken to be unrelated. A section
  // that would cost too much to factorise, beside a product of that size, keeps only its diagonal.
  CholeskyPattern(const SparseDesign& design, const std::vector<Index>& sections,
                  Index product_size);

 private:
  friend class SparseCholesky;

  bool find_columns(Range features, Index most_work);

  std::vector<State> order_;  // of elimination, by which the rest is numbered
  std::vector<char> is_coupled_;
  SparseDesign by_slot_;
  SparseDesign by_feature_;
  // The factor's entries below the diagonal, by column, and the columns that each row has.
  std::vector<Index> starts_{0};
  std::vector<State> rows_;
  std::vector<Index> row_starts_;
  std::vector<State> columns_;
};

class SparseCholesky {
 public:
  // An infinite penalty holds its feature at 0. The pattern must outlive this.
  SparseCholesky(const CholeskyPattern& pattern, const double* weights, const double* penalties);

  void solve(double* values);

 private:
  const CholeskyPattern& pattern_;
  Array lower_;
  Array inverse_pivots_;
  Array work_;
};

// Added to a pivot, as a share of its curvature, so that rounding cannot make it negative.
constexpr double kPivotFloor = 1e-10;

}  // namespace mcesid
