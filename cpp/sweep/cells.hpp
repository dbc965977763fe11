// What a sweep visits. Each source state that was logged has a small table of cells: its steps by
// its logged actions. The transitions outside that table are its background.
//
// A source's steps are first its links, which are the next states that it was seen to reach or
// that have potentials of their own, and then the rest of the band. Its actions come in groups of
// `width` consecutive ones, which are worked on as one vector. An entry is a cell that was logged,
// or that has a potential of its own.
#pragma once

#include <functional>
#include <map>

#include "operators/band.hpp"

namespace mcesid {

struct Cells {
  // Each field but the state is where the source's items begin.
  struct Source {
    State state;
    State link;
    State group;
    State entry;
    Index step;
  };
  struct Step {
    State next;
    State offset;  // the band's size outside it
  };
  // Both are counted within the source.
  struct Entry {
    State link;
    State row;  // group * width + lane
  };

  // Keys are ascending: o * states + o' for a link, and (o * actions + a) * states + o' for the
  // others. Links and listed entries of rows that were never logged are left out.
  //
  // If potentials depend on nothing else but the offset, `merges_alike` lets one source stand for
  // all those that have the same offsets and no keys but logged ones.
  Cells(const Band& band, Index actions, bool has_background, bool merges_alike,
        const std::vector<Index>& logged_keys, const std::vector<Index>& link_keys,
        const std::vector<Index>& listed_keys);

  Index source_count() const { return length(sources) - 1; }
  Index link_count() const { return sources.back().link; }
  Index row_count() const { return length(groups) * width; }

  // For ascending keys: each one's link or entry, or kAbsent. `first` numbers a source's first.
  static constexpr State kAbsent = -1;
  using Numbering = std::function<Index(const Source&)>;
  std::vector<State> find_links(const std::vector<Index>& keys,
                                const Numbering& first = &Source::link) const;
  std::vector<State> find_entries(const std::vector<Index>& keys,
                                  const Numbering& first = &Source::entry) const;

  Index states;
  Index actions;
  Index width;
  Index stride;  // the actions, rounded up to whole groups
  Index band_size;
  bool has_background;

  std::vector<Source> sources;  // and an end
  // A sweep asks for what the step this far ahead will need, so there are as many spare ones.
  static constexpr Index kLookAhead = 24;
  std::vector<Step> steps;
  std::vector<State> groups;  // the first action of each
  std::vector<Entry> entries;
  std::vector<State> logged_entries;  // the entry of each logged key
  std::vector<Index> cost_before;     // by source
  Index most_steps = 0;
  Index most_groups = 0;
  Index most_cells = 0;  // in groups
  Index most_entries = 0;

 private:
  // For each set of offsets, the source that stands for those that have it.
  using Representatives = std::map<std::vector<State>, Index>;
  void merge_source(const Band& band, State state, const std::vector<Index>& entry_keys,
                    Representatives& representatives, std::vector<State>& offsets,
                    std::vector<State>& nexts);
  void add_source(const Band& band, State state, const std::vector<Index>& entry_keys,
                  std::vector<State>& linked);
};

}  // namespace mcesid
