// A transition law that is part model and part list, and the products of vectors with it.
//
// From a row, the model's part has `model_weights[row]` times softmax(potentials + w), and goes on
// after arriving with the probability `survival`. What the two parts leave over ends the episode.
#pragma once

#include <optional>

#include "passes/passes.hpp"

namespace mcesid {

// CSR over rows. Column s arrives at state s and goes on; column states + s arrives and ends.
struct ListedMoves {
  const Index* starts = nullptr;
  const State* columns = nullptr;
  const double* weights = nullptr;
};

struct ChainParts {
  std::shared_ptr<const Operator> layout;
  const double* potentials;
  const double* w;
  const double* model_weights;  // [rows]
  const double* survival;       // [survival_rows, states]
  Index survival_rows;          // 1, or one for each action
};

// The arrays must outlive it.
class Chain {
 public:
  Chain(ChainParts parts, Team team);

  const Operator& layout() const { return *parts_.layout; }
  const Team& team() const { return team_; }
  // Whether any action can go on, or can end, on arriving at a state.
  bool may_go_on(Index state) const;
  bool may_end(Index state) const;

  // out[row] = the expectation of `values` [2, states], for going on and then for ending.
  void expect(const double* values, double* out);
  // The same for positive values, to a small relative error in every row.
  void expect_positive(const double* values, double* out) { multiply(values, 0.0, out); }

  // The mass [states] that arrives and goes on, from a mass on the rows.
  void push(const double* mass, double* alive) { spread(mass, false, alive); }
  // The same with the mass that arrives and ends.
  void arrivals(const double* mass, double* arrived) { spread(mass, true, arrived); }

  // The lists add up.
  void add(ListedMoves list);
  void remove_last();

 private:
  // Most rows hold an entry or two, so a loop over entries beats one over rows, whose ends the
  // processor cannot predict.
  struct OwnedMoves : ListedMoves {
    std::vector<State> rows;  // of each entry
  };

  void spread(const double* mass, bool includes_ended, double* out);
  void multiply(const double* values, double shift, double* out);
  void multiply_model(Index survival_row, double shift, double* out);

  ChainParts parts_;
  Team team_;
  std::vector<OwnedMoves> lists_;
  std::unique_ptr<Factors> factors_;
  Array future_;    // exp(w - max w)
  Array scales_;    // by row: its weight over its sum, or -1 if that sum cannot be trusted
  Array mixed_;     // by state: the shifted value of arriving
  Array weighted_;  // the same, times future_

  // Only `spread` needs these.
  std::optional<Passes> passes_;
  Array no_policy_, ws_, first_values_, masses_, arrivals_;
  PartialSums sums_;
};

}  // namespace mcesid
