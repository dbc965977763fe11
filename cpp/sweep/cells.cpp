#include "sweep/cells.hpp"

namespace mcesid {
namespace {

// Reads ascending keys, a range at a time.
class KeyCursor {
 public:
  explicit KeyCursor(const std::vector<Index>& keys) : keys_(keys) {}

  bool is_done() const { return next_ == length(keys_); }
  Index next_key() const { return keys_[next_]; }

  // The places of the keys in [first, first + size), which must lie after any earlier range.
  Range places(Index first, Index size) {
    while (next_ < length(keys_) && keys_[next_] < first) ++next_;
    const Index begin = next_;
    while (next_ < length(keys_) && keys_[next_] < first + size) ++next_;
    return {begin, next_};
  }

  // Calls task(key - first) for each of those.
  template <typename Task>
  void read(Index first, Index size, const Task& task) {
    for (auto [place, end] = places(first, size); place < end; ++place) task(keys_[place] - first);
  }

 private:
  const std::vector<Index>& keys_;
  Index next_ = 0;
};

// A merge join, source by source. Each has `span` keys, and `key_of(source, item)` gives those of
// its items, ascending and from 0.
template <typename KeyOf>
std::vector<State> find_items(const Cells& cells, const std::vector<Index>& keys, Index span,
                              State Cells::Source::* items, const Cells::Numbering& first,
                              const KeyOf& key_of) {
  std::vector<State> found(keys.size(), Cells::kAbsent);
  KeyCursor cursor(keys);
  for (auto source = cells.sources.begin(); source + 1 != cells.sources.end(); ++source) {
    const Index first_key = source->state * span, count = source[1].*items - (*source).*items;
    auto [place, end] = cursor.places(first_key, span);
    if (place == end) continue;
    const Index first_number = first(*source);
    for (Index item = 0; item < count && place < end; ++item) {
      const Index key = first_key + key_of(*source, item);
      while (place < end && keys[place] < key) ++place;
      if (place < end && keys[place] == key) found[place] = State(first_number + item);
    }
  }
  return found;
}

}  // namespace

Cells::Cells(const Band& band, Index action_count, bool background, bool merges_alike,
             const std::vector<Index>& logged_keys, const std::vector<Index>& link_keys,
             const std::vector<Index>& listed_keys)
    : states(band.states()),
      actions(action_count),
      width(actions <= 2 ? actions : 4),
      stride((actions + width - 1) / width * width),
      band_size(band.size()),
      has_background(background),
      sources{{0, 0, 0, 0, 0}},
      cost_before{0} {
  require(length(logged_keys) + length(link_keys) + length(listed_keys) <
              std::numeric_limits<State>::max() / 4,
          "too many transitions");
  if (!merges_alike) entries.reserve(logged_keys.size());
  logged_entries.reserve(logged_keys.size());
  KeyCursor logged(logged_keys), links(link_keys), listed(listed_keys);
  std::vector<Index> source_keys, entry_keys;
  std::vector<State> linked, offsets;
  std::vector<char> is_logged(actions);
  Representatives representatives;
  const Index span = actions * states;
  while (!logged.is_done()) {
    const State state = State(logged.next_key() / span);
    source_keys.clear();
    entry_keys.clear();
    linked.clear();
    logged.read(state * span, span, [&](Index key) { source_keys.push_back(key); });
    listed.read(state * span, span, [&](Index key) { entry_keys.push_back(key); });
    links.read(state * states, states, [&](Index next) { linked.push_back(State(next)); });
    if (merges_alike && entry_keys.empty() && linked.empty()) {
      merge_source(band, state, source_keys, representatives, offsets, linked);
      continue;
    }

    for (const Index key : source_keys) is_logged[key / states] = true;
    const auto is_unlogged = [&](Index key) { return !is_logged[key / states]; };
    entry_keys.erase(std::remove_if(entry_keys.begin(), entry_keys.end(), is_unlogged),
                     entry_keys.end());
    for (const Index key : source_keys) is_logged[key / states] = false;
    if (!std::includes(entry_keys.begin(), entry_keys.end(), source_keys.begin(),
                       source_keys.end())) {
      entry_keys.insert(entry_keys.end(), source_keys.begin(), source_keys.end());
      sort_distinct(entry_keys);
    }
    auto place = entry_keys.begin();
    for (const Index key : source_keys) {
      place = std::find(place, entry_keys.end(), key);
      logged_entries.push_back(State(length(entries) + (place - entry_keys.begin())));
    }
    add_source(band, state, entry_keys, linked);
  }
  steps.resize(steps.size() + kLookAhead);
}

// A representative has an entry for each action at each offset, and at one next state beyond them.
// The last two arguments are working space.
void Cells::merge_source(const Band& band, State state, const std::vector<Index>& entry_keys,
                         Representatives& representatives, std::vector<State>& offsets,
                         std::vector<State>& nexts) {
  offsets.clear();
  band.for_each_step(state, [&](Index offset, Index next) {
    offsets.push_back(State(offset));
    nexts.push_back(State(next));
  });
  const auto [found, is_new] = representatives.try_emplace(offsets, source_count());
  if (is_new) {
    std::vector<State> linked = nexts;
    State beyond = 0;
    while (beyond < length(nexts) && nexts[beyond] == beyond) ++beyond;
    if (has_background && beyond < states) linked.insert(linked.begin() + beyond, beyond);
    std::vector<Index> every_key;
    for (Index action = 0; action < actions; ++action) {
      for (const State next : linked) every_key.push_back(action * states + next);
    }
    add_source(band, state, every_key, linked);
  }

  const Source& source = sources[found->second];
  const Index link_count = (&source)[1].link - source.link;
  Index beyond = 0;
  while (beyond < link_count && steps[source.step + beyond].offset < band_size) ++beyond;
  Index action = 0;
  for (const Index key : entry_keys) {
    while (key >= (action + 1) * states) ++action;
    const Index place =
        std::lower_bound(nexts.begin(), nexts.end(), key - action * states) - nexts.begin();
    const bool is_in_band = place < length(nexts) && nexts[place] == key - action * states;
    require(is_in_band || beyond < link_count, "a logged transition lies outside the band");
    const Index link = is_in_band ? place + (place >= beyond) : beyond;
    logged_entries.push_back(State(source.entry + action * link_count + link));
  }
}

// `entry_keys` are action * states + next. `linked` is given the links that have keys.
void Cells::add_source(const Band& band, State state, const std::vector<Index>& entry_keys,
                       std::vector<State>& linked) {
  sources.back().state = state;
  const Source source = sources.back();
  for (const Index key : entry_keys) linked.push_back(State(key % states));
  sort_distinct(linked);
  for (const State next : linked) steps.push_back({next, State(band_size)});
  Index link = 0;
  band.for_each_step(state, [&](Index offset, Index next) {
    while (link < length(linked) && linked[link] < next) ++link;
    if (link < length(linked) && linked[link] == next) {
      steps[source.step + link].offset = State(offset);
    } else {
      steps.push_back({State(next), State(offset)});
    }
  });

  for (const Index key : entry_keys) {
    const Index action = key / states, lane = action % width;
    if (length(groups) == source.group || groups.back() != action - lane)
      groups.push_back(State(action - lane));
    const auto place = std::lower_bound(linked.begin(), linked.end(), key % states);
    const Index group = length(groups) - 1 - source.group;
    entries.push_back({State(place - linked.begin()), State(group * width + lane)});
  }

  sources.push_back({0, State(source.link + length(linked)), State(groups.size()),
                     State(entries.size()), length(steps)});
  const Index step_count = length(steps) - source.step, group_count = length(groups) - source.group;
  most_steps = std::max(most_steps, step_count);
  most_groups = std::max(most_groups, group_count);
  most_cells = std::max(most_cells, step_count * group_count);
  most_entries = std::max(most_entries, length(entry_keys));
  constexpr Index kSourceCost = 8, kCellCost = 8;
  cost_before.push_back(cost_before.back() + kCellCost * (kSourceCost + step_count * group_count));
}

std::vector<State> Cells::find_links(const std::vector<Index>& keys, const Numbering& first) const {
  return find_items(
      *this, keys, states, &Source::link, first,
      [&](const Source& source, Index link) { return steps[source.step + link].next; });
}

std::vector<State> Cells::find_entries(const std::vector<Index>& keys,
                                       const Numbering& first) const {
  return find_items(
      *this, keys, actions * states, &Source::entry, first, [&](const Source& source, Index entry) {
        const auto [link, row] = entries[source.entry + entry];
        const Index action = groups[source.group + row / State(width)] + row % State(width);
        return action * states + steps[source.step + link].next;
      });
}

}  // namespace mcesid
