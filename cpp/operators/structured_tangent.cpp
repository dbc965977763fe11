// The product rule, applied to each part of structured_factors.hpp. A name that begins with d is
// the derivative of the same name there.
#include "operators/structured_factors.hpp"

namespace mcesid {

class StructuredTangent final : public Tangent {
 public:
  explicit StructuredTangent(StructuredFactors& base)
      : base_(base),
        layout_(base.layout_),
        band_(base.band_),
        actions_(base.actions_),
        is_convolved_(!base.has_affinity_),
        dconvolution_(band_, actions_, base.run_states_),
        doffsets_(Array::Zero(base.offsets_.values.size())),
        dweighted_(Array::Zero(layout_.rows() + kLanes)),
        weighted_(dweighted_) {}

  void prepare(const double*, const RowMatrix& u, const double* s, const Team& team) override {
    u_ = &u;
    s_ = s;
    weighed_step_ = -1;
    base_.for_each_tile({0, layout_.states()},
                        [&](Index first, Index size) { weigh(0, first, size); });
    resize_large(inflow_, layout_.rows());
    sweep<false>(s, nullptr, nullptr, team);
    band_flows_ = offset_sums_.tail(band_.size() * base_.convolution_.period());
  }

  void aim(const double* direction, const Team&) override {
    direction_ = direction;
    const Index size = band_.size() * actions_;
    doffsets_.head(size) =
        base_.offsets_.values.head(size) * view(direction + layout_.offset_start(), size);
    for (Index offset = 0; is_convolved_ && offset < band_.size(); ++offset)
      dconvolution_.set_factors(offset, doffsets_.segment(offset * actions_, actions_));
  }

  void multiply(Index step, const double* du, double* dz, const Team& team) override {
    const double* wanted = step == 0 ? s_ : nullptr;
    const auto fill = [&](Index first, Index size) {
      if (step != weighed_step_) weigh(step, first, size);
      scale_by_state(du + first / actions_, &base_.columns_[first], size / actions_, actions_,
                     &dweighted_[first]);
      if (layout_.parts().columns)
        dweighted_.segment(first, size) +=
            weighted_.segment(first, size) * view(direction_ + first, size);
    };
    base_.background(Band::kOutgoing, dweighted_.data(), wanted, totals_, team, fill);
    weighed_step_ = step;
    const int parts = team.parts(2 * layout_.work());
    team.run(parts, [&](int part) {
      band_.for_each_run(layout_.state_share(part, parts), base_.run_states_,
                         [&](Range run) { multiply_run(run, wanted, dz); });
    });
  }

  void push(const double* ds, double* counts, double* arrivals, const Team& team) override {
    view(counts, {layout_.row_start(), layout_.link_start()}).setZero();
    sweep<true>(ds, counts, arrivals, team);
    const Index period = base_.convolution_.period(), first_flow = doffsets_.size();
    for (Index offset = 0; offset < band_.size(); ++offset) {
      const Index first = offset * actions_;
      const auto by_action = [&](const double* flows) {
        return Eigen::Map<const Eigen::ArrayXXd>(flows + offset * period, actions_,
                                                 period / actions_)
            .rowwise()
            .sum()
            .eval();
      };
      view(counts + layout_.offset_start() + first, actions_) =
          offset_sums_.segment(first, actions_) +
          base_.offsets_.values.segment(first, actions_) * by_action(&offset_sums_[first_flow]) +
          doffsets_.segment(first, actions_) * by_action(band_flows_.data());
    }
  }

 private:
  using Link = StructuredOperator::Link;
  using Listed = StructuredOperator::Listed;

  void weigh(Index step, Index first, Index size) {
    scale_by_state(&(*u_)(step, first / actions_), &base_.columns_[first], size / actions_,
                   actions_, &weighted_[first]);
  }

  double dgain(const Link& link) const {
    return base_.link_gains_[link.index] * direction_[layout_.link_start() + link.index];
  }

  Lanes dlink_factor(const Link& link, Index action) const {
    const Lanes change =
        lanes(&doffsets_[link.offset * actions_ + action]) +
        direction_[layout_.link_start() + link.index] * base_.band_lanes(link.offset, action);
    return base_.link_gains_[link.index] * base_.with_affinity(change, link, action);
  }

  Lanes dconvolved(const Link& link, Index action) const {
    return base_.convolved() * lanes(&doffsets_[link.offset * actions_ + action]);
  }

  // The derivatives of a listed entry's factor, and of its change to what was there.
  std::pair<double, double> dlisted(const Listed& entry) const {
    double shared = 0.0;
    if (entry.offset < band_.size() * actions_)
      shared = direction_[layout_.offset_start() + entry.offset];
    if (entry.link < layout_.link_count()) shared += direction_[layout_.link_start() + entry.link];
    const double factor = base_.listed_factors_[entry.index];
    const double direct = factor * direction_[layout_.listed_start() + entry.index];
    return {direct + factor * shared, direct + base_.listed_changes_[entry.index] * shared};
  }

  void multiply_run(Range run, const double* wanted, double* dz) const {
    const Range rows = layout_.rows_of(run);
    if (wanted && (view(wanted, rows) == 0.0).all()) return void(view(dz, rows).setZero());
    view(dz, rows) = base_.totals_of(totals_, run);
    if (is_convolved_) {
      base_.convolution_.add(run, Band::kOutgoing, dweighted_.data(), dz + rows.begin);
      dconvolution_.add(run, Band::kOutgoing, weighted_.data(), dz + rows.begin);
    }
    const auto& links = layout_.by_source().links;
    for (Index state = run.begin; links.of(run).size() > 0 && state < run.end; ++state) {
      base_.add_far_links(layout_.by_source(), state, dz + state * actions_,
                          [&](const Link& link, Index action, auto chunk) -> decltype(chunk) {
                            const Index column = link.next * actions_ + action;
                            return base_.far_change(link) * chunk.Map(&dweighted_[column]) +
                                   dgain(link) * chunk.Map(&weighted_[column]);
                          });
      const Range near_links = layout_.by_source().near_links(state);
      for (Index action = 0; near_links.size() > 0 && action < actions_; action += kLanes) {
        if (wanted && (lanes(wanted + state * actions_ + action) == 0.0).all()) continue;
        Lanes change = Lanes::Zero();
        for (Index index = near_links.begin; index < near_links.end; ++index) {
          const Link& link = links.entries[index];
          const Index column = link.next * actions_ + action;
          change +=
              base_.link_change(link, action) * lanes(&dweighted_[column]) +
              (dlink_factor(link, action) - dconvolved(link, action)) * lanes(&weighted_[column]);
        }
        base_.add_lanes(change, action, dz + state * actions_);
      }
    }
    const auto& listed = layout_.by_source().listed;
    for (auto [index, end] = listed.of(run); index < end; ++index) {
      const Listed& entry = listed.entries[index];
      dz[entry.row] += base_.listed_changes_[index] * dweighted_[entry.column] +
                       dlisted(entry).second * weighted_[entry.column];
    }
  }

  // With Moved, sends the derivative of the flows. Without, it sends `ds` as it is, and keeps the
  // inflow and the band's flows, which no direction changes.
  template <bool Moved>
  void sweep(const double* ds, double* counts, double* arrivals, const Team& team) {
    base_.background(Band::kIncoming, ds, nullptr, totals_, team, [](Index, Index) {});
    const int parts = team.parts(2 * layout_.work());
    offset_sums_.resize(doffsets_.size() + band_.size() * base_.convolution_.period());
    sums_.gather(
        team, parts, offset_sums_.data(), offset_sums_.size(), [&](int part, double* partial_sums) {
          Array tile(base_.tile_size_);
          double* band_flows = partial_sums + doffsets_.size();
          const Range states = weighted_share(layout_.by_next().cost_before, part, parts);
          band_.for_each_run(states, base_.run_states_, [&](Range run) {
            const Range rows = layout_.rows_of(run);
            auto inflow = view(Moved ? tile.data() : &inflow_[rows.begin], rows.size());
            inflow = base_.totals_of(totals_, run);
            if (is_convolved_) {
              base_.convolution_.add(run, Band::kIncoming, ds, inflow.data());
              base_.convolution_.correlate(run, ds, &weighted_[rows.begin], band_flows);
            }
            if (Moved && is_convolved_) {
              dconvolution_.add(run, Band::kIncoming, s_, inflow.data());
              base_.convolution_.correlate(run, s_, &dweighted_[rows.begin], band_flows);
            }
            if (layout_.link_count() > 0)
              push_links<Moved>(run, ds, inflow.data(), counts, partial_sums);
            push_listed<Moved>(run, ds, inflow.data(), counts, partial_sums);
            if constexpr (Moved) {
              inflow = inflow * view(weighted_.data(), rows) +
                       view(inflow_.data(), rows) * view(dweighted_.data(), rows);
              if (layout_.parts().columns) view(counts, rows) = inflow;
              if (u_->rows() > 1)
                view(arrivals, run) = inflow.reshaped(actions_, run.size()).colwise().sum();
            }
          });
        });
  }

  template <bool Moved>
  void push_links(Range run, const double* ds, double* inflow, double* counts,
                  double* offset_counts) const {
    const auto& links = layout_.by_next().links;
    for (Index state = run.begin; state < run.end; ++state) {
      const Index first = state * actions_;
      base_.add_far_links(
          layout_.by_next(), state, inflow + (state - run.begin) * actions_,
          [&](const Link& link, Index action, auto background) -> decltype(background) {
            const auto dsent = background.Map(ds + link.source * actions_ + action);
            if constexpr (!Moved) {
              return base_.far_change(link) * dsent;
            } else {
              const auto sent = background.Map(s_ + link.source * actions_ + action);
              const auto received = background * background.Map(&weighted_[first + action]);
              const auto dreceived = background * background.Map(&dweighted_[first + action]);
              const double gain = base_.link_gains_[link.index], moved = dgain(link);
              double& count = counts[layout_.link_start() + link.index];
              count = (action > 0 ? count : 0.0) +
                      ((gain * dsent + moved * sent) * received + gain * sent * dreceived).sum();
              return base_.far_change(link) * dsent + moved * sent;
            }
          });
      const Range near_links = layout_.by_next().near_links(state);
      for (Index action = 0; near_links.size() > 0 && action < actions_; action += kLanes) {
        const Lanes received = lanes(&weighted_[first + action]) * lanes(&base_.is_action_[action]);
        const Lanes dreceived =
            lanes(&dweighted_[first + action]) * lanes(&base_.is_action_[action]);
        Lanes change = Lanes::Zero();
        for (Index index = near_links.begin; index < near_links.end; ++index) {
          const Link& link = links.entries[index];
          const Lanes dsent = lanes(ds + link.source * actions_ + action);
          change += base_.link_change(link, action) * dsent;
          if constexpr (Moved) {
            const Lanes sent = lanes(s_ + link.source * actions_ + action);
            const Lanes dfactor = dlink_factor(link, action), dcounted = dconvolved(link, action);
            change += (dfactor - dcounted) * sent;
            const Lanes ends = sent * received;
            const Lanes dends =
                base_.link_lanes(link, action) * (dsent * received + sent * dreceived);
            const Lanes flow = base_.link_gains_[link.index] * dends + dfactor * ends;
            double& count = counts[layout_.link_start() + link.index];
            count = (action > 0 ? count : 0.0) + flow.sum();
            lanes(offset_counts + link.offset * actions_ + action) +=
                flow - base_.convolved() * dends - dcounted * ends;
          }
        }
        base_.add_lanes(change, action, inflow + (state - run.begin) * actions_);
      }
    }
  }

  template <bool Moved>
  void push_listed(Range run, const double* ds, double* inflow, double* counts,
                   double* offset_counts) const {
    const auto& listed = layout_.by_next().listed;
    for (auto [index, end] = listed.of(run); index < end; ++index) {
      const Listed& entry = listed.entries[index];
      const double change = base_.listed_changes_[entry.index];
      double& arrived = inflow[entry.column - run.begin * actions_];
      arrived += change * ds[entry.row];
      if constexpr (Moved) {
        const auto [dfactor, dchange] = dlisted(entry);
        const double sent = s_[entry.row], ends = sent * weighted_[entry.column];
        const double dends =
            ds[entry.row] * weighted_[entry.column] + sent * dweighted_[entry.column];
        const double extra = change * dends + dchange * ends;
        arrived += dchange * sent;
        counts[layout_.listed_start() + entry.index] =
            base_.listed_factors_[entry.index] * dends + dfactor * ends;
        if (entry.link < layout_.link_count()) counts[layout_.link_start() + entry.link] += extra;
        if (entry.offset < band_.size() * actions_) offset_counts[entry.offset] += extra;
      }
    }
  }

  StructuredFactors& base_;
  const StructuredOperator& layout_;
  const Band& band_;
  Index actions_;
  bool is_convolved_;

  const RowMatrix* u_ = nullptr;
  const double* s_ = nullptr;
  Array inflow_;
  Array band_flows_;

  const double* direction_ = nullptr;
  Convolution dconvolution_;
  Array doffsets_;
  Array dweighted_;
  Array weighted_;
  Index weighed_step_ = -1;
  Array totals_;
  Array offset_sums_;
  PartialSums sums_;
};

std::unique_ptr<Tangent> StructuredFactors::make_tangent() {
  return std::make_unique<StructuredTangent>(*this);
}

}  // namespace mcesid
