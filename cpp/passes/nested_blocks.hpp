// A rough inverse of the penalised curvature, for feature blocks that are nested in one another.
//
// Such blocks can trade weight without changing a prediction, so the diagonal is a poor guide.
// Here each row gets an intercept, which turns the curvature into a sum over transitions. Whatever
// belongs to one source state is then eliminated exactly: the features of a single listed entry,
// those of a single link, and the intercepts. The shared features see the weight that is left.
#pragma once

#include <memory>

#include "passes/sparse_cholesky.hpp"
#include "runtime/conjugate_gradients.hpp"

namespace mcesid {

// What depends only on the features and on which transitions were logged. Immutable.
class NestedBlocks {
 public:
  // `incidence` gives the slots of each logged transition, and `rows` its row, ascending.
  // `sections` bounds the kinds of slot, of which links and listed entries are the last two.
  NestedBlocks(const SparseDesign& design, std::shared_ptr<const SparseDesign> incidence,
               const Index* rows, Index actions, const std::vector<Index>& sections);

  Index features() const { return length(shared_features_) + length(exclusive_features_); }
  Index slots() const { return incidence_->features(); }
  Index transitions() const { return incidence_->slots(); }

 private:
  friend class NestedInverse;

  // A feature that a single link or listed entry has, which is called its owner.
  struct ExclusiveFeature {
    State feature;
    State owner;
  };
  struct Entry {
    State transition;
    State row;     // within its cell
    State listed;  // owner
  };
  // The entries that share a link, or a single one that has none.
  struct Bundle {
    State end;
    State link;  // owner
  };
  // Rows of one state, whose intercepts are solved together. Each field is where it begins.
  struct Cell {
    Index row;  // among the logged ones
    Index entry;
    Index bundle;
    Index inverse;
  };

  void find_owners(const SparseDesign& design, Index first_link);
  void find_cells(const Index* rows, Index actions, Index first_listed);
  State no_owner() const { return State(owned_slots_.size()); }

  std::shared_ptr<const SparseDesign> incidence_;
  std::vector<State> shared_features_;
  std::vector<State> shared_slots_;
  std::vector<ExclusiveFeature> exclusive_features_;
  std::vector<State> owned_slots_;
  SparseDesign shared_design_;     // [shared slots, shared features]
  SparseDesign shared_incidence_;  // [entries, shared slots]
  std::unique_ptr<CholeskyPattern> pattern_;

  std::vector<Entry> entries_;
  std::vector<Bundle> bundles_;
  std::vector<Cell> cells_;  // and an end
  std::vector<Index> entries_before_;
};

class NestedInverse final : public Product {
 public:
  struct Point {
    const double* probabilities;  // [transitions]
    const double* flows;          // [transitions]: the probability times the row's visits
    const double* expected;       // [slots]: the flows of every transition, logged or not
    const double* penalties;      // [features]
    // What moving all of a row's potentials costs, as a share of its visits. Without a lookahead
    // it costs nothing.
    double row_stiffness;
  };

  NestedInverse(std::shared_ptr<const NestedBlocks> blocks, const Point& point, Team team);

  Index size() const override { return blocks_->features(); }
  void apply(const double* residual, double* out) override;

 private:
  template <typename Task>
  void for_each_cell(const Task& task) const;
  void factorise_cell(Index cell, const Point& point);
  template <bool IsFinal>
  void solve_cell(Index cell);

  std::shared_ptr<const NestedBlocks> blocks_;
  Team team_;
  std::unique_ptr<SparseCholesky> shared_;

  Array variances_;  // by exclusive feature: 1 / penalty
  // By owner. The last stands for none, and is 0.
  Array priors_;  // the penalty on the sum of its features
  Array inverse_pivots_;
  Array right_;
  Array solved_;
  // By entry.
  Array absorbed_;  // the share of its flow that its listed features take
  Array weights_;   // the flow that is left
  Array moved_;
  Array inverses_;  // by cell: of the intercepts' Schur complement

  Array by_slot_;
  Array by_feature_;
};

}  // namespace mcesid
