// Draws from rows that reach every state, at the cost of their corrections alone. Between the
// corrected states a row is its action's background, whose running sums all its rows share.
#include <cmath>
#include <numeric>

#include "operators/structured_operator.hpp"

namespace mcesid {
namespace {

// Where corrections leave less of the background than this, differences of its sums are too rough.
constexpr double kLeastShareLeft = 1e-4;

struct Background {
  Array logits;                // the largest is 0
  std::vector<double> before;  // [states + 1]
};

// A row as pieces in the order of the states: a run of background, a corrected state, a run, ...
class PiecewiseRow {
 public:
  // False if the row must be read whole.
  bool read(const StructuredOperator& layout, const double* potentials, Index row,
            const Background& background) {
    background_ = &background;
    layout.read_corrections(potentials, row, corrections_);
    firsts_.assign(1, 0);
    before_.assign(1, 0.0);
    for (const auto& [state, added] : corrections_) {
      add_run_to(state);
      add_piece(state + 1, std::exp(background.logits[state] + added));
    }
    add_run_to(layout.states());
    const double total = before_.back();
    return std::isfinite(total) && total >= kLeastShareLeft * background.before.back();
  }

  Index draw(double uniform) const {
    const double mark = std::min(uniform * before_.back(), std::nextafter(before_.back(), 0.0));
    const Index piece = last_at_most(before_, {0, length(before_) - 1}, mark);
    const Range states{firsts_[piece], firsts_[piece + 1]};
    const std::vector<double>& sums = background_->before;
    return last_at_most(sums, states, sums[states.begin] + (mark - before_[piece]));
  }

 private:
  static Index last_at_most(const std::vector<double>& sums, Range range, double mark) {
    if (range.size() <= 1) return std::min(range.begin, length(sums) - 2);
    const auto first = sums.begin();
    return std::upper_bound(first + range.begin + 1, first + range.end, mark) - first - 1;
  }

  void add_piece(Index end, double weight) {
    firsts_.push_back(end);
    before_.push_back(before_.back() + weight);
  }

  void add_run_to(Index end) {
    add_piece(end, background_->before[end] - background_->before[firsts_.back()]);
  }

  const Background* background_ = nullptr;
  std::vector<std::pair<Index, double>> corrections_;
  std::vector<Index> firsts_;
  std::vector<double> before_;
};

}  // namespace

void StructuredOperator::sample_quickly(const double* potentials, const double* w,
                                        const Draws& draws, const Team& team) const {
  // The backgrounds cost as much as reading a row for each action.
  if (!parts_.background || affinity_ || draws.count <= actions()) return;
  std::vector<Background> backgrounds(parts_.columns ? actions() : 1);
  team.share(length(backgrounds), states() * Team::kExpCost, [&](Range action_range) {
    for (Index action = action_range.begin; action < action_range.end; ++action) {
      auto& [logits, before] = backgrounds[action];
      logits = view(w, states());
      for (Index state = 0; parts_.columns && state < states(); ++state)
        logits[state] += potentials[state * actions() + action];
      logits -= logits.maxCoeff();
      const Array weights = logits.exp();
      before.assign(states() + 1, 0.0);
      std::partial_sum(weights.begin(), weights.end(), before.begin() + 1);
    }
  });
  team.share(draws.count, (1 + band_.size()) * Team::kExpCost, [&](Range items) {
    PiecewiseRow pieces;
    bool is_trusted = false;
    for (Index item = items.begin; item < items.end; ++item) {
      const Index row = draws.rows[item];
      if (item == items.begin || row != draws.rows[item - 1])
        is_trusted = pieces.read(*this, potentials, row, backgrounds[row % length(backgrounds)]);
      if (is_trusted) draws.next[item] = pieces.draw(draws.uniforms[item]);
    }
  });
}

}  // namespace mcesid
