#include "kernels/dense_operator.hpp"

#include <numeric>

namespace mcesid {
namespace {

class DenseFactors final : public Factors {
 public:
  explicit DenseFactors(const DenseOperator& layout)
      : rows_(layout.rows()), states_(layout.states()), factors_(rows_, states_) {
    row_shift_.resize(rows_);
  }

  void exponentiate(const double* potentials, const Team& team) override {
    team.share(rows_, states_ * Team::kExpCost, [&](Range share) {
      for_each_block(share, kCachedEntries, [&](Range block) {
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

  void multiply(const double* u, double* z, const Team& team) override {
    team.share(rows_, states_, [&](Range share) {
      view(z + share.begin, share.size()).matrix().noalias() =
          factors_.middleRows(share.begin, share.size()) * view(u, states_).matrix();
    });
  }

  void multiply_transposed(const double* s, Index count, Index stride, double* out,
                           const Team& team) override {
    const int parts = team.parts(rows_ * states_ * count);
    sums_.gather(team, parts, out, count * states_, [&](int part, double* mine) {
      // A block is read from memory once, and from cache for the other vectors.
      for_each_block(even_share(rows_, part, parts), kProductEntries, [&](Range block) {
        for (Index vector = 0; vector < count; ++vector) {
          const auto weights = view(s + vector * stride + block.begin, block.size());
          if ((weights == 0.0).all()) continue;
          view(mine + vector * states_, states_).matrix().noalias() +=
              factors_.middleRows(block.begin, block.size()).transpose() * weights.matrix();
        }
      });
    });
  }

  void accumulate(const double* s, const double* u, Index steps, double* counts,
                  const Team& team) override {
    const Eigen::Map<const RowMatrix> weights(s, steps, rows_);
    const Eigen::Map<const RowMatrix> futures(u, steps, states_);
    Eigen::Map<RowMatrix> totals(counts, rows_, states_);
    team.share(rows_, states_ * steps, [&](Range share) {
      RowMatrix product;
      for_each_block(share, kProductEntries, [&](Range block) {
        product.noalias() = weights.middleCols(block.begin, block.size()).transpose() * futures;
        totals.middleRows(block.begin, block.size()).array() +=
            product.array() * factors_.middleRows(block.begin, block.size()).array();
      });
    });
  }

 private:
  static constexpr Index kCachedEntries = 2048;    // within the first-level cache
  static constexpr Index kProductEntries = 32768;  // within the second

  template <typename Task>
  void for_each_block(Range share, Index entries, const Task& task) const {
    const Index height = std::max<Index>(entries / states_, 1);
    for (Index row = share.begin; row < share.end; row += height) {
      task(Range{row, std::min(row + height, share.end)});
    }
  }

  Index rows_;
  Index states_;
  RowMatrix factors_;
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
