#include "passes/passes.hpp"

#include "operators/by_action.hpp"
#include "operators/row_softmax.hpp"
#include "runtime/logarithm.hpp"

namespace mcesid {
namespace {

// Steps whose counts are gathered in one product, and the entries that may take beyond twice E's.
constexpr Index kLongestBatch = 64;
constexpr Index kBatchEntries = Index{1} << 22;
constexpr Index kCachesForSize = 5;

void log_sums(const double* __restrict z, const double* __restrict row_shift, double shift,
              Index size, double* __restrict values) {
  for (Index r = 0; r < size; ++r)
    values[r] = log_of_positive(z[r] + kLeastNormal) + (row_shift[r] + shift);
}

}  // namespace

Passes::Passes(std::shared_ptr<const Operator> layout, Team team, Index cache_bytes,
               bool has_tangent)
    : layout_(std::move(layout)),
      factors_(has_tangent ? layout_->make_swept_factors() : layout_->make_factors()),
      panelled_(dynamic_cast<PanelledFactors*>(factors_.get())),
      team_(std::move(team)),
      cache_bytes_(cache_bytes),
      parts_(team_.parts(layout_->work() + layout_->rows() * Team::kExpCost)) {
  if (cache_bytes > 0 && layout_->accumulates_in_batches()) {
    cache_bytes_ = std::max(cache_bytes, kCachesForSize * layout_->size() * Index{sizeof(double)});
  }
  for (Part& part : parts_) {
    part.z.resize(layout_->block_states() * layout_->actions());
    part.scratch.resize(part.z.size());
    part.values.resize(part.z.size());
  }
}

// Readies E and u for a step, and returns its potentials.
const double* Passes::prepare(Index step, double* u) {
  team_.poll();
  const double* potentials = last_.potentials.at(step);
  if (last_.potentials.varies) factors_->exponentiate(potentials, team_);
  team_.share(layout_->states(), Team::kExpCost, [&](Range states) {
    view(u, states) = (view(w(step + 1), states) - largest_w_[step + 1]).exp();
  });
  return potentials;
}

template <typename Task>
void Passes::for_each_part(const Task& task) {
  const int count = static_cast<int>(parts_.size());
  team_.run(count, [&](int part) { task(layout_->state_share(part, count), parts_[part]); });
}

double* Passes::z_of(Index step, Range block, Part& part) {
  return z_.size() > 0 ? &z_(step, block.begin * layout_->actions()) : part.z.data();
}

void Passes::step_back(Index step, const double* potentials, Range states, Part& part) {
  const Index actions = layout_->actions();
  double* values = nullptr;
  Index first = 0;
  RowSoftmax redo(*layout_, potentials, w(step + 1),
                  [&](const SoftmaxRow& row) { values[row.row - first] = row.value(); });
  for_each_block(states, layout_->block_states(), [&](Range block) {
    const Index size = block.size() * actions;
    first = block.begin * actions;
    values = step == 0 ? last_.first_values + first : part.values.data();
    const double* weights = last_.policy.at(step) + first;
    double* z = z_of(step, block, part);
    prefetch(weights, size, size);
    prefetch(w(step), block.end, block.size());
    factors_->multiply(block, z, part.scratch.data());
    log_sums(z, factors_->row_shift(block), largest_w_[step + 1], size, values);
    if (view(z, size).minCoeff() < kLeastTrustedSum) {
      for (Index r = 0; r < size; ++r) {
        if (z[r] < kLeastTrustedSum && (step == 0 || weights[r] != 0.0)) redo.push(first + r);
      }
      redo.flush();
    }
    double* out = last_.w + step * layout_->states();
    sum_over_actions(weights, values, block.size(), actions, out + block.begin);
    part.largest_w = std::max(part.largest_w, view(out, block).maxCoeff());
  });
}

void Passes::backward(BackwardRequest request) {
  finished_steps_ = 0;
  ++backward_passes_;
  last_ = std::move(request);
  const Index steps = last_.steps, states = layout_->states();
  const bool keeps_z = steps <= cache_bytes_ / (layout_->rows() * Index{sizeof(double)});
  resize_large(z_, keeps_z ? steps : 0, layout_->rows());
  largest_w_.resize(steps + 1);
  largest_w_[steps] = view(w(steps), states).maxCoeff();
  if (future_batch_.size() == 0) future_batch_.resize(1, states);
  if (!last_.potentials.varies) factors_->exponentiate(last_.potentials.at(0), team_);

  for (Index step = steps - 1; step >= 0; --step) {
    const double* potentials = prepare(step, future_batch_.data());
    factors_->load(future_batch_.data(), team_);
    for (Part& part : parts_) part.largest_w = -kInfinity;
    const auto finish = [&](Range share, Part& part) { step_back(step, potentials, share, part); };
    if (panelled_ && !last_.potentials.varies) {
      const int count = static_cast<int>(parts_.size());
      panelled_->multiply_in_panels({step + 1 < steps, step > 0}, w(step), [&](Range panel) {
        team_.run(count, [&](int part) { finish(even_share(panel, part, count), parts_[part]); });
      });
    } else {
      for_each_part(finish);
    }
    largest_w_[step] = -kInfinity;
    for (const Part& part : parts_) largest_w_[step] = std::max(largest_w_[step], part.largest_w);
  }
  finished_steps_ = steps;
}

// Sets a block's s = m / Z. Untrusted rows get s = 0, and are noted if they carry any mass.
void Passes::scale_mass(const ForwardRequest& request, Index step, Range block, double* s,
                        Index stride, Part& part) {
  const Index actions = layout_->actions();
  const Range rows = layout_->rows_of(block);
  double* z = z_of(step, block, part);
  if (step > 0) prefetch(request.later_policies[0].at(step), rows.end, rows.size());
  prefetch(arrived_.data(), block.end, block.size());
  if (z_.size() == 0) factors_->multiply(block, z, part.scratch.data());
  const auto sums = view(z, rows.size());
  for (Index policy = 0; policy < request.policies; ++policy) {
    const double* mass = request.first_mass + policy * layout_->rows() + rows.begin;
    if (step > 0) {
      const double* weights = request.later_policies[policy].at(step) + rows.begin;
      scale_by_state(&arrived_(policy, block.begin), weights, block.size(), actions,
                     part.scratch.data());
      mass = part.scratch.data();
    }
    view(s + policy * stride, rows.size()) = view(mass, rows.size()) / sums.max(kLeastTrustedSum);
    if (request.counts)
      layout_->add_row_totals(rows, mass, request.counts + policy * layout_->size());
  }
  if (sums.minCoeff() >= kLeastTrustedSum) return;
  for (Index row = rows.begin; row < rows.end; ++row) {
    if (z[row - rows.begin] >= kLeastTrustedSum) continue;
    bool carries_mass = false;
    for (Index policy = 0; policy < request.policies; ++policy) {
      double& scaled = s[policy * stride + row - rows.begin];
      carries_mass = carries_mass || scaled != 0.0;
      part.untrusted_mass.push_back(scaled * kLeastTrustedSum);
      scaled = 0.0;
    }
    if (carries_mass) part.untrusted_rows.push_back(row);
    part.untrusted_mass.resize(part.untrusted_rows.size() * request.policies);
  }
}

bool Passes::has_untrusted_rows() const {
  return std::any_of(parts_.begin(), parts_.end(),
                     [](const Part& part) { return !part.untrusted_rows.empty(); });
}

void Passes::push_untrusted_rows(const ForwardRequest& request, Index step,
                                 const double* potentials) {
  if (!has_untrusted_rows()) return;
  const Index states = layout_->states();
  const Index shared = request.counts ? layout_->shared_size() : 0;
  const auto push = [&](int part, double* partial_sums) {
    std::vector<double> flow(layout_->longest_row());
    const double* mass = parts_[part].untrusted_mass.data();
    RowSoftmax redo(*layout_, potentials, w(step + 1), [&](const SoftmaxRow& row) {
      for (Index policy = 0; row.total > 0.0 && policy < request.policies; ++policy) {
        const double scale = mass[policy] / row.total;
        double* arrived = partial_sums + policy * (states + shared);
        for (Index e = 0; e < row.entries; ++e) {
          arrived[row.next[e]] += flow[e] = scale * row.weights[e];
        }
        if (!request.counts) continue;
        layout_->add_row(row.row, row.next, flow.data(), row.entries,
                         request.counts + policy * layout_->size(), arrived + states);
      }
      mass += request.policies;
    });
    for (const Index row : parts_[part].untrusted_rows) redo.push(row);
    redo.flush();
  };
  thread_sums_.resize(request.policies * (states + shared));
  sums_.gather(team_, static_cast<int>(parts_.size()), thread_sums_.data(), thread_sums_.size(),
               push);
  for (Index policy = 0; policy < request.policies; ++policy) {
    const auto sums = thread_sums_.segment(policy * (states + shared), states + shared);
    view(&arrived_(policy, 0), states) += sums.head(states);
    if (shared > 0) view(request.counts + policy * layout_->size(), shared) += sums.tail(shared);
  }
}

// Leaves E' s in arrived_, and begins the next step's product if its s follows from this one's.
void Passes::push_in_panels(const ForwardRequest& request, Index step, RowVectors s,
                            const double* u) {
  const Index actions = layout_->actions(), products = request.steps - (request.arrivals ? 0 : 1);
  const bool gains_more = has_untrusted_rows() || (step == 0 && request.inflow);
  overlap_ = {step > request.first_step && overlap_.begins_next,
              step + 1 < products && !gains_more};
  const auto preview = [&](Range panel, double* next_s) {
    const Range rows = layout_->rows_of(panel);
    const auto z = view(&z_(step + 1, 0), rows);
    for (Index policy = 0; policy < request.policies; ++policy) {
      const Array arrived = view(&arrived_(policy, 0), panel) * view(u, panel);
      auto mass = view(next_s + policy * layout_->rows(), rows);
      scale_by_state(arrived.data(), request.later_policies[policy].at(step + 1) + rows.begin,
                     panel.size(), actions, mass.data());
      mass = (z < kLeastTrustedSum).select(0.0, mass / z.max(kLeastTrustedSum));
    }
  };
  panelled_->multiply_transposed_in_panels(overlap_, s, arrived_.data(), preview, team_);
}

// Moves arrived_ on by the trusted rows of a step, whose counts wait for the end of their batch.
void Passes::sweep(const ForwardRequest& request, Index step, Index batch, SweptFactors& factors) {
  const Index rows = layout_->rows(), actions = layout_->actions(),
              slot = (step - request.first_step) % batch;
  const bool is_last = step + 1 == request.steps;
  double* s = &scaled_batch_[slot * rows];
  const double* u = &future_batch_(slot, 0);
  if (z_.size() == 0) factors.load(u, team_);
  for_each_part([&](Range share, Part& part) {
    for_each_block(share, layout_->block_states(), [&](Range block) {
      scale_mass(request, step, block, s + block.begin * actions, batch * rows, part);
    });
  });
  if (!is_last || request.arrivals) {
    const RowVectors scaled{s, request.policies, batch * rows};
    if (panelled_ && !last_.potentials.varies && z_.size() > 0) {
      push_in_panels(request, step, scaled, u);
    } else {
      factors.multiply_transposed(scaled, arrived_.data(), team_);
    }
    team_.share(layout_->states(), request.policies, [&](Range share) {
      for (Index policy = 0; policy < request.policies; ++policy)
        view(&arrived_(policy, 0), share) *= view(u, share);
    });
  }
  if (!request.counts || !(slot + 1 == batch || is_last)) return;
  for (Index policy = 0; policy < request.policies; ++policy) {
    factors.accumulate({&scaled_batch_[policy * batch * rows], slot + 1, rows},
                       future_batch_.data(), request.counts + policy * layout_->size(), team_);
  }
}

// The same, for factors that take each block as it comes.
void Passes::stream(const ForwardRequest& request, Index step, StreamedFactors& factors) {
  const Index states = layout_->states(), size = layout_->size(), width = states + size + 1;
  const int parts = static_cast<int>(parts_.size());
  const double* u = future_batch_.data();
  factors.load(u, team_);
  resize_large(thread_sums_, request.policies * width);
  sums_.gather(
      team_, parts, thread_sums_.data(), thread_sums_.size(), [&](int index, double* partial_sums) {
        Part& part = parts_[index];
        const Index stride = part.z.size();
        part.scaled.resize(request.policies * stride);
        for_each_block(
            layout_->state_share(index, parts), layout_->block_states(), [&](Range block) {
              scale_mass(request, step, block, part.scaled.data(), stride, part);
              for (Index policy = 0; policy < request.policies; ++policy) {
                double* policy_sums = partial_sums + policy * width;
                factors.push(block, &part.scaled[policy * stride],
                             {policy_sums, policy_sums + states, policy_sums + states + size},
                             part.scratch.data());
              }
            });
      });
  for (Index policy = 0; policy < request.policies; ++policy) {
    const double* policy_sums = &thread_sums_[policy * width];
    team_.share(states, 1, [&](Range share) {
      view(&arrived_(policy, 0), share) =
          (view(policy_sums, share) + policy_sums[states + size]) * view(u, share);
    });
    if (request.counts)
      view(request.counts + policy * size, size) += view(policy_sums + states, size);
  }
}

void Passes::forward(const ForwardRequest& request) {
  require(request.steps <= finished_steps_, "the forward pass is longer than the backward pass");
  const Index states = layout_->states(), rows = layout_->rows(), policies = request.policies;
  auto* swept = dynamic_cast<SweptFactors*>(factors_.get());
  Index batch = 1;
  if (request.counts && !last_.potentials.varies && layout_->accumulates_in_batches()) {
    const Index room = std::max(kBatchEntries, 2 * layout_->size()) / (rows * policies);
    batch = std::clamp<Index>(room, 1, std::min(kLongestBatch, request.steps));
  }
  arrived_.setZero(policies, states);
  resize_large(scaled_batch_, (swept ? policies * batch * rows : 0) + kLanes);
  scaled_batch_.tail(kLanes).setZero();
  resize_large(future_batch_, batch, states);
  if (request.first_step > 0) {
    std::copy_n(request.inflow, arrived_.size(), arrived_.data());
  } else if (request.counts) {
    team_.share(policies * layout_->size(), 1,
                [&](Range share) { view(request.counts, share).setZero(); });
  }

  for (Index step = request.first_step; step < request.steps; ++step) {
    const double* potentials =
        prepare(step, &future_batch_((step - request.first_step) % batch, 0));
    for (Part& part : parts_) {
      part.untrusted_rows.clear();
      part.untrusted_mass.clear();
    }
    if (swept) {
      sweep(request, step, batch, *swept);
    } else {
      stream(request, step, static_cast<StreamedFactors&>(*factors_));
    }
    push_untrusted_rows(request, step, potentials);
    if (step == 0 && request.inflow) {
      view(arrived_.data(), arrived_.size()) += view(request.inflow, arrived_.size());
    }
    if (request.arrivals) {
      std::copy_n(arrived_.data(), arrived_.size(), request.arrivals + step * arrived_.size());
    }
  }
}

}  // namespace mcesid
