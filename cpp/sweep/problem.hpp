// The features of a fit at lookahead 0, divided between the sources and what they share.
//
// A local feature is the indicator of a single link or entry, so one source alone can solve for it.
// Shared features set the potentials of slots, which are laid out in this order:
//
//   columns   [next state, stride], or one row of zeros
//   offsets   [offset, stride], and a row of zeros for the steps outside the band
//   classes   the pairs [class, class, stride], and then each end's gains and a zero
//   cells     the links, and then the entries, that a shared feature or the base applies to
#pragma once

#include <memory>

#include "operators/affinity.hpp"
#include "passes/sparse_cholesky.hpp"
#include "sweep/cells.hpp"

namespace mcesid {

// A block of features. The kinds and their keys are those of tabular/features/terms.py, except
// that an offset is given by its place in the band, and a gain by its place in its end.
struct Block {
  enum Kind { kColumn, kOffset, kClassPair, kSourceGain, kNextGain, kLink, kListed };

  Kind kind;
  std::vector<Index> keys;  // ascending
  // [keys, features]. Without one, each key has an indicator.
  std::shared_ptr<const SparseDesign> design;
  bool is_logged_only;  // if so, a feature that the counts lack is held at 0
  bool is_base;         // if so, its features have the fixed weight 1, and no part in θ

  Index size() const { return design ? design->features() : length(keys); }
};

// Immutable.
struct SweepProblem {
  struct Slots {
    Index column_stride;  // 0 if there are no columns
    Index offsets;
    Index pairs;
    Index source_gains;
    Index next_gains;
    Index links;
    Index entries;
    Index size;
  };
  // The slots that classes give to a step.
  struct StepClasses {
    State pair;
    State source_gain;
    State next_gain;
  };
  // Links or entries that have slots, ascending, and where each source's begin.
  struct Slotted {
    std::vector<State> items;
    std::vector<State> starts;
    Range of(Index source) const {
      return items.empty() ? Range{0, 0} : Range{starts[source], starts[source + 1]};
    }
  };
  // Where the features of a block of θ are.
  struct Part {
    bool is_local;
    Index size;
    bool is_logged_only;
    Index first;                // among the shared features
    std::vector<State> locals;  // each local feature's potential, or Cells::kAbsent
  };

  // There is at most one of the affinity and the classes.
  SweepProblem(const Band& band, Index actions, bool has_background,
               const std::vector<Index>& logged_keys, const std::vector<Block>& blocks,
               std::shared_ptr<const TableAffinity> affinity,
               std::shared_ptr<const Classes> classes);

  Index features() const;
  // The local potentials are those of each source's links and then of its entries, source by
  // source.
  Index first_local(const Cells::Source& source) const {
    return (has_local_links ? source.link : 0) + (has_local_entries ? source.entry : 0);
  }

  Cells cells;
  std::shared_ptr<const TableAffinity> affinity;
  std::shared_ptr<const Classes> classes;

  Slots slots{};
  std::vector<double> step_affinities;
  std::vector<StepClasses> step_classes;
  Slotted slotted_links;
  Slotted slotted_entries;

  std::vector<Part> parts;
  bool has_local_links = false;
  bool has_local_entries = false;
  SparseDesign design;  // [slots, shared features]
  Array base;           // by slot, or empty
  std::unique_ptr<CholeskyPattern> pattern;

 private:
  bool is_local(const Block& block) const;
  std::vector<State> owners_of(const Block& block) const;
  std::vector<State> locals_of(const Block& block) const;
  void lay_out_slots(const std::vector<Block>& blocks);
  void describe_steps();
  std::vector<State> slots_of(const Block& block) const;
  void assemble(const std::vector<Block>& blocks);
};

}  // namespace mcesid
