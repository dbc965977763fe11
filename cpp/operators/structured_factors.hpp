// Products with the structured operator. Each part corrects the one before it: the background
// counts every next state alike, the band replaces that weight at its offsets, and links and then
// listed entries multiply what is there by their gain. With an affinity the background weighs
// next states by it, and the links apply the band's factors too.
#pragma once

#include "operators/convolution.hpp"
#include "operators/offset_factors.hpp"

namespace mcesid {

class StructuredFactors final : public SweptFactors {
 public:
  explicit StructuredFactors(const StructuredOperator& layout)
      : layout_(layout),
        band_(layout.band()),
        actions_(layout.actions()),
        run_states_(std::min(layout.block_states(), layout.states())),
        tile_size_(run_states_ * actions_),
        has_affinity_(layout.affinity() != nullptr),
        convolution_(band_, actions_, run_states_),
        columns_(Array::Ones(layout.rows())),
        row_shift_(layout.parts().rows ? layout.rows() : tile_size_),
        offsets_(layout),
        link_gains_(Array::Ones(layout.link_count() + 1)),
        listed_factors_(layout.listed_count()),
        listed_changes_(layout.listed_count()),
        weighted_(Array::Zero(layout.rows() + kLanes)),
        link_affinities_(has_affinity_ ? layout.link_count() : 0),
        is_action_(Array::Zero(round_up_to_lanes(actions_))) {
    is_action_.head(actions_).setOnes();
    if (!has_affinity_) return;
    for (const Link& link : layout.by_source().links.entries) {
      link_affinities_[link.index] = layout.affinity()->factor(link.source, link.next);
      const double* by_action = layout.affinity()->by_action(link.source, link.next);
      if (!by_action) continue;
      action_affinities_.resize(layout.link_count());
      action_affinities_[link.index] = by_action;
    }
  }

  void exponentiate(const double* potentials, const Team& team) override {
    const bool has_columns = layout_.parts().columns;
    const Array column_shift = has_columns ? largest_columns(potentials) : Array::Zero(actions_);
    const Array column_tile = tile(column_shift);
    const Array shift_tile = tile(column_shift + offsets_.exponentiate(potentials));
    const Array background = offsets_.background();
    for (Index offset = 0; !has_affinity_ && offset < band_.size(); ++offset) {
      convolution_.set_factors(offset,
                               offsets_.values.segment(offset * actions_, actions_) - background);
    }
    row_shift_.head(tile_size_) = shift_tile;
    const int parts = team.parts(layout_.work());
    team.run(parts, [&](int part) {
      const Range states = layout_.state_share(part, parts);
      for_each_tile(states, [&](Index first, Index size) {
        if (has_columns)
          columns_.segment(first, size) =
              (view(potentials + first, size) - column_tile.head(size)).exp();
        if (!layout_.parts().rows) return;
        row_shift_.segment(first, size) =
            view(potentials + layout_.row_start() + first, size) + shift_tile.head(size);
      });
      exponentiate_entries(potentials, states);
    });
    find_steep_rows(potentials);
  }

  const double* row_shift(Range block) const override {
    return &row_shift_[layout_.parts().rows ? block.begin * actions_ : 0];
  }

  void load(const double* u, const Team& team) override {
    background(Band::kOutgoing, weighted_.data(), nullptr, totals_, team,
               [&](Index first, Index size) {
                 scale_by_state(u + first / actions_, &columns_[first], size / actions_, actions_,
                                &weighted_[first]);
               });
  }

  void multiply(Range block, double* z, double* scratch) const override {
    band_.for_each_run(block, run_states_, [&](Range run) {
      multiply_run(run, z + (run.begin - block.begin) * actions_, scratch);
    });
    const Index first = block.begin * actions_;
    auto steep = std::lower_bound(steep_rows_.begin(), steep_rows_.end(), first);
    for (; steep != steep_rows_.end() && *steep < block.end * actions_; ++steep)
      z[*steep - first] = 0.0;
  }

  void multiply_transposed(RowVectors s, double* out, const Team& team) override {
    for (Index vector = 0; vector < s.count; ++vector) {
      push<false>(s[vector], nullptr, out + vector * layout_.states(), team);
    }
  }

  void accumulate(RowVectors s, const double* u, double* counts, const Team& team) override {
    for (Index step = 0; step < s.count; ++step)
      push<true>(s[step], u + step * layout_.states(), counts, team);
  }

  std::unique_ptr<Tangent> make_tangent() override;

 private:
  friend class StructuredTangent;
  using Link = StructuredOperator::Link;
  using Ordering = StructuredOperator::Ordering;

  // A larger gain could lift a term that has underflowed into significance.
  static constexpr double kLargestLogGain = 50.0;

  // Values for each action are repeated along a tile, so that [state, action] arrays are flat.
  Array tile(const Array& by_action) const {
    return by_action.replicate(1, run_states_).reshaped();
  }

  template <typename Task>
  void for_each_tile(Range states, const Task& task) const {
    for_each_block(states, run_states_,
                   [&](Range block) { task(block.begin * actions_, block.size() * actions_); });
  }

  Array largest_columns(const double* values) const {
    Array most = Array::Constant(tile_size_, -kInfinity);
    for_each_tile({0, layout_.states()}, [&](Index first, Index size) {
      most.head(size) = most.head(size).max(view(values + first, size));
    });
    return most.reshaped(actions_, run_states_).rowwise().maxCoeff();
  }

  void exponentiate_entries(const double* potentials, Range states) {
    const auto gains = [](const double* values, Range range) {
      return view(values, range).min(kLargestLogGain).exp();
    };
    const Range links = layout_.by_source().links.of(states);
    view(link_gains_.data(), links) = gains(potentials + layout_.link_start(), links);
    if (has_affinity_) view(link_gains_.data(), links) *= view(link_affinities_.data(), links);
    const Range listed = layout_.by_source().listed.of(states);
    view(listed_factors_.data(), listed) = gains(potentials + layout_.listed_start(), listed);
    for (Index index = listed.begin; index < listed.end; ++index) {
      const auto& entry = layout_.by_source().listed.entries[index];
      double before = offsets_.values[entry.offset] * link_gains_[entry.link];
      if (!action_affinities_.empty())
        before *= action_affinities_[entry.link][entry.row % actions_];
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
      for (Index action = 0; action < actions_; ++action)
        steep_rows_.push_back(link.source * actions_ + action);
    }
    for (const auto& entry : layout_.by_source().listed.entries) {
      if (gains[layout_.link_count() + entry.index] > kLargestLogGain)
        steep_rows_.push_back(entry.row);
    }
    std::sort(steep_rows_.begin(), steep_rows_.end());
  }

  // The background's product with `values`, each tile of which `fill` may write first. It is one
  // tile that serves every run, or with an affinity a value for each row that is `wanted`.
  template <typename Fill>
  void background(Band::Direction direction, const double* values, const double* wanted,
                  Array& totals, const Team& team, const Fill& fill) {
    const int parts = team.parts(layout_.rows());
    Array sums(tile_size_);
    sums_.gather(team, parts, sums.data(), sums.size(), [&](int part, double* partial_sums) {
      for_each_tile(even_share(layout_.states(), part, parts), [&](Index first, Index size) {
        fill(first, size);
        view(partial_sums, size) += view(values + first, size);
      });
    });
    if (!has_affinity_) {
      totals = tile(sums.reshaped(actions_, run_states_).rowwise().sum() * offsets_.background());
      return;
    }
    totals.resize(layout_.rows());
    if (direction == Band::kOutgoing) {
      layout_.affinity()->multiply(values, actions_, wanted, totals.data(), team);
    } else {
      layout_.affinity()->multiply_transposed(values, actions_, totals.data(), team);
    }
    totals.reshaped(actions_, layout_.states()).colwise() *= offsets_.background();
  }

  Eigen::Map<const Array> totals_of(const Array& totals, Range run) const {
    return view(totals.data() + (has_affinity_ ? run.begin * actions_ : 0), run.size() * actions_);
  }

  // A link's factor, less what the background and the convolution have counted for it.
  Lanes link_change(const Link& link, Index action) const {
    const double gain = link_gains_[link.index];
    if (!has_affinity_) return (gain - 1.0) * band_lanes(link.offset, action);
    return with_affinity<Lanes>(gain * band_lanes(link.offset, action) -
                                    link_affinities_[link.index] * band_lanes(band_.size(), action),
                                link, action);
  }

  // Lanes of a link's actions, times the part of any affinity that depends on the action.
  template <typename Chunk>
  Chunk with_affinity(const Chunk& values, const Link& link, Index action) const {
    if (action_affinities_.empty()) return values;
    return values * Chunk::Map(action_affinities_[link.index] + action);
  }

  // A link's factor without its gain.
  Lanes link_lanes(const Link& link, Index action) const {
    return with_affinity(band_lanes(link.offset, action), link, action);
  }

  // The same outside the band, as a multiple of the background.
  double far_change(const Link& link) const {
    return link_gains_[link.index] - (has_affinity_ ? link_affinities_[link.index] : 1.0);
  }

  // Lanes past the last action are 0.
  const double* background_from(Index action) const {
    return &offsets_.values[band_.size() * actions_ + action];
  }

  // by_action += background * the sum of term(link, first action, background) over far links.
  template <typename Term>
  void add_far_links(const Ordering& order, Index state, double* by_action,
                     const Term& term) const {
    const Range far_links = order.far_links(state);
    if (far_links.size() == 0) return;
    in_lanes(actions_, [&](Index action, auto width) {
      using Chunk = Eigen::Array<double, width, 1>;
      const Chunk background = Chunk::Map(background_from(action));
      Chunk sum = Chunk::Zero();
      for (Index index = far_links.begin; index < far_links.end; ++index) {
        const Link& link = order.links.entries[index];
        sum += with_affinity(term(link, action, with_affinity(background, link, action)), link,
                             action);
      }
      sum *= background;
      const Index size = std::min<Index>(width, actions_ - action);
      view(by_action + action, size) += sum.head(size);
    });
  }

  // The share of a link's band factor that the convolution has counted.
  double convolved() const { return has_affinity_ ? 0.0 : 1.0; }

  void multiply_run(Range run, double* z, double* scratch) const {
    const Index first = run.begin * actions_, size = run.size() * actions_;
    const auto& links = layout_.by_source().links;
    const auto& listed = layout_.by_source().listed;
    auto sums = view(z, size), largest = view(scratch, size);
    sums = totals_of(totals_, run);
    if (!has_affinity_) convolution_.add(run, Band::kOutgoing, weighted_.data(), z);
    largest = sums.max(totals_of(totals_, run));
    for (Index state = run.begin; links.of(run).size() > 0 && state < run.end; ++state) {
      add_far_links(layout_.by_source(), state, z + (state - run.begin) * actions_,
                    [&](const Link& link, Index action, auto chunk) -> decltype(chunk) {
                      return far_change(link) *
                             chunk.Map(&weighted_[link.next * actions_ + action]);
                    });
      const Range near_links = layout_.by_source().near_links(state);
      for (Index action = 0; near_links.size() > 0 && action < actions_; action += kLanes) {
        Lanes change = Lanes::Zero();
        for (Index index = near_links.begin; index < near_links.end; ++index) {
          const auto& link = links.entries[index];
          const Lanes ahead = lanes(&weighted_[link.next * actions_ + action]);
          change += link_change(link, action) * ahead;
        }
        add_lanes(change, action, z + (state - run.begin) * actions_);
      }
    }
    largest = largest.max(sums);
    for (auto [index, end] = listed.of(run); index < end; ++index) {
      const auto& entry = listed.entries[index];
      z[entry.row - first] += listed_changes_[index] * weighted_[entry.column];
    }
    sums = (sums >= kLeastSurvivingShare * largest).select(sums, 0.0);
  }

  // Lanes past the last action hold other values, which callers discard.
  Lanes band_lanes(Index offset, Index action) const {
    return lanes(&offsets_.values[offset * actions_ + action]);
  }

  void add_lanes(const Lanes& values, Index action, double* by_action) const {
    if (actions_ - action >= kLanes) {
      lanes(by_action + action) += values;
      return;
    }
    for (Index lane = 0; lane < kLanes; ++lane) {
      if (action + lane < actions_) by_action[action + lane] += values[lane];
    }
  }

  // What a run of next states receives, and where the counts of that go.
  struct Arrival {
    const double* s;
    double* inflow;          // by (next state, action) of the run, before the column's factor
    const double* weighted;  // the same: the column's factor times u
    double* counts;
    double* offset_counts;
  };

  // Sends s along every row. With Count, `out` is the counts; without, it is E' s.
  template <bool Count>
  void push(const double* s, const double* u, double* out, const Team& team) {
    const bool needs_inflow = !Count || layout_.parts().columns;
    Array totals = Array::Zero(tile_size_);
    if (needs_inflow && layout_.parts().background)
      background(Band::kIncoming, s, nullptr, totals, team, [](Index, Index) {});
    const int parts = team.parts(layout_.work());
    // The corrections to each offset's count, then a tile of the band's own flow for each.
    const Index period = convolution_.period();
    offset_sums_.resize(Count ? offsets_.values.size() + band_.size() * period : 0);
    sums_.gather(
        team, parts, offset_sums_.data(), offset_sums_.size(), [&](int part, double* partial_sums) {
          Array inflow = Array::Zero(tile_size_), weighted = Array::Zero(tile_size_ + kLanes);
          const Arrival arrival{s, inflow.data(), weighted.data(), out, partial_sums};
          const Range states = weighted_share(layout_.by_next().cost_before, part, parts);
          band_.for_each_run(states, run_states_, [&](Range run) {
            const Index first = run.begin * actions_, size = run.size() * actions_;
            const double* columns = &columns_[first];
            if (needs_inflow) {
              inflow.head(size) = totals_of(totals, run);
              if (!has_affinity_) convolution_.add(run, Band::kIncoming, s, inflow.data());
            }
            if constexpr (Count) {
              scale_by_state(u + run.begin, columns, run.size(), actions_, weighted.data());
              if (!has_affinity_)
                convolution_.correlate(run, s, weighted.data(),
                                       partial_sums + offsets_.values.size());
            }
            if (layout_.link_count() > 0) push_links<Count>(run, arrival);
            if (layout_.listed_count() > 0) push_listed<Count>(run, arrival);
            if constexpr (!Count) {
              sum_over_actions(inflow.data(), columns, run.size(), actions_, out + run.begin);
            } else if (needs_inflow) {
              view(out + first, size) += inflow.head(size) * weighted.head(size);
            }
          });
        });
    for (Index offset = 0; Count && offset < band_.size(); ++offset) {
      const Index first = offset * actions_;
      const auto flows = offset_sums_.segment(offsets_.values.size() + offset * period, period);
      view(out + layout_.offset_start() + first, actions_) +=
          offset_sums_.segment(first, actions_) +
          offsets_.values.segment(first, actions_) *
              flows.reshaped(actions_, period / actions_).rowwise().sum();
    }
  }

  template <bool Count>
  void push_links(Range run, const Arrival& arrival) const {
    const auto& links = layout_.by_next().links;
    for (Index state = run.begin; state < run.end; ++state) {
      const Range near_links = layout_.by_next().near_links(state);
      const Index first = (state - run.begin) * actions_;
      add_far_links(layout_.by_next(), state, arrival.inflow + first,
                    [&](const Link& link, Index action, auto background) -> decltype(background) {
                      const auto sent = background.Map(arrival.s + link.source * actions_ + action);
                      if constexpr (Count) {
                        const auto received =
                            background * background.Map(arrival.weighted + first + action);
                        arrival.counts[layout_.link_start() + link.index] +=
                            link_gains_[link.index] * (sent * received).sum();
                      }
                      return far_change(link) * sent;
                    });
      for (Index action = 0; near_links.size() > 0 && action < actions_; action += kLanes) {
        const Lanes received =
            lanes(arrival.weighted + first + action) * lanes(&is_action_[action]);
        Lanes change = Lanes::Zero();
        for (Index index = near_links.begin; index < near_links.end; ++index) {
          const auto& link = links.entries[index];
          const double gain = link_gains_[link.index];
          const Lanes sent = lanes(arrival.s + link.source * actions_ + action);
          change += link_change(link, action) * sent;
          if constexpr (Count) {
            const Lanes flow = sent * received * link_lanes(link, action);
            arrival.counts[layout_.link_start() + link.index] += gain * flow.sum();
            lanes(arrival.offset_counts + link.offset * actions_ + action) +=
                (gain - convolved()) * flow;
          }
        }
        add_lanes(change, action, arrival.inflow + first);
      }
    }
  }

  template <bool Count>
  void push_listed(Range run, const Arrival& arrival) const {
    const auto& listed = layout_.by_next().listed;
    const Index band_slots = band_.size() * actions_;
    for (auto [index, end] = listed.of(run); index < end; ++index) {
      const auto& entry = listed.entries[index];
      const Index column = entry.column - run.begin * actions_;
      const double sent = arrival.s[entry.row], change = sent * listed_changes_[entry.index];
      arrival.inflow[column] += change;
      if constexpr (Count) {
        const double received = arrival.weighted[column], extra = change * received;
        arrival.counts[layout_.listed_start() + entry.index] +=
            sent * listed_factors_[entry.index] * received;
        if (entry.link < layout_.link_count())
          arrival.counts[layout_.link_start() + entry.link] += extra;
        if (entry.offset < band_slots) arrival.offset_counts[entry.offset] += extra;
      }
    }
  }

  const StructuredOperator& layout_;
  const Band& band_;
  Index actions_;
  Index run_states_;
  Index tile_size_;
  bool has_affinity_;

  Convolution convolution_;  // with the band's factors less the background
  Array columns_;
  Array row_shift_;  // or one tile
  OffsetFactors offsets_;
  Array link_gains_;  // ends with 1, for listed entries that have no link
  Array listed_factors_;
  Array listed_changes_;
  std::vector<Index> steep_rows_;

  Array weighted_;  // the column's factor times u, with room for a lane to overrun
  Array link_affinities_;
  std::vector<const double*> action_affinities_;  // by link, if the affinity has any
  Array is_action_;                               // 1, and then 0 to the end of the lane
  Array totals_;                                  // the background's product with u
  Array offset_sums_;
  PartialSums sums_;
};

}  // namespace mcesid
