#include "passes/nested_blocks.hpp"

#include <array>

#include "runtime/small_matrices.hpp"

namespace mcesid {
namespace {

constexpr Index kCellRows = 32;

// Each item's place among `kept`.
std::vector<State> places_among(const std::vector<State>& kept, Index size, State otherwise) {
  std::vector<State> places(size, otherwise);
  for (Index place = 0; place < length(kept); ++place) places[kept[place]] = State(place);
  return places;
}

}  // namespace

NestedBlocks::NestedBlocks(const SparseDesign& design,
                           std::shared_ptr<const SparseDesign> incidence, const Index* rows,
                           Index actions, const std::vector<Index>& sections)
    : incidence_(std::move(incidence)) {
  require(length(sections) >= 3 && sections.front() == 0 && sections.back() == design.slots() &&
              std::is_sorted(sections.begin(), sections.end()) && slots() == design.slots(),
          "the sections and the incidence must fit the design");
  require(actions > 0 && std::is_sorted(rows, rows + transitions()), "rows must be ascending");
  find_owners(design, sections.end()[-3]);
  const SparseDesign shared =
      design.renumbered(places_among(shared_features_, design.features(), SparseDesign::kDropped),
                        length(shared_features_));
  for (Index slot = 0; slot < slots(); ++slot) {
    if (shared.entries_of(slot).size() > 0) shared_slots_.push_back(State(slot));
  }
  shared_design_ = shared.rows(shared_slots_);
  std::vector<Index> bounds;
  for (const Index slot : sections) {
    bounds.push_back(std::lower_bound(shared_slots_.begin(), shared_slots_.end(), slot) -
                     shared_slots_.begin());
  }
  pattern_ =
      std::make_unique<CholeskyPattern>(shared_design_, bounds, design.size() + transitions());
  if (exclusive_features_.empty()) return;

  find_cells(rows, actions, sections.end()[-2]);
  std::vector<State> order;
  for (const Entry& entry : entries_) order.push_back(entry.transition);
  shared_incidence_ = incidence_->rows(order).renumbered(
      places_among(shared_slots_, slots(), SparseDesign::kDropped), length(shared_slots_));
}

void NestedBlocks::find_owners(const SparseDesign& design, Index first_link) {
  std::vector<char> is_shared(design.features()), is_seen(design.features());
  for (Index slot = 0; slot < slots(); ++slot) {
    design.for_each_entry(slot, [&](State feature, double value) {
      is_shared[feature] = std::exchange(is_seen[feature], true) || slot < first_link || value != 1;
    });
  }
  for (State feature = 0; feature < design.features(); ++feature) {
    if (is_shared[feature] || !is_seen[feature]) shared_features_.push_back(feature);
  }
  for (Index slot = first_link; slot < slots(); ++slot) {
    design.for_each_entry(slot, [&](State feature, double) {
      if (is_shared[feature]) return;
      if (owned_slots_.empty() || owned_slots_.back() != slot) owned_slots_.push_back(State(slot));
      exclusive_features_.push_back({feature, State(owned_slots_.size() - 1)});
    });
  }
}

void NestedBlocks::find_cells(const Index* rows, Index actions, Index first_listed) {
  // An owner serves one cell, and is then taken off this list.
  std::vector<State> owners = places_among(owned_slots_, slots(), no_owner());
  std::vector<std::pair<State, Entry>> linked;
  cells_.push_back({0, 0, 0, 0});
  for (Index next = 0; next < transitions();) {
    const Cell cell = cells_.back();
    const Index first = next, end_row = (rows[next] / actions + 1) * actions;
    State size = 0;
    linked.clear();
    for (; next < transitions() && (next == first || rows[next] < end_row); ++next) {
      if (next == first || rows[next] != rows[next - 1]) {
        if (size == kCellRows) break;
        ++size;
      }
      State link = no_owner(), listed = no_owner();
      incidence_->for_each_entry(next, [&](State slot, double) {
        if (owners[slot] == no_owner()) return;
        if (slot < first_listed) link = owners[slot];
        if (slot >= first_listed) listed = std::exchange(owners[slot], no_owner());
      });
      linked.push_back({link, {State(next), size - 1, listed}});
    }
    std::stable_sort(linked.begin(), linked.end(),
                     [](const auto& a, const auto& b) { return a.first < b.first; });
    for (const auto& [link, entry] : linked) {
      const bool is_new = length(bundles_) == cell.bundle || bundles_.back().link != link;
      if (is_new || link == no_owner()) bundles_.push_back({0, link});
      if (link != no_owner()) owners[owned_slots_[link]] = no_owner();
      entries_.push_back(entry);
      bundles_.back().end = State(entries_.size());
    }
    cells_.push_back(
        {cell.row + size, length(entries_), length(bundles_), cell.inverse + size * size});
  }
  for (const Cell& cell : cells_) entries_before_.push_back(cell.entry);
}

template <typename Task>
void NestedInverse::for_each_cell(const Task& task) const {
  constexpr Index kEntryCost = 4;
  const int parts = team_.parts(kEntryCost * length(blocks_->entries_));
  team_.run(parts, [&](int part) {
    for (auto [cell, end] = weighted_share(blocks_->entries_before_, part, parts); cell < end;
         ++cell)
      task(cell);
  });
}

NestedInverse::NestedInverse(std::shared_ptr<const NestedBlocks> given, const Point& point,
                             Team team)
    : blocks_(std::move(given)), team_(std::move(team)) {
  const NestedBlocks& blocks = *blocks_;
  const Index owners = blocks.no_owner(), entries = length(blocks.entries_);
  Array unlogged(blocks.slots());
  by_slot_.resize(length(blocks.shared_slots_));
  if (owners == 0) {
    // With nothing to eliminate, a transition's weight is its variance, n p - n p².
    const Array squared_terms =
        view(point.flows, blocks.transitions()) * view(point.probabilities, blocks.transitions());
    blocks.incidence_->contract(squared_terms.data(), false, unlogged.data(), team_);
    by_slot_.setZero();
  } else {
    blocks.incidence_->contract(point.flows, false, unlogged.data(), team_);
  }
  unlogged = (view(point.expected, blocks.slots()) - unlogged).max(0.0);

  if (owners > 0) {
    variances_.resize(length(blocks.exclusive_features_));
    priors_.setZero(owners + 1);
    for (Index k = 0; k < variances_.size(); ++k) {
      const auto [feature, owner] = blocks.exclusive_features_[k];
      const double least = kPivotFloor * (1.0 + point.expected[blocks.owned_slots_[owner]]);
      priors_[owner] += variances_[k] = 1.0 / std::max(point.penalties[feature], least);
    }
    inverse_pivots_.setZero(owners + 1);
    for (Index owner = 0; owner < owners; ++owner) {
      const double variance = priors_[owner];
      inverse_pivots_[owner] = variance / (1.0 + variance * unlogged[blocks.owned_slots_[owner]]);
      priors_[owner] = variance > 0.0 ? 1.0 / variance : 0.0;
    }
    for (Array* array : {&absorbed_, &weights_, &moved_}) array->resize(entries);
    inverses_.resize(blocks.cells_.back().inverse);
    for_each_cell([&](Index cell) { factorise_cell(cell, point); });
    blocks.shared_incidence_.contract(moved_.data(), false, by_slot_.data(), team_);
  }
  by_slot_ += unlogged(blocks.shared_slots_);
  by_feature_ = view(point.penalties, size())(blocks.shared_features_);
  shared_ = std::make_unique<SparseCholesky>(*blocks.pattern_, by_slot_.data(), by_feature_.data());
}

// Leaves in moved_ the weight that each entry keeps for the shared features.
void NestedInverse::factorise_cell(Index index, const Point& point) {
  const NestedBlocks& blocks = *blocks_;
  const auto &cell = blocks.cells_[index], &end = blocks.cells_[index + 1];
  const auto* entries = blocks.entries_.data();
  const Index size = end.row - cell.row;
  const auto for_each_bundle = [&](const auto& task) {
    for (Index bundle = cell.bundle, first = cell.entry; bundle < end.bundle; ++bundle) {
      task(Range{first, blocks.bundles_[bundle].end}, blocks.bundles_[bundle].link);
      first = blocks.bundles_[bundle].end;
    }
  };
  const auto add_to_pivot = [&](State owner, double weight) {
    if (owner != blocks.no_owner()) inverse_pivots_[owner] /= 1.0 + inverse_pivots_[owner] * weight;
  };
  double* matrix = &inverses_[cell.inverse];
  std::fill_n(matrix, size * size, 0.0);
  std::array<double, kCellRows> logged_flows{}, logged_probabilities{};
  for_each_bundle([&](Range bundle_entries, State link) {
    double total = 0.0;
    for (Index e = bundle_entries.begin; e < bundle_entries.end; ++e) {
      const auto [transition, row, listed] = entries[e];
      const double flow = point.flows[transition];
      total += weights_[e] = flow / (1.0 + inverse_pivots_[listed] * flow);
      absorbed_[e] = weights_[e] * inverse_pivots_[listed];
      add_to_pivot(listed, flow);
      matrix[row * (size + 1)] += weights_[e];
      logged_flows[row] += flow;
      logged_probabilities[row] += point.probabilities[transition];
    }
    add_to_pivot(link, total);
    for (Index e = bundle_entries.begin; e < bundle_entries.end; ++e) {
      const double scaled = weights_[e] * inverse_pivots_[link];
      for (Index other = bundle_entries.begin; other < bundle_entries.end; ++other)
        matrix[entries[e].row * size + entries[other].row] -= scaled * weights_[other];
    }
  });
  for (Index row = 0; row < size; ++row) {
    if (!(logged_probabilities[row] > 0.0)) continue;
    const double rest = std::max(1.0 - logged_probabilities[row], 0.0) + point.row_stiffness;
    matrix[row * (size + 1)] +=
        logged_flows[row] / logged_probabilities[row] * (rest + kPivotFloor);
  }
  invert_positive_definite(matrix, size);

  for_each_bundle([&](Range bundle_entries, State link) {
    const double inverse = inverse_pivots_[link];
    double common = 0.0;
    for (Index e = bundle_entries.begin; e < bundle_entries.end; ++e) {
      moved_[e] = 0.0;
      for (Index other = bundle_entries.begin; other < bundle_entries.end; ++other)
        moved_[e] += matrix[entries[e].row * size + entries[other].row] * weights_[other] * inverse;
      common += moved_[e] * weights_[e] * inverse;
    }
    for (Index e = bundle_entries.begin; e < bundle_entries.end; ++e) {
      const double variance =
          inverse + matrix[entries[e].row * (size + 1)] - 2 * moved_[e] + common;
      moved_[e] = weights_[e] * std::max(1.0 - weights_[e] * variance, 0.0);
    }
  });
}

// The first sweep leaves in moved_ the flow that a cell's exclusive features take. The final one
// is given there how the shared features move each logit, and solves for the owners.
template <bool IsFinal>
void NestedInverse::solve_cell(Index index) {
  const NestedBlocks& blocks = *blocks_;
  const auto &cell = blocks.cells_[index], &end = blocks.cells_[index + 1];
  const auto* entries = blocks.entries_.data();
  const Index size = end.row - cell.row;
  const auto flow_of = [&](Index e) {
    return absorbed_[e] * right_[entries[e].listed] + (IsFinal ? weights_[e] * moved_[e] : 0.0);
  };
  std::array<double, kCellRows> pull, intercepts;
  std::fill_n(pull.begin(), size, 0.0);
  for (Index bundle = cell.bundle, first = cell.entry; bundle < end.bundle; ++bundle) {
    const auto [last, link] = blocks.bundles_[bundle];
    double value = right_[link];
    for (Index e = first; e < last; ++e) value -= flow_of(e);
    value *= inverse_pivots_[link];
    if (link != blocks.no_owner()) solved_[link] = value;
    for (; first < last; ++first)
      pull[entries[first].row] -= flow_of(first) + weights_[first] * value;
  }
  for (Index row = 0; row < size; ++row)
    intercepts[row] =
        (view(&inverses_[cell.inverse + row * size], size) * view(pull.data(), size)).sum();
  for (Index bundle = cell.bundle, first = cell.entry; bundle < end.bundle; ++bundle) {
    const auto [last, link] = blocks.bundles_[bundle];
    double value = 0.0;
    for (Index e = first; e < last; ++e) value -= weights_[e] * intercepts[entries[e].row];
    value = solved_[link] + value * inverse_pivots_[link];
    if (IsFinal && link != blocks.no_owner()) solved_[link] = value;
    for (; first < last; ++first) {
      const auto [transition, row, listed] = entries[first];
      if constexpr (!IsFinal) {
        moved_[first] = flow_of(first) + weights_[first] * (value + intercepts[row]);
      } else if (listed != blocks.no_owner()) {
        solved_[listed] -= absorbed_[first] * (value + intercepts[row] + moved_[first]);
      }
    }
  }
}

void NestedInverse::apply(const double* residual, double* out) {
  const NestedBlocks& blocks = *blocks_;
  const auto& exclusive_features = blocks.exclusive_features_;
  const auto& shared_features = blocks.shared_features_;
  by_feature_.setZero();
  if (!exclusive_features.empty()) {
    right_.setZero(priors_.size());
    for (Index k = 0; k < variances_.size(); ++k)
      right_[exclusive_features[k].owner] +=
          residual[exclusive_features[k].feature] * variances_[k];
    right_ *= priors_;
    solved_ = right_ * inverse_pivots_;
    for_each_cell([&](Index cell) { solve_cell<false>(cell); });
    blocks.shared_incidence_.contract(moved_.data(), false, by_slot_.data(), team_);
    blocks.shared_design_.contract(by_slot_.data(), false, by_feature_.data(), team_);
  }
  for (Index k = 0; k < by_feature_.size(); ++k)
    by_feature_[k] = residual[shared_features[k]] - by_feature_[k];
  shared_->solve(by_feature_.data());
  for (Index k = 0; k < by_feature_.size(); ++k) out[shared_features[k]] = by_feature_[k];
  if (exclusive_features.empty()) return;

  blocks.shared_design_.combine(by_feature_.data(), by_slot_.data(), team_);
  blocks.shared_incidence_.combine(by_slot_.data(), moved_.data(), team_);
  for_each_cell([&](Index cell) { solve_cell<true>(cell); });
  team_.share(variances_.size(), 1, [&](Range share) {
    for (Index k = share.begin; k < share.end; ++k) {
      const auto [feature, owner] = exclusive_features[k];
      out[feature] =
          variances_[k] * (residual[feature] - right_[owner] + priors_[owner] * solved_[owner]);
    }
  });
}

}  // namespace mcesid
