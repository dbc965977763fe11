// One source's share of a sweep: Newton's equations for its local potentials, solved exactly.
//
// Each row gets an intercept, as in the Poisson form of a multinomial likelihood, so that the
// curvature is a sum over cells. A cell has a weight, which is its curvature, and a residual, which
// is its gradient. The potentials of entries are eliminated first, then those of links, and last
// the intercepts. The residuals that remain are the gradient in the shared potentials.
#pragma once

#include "runtime/logarithm.hpp"
#include "runtime/small_matrices.hpp"
#include "sweep/sweep_state.hpp"

namespace mcesid {

template <int Width>
class SourceSystem {
 public:
  SourceSystem(const SweepProblem& problem, SweepState& state)
      : problem_(problem), cells_(problem.cells), slots_(problem.slots), state_(state) {
    for (auto* packs : {&background_, &factors_, &weights_, &residuals_, &counted_})
      packs->resize(cells_.most_cells);
    for (auto* packs : {&rest_, &row_weights_, &row_residuals_, &intercepts_})
      packs->resize(cells_.most_groups);
    const Index locals = round_up_to_lanes(cells_.most_steps + cells_.most_entries);
    for (Array* array : {&gradients_, &local_steps_, &origin_, &work_}) array->setZero(locals);
  }

  void open(Index index) {
    const Cells::Source &source = cells_.sources[index], &end = cells_.sources[index + 1];
    index_ = index;
    source_ = &source;
    steps_ = end.step - source.step;
    links_ = end.link - source.link;
    groups_ = end.group - source.group;
    entries_ = end.entry - source.entry;
    local_links_ = problem_.has_local_links ? links_ : 0;
    local_entries_ = problem_.has_local_entries ? entries_ : 0;
    first_local_ = problem_.first_local(source);
    has_outside_ = cells_.has_background && steps_ < cells_.states;
  }

  // Takes Newton steps until one would gain at most `enough`. Returns the loss with its local
  // penalties, and that gain.
  std::pair<double, double> minimise_locals(double enough) {
    constexpr int kMostIterations = 100;
    load();
    double loss = evaluate();
    bool can_move = locals() > 0;
    for (int iteration = 1;; ++iteration) {
      const double gain = find_newton_step();
      if (!can_move || !(gain > enough) || iteration == kMostIterations) return {loss, gain};
      can_move = search_along_step(loss);
    }
  }

  // After `minimise_locals`: adds the gradient to that by slot.
  void add_gradient(double* gradient) {
    for (Index group = 0; group < groups_; ++group) {
      const Pack scale = row_scale(group);
      for (Index step = 0; step < steps_; ++step) {
        const Index cell = group * steps_ + step;
        counted_[cell] = scale * background_[cell];
        if (step >= links_) residuals_[cell] = weights_[cell] = scale * factors_[cell];
      }
      by_row(state_.row_weights, group) = has_outside_ * scale;
      by_row(state_.row_flows, group) = has_outside_ * scale * (1.0 + intercepts_[group]);
    }
    scatter(gradient);
  }

  // After that: adds roughly the curvature's diagonal. A cell's curvature is in series with the
  // rest of its link's, and with the rest of its row's.
  void add_diagonal(double* diagonal) {
    for (Index group = 0; group < groups_; ++group) {
      for (Index step = 0; step < steps_; ++step) {
        const Pack weight = weights_[group * steps_ + step];
        Pack left = weight;
        if (step < local_links_) left *= 1.0 - weight * pivots()[step];
        const Pack others = (row_weights_[group] - weight).max(0.0);
        residuals_[group * steps_ + step] = left * others / (left + others + kLeastNormal);
      }
      intercepts_[group].setZero();
    }
    scatter(diagonal);
  }

  // Solves the equations again at the optimum, for the residuals that a direction of the
  // shared potentials makes, or for those of the held-out counts, or for their sum.
  template <bool HasDirection, bool HasHeldOut>
  void respond(const double* direction) {
    for (Index group = 0; group < groups_; ++group)
      load_response<HasDirection, HasHeldOut>(group, direction);
    for_each_slotted([&](Index slot, Index lane) {
      weight(lane) *= state_.factors[slot];
      residual(lane) *= state_.factors[slot];
    });
    const double *entry_gains = gains() + local_links_, *kept = pivots() + local_links_;
    for (Index entry = 0; entry < local_entries_; ++entry) {
      const Index lane = lane_of(entry);
      weight(lane) *= entry_gains[entry] * kept[entry];
      residual(lane) *= entry_gains[entry] * kept[entry];
    }
    if constexpr (HasDirection) {
      for_each_slotted(
          [&](Index slot, Index lane) { residual(lane) += weight(lane) * direction[slot]; });
    }
    for (Index entry = 0; HasHeldOut && entry < entries_; ++entry) {
      const double count = state_.held_out.by_entry[source_->entry + entry];
      residual(lane_of(entry)) -= local_entries_ > 0 ? count * kept[entry] : count;
    }
    local_steps_.head(local_links_).setZero();
    solve();
    for (Index group = 0; group < groups_; ++group) {
      Pack flow = row_scale(group) * intercepts_[group];
      if constexpr (HasHeldOut) flow += held_out_scale(group);
      by_row(state_.row_flows, group) = has_outside_ * flow;
    }
  }

  // After `respond`: how the local potentials move.
  void write_local_steps(double* out) {
    const double* variances = this->variances();
    for (Index entry = 0; entry < local_entries_; ++entry) {
      const Index local = local_links_ + entry;
      local_steps_[local] = -variances[local] * residual(lane_of(entry));
    }
    std::copy_n(local_steps_.data(), locals(), out + first_local_);
  }

  // Adds the cells' residuals to their slots, less what the background will count for them.
  void scatter(double* out) {
    for (Index group = 0; group < groups_; ++group) {
      const Index action = first_action(group), first = group * steps_;
      const Pack intercept = intercepts_[group], moved = row_scale(group) * intercept;
      double *columns = out + action, *offsets = out + slots_.offsets + action;
      const Index column_stride = slots_.column_stride, stride = cells_.stride;
      const Cells::Step* steps = &cells_.steps[source_->step];
      const auto* classes = step_classes();
      const Pack *residuals = &residuals_[first], *weights = &weights_[first];
      const Pack *counted = &counted_[first], *background = &background_[first];
      const auto add = [&](Index step, const Pack& flow) {
        pack(offsets + steps[step].offset * stride) += flow;
        if (column_stride == 0) return;
        const Pack excess = flow - counted[step] - background[step] * moved;
        pack(columns + steps[step].next * column_stride) += excess;
        if (!classes) return;
        pack(columns + classes[step].pair) += excess;
        out[classes[step].source_gain] += excess.sum();
        out[classes[step].next_gain] += excess.sum();
      };
      const Index links = links_, step_count = steps_;
      for (Index step = 0; step < links; ++step) {
        look_ahead(out, step);
        add(step, residuals[step]);
      }
      for (Index step = links; step < step_count; ++step)
        add(step, residuals[step] + weights[step] * intercept);
    }
    for_each_slotted([&](Index slot, Index lane) { out[slot] += residual(lane); });
  }

 private:
  using Pack = Eigen::Array<double, Width, 1>;
  // As shares of a row's total. They keep what rounding leaves of a difference positive.
  static constexpr double kRoundingFloor = 1e-13;

  static Eigen::Map<Pack> pack(double* values) { return Eigen::Map<Pack>(values); }
  static Eigen::Map<const Pack> pack(const double* values) {
    return Eigen::Map<const Pack>(values);
  }
  static double* lanes_of(std::vector<Pack>& packs) {
    return reinterpret_cast<double*>(packs.data());
  }

  Index locals() const { return local_links_ + local_entries_; }
  double* potentials() const { return state_.potentials.data() + first_local_; }
  double* gains() const { return state_.gains.data() + first_local_; }
  double* pivots() const { return state_.pivots.data() + first_local_; }
  const double* variances() const { return state_.variances.data() + first_local_; }
  double* inverse() const { return &state_.inverses[state_.inverse_starts[index_]]; }

  Index first_action(Index group) const { return cells_.groups[source_->group + group]; }
  Eigen::Map<Pack> by_group(Array& values, Index group) const {
    return pack(&values[(source_->group + group) * Width]);
  }
  Index row_of(Index group) const { return source_->state * cells_.stride + first_action(group); }
  Eigen::Map<Pack> by_row(Array& values, Index group) const { return pack(&values[row_of(group)]); }
  // A cell's flow is this times its factor.
  Pack row_scale(Index group) const {
    return by_group(state_.training.by_row, group) * by_group(state_.inverse_sums, group);
  }
  Pack held_out_scale(Index group) const {
    return by_group(state_.held_out.by_row, group) * by_group(state_.inverse_sums, group);
  }
  const SweepProblem::StepClasses* step_classes() const {
    return problem_.classes ? &problem_.step_classes[source_->step] : nullptr;
  }

  // Links lead anywhere, and a source has too few for the processor to overlap their cache misses.
  void look_ahead(const double* by_slot, Index step) const {
    const Index later = source_->step + step + Cells::kLookAhead;
    prefetch(by_slot, cells_.steps[later].next * slots_.column_stride, 1);
  }

  // A lane is a single cell's place in the arrays by cell.
  Index lane_at(Index row, Index link) const {
    const auto unsigned_row = static_cast<std::size_t>(row);
    return Index(unsigned_row / Width * steps_ + link) * Width + Index(unsigned_row % Width);
  }
  Index lane_of(Index entry) const {
    const auto [link, row] = cells_.entries[source_->entry + entry];
    return lane_at(row, link);
  }
  double& weight(Index lane) { return lanes_of(weights_)[lane]; }
  double& residual(Index lane) { return lanes_of(residuals_)[lane]; }

  // Calls task(slot, lane) for the cells of the links and entries that have slots.
  template <typename Task>
  void for_each_slotted(const Task& task) const {
    for (auto [place, end] = problem_.slotted_links.of(index_); place < end; ++place) {
      const Index link = problem_.slotted_links.items[place] - source_->link;
      for (Index row = 0; row < groups_ * Width; ++row)
        task(slots_.links + place, lane_at(row, link));
    }
    for (auto [place, end] = problem_.slotted_entries.of(index_); place < end; ++place)
      task(slots_.entries + place, lane_of(problem_.slotted_entries.items[place] - source_->entry));
  }

  // A step's factor in the background and with its offset, and the direction's change of their
  // logs.
  struct StepFactors {
    Pack background, whole, background_change, whole_change;
  };

  template <bool HasDirection, typename Task>
  void for_each_step(Index group, Range range, const double* direction, const Task& task) const {
    const Index action = first_action(group), stride = cells_.stride;
    const Index column_stride = slots_.column_stride, first_offset = slots_.offsets + action;
    const double* factors = state_.factors.data();
    const double* affinities =
        problem_.affinity ? &problem_.step_affinities[source_->step] : nullptr;
    const Cells::Step* steps = &cells_.steps[source_->step];
    const auto* classes = step_classes();
    for (Index step = range.begin; step < range.end; ++step) {
      const Index column = steps[step].next * column_stride + action;
      const Index offset = first_offset + steps[step].offset * stride;
      if (step < links_) {
        look_ahead(factors, step);
        if constexpr (HasDirection) look_ahead(direction, step);
      }
      StepFactors found{pack(factors + column), Pack::Zero(), Pack::Zero(), Pack::Zero()};
      if constexpr (HasDirection) found.background_change = pack(direction + column);
      if (affinities) found.background *= affinities[step];
      if (classes) {
        const auto [pair, source_gain, next_gain] = classes[step];
        found.background *=
            pack(factors + pair + action) * (factors[source_gain] * factors[next_gain]);
        if constexpr (HasDirection) {
          found.background_change +=
              pack(direction + pair + action) + (direction[source_gain] + direction[next_gain]);
        }
      }
      found.whole = found.background * pack(factors + offset);
      if constexpr (HasDirection)
        found.whole_change = found.background_change + pack(direction + offset);
      task(step, found);
    }
  }

  // The cells' shared factors, and each row's sum over all but its links.
  void load() {
    const double outside = has_outside_;
    for (Index group = 0; group < groups_; ++group) {
      Pack *background = &background_[group * steps_], *factors = &factors_[group * steps_];
      Pack covered = Pack::Zero(), rest = Pack::Zero();
      const Index links = links_;
      for_each_step<false>(group, {0, steps_}, nullptr, [&](Index step, const StepFactors& found) {
        background[step] = outside * found.background;
        factors[step] = found.whole;
        covered += found.background;
        if (step >= links) rest += found.whole;
      });
      const Pack total = pack(state_.sums.of(source_->state) + first_action(group));
      rest_[group] = rest + outside * (total - covered).max(kRoundingFloor * total);
    }
    for_each_slotted(
        [&](Index slot, Index lane) { lanes_of(factors_)[lane] *= state_.factors[slot]; });
  }

  // The loss at the local potentials. It leaves the links' factors in the weights.
  double evaluate() {
    const double* gains = this->gains();
    for (Index group = 0; group < groups_; ++group) {
      const Index first = group * steps_;
      for (Index link = 0; link < links_; ++link)
        weights_[first + link] = factors_[first + link] * (local_links_ > 0 ? gains[link] : 1.0);
    }
    for (Index entry = 0; entry < local_entries_; ++entry)
      weight(lane_of(entry)) *= gains[local_links_ + entry];
    for (Index group = 0; group < groups_; ++group) {
      Pack sum = rest_[group] + kLeastNormal;
      for (Index link = 0; link < links_; ++link) sum += weights_[group * steps_ + link];
      by_group(state_.inverse_sums, group) = 1.0 / sum;
    }

    const double* inverse_sums = &state_.inverse_sums[source_->group * Width];
    double* __restrict work = work_.data();
    for (Index entry = 0; entry < entries_; ++entry)
      work[entry] =
          weight(lane_of(entry)) * inverse_sums[cells_.entries[source_->entry + entry].row];
    // Whole lanes leave no scalar remainder.
    for_each_block({0, entries_}, kLanes, [&](Range block) {
      for (Index lane = 0; lane < kLanes; ++lane)
        work[block.begin + lane] =
            log_of_positive(std::abs(work[block.begin + lane]) + kLeastNormal);
    });
    double loss = 0.0;
    for (Index entry = 0; entry < entries_; ++entry) {
      state_.log_probabilities[source_->entry + entry] = work[entry];
      loss -= state_.training.by_entry[source_->entry + entry] * work[entry];
    }
    const auto values = view(potentials(), locals());
    gradients_.head(locals()) = values / (view(variances(), locals()) + kLeastNormal);
    return loss + (gradients_.head(locals()) * values).sum() / 2;
  }

  // After `evaluate`, which leaves the penalties' gradients. Returns what the step would gain.
  double find_newton_step() {
    for (Index group = 0; group < groups_; ++group) {
      const Pack scale = row_scale(group);
      row_residuals_[group] = row_weights_[group] = scale * rest_[group];
      for (Index cell = group * steps_; cell < group * steps_ + links_; ++cell)
        residuals_[cell] = weights_[cell] *= scale;
    }
    for (Index entry = 0; entry < entries_; ++entry)
      residual(lane_of(entry)) -= state_.training.by_entry[source_->entry + entry];
    for (Index link = 0; link < local_links_; ++link) {
      local_steps_[link] = gradients_[link];
      gradients_[link] += link_total(residuals_, link);
    }

    const double *potentials = this->potentials(), *variances = this->variances();
    for (Index entry = 0; entry < local_entries_; ++entry) {
      const Index lane = lane_of(entry), local = local_links_ + entry;
      const double flow = weight(lane), kept = 1.0 / (1.0 + variances[local] * flow);
      gradients_[local] += residual(lane);
      pivots()[local] = kept;
      weight(lane) = kept * flow;
      residual(lane) = kept * (residual(lane) - flow * potentials[local]);
    }
    factorise();
    solve();
    for (Index entry = 0; entry < local_entries_; ++entry) {
      const Index local = local_links_ + entry;
      local_steps_[local] = -potentials[local] - variances[local] * residual(lane_of(entry));
    }
    return -(gradients_.head(locals()) * local_steps_.head(locals())).sum() / 2;
  }

  double link_total(const std::vector<Pack>& values, Index link) const {
    Pack total = values[link];
    for (Index group = 1; group < groups_; ++group) total += values[group * steps_ + link];
    return total.sum();
  }

  // Eliminates the links, and inverts the intercepts' Schur complement.
  void factorise() {
    for (Index group = 0; group < groups_; ++group) {
      Pack total = row_weights_[group];
      for (Index link = 0; link < links_; ++link) total += weights_[group * steps_ + link];
      row_weights_[group] = total * (1.0 + kRoundingFloor);
    }
    const Index rows = groups_ * Width;
    const auto totals = view(lanes_of(row_weights_), rows);
    double* matrix = inverse();
    if (local_links_ == 0) {
      for (Index row = 0; row < rows; ++row)
        matrix[row] = totals[row] > 0.0 ? 1 / totals[row] : 0.0;
      return;
    }
    double* pivots = this->pivots();
    for (Index link = 0; link < links_; ++link)
      pivots[link] = variances()[link] / (1.0 + variances()[link] * link_total(weights_, link));
    std::fill_n(matrix, rows * rows, 0.0);
    for (Index row = 0; row < rows; ++row) {
      if (!(totals[row] > 0.0)) continue;
      const double* row_weights = &weight(lane_at(row, 0));
      for (Index group = 0; group < groups_; ++group) {
        Pack sum = Pack::Zero();
        for (Index link = 0; link < links_; ++link)
          sum -= (pivots[link] * row_weights[link * Width]) * weights_[group * steps_ + link];
        pack(matrix + row * rows + group * Width) = sum;
      }
      matrix[row * (rows + 1)] += totals[row];
    }
    invert_positive_definite(matrix, rows);
  }

  // The links' steps are given their penalties' gradients, and the rows' residuals those of all but
  // their links. It moves the links' residuals by the solution.
  void solve() {
    const double* pivots = this->pivots();
    double* link_steps = local_steps_.data();
    for (Index link = 0; link < local_links_; ++link)
      link_steps[link] = -pivots[link] * (link_steps[link] + link_total(residuals_, link));
    for (Index group = 0; group < groups_; ++group) {
      const Pack *weights = &weights_[group * steps_], *residuals = &residuals_[group * steps_];
      Pack total = row_residuals_[group];
      for (Index link = 0; link < local_links_; ++link)
        total += residuals[link] + weights[link] * link_steps[link];
      for (Index link = local_links_; link < links_; ++link) total += residuals[link];
      row_residuals_[group] = total;
    }

    const Index rows = groups_ * Width;
    for (Index group = 0; group < groups_; ++group) {
      const double* matrix = inverse() + group * Width;
      Pack intercept = Pack::Zero();
      if (local_links_ == 0) intercept = -pack(matrix) * row_residuals_[group];
      for (Index row = 0; local_links_ > 0 && row < rows; ++row)
        intercept -= pack(matrix + row * rows) * lanes_of(row_residuals_)[row];
      intercepts_[group] = intercept;
    }

    for (Index link = 0; link < links_; ++link) {
      double link_step = 0.0;
      if (local_links_ > 0) {
        Pack moved = Pack::Zero();
        for (Index group = 0; group < groups_; ++group)
          moved += weights_[group * steps_ + link] * intercepts_[group];
        link_step = link_steps[link] -= pivots[link] * moved.sum();
      }
      for (Index group = 0; group < groups_; ++group) {
        const Index cell = group * steps_ + link;
        residuals_[cell] += weights_[cell] * (intercepts_[group] + link_step);
      }
    }
  }

  // False if no part of the step pays. The flows are left evaluated either way.
  bool search_along_step(double& loss) {
    constexpr int kMostStepHalvings = 20;
    constexpr double kLossRounding = 1e-13;
    const Index size = locals();
    const auto step = local_steps_.head(size);
    const double longest = step.abs().maxCoeff();
    const double allowed = loss + kLossRounding * (1.0 + std::abs(loss));
    origin_.head(size) = view(potentials(), size);
    // A flow that is d times too small asks for a step of d, and needs only about log d.
    for (Index local = 0; local < size; ++local) {
      const double distance = std::abs(step[local]);
      work_[local] = distance > 1.0 ? std::copysign(1.0 + log_of_positive(distance), step[local])
                                    : step[local];
    }
    double share = 1.0 / std::max(longest, 2.0);
    for (int halving = 0; halving < kMostStepHalvings; ++halving, share /= 2) {
      const double found = move_by_work();
      if (found <= allowed) return std::exchange(loss, found) != found;
      work_.head(size) = share * step;
    }
    work_.head(size).setZero();
    loss = move_by_work();
    return false;
  }

  double move_by_work() {
    const Index size = locals();
    view(potentials(), size) = work_.head(size) += origin_.head(size);
    work_.segment(size, round_up_to_lanes(size) - size).setZero();
    for (Index first = 0; first < size; first += kLanes)
      lanes(&work_[first]) = lanes(&work_[first]).exp();
    view(gains(), size) = work_.head(size);
    return evaluate();
  }

  template <bool HasDirection, bool HasHeldOut>
  void load_response(Index group, const double* direction) {
    const Index first = group * steps_, action = first_action(group);
    Pack *weights = &weights_[first], *residuals = &residuals_[first];
    Pack *counted = &counted_[first], *background = &background_[first];
    const double outside = has_outside_;
    const Pack scale = row_scale(group);
    Pack held_out = Pack::Zero(), row_residual = Pack::Zero();
    if constexpr (HasHeldOut) held_out = held_out_scale(group);
    const auto rate = [&](const Pack& change) -> Pack {
      if constexpr (!HasHeldOut) return scale * change;
      return HasDirection ? Pack(held_out + scale * change) : held_out;
    };
    const auto store = [&](Index step, const StepFactors& found, const Pack& factor) {
      background[step] = outside * found.background;
      counted[step] = background[step] * rate(found.background_change);
      weights[step] = scale * factor;
      residuals[step] = factor * rate(found.whole_change);
    };
    const double* gains = local_links_ > 0 ? this->gains() : nullptr;
    for_each_step<HasDirection>(group, {0, links_}, direction,
                                [&](Index step, const StepFactors& found) {
                                  store(step, found, found.whole * (gains ? gains[step] : 1.0));
                                  row_residual -= counted[step];
                                });
    for_each_step<HasDirection>(group, {links_, steps_}, direction,
                                [&](Index step, const StepFactors& found) {
                                  store(step, found, found.whole);
                                  row_residual += residuals[step] - counted[step];
                                });
    if constexpr (HasDirection)
      row_residual += outside * scale * pack(state_.sum_changes.of(source_->state) + action);
    if constexpr (HasHeldOut)
      row_residual += outside * held_out * pack(state_.sums.of(source_->state) + action);
    row_residuals_[group] = row_residual;
  }

  const SweepProblem& problem_;
  const Cells& cells_;
  const SweepProblem::Slots slots_;
  SweepState& state_;

  Index index_ = 0;
  const Cells::Source* source_ = nullptr;
  Index steps_ = 0, links_ = 0, groups_ = 0, entries_ = 0;
  Index local_links_ = 0, local_entries_ = 0, first_local_ = 0;
  bool has_outside_ = false;  // whether its rows reach next states that are not among its steps

  // By cell: [group, step].
  std::vector<Pack> background_;  // the factor that the background counts
  std::vector<Pack> factors_;     // without any local gain
  std::vector<Pack> weights_;
  std::vector<Pack> residuals_;
  std::vector<Pack> counted_;  // the residual that the background counts
  // By group.
  std::vector<Pack> rest_;
  std::vector<Pack> row_weights_;
  std::vector<Pack> row_residuals_;
  std::vector<Pack> intercepts_;
  // By local potential: the links' and then the entries'.
  Array gradients_;
  Array local_steps_;
  Array origin_;
  Array work_;
};

}  // namespace mcesid
