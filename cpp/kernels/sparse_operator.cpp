#include "kernels/sparse_operator.hpp"

namespace mcesid {
namespace {

class SparseFactors final : public Factors {
 public:
  explicit SparseFactors(const SparseOperator& layout) : layout_(layout), factors_(layout.size()) {
    row_shift_.resize(layout.rows());
  }

  void exponentiate(const double* potentials, const Team& team) override {
    share_rows(team, Team::kExpCost, [&](Range rows) {
      Index pending = layout_.entries(rows.begin).begin;
      for (Index row = rows.begin; row < rows.end; ++row) {
        const Range entries = layout_.entries(row);
        double largest = -kInfinity;
        for (Index e = entries.begin; e < entries.end; ++e) {
          largest = std::max(largest, potentials[e]);
        }
        const double shift = row_shift_[row] = shift_for(largest);
        for (Index e = entries.begin; e < entries.end; ++e) factors_[e] = potentials[e] - shift;
        // Short rows fill no register, so the exp runs over many while they are still in cache.
        if (entries.end - pending >= kExpBlock || row + 1 == rows.end) {
          auto block = factors_.segment(pending, entries.end - pending);
          block = block.exp();
          pending = entries.end;
        }
      }
    });
  }

  void multiply(const double* u, double* z, const Team& team) override {
    const State* next = layout_.next_states();
    const double* factor = factors_.data();
    share_rows(team, 1, [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        auto [e, end] = layout_.entries(row);
        // Two sums halve the chain of dependent additions.
        double even = 0.0, odd = 0.0;
        for (; e + 1 < end; e += 2) {
          even += factor[e] * u[next[e]];
          odd += factor[e + 1] * u[next[e + 1]];
        }
        if (e < end) even += factor[e] * u[next[e]];
        z[row] = even + odd;
      }
    });
  }

  void multiply_transposed(const double* s, Index count, Index stride, double* out,
                           const Team& team) override {
    const Index states = layout_.states();
    const int parts = team.parts(layout_.size() * count);
    const State* next = layout_.next_states();
    const double* factor = factors_.data();
    sums_.gather(team, parts, out, count * states, [&](int part, double* mine) {
      const Range rows = row_share(part, parts);
      for (Index row = rows.begin; row < rows.end; ++row) {
        const Range entries = layout_.entries(row);
        for (Index vector = 0; vector < count; ++vector) {
          const double weight = s[vector * stride + row];
          if (weight == 0.0) continue;
          double* target = mine + vector * states;
          for (Index e = entries.begin; e < entries.end; ++e) target[next[e]] += weight * factor[e];
        }
      }
    });
  }

  void accumulate(const double* s, const double* u, Index steps, double* counts,
                  const Team& team) override {
    if (steps == 1) return accumulate_steps<1>(s, u, 1, counts, team);
    for (Index first = 0; first < steps; first += kLanes) {
      accumulate_steps<kLanes>(s + first * layout_.rows(), u + first * layout_.states(),
                               std::min(kLanes, steps - first), counts, team);
    }
  }

 private:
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
  void accumulate_steps(const double* s, const double* u, Index steps, double* counts,
                        const Team& team) {
    using Steps = Eigen::Array<double, Width, 1>;
    const auto column = [steps](const double* first, Index stride) {
      Steps values = Steps::Zero();
      for (Index step = 0; step < steps; ++step) values[step] = first[step * stride];
      return values;
    };
    futures_.resize(layout_.states() * Width);
    team.share(layout_.states(), Width, [&](Range states) {
      for (Index state = states.begin; state < states.end; ++state) {
        futures_.segment<Width>(state * Width) = column(u + state, layout_.states());
      }
    });
    const State* next = layout_.next_states();
    share_rows(team, 2, [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        const Steps weights = column(s + row, layout_.rows());
        if ((weights == 0.0).all()) continue;
        const Range entries = layout_.entries(row);
        for (Index e = entries.begin; e < entries.end; ++e) {
          counts[e] += factors_[e] * (weights * futures_.segment<Width>(next[e] * Width)).sum();
        }
      }
    });
  }

  const SparseOperator& layout_;
  Array factors_;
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
