// Products with a sparse operator. Its factors are kept in the order of its slices.
#include "operators/entry_tangent.hpp"
#include "operators/sparse_operator.hpp"

namespace mcesid {
namespace {

class SparseFactors final : public SweptFactors {
 public:
  explicit SparseFactors(const SparseOperator& layout)
      : layout_(layout), slices_(layout.slices()), row_shift_(layout.rows()) {
    resize_large(factors_, layout.size());
  }

  void exponentiate(const double* potentials, const Team& team) override {
    share_blocks(layout_, team, Team::kExpCost, [&](Range block) {
      for_each_row(block, [&](Index row, const Slices::Places& places) {
        const auto row_potentials = view(potentials, layout_.entries(row));
        const double shift = row_shift_[row] =
            shift_for(row_potentials.size() > 0 ? row_potentials.maxCoeff() : 0.0);
        places.for_each([&](Index k, Index place) { factors_[place] = row_potentials[k] - shift; });
      });
      const Range rows = layout_.rows_of(block);
      auto shifted = view(factors_.data(),
                          {layout_.entries(rows.begin).begin, layout_.entries(rows.end - 1).end});
      shifted = shifted.exp();
    });
  }

  const double* row_shift(Range block) const override {
    return &row_shift_[layout_.rows_of(block).begin];
  }

  void load(const double* u, const Team&) override { u_ = u; }

  void multiply(Range block, double* z, double*) const override {
    const double* factor = factors_.data();
    const Index first_row = layout_.rows_of(block).begin;
    slices_.with_indices(block, [&](const auto* next, State origin) {
      const double* u = u_ + origin;
      slices_.for_each_slice(block, [&](const Slices::Slice& slice) {
        prefetch(next, slice.first + kAhead, std::min(slice.body().size(), kAhead));
        Lanes sums = Lanes::Zero();
        for (auto [e, end] = slice.body(); e < end; e += kLanes) {
          prefetch(factor, e + kAhead, 1);
          // Scalar loads beat the processors' gather instructions.
          const auto* at = next + e;
          sums += lanes(factor + e) * Lanes{u[at[0]], u[at[1]], u[at[2]], u[at[3]],
                                            u[at[4]], u[at[5]], u[at[6]], u[at[7]]};
        }
        for (Index lane = 0; lane < slice.row_count; ++lane)
          z[slice.rows[lane] - first_row] = sums[lane];
        if (!slice.has_tails) return;
        slices_.for_each_row(slice, [&](Index row, const Slices::Places& places) {
          z[row - first_row] += dot(factor, next, u, places.tail);
        });
      });
    });
  }

  void multiply_transposed(RowVectors s, double* out, const Team& team) override {
    const Index states = layout_.states();
    const int parts = team.parts(layout_.size() * s.count);
    sums_.gather(team, parts, out, s.count * states, [&](int part, double* partial_sums) {
      // A block is read from memory once, and from cache for the other vectors.
      for_each_block(layout_.state_share(part, parts), layout_.block_states(), [&](Range block) {
        for (Index vector = 0; vector < s.count; ++vector)
          scatter(block, s[vector], partial_sums + vector * states);
      });
    });
  }

  void accumulate(RowVectors s, const double* u, double* counts, const Team& team) override {
    constexpr Index kWidest = 4 * kLanes;
    for (Index first = 0; first < s.count; first += kWidest) {
      const RowVectors some{s[first], std::min(kWidest, s.count - first), s.stride};
      const double* futures = u + first * layout_.states();
      if (some.count == 1) {
        accumulate_steps<1>(some, futures, counts, team);
      } else if (some.count <= kLanes) {
        accumulate_steps<kLanes>(some, futures, counts, team);
      } else {
        accumulate_steps<kWidest>(some, futures, counts, team);
      }
    }
  }

  std::unique_ptr<Tangent> make_tangent() override {
    return make_entry_tangent(layout_, *this, layout_.row_starts(), layout_.next_states());
  }

 private:
  static constexpr Index kTransposedStates = 64;
  // An entry takes too many instructions for the processor to see later ones coming.
  static constexpr Index kAhead = 512;

  template <typename Task>
  void for_each_row(Range block, const Task& task) const {
    slices_.for_each_slice(block,
                           [&](const Slices::Slice& slice) { slices_.for_each_row(slice, task); });
  }

  // Two sums hide the adds' latency in a row far longer than its neighbours.
  template <typename Next>
  static double dot(const double* factor, const Next* next, const double* u, Range places) {
    double even = 0.0, odd = 0.0;
    Index e = places.begin;
    for (; e + 2 <= places.end; e += 2) {
      even += factor[e] * u[next[e]];
      odd += factor[e + 1] * u[next[e + 1]];
    }
    return even + odd + (e < places.end ? factor[e] * u[next[e]] : 0.0);
  }

  void scatter(Range block, const double* s, double* sums) const {
    const double* factor = factors_.data();
    slices_.with_indices(block, [&](const auto* next, State origin) {
      double* target = sums + origin;
      slices_.for_each_slice(block, [&](const Slices::Slice& slice) {
        prefetch(next, slice.first + kAhead, std::min(slice.body().size(), kAhead));
        std::array<double, kLanes> weights;
        for (Index lane = 0; lane < kLanes; ++lane) weights[lane] = s[slice.rows[lane]];
        if (std::all_of(weights.begin(), weights.end(), [](double w) { return w == 0.0; })) return;
        for (auto [e, end] = slice.body(); e < end; e += kLanes) {
          prefetch(factor, e + kAhead, 1);
          for (Index lane = 0; lane < kLanes; ++lane)
            target[next[e + lane]] += weights[lane] * factor[e + lane];
        }
        if (!slice.has_tails) return;
        slices_.for_each_row(slice, [&](Index row, const Slices::Places& places) {
          const double weight = s[row];
          for (auto [e, end] = places.tail; e < end; ++e) target[next[e]] += weight * factor[e];
        });
      });
    });
  }

  // With time as the fastest axis, an entry's sum over up to Width steps is one short dot product.
  template <Index Width>
  void accumulate_steps(RowVectors s, const double* u, double* counts, const Team& team) {
    using Steps = Eigen::Array<double, Width, 1>;
    const auto transpose = [](RowVectors from, Range items, double* to) {
      view(to, items.size() * Width).setZero();
      for (Index step = 0; step < from.count; ++step) {
        for (Index item = 0; item < items.size(); ++item)
          to[item * Width + step] = from[step][items.begin + item];
      }
    };
    if (futures_.size() < layout_.states() * Width)
      resize_large(futures_, layout_.states() * Width);
    team.share(layout_.states(), Width, [&](Range share) {
      for_each_block(share, kTransposedStates, [&](Range states) {
        transpose({u, s.count, layout_.states()}, states, &futures_[states.begin * Width]);
      });
    });
    const State* next = layout_.next_states();
    const double *factor = factors_.data(), *futures = futures_.data();
    share_blocks(layout_, team, 2, [&](Range block) {
      const Range rows = layout_.rows_of(block);
      Array by_row(rows.size() * Width);
      transpose(s, rows, by_row.data());
      for_each_row(block, [&](Index row, const Slices::Places& places) {
        const Steps weights = by_row.segment<Width>((row - rows.begin) * Width);
        if (weights.abs().maxCoeff() == 0.0) return;
        const Index first = layout_.entries(row).begin;
        places.for_each([&](Index k, Index place) {
          counts[first + k] +=
              factor[place] * (weights * Steps::Map(futures + next[first + k] * Width)).sum();
        });
      });
    });
  }

  const SparseOperator& layout_;
  const Slices& slices_;
  Array factors_;
  Array row_shift_;
  const double* u_ = nullptr;
  Array futures_;
  PartialSums sums_;
};

}  // namespace

std::unique_ptr<Factors> SparseOperator::make_factors() const {
  return std::make_unique<SparseFactors>(*this);
}

}  // namespace mcesid
