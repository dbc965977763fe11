#include "passes/sparse_cholesky.hpp"

#include <numeric>

namespace mcesid {

CholeskyPattern::CholeskyPattern(const SparseDesign& design, const std::vector<Index>& sections,
                                 Index product_size)
    : order_(design.features()), is_coupled_(design.features()) {
  // In multiply-adds. The cap keeps the factor's memory small beside that of large logs.
  constexpr Index kWorkPerProduct = 200, kMostWork = 1 << 26;
  const Index most_work = std::min(kWorkPerProduct * product_size, kMostWork);
  std::vector<State> widths(design.features()), section_of(design.features());
  for (Index section = 0; section + 1 < length(sections); ++section) {
    for (Index slot = sections[section]; slot < sections[section + 1]; ++slot) {
      design.for_each_entry(slot, [&](State feature, double) {
        ++widths[feature];
        section_of[feature] = State(section);
      });
    }
  }
  std::iota(order_.begin(), order_.end(), 0);
  std::stable_sort(order_.begin(), order_.end(), [&](State a, State b) {
    return std::pair(section_of[a], widths[a]) < std::pair(section_of[b], widths[b]);
  });
  std::vector<State> places(order_.size());
  for (Index place = 0; place < length(order_); ++place) places[order_[place]] = State(place);
  by_feature_ = design.renumbered(places, design.features()).transposed();
  by_slot_ = by_feature_.transposed();

  for (Index first = 0, end = 0; first < length(order_); first = end) {
    while (end < length(order_) && section_of[order_[end]] == section_of[order_[first]]) ++end;
    if (find_columns({first, end}, most_work)) {
      std::fill(is_coupled_.begin() + first, is_coupled_.begin() + end, true);
      continue;
    }
    rows_.resize(starts_[first]);
    starts_.resize(first + 1);
    starts_.resize(end + 1, length(rows_));
  }

  row_starts_.resize(order_.size() + 1);
  for (const State row : rows_) ++row_starts_[row + 1];
  std::partial_sum(row_starts_.begin(), row_starts_.end(), row_starts_.begin());
  std::vector<Index> free = row_starts_;
  columns_.resize(rows_.size());
  for (Index column = 0; column < length(order_); ++column) {
    for (Index e = starts_[column]; e < starts_[column + 1]; ++e)
      columns_[free[rows_[e]]++] = State(column);
  }
}

// A column has the matrix's own entries, and those of each column whose first entry it is.
bool CholeskyPattern::find_columns(Range features, Index most_work) {
  constexpr State kNone = -1;
  std::vector<State> seen_in(features.end, kNone), first_child(seen_in), sibling(seen_in);
  Index work = 0;
  for (State column = State(features.begin); column < features.end; ++column) {
    const auto note = [&](State row) {
      ++work;
      if (row > column && row < features.end && std::exchange(seen_in[row], column) != column)
        rows_.push_back(row);
    };
    by_feature_.for_each_entry(column, [&](State slot, double) {
      by_slot_.for_each_entry(slot, [&](State row, double) { note(row); });
    });
    for (State child = first_child[column]; child != kNone; child = sibling[child]) {
      for (Index e = starts_[child]; e < starts_[child + 1]; ++e) note(rows_[e]);
    }
    const Index first = starts_.back(), size = length(rows_) - first;
    if ((work += size * size / 2) > most_work) return false;
    std::sort(rows_.begin() + first, rows_.end());
    starts_.push_back(length(rows_));
    if (size > 0) sibling[column] = std::exchange(first_child[rows_[first]], column);
  }
  return true;
}

SparseCholesky::SparseCholesky(const CholeskyPattern& pattern, const double* weights,
                               const double* penalties)
    : pattern_(pattern),
      lower_(length(pattern.rows_)),
      inverse_pivots_(length(pattern.order_)),
      work_(Array::Zero(inverse_pivots_.size())) {
  const std::vector<Index>& starts = pattern.starts_;
  const State* rows = pattern.rows_.data();
  // Columns are finished in order, so each earlier one is read from a cursor that only moves down.
  std::vector<Index> cursors = starts;
  Array pivots(work_.size());
  for (Index column = 0; column < work_.size(); ++column) {
    double diagonal = 0.0;
    pattern.by_feature_.for_each_entry(column, [&](State slot, double value) {
      const double weight = value * weights[slot];
      diagonal += weight * value;
      if (!pattern.is_coupled_[column]) return;
      pattern.by_slot_.for_each_entry_after(
          slot, column, [&](State row, double other) { work_[row] += weight * other; });
    });
    work_[column] = diagonal * (1.0 + kPivotFloor) + penalties[pattern.order_[column]];
    for (Index e = pattern.row_starts_[column]; e < pattern.row_starts_[column + 1]; ++e) {
      const Index earlier = pattern.columns_[e], first = cursors[earlier]++;
      const double factor = lower_[first] * pivots[earlier];
      if (factor == 0.0) continue;
      for (Index below = first; below < starts[earlier + 1]; ++below)
        work_[rows[below]] -= factor * lower_[below];
    }
    const double pivot = std::max(std::exchange(work_[column], 0.0), diagonal * kPivotFloor);
    const bool is_free = pivot > kLeastNormal && pivot < kInfinity;
    pivots[column] = is_free ? pivot : 0.0;
    inverse_pivots_[column] = is_free ? 1.0 / pivot : 0.0;
    for (Index e = starts[column]; e < starts[column + 1]; ++e)
      lower_[e] = std::exchange(work_[rows[e]], 0.0) * inverse_pivots_[column];
  }
}

void SparseCholesky::solve(double* values) {
  const std::vector<Index>& starts = pattern_.starts_;
  const State* rows = pattern_.rows_.data();
  const Index size = work_.size();
  for (Index column = 0; column < size; ++column) work_[column] = values[pattern_.order_[column]];
  for (Index column = 0; column < size; ++column) {
    const double value = work_[column];
    for (Index e = starts[column]; e < starts[column + 1]; ++e) work_[rows[e]] -= lower_[e] * value;
  }
  for (Index column = size - 1; column >= 0; --column) {
    double value = work_[column] * inverse_pivots_[column];
    for (Index e = starts[column]; e < starts[column + 1]; ++e) value -= lower_[e] * work_[rows[e]];
    values[pattern_.order_[column]] = work_[column] = inverse_pivots_[column] > 0.0 ? value : 0.0;
  }
}

}  // namespace mcesid
