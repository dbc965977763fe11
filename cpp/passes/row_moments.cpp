#include "passes/row_moments.hpp"

#include "operators/dense_operator.hpp"
#include "operators/sparse_operator.hpp"

namespace mcesid {
namespace {

// The sum of x x' over vectors that come in runs. They wait until they make long dot products.
class OuterProducts {
 public:
  explicit OuterProducts(Index size) : waiting_(size, kRoom), sums_(RowMatrix::Zero(size, size)) {}

  // Calls fill(coordinate, which of the `count` vectors, where that coordinate of them goes).
  template <typename Fill>
  void add(Index count, const Fill& fill) {
    for_each_block({0, count}, kRoom, [&](Range run) {
      if (used_ + run.size() > kRoom) flush();
      for (Index k = 0; k < sums_.rows(); ++k) fill(k, run, view(&waiting_(k, used_), run.size()));
      used_ += run.size();
    });
  }

  RowMatrix total() {
    flush();
    return sums_.selfadjointView<Eigen::Lower>();
  }

 private:
  static constexpr Index kRoom = 256;

  void flush() {
    for (Index i = 0; i < sums_.rows(); ++i) {
      for (Index j = 0; j <= i; ++j)
        sums_(i, j) += waiting_.row(i).head(used_).dot(waiting_.row(j).head(used_));
    }
    used_ = 0;
  }

  RowMatrix waiting_;
  RowMatrix sums_;
  Index used_ = 0;
};

// `sparse` is null for a dense operator.
RowMoments moments_of(Range rows, const Operator& layout, const SparseOperator* sparse,
                      const RowLogits& logits, const double* visits) {
  const Index size = length(logits.features), states = layout.states();
  Array room(layout.longest_row()), mean(size);
  OuterProducts deviations(size), means(size);
  RowMoments sums{0.0, Eigen::VectorXd::Zero(size), {}, {}};
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Range entries = sparse ? sparse->entries(row) : Range{row * states, (row + 1) * states};
    if (visits[row] == 0.0 || entries.size() == 0) continue;
    const auto feature = [&](Index k) { return view(logits.features[k], entries); };
    auto shares = room.head(entries.size());
    shares.setZero();
    for_each_block({0, entries.size()}, 8 * kLanes, [&](Range run) {
      // Short runs of all the features by turns keep as many reads of memory going.
      for (Index k = 0; k < size; ++k)
        view(room.data(), run) += logits.theta[k] * feature(k).segment(run.begin, run.size());
    });
    if (logits.fixed) shares += view(logits.fixed, entries);
    if (logits.w && !sparse) shares += view(logits.w, states);
    for (Index e = 0; logits.w && sparse && e < entries.size(); ++e)
      shares[e] += logits.w[sparse->next_states()[entries.begin + e]];
    const double shift = shares.maxCoeff();
    shares = (shares - shift).exp();
    const double total = shares.sum();
    for (Index k = 0; k < size; ++k) mean[k] = (shares * feature(k)).sum() / total;
    sums.log_sum += visits[row] * (shift + std::log(total));
    sums.mean += visits[row] * mean.matrix();
    shares = (shares * (visits[row] / total)).sqrt();
    deviations.add(entries.size(), [&](Index k, Range run, auto out) {
      out = view(room.data(), run) * (feature(k).segment(run.begin, run.size()) - mean[k]);
    });
    mean *= std::sqrt(visits[row]);
    means.add(1, [&](Index k, Range, auto out) { out[0] = mean[k]; });
  }
  sums.covariance = deviations.total();
  sums.mean_squared = means.total();
  return sums;
}

}  // namespace

RowMoments row_moments(const Operator& layout, const RowLogits& logits, const double* visits,
                       const Team& team) {
  const auto* sparse = dynamic_cast<const SparseOperator*>(&layout);
  require(sparse || dynamic_cast<const DenseOperator*>(&layout),
          "the moments need a potential for each entry");
  const int count = team.parts(layout.size() * length(logits.features));
  std::vector<RowMoments> parts(count);
  team.run(count, [&](int part) {
    const Range rows = layout.rows_of(layout.state_share(part, count));
    parts[part] = moments_of(rows, layout, sparse, logits, visits);
  });
  for (int part = 1; part < count; ++part) {
    parts[0].log_sum += parts[part].log_sum;
    parts[0].mean += parts[part].mean;
    parts[0].covariance += parts[part].covariance;
    parts[0].mean_squared += parts[part].mean_squared;
  }
  return std::move(parts[0]);
}

}  // namespace mcesid
