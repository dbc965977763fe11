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
  static constexpr State kDropped = -1;

  SparseDesign() = default;
  SparseDesign(Index features, std::vector<Index> starts, std::vector<State> columns,
               std::vector<double> values);

  Index features() const { return features_; }
  Index slots() const { return length(starts_) - 1; }
  Index size() const { return length(values_); }
  Range entries_of(Index slot) const { return {starts_[slot], starts_[slot + 1]}; }

  // Calls task(feature, value).
  template <typename Task>
  void for_each_entry(Index slot, const Task& task) const {
    for (auto [e, end] = entries_of(slot); e < end; ++e) task(columns_[e], values_[e]);
  }
  // The same for the later features, if each slot's are ascending.
  template <typename Task>
  void for_each_entry_after(Index slot, Index feature, const Task& task) const {
    for (auto [first, e] = entries_of(slot); e-- > first && columns_[e] > feature;)
      task(columns_[e], values_[e]);
  }

  SparseDesign rows(const std::vector<State>& slots) const;
  // With each feature moved to its place, or dropped.
  SparseDesign renumbered(const std::vector<State>& places, Index features) const;
  SparseDesign transposed() const;

  void combine(const double* theta, double* potentials, const Team& team) const;
  void contract(const double* counts, bool squared, double* sums, const Team& team) const;

 private:
  Index features_ = 0;
  std::vector<Index> starts_{0};
  std::vector<State> columns_;
  std::vector<double> values_;
};

}  // namespace mcesid
