#include "kernels/passes.hpp"

#include "kernels/row_softmax.hpp"

namespace mcesid {
namespace {

// Below this, terms that underflowed may matter, and m / Z can overflow.
constexpr double kLeastTrustedSum = 1e-200;
// Steps whose counts are gathered in one product, and the most memory that may take.
constexpr Index kLongestBatch = 32;
constexpr Index kBatchEntries = Index{1} << 22;
constexpr Index kBlockRows = 1024;

}  // namespace

Passes::Passes(std::shared_ptr<const Operator> layout, Team team, Index cache_bytes)
    : layout_(std::move(layout)),
      factors_(layout_->make_factors()),
      team_(std::move(team)),
      cache_bytes_(cache_bytes),
      values_(layout_->rows()) {}

Passes::Step Passes::prepare(Index step, double* u, bool compute_z) {
  team_.poll();
  const double* potentials = potentials_.at(step);
  if (potentials_.varies) factors_->exponentiate(potentials, team_);
  const double* w = &w_(step + 1, 0);
  const double largest = w_.row(step + 1).maxCoeff();
  team_.share(layout_->states(), Team::kExpCost, [&](Range states) {
    view(u + states.begin, states.size()) = (view(w + states.begin, states.size()) - largest).exp();
  });
  double* z = &z_(keeps_z_ ? step : 0, 0);
  if (compute_z) factors_->multiply(u, z, team_);
  return {potentials, w, largest, z};
}

void Passes::backward(Potentials potentials, Schedule policy, Index steps, const double* final_w) {
  const Index states = layout_->states(), actions = layout_->actions();
  finished_steps_ = 0;
  potentials_ = std::move(potentials);
  keeps_z_ = steps * layout_->rows() * Index{sizeof(double)} <= cache_bytes_;
  z_.resize(keeps_z_ ? steps : 1, layout_->rows());
  w_.resize(steps + 1, states);
  w_.row(steps).setZero();
  if (final_w) std::copy_n(final_w, states, &w_(steps, 0));
  if (!potentials_.varies) factors_->exponentiate(potentials_.at(0), team_);

  Array u(states);
  const Index block_states = std::max<Index>(kBlockRows / actions, 1);
  for (Index t = steps - 1; t >= 0; --t) {
    const Step step = prepare(t, u.data(), true);
    const double* weights = policy.at(t);
    team_.share(states, actions * Team::kExpCost, [&](Range share) {
      RowSoftmax redo(*layout_, step.potentials, step.w,
                      [&](const SoftmaxRow& row) { values_[row.row] = row.value(); });
      for (Index first = share.begin; first < share.end; first += block_states) {
        const Index last = std::min(first + block_states, share.end);
        const Index row = first * actions, size = (last - first) * actions;
        const auto z = view(step.z + row, size);
        values_.segment(row, size) = z.max(kLeastTrustedSum).log() +
                                     factors_->row_shift().segment(row, size) + step.largest_w;
        if (z.minCoeff() < kLeastTrustedSum) {
          for (Index r = row; r < row + size; ++r) {
            if (step.z[r] < kLeastTrustedSum && (t == 0 || weights[r] != 0.0)) redo.push(r);
          }
          redo.flush();
        }
        for (Index state = first, r = row; state < last; ++state) {
          double sum = 0.0;
          for (const Index end = r + actions; r < end; ++r) sum += weights[r] * values_[r];
          w_(t, state) = sum;
        }
      }
    });
  }
  finished_steps_ = steps;
}

// Sets m, and s = m / Z. Untrusted rows get s = 0, and are noted if they carry any mass.
void Passes::scale_mass(const ForwardRequest& request, Index step, const double* z, double* s,
                        Index stride) {
  const Index actions = layout_->actions();
  const int parts = team_.parts(layout_->rows() * request.policies * 2);
  untrusted_rows_.resize(parts);
  team_.run(parts, [&](int part) {
    const Range states = even_share(layout_->states(), part, parts);
    const Index first = states.begin * actions, size = states.size() * actions;
    untrusted_rows_[part].clear();
    if (size == 0) return;
    const auto sums = view(z + first, size);
    for (Index policy = 0; policy < request.policies; ++policy) {
      double* mass = &mass_(policy, 0);
      if (step == 0) {
        std::copy_n(request.first_mass + policy * layout_->rows() + first, size, mass + first);
      } else {
        const double* weights = request.later_policies[policy].at(step);
        for (Index state = states.begin, r = first; state < states.end; ++state) {
          const double present = arrived_(policy, state);
          for (const Index end = r + actions; r < end; ++r) mass[r] = present * weights[r];
        }
      }
      view(s + policy * stride + first, size) =
          view(mass + first, size) / sums.max(kLeastTrustedSum);
    }
    if (sums.minCoeff() >= kLeastTrustedSum) return;
    for (Index row = first; row < first + size; ++row) {
      if (z[row] >= kLeastTrustedSum) continue;
      bool carries_mass = false;
      for (Index policy = 0; policy < request.policies; ++policy) {
        carries_mass = carries_mass || mass_(policy, row) != 0.0;
        s[policy * stride + row] = 0.0;
      }
      if (carries_mass) untrusted_rows_[part].push_back(row);
    }
  });
}

void Passes::push_untrusted_rows(const ForwardRequest& request, const Step& step) {
  const auto none = [](const std::vector<Index>& rows) { return rows.empty(); };
  if (std::all_of(untrusted_rows_.begin(), untrusted_rows_.end(), none)) return;
  const Index states = layout_->states();
  const Index shared = request.counts ? layout_->shared_size() : 0;
  untrusted_sums_.resize(request.policies * (states + shared));
  const int parts = static_cast<int>(untrusted_rows_.size());
  sums_.gather(team_, parts, untrusted_sums_.data(), untrusted_sums_.size(),
               [&](int part, double* mine) {
                 std::vector<double> flow(layout_->longest_row());
                 RowSoftmax redo(*layout_, step.potentials, step.w, [&](const SoftmaxRow& row) {
                   for (Index policy = 0; row.total > 0.0 && policy < request.policies; ++policy) {
                     const double scale = mass_(policy, row.row) / row.total;
                     double* arrived = mine + policy * (states + shared);
                     for (Index e = 0; e < row.entries; ++e)
                       arrived[row.next[e]] += flow[e] = scale * row.weights[e];
                     if (!request.counts) continue;
                     layout_->add_row(row.row, row.next, flow.data(), row.entries,
                                      request.counts + policy * layout_->size(), arrived + states);
                   }
                 });
                 for (const Index row : untrusted_rows_[part]) redo.push(row);
                 redo.flush();
               });
  for (Index policy = 0; policy < request.policies; ++policy) {
    const auto sums = untrusted_sums_.segment(policy * (states + shared), states + shared);
    view(&arrived_(policy, 0), states) += sums.head(states);
    if (shared > 0) view(request.counts + policy * layout_->size(), shared) += sums.tail(shared);
  }
}

void Passes::forward(const ForwardRequest& request) {
  require(request.steps <= finished_steps_, "the forward pass is longer than the backward pass");
  const Index states = layout_->states(), rows = layout_->rows(), policies = request.policies;
  const Index batch = potentials_.varies || !request.counts
                          ? 1
                          : std::clamp<Index>(kBatchEntries / (rows * policies), 1,
                                              std::min(kLongestBatch, request.steps));
  mass_.resize(policies, rows);
  arrived_.setZero(policies, states);
  scaled_batch_.resize(policies * batch * rows);
  future_batch_.resize(batch, states);
  if (request.counts) {
    team_.share(policies * layout_->size(), 1,
                [&](Range share) { view(request.counts + share.begin, share.size()).setZero(); });
  }

  for (Index t = 0; t < request.steps; ++t) {
    const Index slot = t % batch;
    const bool is_last = t + 1 == request.steps;
    double* s = &scaled_batch_[slot * rows];
    const Step step = prepare(t, &future_batch_(slot, 0), !keeps_z_);
    scale_mass(request, t, step.z, s, batch * rows);
    if (!is_last || request.arrivals) {
      factors_->multiply_transposed(s, policies, batch * rows, arrived_.data(), team_);
      arrived_.array().rowwise() *= future_batch_.row(slot).array();
    }
    push_untrusted_rows(request, step);
    if (t == 0 && request.inflow) {
      view(arrived_.data(), arrived_.size()) += view(request.inflow, arrived_.size());
    }
    if (request.arrivals) {
      std::copy_n(arrived_.data(), arrived_.size(), request.arrivals + t * arrived_.size());
    }
    for (Index policy = 0; request.counts && policy < policies; ++policy) {
      double* counts = request.counts + policy * layout_->size();
      layout_->add_row_totals(&mass_(policy, 0), counts);
      if (slot + 1 == batch || is_last) {
        factors_->accumulate(&scaled_batch_[policy * batch * rows], future_batch_.data(), slot + 1,
                             counts, team_);
      }
    }
  }
}

}  // namespace mcesid
