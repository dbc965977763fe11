#include "sweep/problem.hpp"

#include <numeric>

namespace mcesid {
namespace {

// A source that solves for its links keeps a matrix of all pairs of its actions. Past this many
// actions the links are shared features, so that memory stays linear in the logs.
constexpr Index kMostActionsForLocalLinks = 32;

std::vector<Index> keys_of_kind(const std::vector<Block>& blocks, Block::Kind kind, Index limit) {
  std::vector<Index> keys, merged;
  for (const Block& block : blocks) {
    if (block.kind != kind) continue;
    require_keys(block.keys, limit);
    merged.clear();
    merged.reserve(keys.size() + block.keys.size());
    std::set_union(keys.begin(), keys.end(), block.keys.begin(), block.keys.end(),
                   std::back_inserter(merged));
    keys.swap(merged);
  }
  return keys;
}

Cells cells_for(const Band& band, Index actions, bool has_background,
                const std::vector<Index>& logged_keys, const std::vector<Block>& blocks,
                bool has_affinity) {
  const Index states = band.states();
  const auto has_columns = [](const Block& block) { return block.kind == Block::kColumn; };
  require(actions > 0 && states <= std::numeric_limits<State>::max() / actions, "bad actions");
  require_keys(logged_keys, states * actions * states);
  return {band,
          actions,
          has_background,
          !has_affinity && std::none_of(blocks.begin(), blocks.end(), has_columns),
          logged_keys,
          keys_of_kind(blocks, Block::kLink, states * states),
          keys_of_kind(blocks, Block::kListed, states * actions * states)};
}

// Calls task(slot, feature, value) for each of a block's values whose key has a slot.
template <typename Task>
void for_each_value(const Block& block, const std::vector<State>& slots, const Task& task) {
  for (Index key = 0; key < length(slots); ++key) {
    const State slot = slots[key];
    if (slot == Cells::kAbsent) continue;
    if (!block.design) {
      task(slot, key, 1.0);
      continue;
    }
    block.design->for_each_entry(key,
                                 [&](State feature, double value) { task(slot, feature, value); });
  }
}

}  // namespace

SweepProblem::SweepProblem(const Band& band, Index actions, bool has_background,
                           const std::vector<Index>& logged_keys, const std::vector<Block>& blocks,
                           std::shared_ptr<const TableAffinity> given_affinity,
                           std::shared_ptr<const Classes> given_classes)
    : cells(cells_for(band, actions, has_background, logged_keys, blocks,
                      given_affinity || given_classes)),
      affinity(std::move(given_affinity)),
      classes(std::move(given_classes)) {
  require(!affinity || (affinity->states() == cells.states && !classes && has_background),
          "the affinity does not fit");
  require(!classes || (classes->states() == cells.states && has_background),
          "the classes do not fit");
  lay_out_slots(blocks);
  describe_steps();
  assemble(blocks);
}

Index SweepProblem::features() const {
  Index size = 0;
  for (const Part& part : parts) size += part.size;
  return size;
}

bool SweepProblem::is_local(const Block& block) const {
  if (block.design || block.is_base) return false;
  return block.kind == Block::kListed ||
         (block.kind == Block::kLink && cells.actions <= kMostActionsForLocalLinks);
}

std::vector<State> SweepProblem::owners_of(const Block& block) const {
  return block.kind == Block::kLink ? cells.find_links(block.keys) : cells.find_entries(block.keys);
}

std::vector<State> SweepProblem::locals_of(const Block& block) const {
  if (block.kind == Block::kLink)
    return cells.find_links(block.keys,
                            [&](const Cells::Source& source) { return first_local(source); });
  return cells.find_entries(block.keys, [&](const Cells::Source& source) {
    const Cells::Source& end = (&source)[1];
    return first_local(end) - (end.entry - source.entry);
  });
}

void SweepProblem::lay_out_slots(const std::vector<Block>& blocks) {
  bool has_columns = false;
  for (const Block& block : blocks) {
    has_columns = has_columns || block.kind == Block::kColumn;
    if (is_local(block)) (block.kind == Block::kLink ? has_local_links : has_local_entries) = true;
    if (block.kind < Block::kLink || is_local(block)) continue;
    Slotted& slotted = block.kind == Block::kLink ? slotted_links : slotted_entries;
    for (const State owner : owners_of(block)) {
      if (owner != Cells::kAbsent) slotted.items.push_back(owner);
    }
  }
  const auto index_by_source = [&](Slotted& slotted, State Cells::Source::* first_item) {
    auto& items = slotted.items;
    if (items.empty()) return;
    sort_distinct(items);
    State next = 0;
    for (const Cells::Source& source : cells.sources) {
      while (next < length(items) && items[next] < source.*first_item) ++next;
      slotted.starts.push_back(next);
    }
  };
  index_by_source(slotted_links, &Cells::Source::link);
  index_by_source(slotted_entries, &Cells::Source::entry);

  slots.column_stride = has_columns || affinity || classes ? cells.stride : 0;
  slots.offsets = std::max(cells.states * slots.column_stride, cells.stride);
  slots.pairs = slots.offsets + (cells.band_size + 1) * cells.stride;
  slots.source_gains = slots.next_gains = slots.links = slots.pairs;
  if (classes) {
    slots.source_gains = slots.pairs + classes->count() * classes->count() * cells.stride;
    slots.next_gains = slots.source_gains + classes->sources().gain_count() + 1;
    slots.links = slots.next_gains + classes->nexts().gain_count() + 1;
  }
  slots.entries = slots.links + length(slotted_links.items);
  slots.size = slots.entries + length(slotted_entries.items);
  require(slots.size < std::numeric_limits<State>::max(), "too many slots");
}

void SweepProblem::describe_steps() {
  if (!affinity && !classes) return;
  for (auto source = cells.sources.begin(); source + 1 != cells.sources.end(); ++source) {
    const Index state = source->state;
    for (Index step = source->step; step < source[1].step; ++step) {
      const Index next = cells.steps[step].next;
      if (affinity) {
        step_affinities.push_back(affinity->factor(state, next));
        continue;
      }
      step_classes.push_back({State(slots.pairs + classes->pair_of(state, next) * cells.stride),
                              State(slots.source_gains + classes->source_gain(state, next)),
                              State(slots.next_gains + classes->next_gain(state, next))});
    }
  }
}

std::vector<State> SweepProblem::slots_of(const Block& block) const {
  if (block.kind >= Block::kLink) {
    const bool is_link = block.kind == Block::kLink;
    const std::vector<State>& items = (is_link ? slotted_links : slotted_entries).items;
    std::vector<State> found = owners_of(block);
    for (State& slot : found) {
      if (slot == Cells::kAbsent) continue;
      const auto place = std::lower_bound(items.begin(), items.end(), slot);
      slot = State((is_link ? slots.links : slots.entries) + (place - items.begin()));
    }
    return found;
  }

  require(classes || block.kind < Block::kClassPair, "a block needs classes");
  // The slots of each kind, without any zeros that end them.
  const Range ranges[] = {{0, slots.offsets},
                          {slots.offsets, slots.pairs - cells.stride},
                          {slots.pairs, slots.source_gains},
                          {slots.source_gains, slots.next_gains - 1},
                          {slots.next_gains, slots.links - 1}};
  const Range range = ranges[block.kind];
  const bool is_by_action = block.kind <= Block::kClassPair;
  const Index actions = is_by_action ? cells.actions : 1, stride = is_by_action ? cells.stride : 1;
  require_keys(block.keys, range.size() / stride * actions);
  std::vector<State> found;
  found.reserve(block.keys.size());
  for (const Index key : block.keys)
    found.push_back(State(range.begin + key / actions * stride + key % actions));
  return found;
}

void SweepProblem::assemble(const std::vector<Block>& blocks) {
  std::vector<std::pair<const Block*, std::vector<State>>> shared;
  std::vector<Index> starts(slots.size + 1);
  Index shared_features = 0;
  for (const Block& block : blocks) {
    require(!block.design || block.design->slots() == length(block.keys), "a design does not fit");
    if (block.is_base) {
      if (base.size() == 0) base.setZero(slots.size);
      for_each_value(block, slots_of(block),
                     [&](State slot, Index, double value) { base[slot] += value; });
    } else if (is_local(block)) {
      parts.push_back({true, block.size(), block.is_logged_only, 0, locals_of(block)});
    } else {
      parts.push_back({false, block.size(), block.is_logged_only, shared_features, {}});
      shared_features += block.size();
      shared.emplace_back(&block, slots_of(block));
      for_each_value(block, shared.back().second,
                     [&](State slot, Index, double) { ++starts[slot + 1]; });
    }
  }
  require(shared_features < std::numeric_limits<State>::max(), "too many features");

  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<State> columns(starts.back());
  std::vector<double> values(starts.back());
  std::vector<Index> free = starts;
  Index first = 0;
  for (const auto& [block, block_slots] : shared) {
    for_each_value(*block, block_slots, [&](State slot, Index feature, double value) {
      columns[free[slot]] = State(first + feature);
      values[free[slot]++] = value;
    });
    first += block->size();
  }
  design = SparseDesign(shared_features, std::move(starts), std::move(columns), std::move(values));
  const std::vector<Index> sections{0,           slots.offsets, slots.pairs, slots.source_gains,
                                    slots.links, slots.entries, slots.size};
  pattern =
      std::make_unique<CholeskyPattern>(design, sections, design.size() + length(cells.entries));
}

}  // namespace mcesid
