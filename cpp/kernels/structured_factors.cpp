// Products with the structured operator. Each part corrects the one before it: the background
// counts every next state alike, the band replaces that weight at its offsets, and links and then
// listed entries multiply what is there by their gain.
#include "kernels/structured_operator.hpp"

namespace mcesid {
namespace {

class StructuredFactors final : public Factors {
 public:
  explicit StructuredFactors(const StructuredOperator& layout)
      : layout_(layout),
        band_(layout.band()),
        actions_(layout.actions()),
        run_states_(std::max<Index>(std::min(kRunEntries / actions_, layout.states()), 1)),
        columns_(layout.rows()),
        band_factors_(Array::Zero((band_.size() + 1) * actions_ + kLanes)),
        tiles_(band_.size() + 1, run_states_ * actions_),
        link_gains_(Array::Ones(layout.link_count() + 1)),
        listed_factors_(layout.listed_count()),
        listed_changes_(layout.listed_count()),
        padded_(Array::Zero(layout.rows() + kLanes)) {
    row_shift_.resize(layout.rows());
  }

  void exponentiate(const double* potentials, const Team& team) override {
    const Array column_shift = largest_by_action(potentials, layout_.states());
    const Array shift = column_shift + exponentiate_band(potentials + layout_.offset_start());
    const Array column_tile = column_shift.replicate(run_states_, 1);
    const Array shift_tile = shift.replicate(run_states_, 1);
    share(team, layout_.by_source(), [&](Range states) {
      for_each_tile(states, [&](Index first, Index size) {
        columns_.segment(first, size) =
            (view(potentials + first, size) - column_tile.head(size)).exp();
        row_shift_.segment(first, size) =
            view(potentials + layout_.row_start() + first, size) + shift_tile.head(size);
      });
      exponentiate_entries(potentials, states);
    });
    find_steep_rows(potentials);
  }

  void multiply(const double* u, double* z, const Team& team) override {
    double* weighted = padded_.data();  // column factor times u
    const Array totals = fill_and_sum(team, [&](Index state) {
      for (Index e = state * actions_; e < (state + 1) * actions_; ++e) {
        weighted[e] = columns_[e] * u[state];
      }
    });
    const auto& links = layout_.by_source().links;
    const auto& listed = layout_.by_source().listed;
    share(team, layout_.by_source(), [&](Range states) {
      Array largest(tiles_.cols());
      band_.for_each_run(states, run_states_, [&](Range run) {
        const Index size = run.size() * actions_;
        auto sums = view(z + run.begin * actions_, size);
        sums = totals.head(size);
        add_band(run, Band::kOutgoing, sums.data());
        largest.head(size) = sums.max(totals.head(size));
        for (Index state = run.begin; state < run.end; ++state) {
          const Range own = links.of(state);
          for (Index action = 0; own.size() > 0 && action < actions_; action += kLanes) {
            Lanes change = Lanes::Zero();
            for (Index index = own.begin; index < own.end; ++index) {
              const auto& link = links.entries[index];
              change += (link_gains_[index] - 1.0) * link_lanes(link.next, link.offset, action);
            }
            add_lanes(change, action, z + state * actions_);
          }
        }
        largest.head(size) = largest.head(size).max(sums);
        for (auto [index, end] = listed.of(run); index < end; ++index) {
          const auto& entry = listed.entries[index];
          z[entry.row] += listed_changes_[index] * weighted[entry.column];
        }
        sums = (sums >= kLeastSurvivingShare * largest.head(size)).select(sums, 0.0);
      });
    });
    for (const Index row : steep_rows_) z[row] = 0.0;
  }

  void multiply_transposed(const double* s, Index count, Index stride, double* out,
                           const Team& team) override {
    for (Index vector = 0; vector < count; ++vector) {
      push<false>(s + vector * stride, nullptr, out + vector * layout_.states(), team);
    }
  }

  void accumulate(const double* s, const double* u, Index steps, double* counts,
                  const Team& team) override {
    for (Index step = 0; step < steps; ++step) {
      push<true>(s + step * layout_.rows(), u + step * layout_.states(), counts, team);
    }
  }

 private:
  // A run's sums stay in the first-level cache while every offset adds to them.
  static constexpr Index kRunEntries = 256;
  // A correction's relative error is about 1e-16 over the share of the sum that survives it.
  static constexpr double kLeastSurvivingShare = 1e-4;
  // A larger gain could lift a term that has underflowed into significance.
  static constexpr double kLargestLogGain = 50.0;

  template <typename Task>
  void share(const Team& team, const StructuredOperator::Ordering& order, const Task& task) const {
    const int parts = team.parts(order.cost_before.back());
    team.run(parts, [&](int part) { task(weighted_share(order.cost_before, part, parts)); });
  }

  // Values for each action are repeated along a tile, so that [state, action] arrays are flat.
  template <typename Task>
  void for_each_tile(Range states, const Task& task) const {
    for (Index state = states.begin; state < states.end; state += run_states_) {
      task(state * actions_, std::min(run_states_, states.end - state) * actions_);
    }
  }

  Array largest_by_action(const double* values, Index count) const {
    Array tile = Array::Constant(tiles_.cols(), -kInfinity);
    for_each_tile({0, count}, [&](Index first, Index size) {
      tile.head(size) = tile.head(size).max(view(values + first, size));
    });
    return tile.reshaped(actions_, run_states_).rowwise().maxCoeff();
  }

  // Returns each action's shift. The background is the band's last row.
  Array exponentiate_band(const double* offsets) {
    Array shift = largest_by_action(offsets, band_.size());
    if (layout_.has_background() || band_.size() == 0) shift = shift.max(0.0);
    auto background = band_factors_.segment(band_.size() * actions_, actions_);
    if (layout_.has_background()) background = (-shift).exp();
    tiles_.row(band_.size()) = background.replicate(run_states_, 1).transpose();
    for (Index offset = 0; offset < band_.size(); ++offset) {
      auto factor = band_factors_.segment(offset * actions_, actions_);
      factor = (view(offsets + offset * actions_, actions_) - shift).exp();
      tiles_.row(offset) = (factor - background).replicate(run_states_, 1).transpose();
    }
    return shift;
  }

  void exponentiate_entries(const double* potentials, Range states) {
    const auto gains = [](const double* values, Range range) {
      return view(values + range.begin, range.size()).min(kLargestLogGain).exp();
    };
    const Range links = layout_.by_source().links.of(states);
    link_gains_.segment(links.begin, links.size()) =
        gains(potentials + layout_.link_start(), links);
    const Range listed = layout_.by_source().listed.of(states);
    listed_factors_.segment(listed.begin, listed.size()) =
        gains(potentials + layout_.listed_start(), listed);
    for (Index index = listed.begin; index < listed.end; ++index) {
      const auto& entry = layout_.by_source().listed.entries[index];
      const double before = band_factors_[entry.offset] * link_gains_[entry.link];
      listed_factors_[index] *= before;
      listed_changes_[index] = listed_factors_[index] - before;
    }
  }

  void find_steep_rows(const double* potentials) {
    steep_rows_.clear();
    const auto gains =
        view(potentials + layout_.link_start(), layout_.size() - layout_.link_start());
    if (gains.size() == 0 || gains.maxCoeff() <= kLargestLogGain) return;
    for (const auto& link : layout_.by_source().links.entries) {
      if (gains[link.index] <= kLargestLogGain) continue;
      for (Index action = 0; action < actions_; ++action) {
        steep_rows_.push_back(link.source * actions_ + action);
      }
    }
    for (const auto& entry : layout_.by_source().listed.entries) {
      if (gains[layout_.link_count() + entry.index] > kLargestLogGain) {
        steep_rows_.push_back(entry.row);
      }
    }
  }

  // Has `fill` write each state's part of padded_, and returns the background's tile of sums.
  template <typename Fill>
  Array fill_and_sum(const Team& team, const Fill& fill) {
    const int parts = team.parts(layout_.rows());
    Array tile(tiles_.cols());
    sums_.gather(team, parts, tile.data(), tile.size(), [&](int part, double* mine) {
      for_each_tile(even_share(layout_.states(), part, parts), [&](Index first, Index size) {
        for (Index state = first / actions_; state < (first + size) / actions_; ++state)
          fill(state);
        view(mine, size) += padded_.segment(first, size);
      });
    });
    const Array totals = tile.reshaped(actions_, run_states_).rowwise().sum();
    return totals.replicate(run_states_, 1) * tiles_.row(band_.size()).transpose().array();
  }

  // The band's convolution of padded_, added to a run's sums.
  void add_band(Range run, Band::Direction direction, double* sums) const {
    for (Index offset = 0; offset < band_.size(); ++offset) {
      const Range reached = band_.clip(run, offset, direction);
      if (reached.size() == 0) continue;
      const Index jump = direction == Band::kOutgoing ? band_.jump(offset) : -band_.jump(offset);
      const Index size = reached.size() * actions_;
      view(sums + (reached.begin - run.begin) * actions_, size) +=
          view(&tiles_(offset, 0), size) * padded_.segment((reached.begin + jump) * actions_, size);
    }
  }

  // Lanes past the last action hold finite values of other states, which callers discard.
  Lanes link_lanes(Index state, Index offset, Index action) const {
    return lanes(&padded_[state * actions_ + action]) *
           lanes(&band_factors_[offset * actions_ + action]);
  }

  void add_lanes(const Lanes& values, Index action, double* by_action) const {
    const Index used = std::min(kLanes, actions_ - action);
    view(by_action + action, used) += values.head(used);
  }

  // Sends s along every row. With Count, `out` is the counts; without, it is E' s.
  template <bool Count>
  void push(const double* s, const double* u, double* out, const Team& team) {
    const Array totals = fill_and_sum(team, [&](Index state) {
      for (Index e = state * actions_; e < (state + 1) * actions_; ++e) padded_[e] = s[e];
    });
    const int parts = team.parts(layout_.by_next().cost_before.back());
    // The corrections to each offset's count, then a tile of the band's own flow for each.
    offset_sums_.resize(Count ? band_factors_.size() + band_.size() * tiles_.cols() : 0);
    band_sums_.gather(
        team, parts, offset_sums_.data(), offset_sums_.size(), [&](int part, double* mine) {
          Array inflow(tiles_.cols()), weighted = Array::Zero(tiles_.cols() + kLanes);
          const Range states = weighted_share(layout_.by_next().cost_before, part, parts);
          band_.for_each_run(states, run_states_, [&](Range run) {
            const Index first = run.begin * actions_, size = run.size() * actions_;
            inflow.head(size) = totals.head(size);
            add_band(run, Band::kIncoming, inflow.data());
            if constexpr (Count) {
              for (Index state = run.begin, e = 0; state < run.end; ++state) {
                for (const Index end = e + actions_; e < end; ++e) {
                  weighted[e] = columns_[first + e] * u[state];
                }
              }
              count_band(run, weighted.data(), mine + band_factors_.size());
            }
            push_links<Count>(run, weighted.data(), inflow.data(), out, mine);
            push_listed<Count>(run, weighted.data(), inflow.data(), out, mine);
            if constexpr (Count) {
              view(out + first, size) += inflow.head(size) * weighted.head(size);
            } else {
              for (Index state = run.begin, e = 0; state < run.end; ++state) {
                double sum = 0.0;
                for (const Index end = e + actions_; e < end; ++e)
                  sum += inflow[e] * columns_[first + e];
                out[state] = sum;
              }
            }
          });
        });
    for (Index offset = 0; Count && offset < band_.size(); ++offset) {
      const Index first = offset * actions_;
      const auto tile =
          offset_sums_.segment(band_factors_.size() + offset * tiles_.cols(), tiles_.cols());
      view(out + layout_.offset_start() + first, actions_) +=
          offset_sums_.segment(first, actions_) +
          band_factors_.segment(first, actions_) *
              tile.reshaped(actions_, run_states_).rowwise().sum();
    }
  }

  void count_band(Range run, const double* weighted, double* offset_tiles) const {
    for (Index offset = 0; offset < band_.size(); ++offset) {
      const Range reached = band_.clip(run, offset, Band::kIncoming);
      if (reached.size() == 0) continue;
      const double* sent = &padded_[(reached.begin - band_.jump(offset)) * actions_];
      const double* received = weighted + (reached.begin - run.begin) * actions_;
      const Index size = reached.size() * actions_;
      view(offset_tiles + offset * tiles_.cols(), size) += view(sent, size) * view(received, size);
    }
  }

  template <bool Count>
  void push_links(Range run, const double* weighted, double* inflow, double* counts,
                  double* offset_counts) const {
    const auto& links = layout_.by_next().links;
    for (Index state = run.begin; state < run.end; ++state) {
      const Range own = links.of(state);
      const Index first = (state - run.begin) * actions_;
      for (Index action = 0; own.size() > 0 && action < actions_; action += kLanes) {
        const Lanes lane = Lanes::LinSpaced(0.0, kLanes - 1.0);
        const Lanes received =
            (lane < double(actions_ - action)).select(lanes(weighted + first + action), 0.0);
        Lanes change = Lanes::Zero();
        for (Index index = own.begin; index < own.end; ++index) {
          const auto& link = links.entries[index];
          const double gain = link_gains_[link.index];
          const Lanes sent = link_lanes(link.source, link.offset, action);
          change += (gain - 1.0) * sent;
          if constexpr (Count) {
            const Lanes flow = sent * received;
            counts[layout_.link_start() + link.index] += gain * flow.sum();
            if (link.offset < band_.size()) {
              lanes(offset_counts + link.offset * actions_ + action) += (gain - 1.0) * flow;
            }
          }
        }
        add_lanes(change, action, inflow + first);
      }
    }
  }

  template <bool Count>
  void push_listed(Range run, const double* weighted, double* inflow, double* counts,
                   double* offset_counts) const {
    const auto& listed = layout_.by_next().listed;
    const Index band_slots = band_.size() * actions_;
    for (auto [index, end] = listed.of(run); index < end; ++index) {
      const auto& entry = listed.entries[index];
      const Index column = entry.column - run.begin * actions_;
      const double change = padded_[entry.row] * listed_changes_[entry.index];
      inflow[column] += change;
      if constexpr (Count) {
        const double extra = change * weighted[column];
        counts[layout_.listed_start() + entry.index] +=
            padded_[entry.row] * listed_factors_[entry.index] * weighted[column];
        if (entry.link < layout_.link_count()) counts[layout_.link_start() + entry.link] += extra;
        if (entry.offset < band_slots) offset_counts[entry.offset] += extra;
      }
    }
  }

  const StructuredOperator& layout_;
  const Band& band_;
  Index actions_;
  Index run_states_;
  Array columns_;
  Array band_factors_;  // [offset, action], then the background
  RowMatrix tiles_;     // the same, less the background, repeated along a run
  Array link_gains_;    // ends with 1, for listed entries that have no link
  Array listed_factors_;
  Array listed_changes_;
  std::vector<Index> steep_rows_;
  Array padded_;  // the [state, action] array being multiplied, with room for a lane to overrun
  Array offset_sums_;
  PartialSums sums_;
  PartialSums band_sums_;
};

}  // namespace

std::unique_ptr<Factors> StructuredOperator::make_factors() const {
  return std::make_unique<StructuredFactors>(*this);
}

}  // namespace mcesid
