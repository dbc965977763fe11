// The negative log-likelihood of one conditional, with its gradient and curvature.
#pragma once

#include "factored/structure.hpp"
#include "runtime/team.hpp"

namespace mcesid::factored {

// Rows that every table treats alike are merged. Each table has a slot for every pair of a cell
// and an origin that occurs, so that a pass over the rows adds one short vector a table.
class Likelihood {
 public:
  // Weights may have either sign.
  Likelihood(std::shared_ptr<const Structure> structure, const Inputs& inputs, const Code* outcomes,
             const double* weights, const Team& team);

  const Structure& structure() const { return *structure_; }
  Index merged_rows() const { return length(weights_); }

  // The loss alone. It leaves the last evaluation as it was.
  double value(const double* theta, const Team& team);
  double evaluate(const double* theta, double* gradient, const Team& team);
  // These two are at the parameters that were last evaluated.
  void curvature_times(const double* direction, double* out, const Team& team);
  void diagonal(double* out, const Team& team);

 private:
  struct Entry {
    Index row;
    double weight;
  };
  struct Slot {
    State cell;
    State origin;
  };

  std::vector<State> merge(const Inputs& inputs, const double* weights, std::vector<Index>& firsts,
                           const Team& team);
  void place(const Inputs& inputs, const std::vector<Index>& firsts, const Team& team);
  template <typename Task>
  void for_each_table(const Team& team, const Task& task) const;
  // Each row's sum of its slots' values.
  void read_slots(Range block, double* values) const;
  // Calls change(block of rows, their values) between reading the slots and adding to them.
  template <typename Change>
  void sweep(const double* theta, double* out, const Team& team, const Change& change);
  void fill_slots(const double* theta, const Team& team);
  void drain_slots(double* out, const Team& team);

  std::shared_ptr<const Structure> structure_;
  std::vector<double> weights_;
  std::vector<Code> origins_;
  std::vector<State> slot_of_;  // [merged rows, tables]
  std::vector<Slot> slots_;
  std::vector<Entry> entries_;
  std::vector<Index> first_slot_, first_cell_;  // of each table
  std::vector<Index> first_entry_;              // of each cell that occurs
  Array observed_;                              // the features' totals
  Array probabilities_, slot_values_, slot_sums_;
  RowMatrix wide_rows_, wide_cells_;
  PartialSums partial_;
  bool is_evaluated_ = false;
};

}  // namespace mcesid::factored
