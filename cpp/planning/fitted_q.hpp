// Cautious fitted Q iteration, on transitions in which every action is taken from each state.
//
// One set of transitions and one Cholesky factor serve every step and every price.
#pragma once

#include <Eigen/Cholesky>

#include "planning/dynamic_programming.hpp"
#include "planning/tent_basis.hpp"

namespace mcesid {

// A transition's number is its state's times the number of actions, plus its action.
struct FittedQRequest {
  Horizon horizon;
  Schedule rewards;        // [transitions]
  const double* goes_on;   // [transitions]: 1, or 0 after an ending
  const double* practice;  // [transitions]: the logging policy's probability of each
  // [transitions, actions]: at the state reached, each action's excess standard error for a unit
  // of noise. Infinity bars the action.
  const double* errors;
  const double* prices;  // [steps, actions]
  double caution;        // the standard errors that are charged
  double* weights;       // [steps, functions, actions]: of Q, with the prices taken off
  double* charges;       // [steps]: for a unit of `errors`
};

class FittedQ {
 public:
  // The basis begins with the constant, which should have no ridge.
  FittedQ(TentBasis basis, const double* ridges, const CodedRows& states, const CodedRows& reached,
          Index actions, const Team& team);

  Index states() const { return states_; }
  Index actions() const { return actions_; }
  Index functions() const { return basis_.size(); }

  void solve(const FittedQRequest& request, const Team& team) const;

 private:
  // Rows are padded, so that a cell's actions are added as whole registers.
  Index stride() const { return round_up_to_packs(actions_); }

  std::vector<State> cells_of(const CodedRows& rows, const Team& team) const;
  void factorise(const CodedRows& rows, const double* ridges, const Team& team);
  // out [stride] sums a row's cells of a table [cells, stride].
  void look_up(const RowMatrix& table, const State* cells, double* out) const;
  // [functions, stride], from targets [states, stride].
  RowMatrix regress(const RowMatrix& targets, const Team& team) const;
  double step_noise(const RowMatrix& table, const RowMatrix& targets, const double* practice) const;

  TentBasis basis_;
  Index states_;
  Index actions_;
  Index terms_;
  std::vector<State> state_cells_, reached_cells_;  // [rows, terms]
  Eigen::LLT<Eigen::MatrixXd> gram_;
};

}  // namespace mcesid
