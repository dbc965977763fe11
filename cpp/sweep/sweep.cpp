#include "sweep/sweep.hpp"

#include <numeric>

#include "sweep/source_system.hpp"

namespace mcesid {
namespace {

Array zeros(Index size) {
  Array values;
  resize_large(values, size);
  values.setZero();
  return values;
}

}  // namespace

Sweep::Sweep(const SweepProblem& problem, const double* counts, const double* held_out, Team team)
    : problem_(problem), team_(std::move(team)), background_(make_background(problem, team_)) {
  const Cells& cells = problem.cells;
  // Each thread adds to slots of its own, which must cost less than its share of the work.
  const Index work = cells.cost_before.back();
  parts_ = int(std::clamp<Index>(work / problem.slots.size, 1, team_.parts(work)));
  state_.training = count_cells(counts);
  if (held_out) state_.held_out = count_cells(held_out);
  state_.row_weights = zeros(cells.states * cells.stride);
  state_.row_flows = zeros(cells.states * cells.stride);
  const Index locals = problem.first_local(cells.sources.back());
  set_locals(zeros(locals), zeros(locals));
  resize_large(state_.pivots, locals);
  resize_large(state_.log_probabilities, length(cells.entries));
  resize_large(state_.inverse_sums, cells.row_count());
  state_.inverse_starts.push_back(0);
  for (Index source = 0; source < cells.source_count(); ++source) {
    const Index rows =
        (cells.sources[source + 1].group - cells.sources[source].group) * cells.width;
    const Index size = problem.has_local_links ? rows * rows : rows;
    state_.inverse_starts.push_back(state_.inverse_starts.back() + size);
  }
  resize_large(state_.inverses, state_.inverse_starts.back());
}

CellCounts Sweep::count_cells(const double* counts) const {
  const Cells& cells = problem_.cells;
  CellCounts totals{zeros(length(cells.entries)), zeros(cells.row_count())};
  for (Index key = 0; key < length(problem_.cells.logged_entries); ++key)
    totals.by_entry[problem_.cells.logged_entries[key]] += counts[key];
  for (auto source = cells.sources.begin(); source + 1 != cells.sources.end(); ++source) {
    for (Index entry = source->entry; entry < source[1].entry; ++entry)
      totals.by_row[source->group * cells.width + cells.entries[entry].row] +=
          totals.by_entry[entry];
  }
  return totals;
}

std::pair<Array, Array> Sweep::logged_counts() const {
  const Cells& cells = problem_.cells;
  const Array& by_entry = state_.training.by_entry;
  Array by_slot = zeros(problem_.slots.size), by_local = zeros(state_.potentials.size());
  Array by_link(cells.most_steps);
  for (Index index = 0; index < cells.source_count(); ++index) {
    const Cells::Source &source = cells.sources[index], &end = cells.sources[index + 1];
    const Index links = end.link - source.link, entries = end.entry - source.entry;
    by_link.head(links).setZero();
    for (Index entry = source.entry; entry < end.entry; ++entry)
      by_link[cells.entries[entry].link] += by_entry[entry];
    if (problem_.has_local_links)
      by_local.segment(problem_.first_local(source), links) = by_link.head(links);
    if (problem_.has_local_entries) {
      by_local.segment(problem_.first_local(end) - entries, entries) =
          by_entry.segment(source.entry, entries);
    }
    for (auto [place, last] = problem_.slotted_links.of(index); place < last; ++place)
      by_slot[problem_.slots.links + place] =
          by_link[problem_.slotted_links.items[place] - source.link];
    for (Index link = 0; problem_.classes && link < links; ++link) {
      const auto& slots = problem_.step_classes[source.step + link];
      by_slot[slots.source_gain] += by_link[link];
      by_slot[slots.next_gain] += by_link[link];
    }
  }
  by_slot.tail(length(problem_.slotted_entries.items)) = by_entry(problem_.slotted_entries.items);
  return {std::move(by_slot), std::move(by_local)};
}

void Sweep::set_locals(Array variances, Array potentials) {
  state_.variances = std::move(variances);
  state_.potentials = std::move(potentials);
  state_.potentials = (state_.variances > 0.0).select(state_.potentials, 0.0);
  resize_large(state_.gains, state_.potentials.size());
  state_.gains = state_.potentials.exp();
}

// Calls task(system) with the system open at each source of a thread's share.
template <typename Task>
void Sweep::for_each_source(int part, const Task& task) {
  const auto run = [&](auto system) {
    const Range share = weighted_share(problem_.cells.cost_before, part, parts_);
    for (Index source = share.begin; source < share.end; ++source) {
      system.open(source);
      task(system);
    }
  };
  if (problem_.cells.width == 1) return run(SourceSystem<1>(problem_, state_));
  if (problem_.cells.width == 2) return run(SourceSystem<2>(problem_, state_));
  run(SourceSystem<4>(problem_, state_));
}

Sweep::Loss Sweep::minimise_locals(const double* potentials, double enough, double* gradient,
                                   double* diagonal) {
  team_.poll();
  const Index size = problem_.slots.size;
  resize_large(state_.factors, size);
  team_.share(size, Team::kExpCost, [&](Range slots) {
    view(state_.factors.data(), slots) = view(potentials, slots).exp();
  });
  background_->sum_rows(state_.factors.data(), state_.sums);

  const double enough_each = enough / std::max<double>(problem_.cells.source_count(), 1.0);
  std::vector<Loss> losses(parts_);
  resize_large(both_sums_, 2 * size);
  sums_.gather(team_, parts_, both_sums_.data(), diagonal ? 2 * size : size,
               [&](int part, double* partial_sums) {
                 Loss total{0.0, 0.0};
                 for_each_source(part, [&](auto& system) {
                   const auto [loss, gain] = system.minimise_locals(enough_each);
                   total = {total.value + loss - gain, total.gain + gain};
                   system.add_gradient(partial_sums);
                   if (diagonal) system.add_diagonal(partial_sums + size);
                 });
                 losses[part] = total;
               });
  view(gradient, size) = both_sums_.head(size);
  background_->push(state_.row_flows.data(), gradient);
  if (diagonal) {
    background_->push(state_.row_weights.data(), &both_sums_[size]);
    view(diagonal, size) = both_sums_.tail(size).max(0.0);
  }
  background_->hold_weights(state_.row_weights.data());
  return std::accumulate(losses.begin(), losses.end(), Loss{0.0, 0.0},
                         [](Loss a, Loss b) { return Loss{a.value + b.value, a.gain + b.gain}; });
}

void Sweep::times(const double* direction, double* product) {
  background_->change_rows(direction, state_.sum_changes);
  sums_.gather(team_, parts_, product, problem_.slots.size, [&](int part, double* partial_sums) {
    for_each_source(part, [&](auto& system) {
      system.template respond<true, false>(direction);
      system.scatter(partial_sums);
    });
  });
  background_->push_change(state_.row_flows.data(), product);
}

double Sweep::held_out_loss() const {
  return -(state_.held_out.by_entry * state_.log_probabilities).sum();
}

void Sweep::held_out_gradient(double* gradient) {
  sums_.gather(team_, parts_, gradient, problem_.slots.size, [&](int part, double* partial_sums) {
    for_each_source(part, [&](auto& system) {
      system.template respond<false, true>(nullptr);
      system.scatter(partial_sums);
    });
  });
  background_->push(state_.row_flows.data(), gradient);
}

Array Sweep::local_response(const double* direction) {
  Array steps(state_.potentials.size());
  if (steps.size() == 0) return steps;
  background_->change_rows(direction, state_.sum_changes);
  team_.run(parts_, [&](int part) {
    for_each_source(part, [&](auto& system) {
      system.template respond<true, true>(direction);
      system.write_local_steps(steps.data());
    });
  });
  return steps;
}

void Sweep::write_log_probabilities(double* out) const {
  view(out, length(problem_.cells.logged_entries)) =
      state_.log_probabilities(problem_.cells.logged_entries);
}

}  // namespace mcesid
