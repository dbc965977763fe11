#include "planning/unseen_steps.hpp"

namespace mcesid {
namespace {

// Mass under the first is not carried on, unless a gap then comes out less likely than the second.
constexpr double kNegligibleMass = 1e-14;
constexpr double kUnlikelyGap = 1e-8;
constexpr Index kPeriodsBetweenPolls = 1 << 15;

// For the gaps of one row at a time. States are numbered in the order in which they are met.
class GapFiller {
 public:
  GapFiller(const PeriodLaw& law, const Gaps& gaps, double* probabilities)
      : law_(law), gaps_(gaps), probabilities_(probabilities), place_of_(law.states, -1) {}

  void fill(Range of_row, double* expected_counts) {
    action_ = gaps_.rows[of_row.begin] % law_.actions;
    least_mass_ = kNegligibleMass;
    if (forward(of_row) < kUnlikelyGap) {
      least_mass_ = 0.0;
      forward(of_row);
    }
    backward(of_row, expected_counts);
  }

 private:
  Index meet(State state) {
    if (place_of_[state] < 0) {
      place_of_[state] = length(met_);
      met_.push_back(state);
    }
    return place_of_[state];
  }

  Range entries_of(Index place) const {
    const Index row = met_[place] * law_.actions + action_;
    return {law_.starts[row], law_.starts[row + 1]};
  }

  // Gives the least of the gaps' probabilities.
  double forward(Range of_row) {
    for (const State state : met_) place_of_[state] = -1;
    met_.clear();
    meet(static_cast<State>(gaps_.rows[of_row.begin] / law_.actions));
    masses_.assign(1, 1.0);
    firsts_.assign({0, 1});
    double least = 1.0;
    for (Index gap = of_row.begin; gap < of_row.end; ++gap) {
      while (length(firsts_) - 2 < gaps_.periods[gap]) advance();
      const Index place = place_of_[gaps_.reached[gap]];
      probabilities_[gap] = place < 0 ? 0.0 : masses_[firsts_.end()[-2] + place];
      least = std::min(least, probabilities_[gap]);
    }
    return least;
  }

  void advance() {
    const Index now = firsts_.end()[-2], next = firsts_.back();
    masses_.resize(next + length(met_));
    for (Index place = 0; place < next - now; ++place) {
      const double mass = masses_[now + place];
      if (mass <= least_mass_) continue;
      const Range entries = entries_of(place);
      for (Index entry = entries.begin; entry < entries.end; ++entry) {
        const Index arrival = next + meet(law_.next_states[entry]);
        if (arrival == length(masses_)) masses_.push_back(0.0);
        masses_[arrival] += mass * law_.probabilities[entry];
      }
    }
    firsts_.push_back(length(masses_));
  }

  void backward(Range of_row, double* expected_counts) {
    // By place: the derivative of the log-likelihood in the mass that is there.
    later_.assign(met_.size(), 0.0);
    earlier_.resize(met_.size());
    Index gap = of_row.end - 1;
    for (Index period = gaps_.periods[gap]; period > 0; --period) {
      for (; gap >= of_row.begin && gaps_.periods[gap] == period; --gap) {
        if (probabilities_[gap] > 0.0)
          later_[place_of_[gaps_.reached[gap]]] += gaps_.counts[gap] / probabilities_[gap];
      }
      for (Index place = 0; place < firsts_[period] - firsts_[period - 1]; ++place) {
        const double mass = masses_[firsts_[period - 1] + place];
        const Range entries = mass <= least_mass_ ? Range{0, 0} : entries_of(place);
        double sum = 0.0;
        for (Index entry = entries.begin; entry < entries.end; ++entry) {
          const double part =
              law_.probabilities[entry] * later_[place_of_[law_.next_states[entry]]];
          expected_counts[entry] += mass * part;
          sum += part;
        }
        earlier_[place] = sum;
      }
      std::swap(earlier_, later_);
    }
  }

  const PeriodLaw& law_;
  const Gaps& gaps_;
  double* probabilities_;
  Index action_ = 0;
  double least_mass_ = 0.0;
  std::vector<Index> place_of_;  // by state; -1 if it has not been met
  std::vector<State> met_;
  std::vector<double> masses_;  // after each number of periods, at the states met by then
  std::vector<Index> firsts_;   // where each of those begins
  std::vector<double> earlier_, later_;
};

}  // namespace

void fill_gaps(const PeriodLaw& law, const Gaps& gaps, double* gap_probabilities,
               double* expected_counts, const Team& team) {
  const Index entries = law.starts[law.states * law.actions];
  std::vector<Range> of_rows;
  Index periods = 0;
  for (Index gap = 0; gap < gaps.size; ++gap) {
    if (gap == 0 || gaps.rows[gap] != gaps.rows[gap - 1]) of_rows.push_back({gap, gap});
    ++of_rows.back().end;
    periods = std::max(periods, gaps.periods[gap]);
  }
  view(expected_counts, entries).setZero();
  Array of_block(entries);
  PartialSums sums;
  const Index at_once = std::max<Index>(kPeriodsBetweenPolls / (periods + 1), 2 * team.threads);
  // At least: a period carries the mass on from as many states as one row reaches.
  const Index row_length = entries / (law.states * law.actions);
  const Index cost_of_row = periods * std::min(row_length * row_length, Team::kWorkBetweenPolls);
  for_each_block({0, length(of_rows)}, at_once, [&](Range block) {
    team.poll();
    const int parts = team.parts(block.size() * periods * std::min<Index>(entries, 1024));
    // The rows are dealt to the parts in turn, since neighbours cost about the same.
    const Index turns = (block.size() + parts - 1) / parts;
    const auto fill_rows = [&](int part, Range items, double* counts) {
      GapFiller filler(law, gaps, gap_probabilities);
      for (Index item = items.begin; item < items.end; ++item) {
        const Index row = block.begin + item % turns * parts + part;
        if (row < block.end) filler.fill(of_rows[row], counts);
      }
    };
    sums.gather_in_rounds(team, parts, parts * turns, cost_of_row, of_block.data(), entries,
                          fill_rows);
    view(expected_counts, entries) += of_block;
  });
}

}  // namespace mcesid
