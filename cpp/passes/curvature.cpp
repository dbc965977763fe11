#include "passes/curvature.hpp"

#include "operators/by_action.hpp"

namespace mcesid {

Curvature::Curvature(Passes& passes) : passes_(passes), layout_(passes.layout()) {
  auto* factors = dynamic_cast<SweptFactors*>(passes.factors_.get());
  require(factors != nullptr, "these passes were made without a tangent");
  tangent_ = factors->make_tangent();
}

const double* Curvature::sums_at(Index step) {
  if (passes_.z_.size() > 0) return &passes_.z_(step, 0);
  resize_large(z_, layout_.rows());
  passes_.factors_->load(&u_(step, 0), passes_.team_);
  const int parts = static_cast<int>(passes_.parts_.size());
  passes_.team_.run(parts, [&](int part) {
    for_each_block(layout_.state_share(part, parts), layout_.block_states(), [&](Range block) {
      passes_.factors_->multiply(block, &z_[layout_.rows_of(block).begin],
                                 passes_.parts_[part].scratch.data());
    });
  });
  return z_.data();
}

void Curvature::prepare(const double* visits, double row_stiffness) {
  const Index steps = passes_.finished_steps_, rows = layout_.rows();
  require(steps > 0 && !passes_.last_.potentials.varies,
          "the curvature needs a finished backward pass with fixed potentials");
  prepared_at_ = -1;
  visits_ = visits;
  stiffness_ = row_stiffness;
  resize_large(u_, steps, layout_.states());
  for (Index step = 0; step < steps; ++step) passes_.prepare(step, &u_(step, 0));
  const auto z = view(sums_at(0), rows);
  resize_large(s_, rows + kLanes);
  s_.head(rows) = (z < kLeastTrustedSum).select(0.0, view(visits, rows) / z.max(kLeastTrustedSum));
  s_.tail(kLanes).setZero();
  untrusted_rows_.clear();
  for (Index row = 0; row < rows; ++row) {
    if (z[row] < kLeastTrustedSum && visits[row] != 0.0) untrusted_rows_.push_back(row);
  }
  resize_large(dv_, rows + kLanes);
  dv_.tail(kLanes).setZero();
  arrivals_.resize(layout_.states());
  tangent_->prepare(passes_.last_.potentials.at(0), u_, s_.data(), passes_.team_);
  prepared_at_ = passes_.backward_passes_;
}

// How the logits of a row's entries move.
const double* Curvature::moved_entries(const double* direction, const SoftmaxRow& row) {
  next_.resize(layout_.longest_row());
  moved_.resize(layout_.longest_row());
  layout_.read_change(direction, row.row, next_.data(), moved_.data());
  for (Index e = 0; e < row.entries; ++e) moved_[e] += dw_[row.next[e]];
  return moved_.data();
}

// Takes dW back through a step after the first.
void Curvature::step_back(Index step, const double* direction) {
  const Team& team = passes_.team_;
  const double *z = sums_at(step), *policy = passes_.last_.policy.at(step);
  const double* whole_rows = layout_.row_slots(direction);
  team.share(layout_.rows(), Team::kExpCost, [&](Range rows) {
    const auto sums = view(z, rows);
    auto dv = view(dv_.data(), rows);
    dv = (sums < kLeastTrustedSum).select(0.0, dv / sums.max(kLeastTrustedSum));
    if (whole_rows) dv += view(whole_rows, rows);
  });
  if (view(z, layout_.rows()).minCoeff() < kLeastTrustedSum) {
    RowSoftmax redo(
        layout_, passes_.last_.potentials.at(0), passes_.w(step + 1), [&](const SoftmaxRow& row) {
          const auto moved = view(moved_entries(direction, row), row.entries);
          dv_[row.row] =
              row.total > 0.0 ? (view(row.weights, row.entries) * moved).sum() / row.total : 0.0;
        });
    for (Index row = 0; row < layout_.rows(); ++row) {
      if (z[row] < kLeastTrustedSum && policy[row] != 0.0) redo.push(row);
    }
    redo.flush();
  }
  team.share(layout_.states(), layout_.actions(), [&](Range states) {
    const Index first = states.begin * layout_.actions();
    sum_over_actions(policy + first, &dv_[first], states.size(), layout_.actions(),
                     &dw_[states.begin]);
  });
}

void Curvature::times(const double* direction, double* product) {
  require(is_prepared(), "the passes have moved on since the curvature was prepared");
  const Team& team = passes_.team_;
  const Index steps = u_.rows();
  tangent_->aim(direction, team);
  dw_.setZero(layout_.states());
  for (Index step = steps - 1; step >= 0; --step) {
    team.poll();
    du_ = dw_ * u_.row(step).transpose().array();
    tangent_->multiply(step, du_.data(), dv_.data(), team);
    if (step > 0) step_back(step, direction);
  }
  // A whole row's slot moves no prediction, so only the stiffness feels it.
  const double* whole_rows = stiffness_ > 0.0 ? layout_.row_slots(direction) : nullptr;
  row_totals_.resize(whole_rows ? layout_.rows() : 0);
  // ds = -s dZ / Z, where 1 / Z = s / visits.
  team.share(layout_.rows(), Team::kExpCost, [&](Range rows) {
    const auto s = view(s_.data(), rows);
    const auto visits = view(visits_, rows);
    auto ds = view(dv_.data(), rows);
    if (whole_rows)
      view(row_totals_.data(), rows) = stiffness_ * (s * ds + visits * view(whole_rows, rows));
    ds = (stiffness_ - 1.0) * s * (ds * s / visits.max(kLeastNormal));
    if (whole_rows) ds += stiffness_ * s * view(whole_rows, rows);
  });
  tangent_->push(dv_.data(), product, arrivals_.data(), team);

  RowSoftmax redo(layout_, passes_.last_.potentials.at(0), passes_.w(1),
                  [&](const SoftmaxRow& row) {
                    if (!(row.total > 0.0)) return;
                    moved_entries(direction, row);
                    const auto probabilities = view(row.weights, row.entries) / row.total;
                    auto flows = moved_.head(row.entries);
                    const double mean = (probabilities * flows).sum();
                    flows = visits_[row.row] * probabilities * (flows - (1.0 - stiffness_) * mean);
                    if (whole_rows) row_totals_[row.row] = flows.sum();
                    for (Index e = 0; e < row.entries; ++e) arrivals_[row.next[e]] += flows[e];
                    layout_.add_row(row.row, row.next, flows.data(), row.entries, product, product);
                  });
  if (steps == 1 && !untrusted_rows_.empty()) arrivals_.setZero();
  for (const Index row : untrusted_rows_) redo.push(row);
  redo.flush();
  if (whole_rows) layout_.add_row_totals({0, layout_.rows()}, row_totals_.data(), product);
  if (steps == 1) return;

  ForwardRequest request;
  request.first_step = 1;
  request.steps = steps;
  request.first_mass = visits_;
  request.later_policies = {passes_.last_.policy};
  request.inflow = arrivals_.data();
  request.counts = product;
  passes_.forward(request);
}

}  // namespace mcesid
