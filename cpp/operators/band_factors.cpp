// Products with a structured operator that is only a band, and perhaps a background. Nothing is
// stored for any state, so a block is worked with its states, not its actions, along the registers.
#include <array>

#include "operators/by_action.hpp"
#include "operators/offset_factors.hpp"

namespace mcesid {
namespace {

class BandFactors final : public StreamedFactors {
 public:
  explicit BandFactors(const StructuredOperator& layout)
      : layout_(layout),
        band_(layout.band()),
        actions_(layout.actions()),
        run_states_(layout.block_states()),
        offsets_(layout) {}

  void exponentiate(const double* potentials, const Team&) override {
    row_shift_ = offsets_.exponentiate(potentials).replicate(run_states_, 1);
    changes_ = offsets_.values.head(band_.size() * actions_) -
               offsets_.background().replicate(band_.size(), 1);
  }

  const double* row_shift(Range) const override { return row_shift_.data(); }

  void load(const double* u, const Team&) override {
    u_ = u;
    totals_ = offsets_.background() *
              (layout_.parts().background ? view(u, layout_.states()).sum() : 0.0);
    least_sums_ = (kLeastSurvivingShare * totals_).replicate(run_states_, 1);
  }

  void multiply(Range block, double* z, double* scratch) const override {
    prefetch_beyond(block, u_);
    band_.for_each_run(block, run_states_, [&](Range run) {
      for (Index action = 0; action < actions_; ++action)
        view(scratch + action * run.size(), run.size()) = totals_[action];
      band_.for_each_group(run, Band::kOutgoing, [&](const Band::Group& group, Range part) {
        for_each_few_actions([&](Index action, auto few) {
          gather<few>(group, part, action, scratch + action * run.size() + (part.begin - run.begin),
                      run.size());
        });
      });
      interleave(scratch, run.size(), actions_, z + (run.begin - block.begin) * actions_);
    });
    if (!layout_.parts().background) return;
    auto sums = view(z, block.size() * actions_);
    sums = (sums >= least_sums_.head(sums.size())).select(sums, 0.0);
  }

  void push(Range block, const double* s, const Sums& sums, double* scratch) const override {
    prefetch_beyond(block, sums.arrived);
    band_.for_each_run(block, run_states_, [&](Range run) {
      deinterleave(s + (run.begin - block.begin) * actions_, run.size(), actions_, scratch);
      for (Index action = 0; layout_.parts().background && action < actions_; ++action) {
        *sums.everywhere += offsets_.values[band_.size() * actions_ + action] *
                            view(scratch + action * run.size(), run.size()).sum();
      }
      for (Index offset = 0; offset < band_.size(); ++offset) {
        const Range part = band_.clip(run, offset, Band::kOutgoing);
        if (part.size() == 0) continue;
        for_each_few_actions([&](Index action, auto few) {
          scatter<few>(offset, part, action,
                       scratch + action * run.size() + (part.begin - run.begin), run.size(), sums);
        });
      }
    });
  }

 private:
  // Blocks rise, so only the farthest offset reaches values that are not yet in cache.
  void prefetch_beyond(Range block, const double* by_state) const {
    prefetch(by_state, block.end + (band_.size() > 0 ? band_.jump(band_.size() - 1) : 0),
             block.size());
  }

  // A few actions at a time share each load of u. Calls task(first action, a constant count).
  template <typename Task>
  void for_each_few_actions(const Task& task) const {
    Index action = 0;
    for (; action + 4 <= actions_; action += 4) task(action, std::integral_constant<Index, 4>());
    for (; action + 2 <= actions_; action += 2) task(action, std::integral_constant<Index, 2>());
    if (action < actions_) task(action, std::integral_constant<Index, 1>());
  }

  template <Index Few>
  void gather(const Band::Group& group, Range part, Index action, double* sums,
              Index stride) const {
    in_chunks<2 * kLanes>(part.size(), [&](Index e, auto width) {
      using Chunk = Eigen::Array<double, width, 1>;
      std::array<Chunk, Few> totals;
      for (Index a = 0; a < Few; ++a) totals[a] = Chunk::Map(sums + a * stride + e);
      for (Index tap = 0; tap < group.size; ++tap) {
        const Chunk ahead = Chunk::Map(u_ + (part.begin + group.jumps[tap] + e));
        const double* factors = &changes_[group.offsets[tap] * actions_ + action];
        for (Index a = 0; a < Few; ++a) totals[a] += factors[a] * ahead;
      }
      for (Index a = 0; a < Few; ++a) Chunk::Map(sums + a * stride + e) = totals[a];
    });
  }

  template <Index Few>
  void scatter(Index offset, Range part, Index action, const double* s, Index stride,
               const Sums& sums) const {
    const Index first = part.begin + band_.jump(offset), slot = offset * actions_ + action;
    const double* u = u_ + first;
    double* arrived = sums.arrived + first;
    std::array<double, Few> factors;
    std::array<Lanes, Few> flows;
    std::array<double, Few> rest{};
    for (Index a = 0; a < Few; ++a) factors[a] = changes_[slot + a];
    flows.fill(Lanes::Zero());
    Index e = 0;
    for (; e + kLanes <= part.size(); e += kLanes) {
      const Lanes ahead = lanes(u + e);
      Lanes total = lanes(arrived + e);
      for (Index a = 0; a < Few; ++a) {
        const Lanes sent = lanes(s + a * stride + e);
        total += factors[a] * sent;
        flows[a] += sent * ahead;
      }
      lanes(arrived + e) = total;
    }
    for (Index tail = 0; tail < kLanes - 1 && e < part.size(); ++tail, ++e) {
      double total = arrived[e];
      for (Index a = 0; a < Few; ++a) {
        total += factors[a] * s[a * stride + e];
        rest[a] += s[a * stride + e] * u[e];
      }
      arrived[e] = total;
    }
    for (Index a = 0; a < Few; ++a)
      sums.counts[slot + a] += offsets_.values[slot + a] * (flows[a].sum() + rest[a]);
  }

  const StructuredOperator& layout_;
  const Band& band_;
  Index actions_;
  Index run_states_;
  OffsetFactors offsets_;
  Array changes_;  // [offset, action]: the band's factors less the background
  Array row_shift_;
  const double* u_ = nullptr;
  Array totals_;  // each action's product of the background with u
  Array least_sums_;
};

}  // namespace

std::unique_ptr<Factors> make_band_factors(const StructuredOperator& layout) {
  return std::make_unique<BandFactors>(layout);
}

}  // namespace mcesid
