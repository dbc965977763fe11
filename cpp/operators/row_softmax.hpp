// Single rows of T = softmax(potential + W), worked out in log space.
#pragma once

#include <cmath>

#include "operators/operator.hpp"

namespace mcesid {

struct SoftmaxRow {
  Index row;
  Index entries;
  const State* next;
  const double* weights;  // proportional to T; the largest is 1
  double total;
  double shift;
  // V, the row's log-sum-exp. A row with no possible entry has 0.
  double value() const { return total > 0.0 ? shift + std::log(total) : 0.0; }
};

// Queues rows so that one vectorised exp serves many short ones, and hands them to `consume` in
// order. Call flush after the last.
template <typename Consume>
class RowSoftmax {
 public:
  RowSoftmax(const Operator& layout, const double* potentials, const double* w, Consume consume)
      : layout_(layout), potentials_(potentials), w_(w), consume_(std::move(consume)) {}

  void push(Index row) {
    if (next_.empty()) {
      next_.resize(kBatchEntries + layout_.longest_row());
      weights_.resize(length(next_));
    }
    State* next = next_.data() + used_;
    double* logits = weights_.data() + used_;
    const Index entries = layout_.read_row(potentials_, row, next, logits);
    double largest = -kInfinity;
    for (Index e = 0; e < entries; ++e) largest = std::max(largest, logits[e] += w_[next[e]]);
    const double shift = shift_for(largest);
    for (Index e = 0; e < entries; ++e) logits[e] -= shift;
    queued_.push_back({row, entries, next, logits, 0.0, shift});
    used_ += entries;
    if (used_ >= kBatchEntries) flush();
  }

  void flush() {
    weights_.head(used_) = weights_.head(used_).exp();
    for (SoftmaxRow& row : queued_) {
      row.total = view(row.weights, row.entries).sum();
      consume_(row);
    }
    queued_.clear();
    used_ = 0;
  }

 private:
  static constexpr Index kBatchEntries = 1024;

  const Operator& layout_;
  const double* potentials_;
  const double* w_;
  Consume consume_;
  std::vector<SoftmaxRow> queued_;
  std::vector<State> next_;
  Array weights_;
  Index used_ = 0;
};

// Writes T for each of `rows`; those of rows[i] begin at starts[i] in `next` and `probabilities`.
void row_probabilities(const Operator& layout, const double* potentials, const double* w,
                       const Index* rows, Index count, const Index* starts, State* next,
                       double* probabilities, const Team& team);

// Equal rows side by side are worked out once.
void sample_rows(const Operator& layout, const double* potentials, const double* w,
                 const Draws& draws, const Team& team);

}  // namespace mcesid
