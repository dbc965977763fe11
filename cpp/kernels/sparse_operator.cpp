#include "kernels/sparse_operator.hpp"

namespace mcesid {
namespace {

class SparseFactors final : public SweptFactors {
 public:
  explicit SparseFactors(const SparseOperator& layout)
      : layout_(layout), row_shift_(layout.rows()) {
    resize_large(factors_, layout.size());
  }

  void exponentiate(const double* potentials, const Team& team) override {
    share_rows(team, Team::kExpCost, [&](Range rows) {
      Index pending = layout_.entries(rows.begin).begin;
      for (Index row = rows.begin; row < rows.end; ++row) {
        const Range entries = layout_.entries(row);
        const double largest = entries.size() > 0 ? view(potentials, entries).maxCoeff() : 0.0;
        row_shift_[row] = shift_for(largest);
        view(factors_.data(), entries) = view(potentials, entries) - row_shift_[row];
        // Short rows fill no register, so the exp runs over many while they are still in cache.
        if (entries.end - pending >= kExpBlock || row + 1 == rows.end) {
          auto block = factors_.segment(pending, entries.end - pending);
          block = block.exp();
          pending = entries.end;
        }
      }
    });
  }

  const double* row_shift(Range block) const override {
    return &row_shift_[block.begin * layout_.actions()];
  }

  void load(const double* u, const Team&) override { u_ = u; }

  void multiply(Range block, double* z, double*) const override {
    const double* factor = factors_.data();
    for_each_row(block, u_, [&](Index, Index e, Index end, const auto* next, const double* u) {
      // Scalar loads beat the processors' gather instructions; four sums hide the adds' latency.
      Eigen::Array2d low = Eigen::Array2d::Zero(), high = low;
      for (; e + 4 <= end; e += 4) {
        low += Eigen::Array2d::Map(factor + e) * Eigen::Array2d(u[next[e]], u[next[e + 1]]);
        high +=
            Eigen::Array2d::Map(factor + e + 2) * Eigen::Array2d(u[next[e + 2]], u[next[e + 3]]);
      }
      double sum = (low + high).sum();
      for (Index rest = 0; rest < 3; ++rest) {
        if (e + rest < end) sum += factor[e + rest] * u[next[e + rest]];
      }
      *z++ = sum;
    });
  }

  void multiply_transposed(RowVectors s, double* out, const Team& team) override {
    const Index states = layout_.states();
    const int parts = team.parts(layout_.size() * s.count);
    sums_.gather(team, parts, out, s.count * states, [&](int part, double* mine) {
      // A block is read from memory once, and from cache for the other vectors.
      for_each_block(layout_.state_share(part, parts), block_states(layout_.actions()),
                     [&](Range block) {
                       for (Index vector = 0; vector < s.count; ++vector)
                         scatter(block, s[vector], mine + vector * states);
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

 private:
  static constexpr Index kTransposedRows = 64;

  // Calls task(row, first entry, end, indices, the part of `by_state` that they index).
  template <typename Value, typename Task>
  void for_each_row(Range states, Value* by_state, const Task& task) const {
    constexpr Index kAhead = 512;
    layout_.with_indices([&](const auto* next, bool is_relative) {
      for (Index state = states.begin, row = state * layout_.actions(); state < states.end;
           ++state) {
        for (const Index last = row + layout_.actions(); row < last; ++row) {
          const Range entries = layout_.entries(row);
          // A row takes too many instructions for the processor to see the next ones coming.
          prefetch(factors_.data(), entries.begin + kAhead, std::min(entries.size(), kAhead));
          prefetch(next, entries.begin + kAhead, std::min(entries.size(), kAhead));
          task(row, entries.begin, entries.end, next, is_relative ? by_state + state : by_state);
        }
      }
    });
  }

  void scatter(Range states, const double* s, double* sums) const {
    const double* factor = factors_.data();
    for_each_row(states, sums,
                 [&](Index row, Index e, Index end, const auto* next, double* target) {
                   const double weight = s[row];
                   if (weight == 0.0) return;
                   for (; e + 4 <= end; e += 4) {
                     for (Index k = 0; k < 4; ++k) target[next[e + k]] += weight * factor[e + k];
                   }
                   for (; e < end; ++e) target[next[e]] += weight * factor[e];
                 });
  }

  static constexpr Index kExpBlock = 1024;

  Range row_share(int part, int parts) const {
    const Range states = layout_.state_share(part, parts);
    return {states.begin * layout_.actions(), states.end * layout_.actions()};
  }

  template <typename Task>
  void share_rows(const Team& team, Index cost_of_entry, const Task& task) const {
    const int parts = team.parts(layout_.size() * cost_of_entry);
    team.run(parts, [&](int part) {
      const Range rows = row_share(part, parts);
      if (rows.size() > 0) task(rows);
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
      for_each_block(share, kTransposedRows, [&](Range states) {
        transpose({u, s.count, layout_.states()}, states, &futures_[states.begin * Width]);
      });
    });
    const State* next = layout_.next_states();
    const double *factor = factors_.data(), *futures = futures_.data();
    share_rows(team, 2, [&](Range share) {
      Array block(kTransposedRows * Width);
      for_each_block(share, kTransposedRows, [&](Range rows) {
        transpose(s, rows, block.data());
        for (Index row = rows.begin; row < rows.end; ++row) {
          const Steps weights = block.segment<Width>((row - rows.begin) * Width);
          if (weights.abs().maxCoeff() == 0.0) continue;
          for (auto [e, end] = layout_.entries(row); e < end; ++e) {
            counts[e] += factor[e] * (weights * Steps::Map(futures + next[e] * Width)).sum();
          }
        }
      });
    });
  }

  const SparseOperator& layout_;
  Array factors_;
  Array row_shift_;
  const double* u_ = nullptr;
  Array futures_;
  PartialSums sums_;
};

}  // namespace

SparseOperator::SparseOperator(Index states, Index actions, std::vector<Index> row_starts,
                               std::vector<State> next_states)
    : Operator(states, actions),
      row_starts_(std::move(row_starts)),
      next_states_(std::move(next_states)) {
  require(length(row_starts_) == rows() + 1 && row_starts_.front() == 0 &&
              row_starts_.back() == size() &&
              std::is_sorted(row_starts_.begin(), row_starts_.end()),
          "row starts must rise from 0 to the number of entries");
  for (const State next : next_states_) require(next >= 0 && next < states, "no such next state");
  for (Index row = 0; row < rows(); ++row) {
    longest_row_ = std::max(longest_row_, entries(row).size());
  }
  moves_.reserve(size());
  prefer_huge_pages(moves_.data(), size() * sizeof(std::int16_t));
  for (Index state = 0; state < states; ++state) {
    for (Index e = row_starts_[state * actions]; e < row_starts_[(state + 1) * actions]; ++e) {
      const Index move = next_states_[e] - state;
      if (std::abs(move) <= std::numeric_limits<std::int16_t>::max())
        moves_.push_back(std::int16_t(move));
    }
  }
  if (length(moves_) < size()) moves_ = std::vector<std::int16_t>();
  for (Index state = 0; state <= states; ++state) {
    cost_before_.push_back(row_starts_[state * actions] + state * actions);
  }
}

Index SparseOperator::read_row(const double* potentials, Index row, State* next,
                               double* out) const {
  const Range range = entries(row);
  std::copy_n(next_states() + range.begin, range.size(), next);
  std::copy_n(potentials + range.begin, range.size(), out);
  return range.size();
}

void SparseOperator::add_row(Index row, const State*, const double* flow, Index entries,
                             double* counts, double*) const {
  view(counts + row_starts_[row], entries) += view(flow, entries);
}

std::unique_ptr<Factors> SparseOperator::make_factors() const {
  return std::make_unique<SparseFactors>(*this);
}

}  // namespace mcesid
