#include "kernels/dense_operator.hpp"

#include <numeric>

namespace mcesid {
namespace {

class DenseFactors final : public SweptFactors {
 public:
  explicit DenseFactors(const DenseOperator& layout)
      : rows_(layout.rows()),
        states_(layout.states()),
        actions_(layout.actions()),
        row_shift_(rows_) {
    resize_large(factors_, rows_, states_);
  }

  void exponentiate(const double* potentials, const Team& team) override {
    team.share(rows_, states_ * Team::kExpCost, [&](Range share) {
      for_each_block(share, height(kCachedEntries), [&](Range block) {
        for (Index row = block.begin; row < block.end; ++row) {
          const auto potential = view(potentials + row * states_, states_);
          row_shift_[row] = shift_for(potential.maxCoeff());
          factors_.row(row) = (potential - row_shift_[row]).transpose();
        }
        auto shifted = view(&factors_(block.begin, 0), block.size() * states_);
        shifted = shifted.exp();
      });
    });
  }

  const double* row_shift(Range block) const override {
    return &row_shift_[block.begin * actions_];
  }

  void load(const double* u, const Team&) override { u_ = u; }

  void multiply(Range block, double* z, double*) const override {
    view(z, block.size() * actions_).matrix().noalias() =
        factors_.middleRows(block.begin * actions_, block.size() * actions_) *
        view(u_, states_).matrix();
  }

  void multiply_transposed(RowVectors s, double* out, const Team& team) override {
    const int parts = team.parts(rows_ * states_ * s.count);
    sums_.gather(team, parts, out, s.count * states_, [&](int part, double* mine) {
      // A block is read from memory once, and from cache for the other vectors.
      for_each_block(even_share(rows_, part, parts), height(kSweptEntries), [&](Range block) {
        for (Index vector = 0; vector < s.count; ++vector) {
          const auto weights = view(s[vector], block);
          if ((weights == 0.0).all()) continue;
          view(mine + vector * states_, states_).matrix().noalias() +=
              factors_.middleRows(block.begin, block.size()).transpose() * weights.matrix();
        }
      });
    });
  }

  void accumulate(RowVectors s, const double* u, double* counts, const Team& team) override {
    const Eigen::Map<const RowMatrix, 0, Eigen::OuterStride<>> weights(s.data, s.count, rows_,
                                                                       s.stride);
    const Eigen::Map<const RowMatrix> futures(u, s.count, states_);
    Eigen::Map<RowMatrix> totals(counts, rows_, states_);
    team.share(rows_, states_ * s.count, [&](Range share) {
      RowMatrix product;
      for_each_block(share, height(kProductEntries), [&](Range block) {
        product.noalias() = weights.middleCols(block.begin, block.size()).transpose() * futures;
        totals.middleRows(block.begin, block.size()).array() +=
            product.array() * factors_.middleRows(block.begin, block.size()).array();
      });
    });
  }

 private:
  static constexpr Index kCachedEntries = 2048;  // within the first-level cache
  static constexpr Index kSweptEntries = 8192;
  static constexpr Index kProductEntries = 65536;  // within the second

  Index height(Index entries) const { return std::max<Index>(entries / states_, 1); }

  Index rows_;
  Index states_;
  Index actions_;
  RowMatrix factors_;
  Array row_shift_;
  const double* u_ = nullptr;
  PartialSums sums_;
};

}  // namespace

Index DenseOperator::read_row(const double* potentials, Index row, State* next, double* out) const {
  std::iota(next, next + states(), 0);
  std::copy_n(potentials + row * states(), states(), out);
  return states();
}

void DenseOperator::add_row(Index row, const State*, const double* flow, Index entries,
                            double* counts, double*) const {
  view(counts + row * states(), entries) += view(flow, entries);
}

std::unique_ptr<Factors> DenseOperator::make_factors() const {
  return std::make_unique<DenseFactors>(*this);
}

}  // namespace mcesid
