// Potentials that are a sum of parts, none of them states x states:
//
//   column(o', a) + offset(o' - o, a) + row(o, a) + link(o, o') + listed(o, a, o')
//
// stored in that order. With a background every transition exists; without, only the band's do.
// A link is a listed entry that all actions share, so it is stored and exponentiated once.
//
// An affinity(o, a, o') may be added to them. It is fixed, so it is part of the operator.
#pragma once

#include "operators/affinity.hpp"
#include "operators/band.hpp"
#include "operators/operator.hpp"

namespace mcesid {

// Next states, and what is added to the potential of each.
using Corrections = std::vector<std::pair<Index, double>>;
// Leaves them ascending, with one sum for each state.
void merge_corrections(Corrections& corrections);

class StructuredOperator final : public Operator {
 public:
  struct Link {
    State source;
    State next;
    State offset;  // band().size() outside the band
    State index;
  };
  struct Listed {
    State row;
    State column;  // next * actions + action
    State offset;  // offset * actions + action
    State link;    // the number of links if it has none
    State index;
  };
  // Entries grouped by one of their two states.
  template <typename Entry>
  struct Grouped {
    std::vector<Entry> entries;
    std::vector<Index> starts;
    Range of(Range states) const { return {starts[states.begin], starts[states.end]}; }
    Range of(Index state) const { return of(Range{state, state + 1}); }
  };
  // Products with E run over source states and products with E' over next states, so that no two
  // threads write to one place.
  struct Ordering {
    Grouped<Link> links;  // of each state, first those within the band
    std::vector<State> far_starts;
    Grouped<Listed> listed;
    std::vector<Index> cost_before;
    Range near_links(Index state) const { return {links.starts[state], far_starts[state]}; }
    Range far_links(Index state) const { return {far_starts[state], links.starts[state + 1]}; }
  };

  // Which of the optional parts exist.
  struct Parts {
    bool background;
    bool columns;
    bool rows;
  };

  // Keys are ascending: o * states + o' for a link, and row * states + o' for a listed entry.
  // With an affinity, every step of the band and every listed entry must have a link.
  StructuredOperator(Band band, Index actions, Parts parts, const std::vector<Index>& link_keys,
                     const std::vector<Index>& listed_keys,
                     std::shared_ptr<const Affinity> affinity = {});

  Index size() const override { return listed_start() + listed_count(); }
  Index shared_size() const override { return row_start(); }
  Index longest_row() const override { return parts_.background ? states() : band_.size(); }
  Index work() const override { return by_source_.cost_before.back(); }
  Range state_share(int part, int parts) const override {
    return weighted_share(by_source_.cost_before, part, parts);
  }
  bool accumulates_in_batches() const override { return false; }
  Index read_row(const double* potentials, Index row, State* next, double* out) const override;
  Index read_change(const double* direction, Index row, State* next, double* out) const override;
  void sample_quickly(const double* potentials, const double* w, const Draws& draws,
                      const Team& team) const override;
  const double* row_slots(const double* potentials) const override {
    return parts_.rows ? potentials + row_start() : nullptr;
  }
  void add_row(Index row, const State* next, const double* flow, Index entries, double* counts,
               double* shared) const override;
  void add_row_totals(Range rows, const double* mass, double* counts) const override {
    if (parts_.rows) view(counts + row_start(), rows) += view(mass, rows.size());
  }
  std::unique_ptr<Factors> make_factors() const override;
  std::unique_ptr<Factors> make_swept_factors() const override;

  // With a background: the next states, ascending, whose potentials are not just their column's
  // and their row's, and what is added there.
  void read_corrections(const double* potentials, Index row, Corrections& corrections) const;

  const Band& band() const { return band_; }
  const Affinity* affinity() const { return affinity_.get(); }
  const Parts& parts() const { return parts_; }
  const Ordering& by_source() const { return by_source_; }
  const Ordering& by_next() const { return by_next_; }
  Index link_count() const { return length(by_source_.links.entries); }
  Index listed_count() const { return length(by_source_.listed.entries); }

  Index offset_start() const { return parts_.columns ? rows() : 0; }
  Index row_start() const { return offset_start() + band_.size() * actions(); }
  Index link_start() const { return row_start() + (parts_.rows ? rows() : 0); }
  Index listed_start() const { return link_start() + link_count(); }

 private:
  // Calls task(slot, position in the row) for the row's offsets, links and listed entries.
  template <typename Task>
  void for_each_correction(Index row, const State* next, Index entries, const Task& task) const;

  Band band_;
  Parts parts_;
  std::shared_ptr<const Affinity> affinity_;
  Ordering by_source_;
  Ordering by_next_;
};

}  // namespace mcesid
