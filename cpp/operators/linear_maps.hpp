// Between θ and potentials.
#pragma once

#include "runtime/team.hpp"

namespace mcesid {

// [features, entries], so that each product reads it once, in order.
struct Design {
  const double* values;
  Index features;
  Index entries;
};

// layers[i] = thetas[i]' design, for `count` of them.
void combine(Design design, const double* thetas, Index count, double* layers, const Team& team);

// sums[i] = design counts[i], or with `squared` the same of the design's squares.
void contract(Design design, const double* counts, Index count, bool squared, double* sums,
              const Team& team);

// out[e] = sum over i of ratios[i, row of e] * layers[i, e]
void mix_layers(Design layers, const double* ratios, const Index* row_starts, Index rows,
                double* out, const Team& team);

// A design in CSR form: a row for each potential, and a column for each feature.
class SparseDesign {
 public:
  SparseDesign(Index features, std::vector<Index> starts, std::vector<State> columns,
               std::vector<double> values);

  Index features() const { return features_; }
  Index slots() const { return length(starts_) - 1; }

  void combine(const double* theta, double* potentials, const Team& team) const;
  void contract(const double* counts, bool squared, double* sums, const Team& team) const;

 private:
  Index features_;
  std::vector<Index> starts_;
  std::vector<State> columns_;
  std::vector<double> values_;
};

}  // namespace mcesid
