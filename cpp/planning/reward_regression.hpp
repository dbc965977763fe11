// A linear mixed model of a reward: Bayesian ridge regression with two nested random effects.
//
// A step from state s by action a pays x(s, a) . w + w[its arrival's class] + u[s] + v[s, a], and
// noise. The effects u and v are eliminated state by state, so only w has a dense matrix.
#pragma once

#include <Eigen/Cholesky>

#include "planning/tent_basis.hpp"

namespace mcesid {

// x(s, a) holds the basis at s once for all actions, and its first functions again for a's slot.
struct RewardDesign {
  TentBasis basis;
  Index states;
  std::vector<State> codes;         // [inputs, states]
  std::vector<State> action_slots;  // -1 for an action with no functions of its own
  Index functions_a_slot;
  Index arrival_classes;

  Index actions() const { return length(action_slots); }
  Index slots() const { return *std::max_element(action_slots.begin(), action_slots.end()) + 1; }
  Index size() const { return basis.size() + slots() * functions_a_slot + arrival_classes; }
};

struct RewardPrior {
  RowMatrix basis_precision;
  double arrival_precision;
  double noise;  // the variance of one step
  // The variances of u and of v that are tried, each in falling order.
  std::vector<double> state_variances;
  std::vector<double> pair_variances;
};

// The logged steps that agree in their row and their arrival's class, in the order of the rows.
struct RewardCell {
  Index row;
  State arrival;  // -1 for no class
  double count;
  double mean;
};

// The posterior, under the variances with the greatest marginal likelihood.
class RewardRegression {
 public:
  RewardRegression(RewardDesign design, RewardPrior prior, std::vector<RewardCell> cells,
                   const Team& team);

  const RewardDesign& design() const { return design_; }
  Index cells() const { return length(cells_); }
  double state_variance() const { return variances_.of_state; }
  double pair_variance() const { return variances_.of_pair; }

  void means(double* of_rows, double* of_arrivals, const Team& team) const;
  // The standard deviation of each row's mean reward, if it arrives as its logged steps did.
  void deviations(double* of_rows, const Team& team) const;
  // The variance of the total over so many visits [rows] and arrivals [classes]. `influences` gets
  // the total's derivative in the reward of one step of each cell.
  double variance(const double* visits, const double* arrivals, double* influences,
                  const Team& team) const;

 private:
  struct Variances {
    double of_state;
    double of_pair;
  };
  struct Solution {
    Eigen::LLT<Eigen::MatrixXd> precision;
    Eigen::VectorXd weights;
    double log_evidence;
  };
  class StateBlock;

  // From every `stride`th of the logged states.
  Solution solve(Variances variances, Index stride, const Team& team) const;
  void choose_variances(const Team& team);
  Index cost_of_state() const;

  RewardDesign design_;
  RewardPrior prior_;
  std::vector<RewardCell> cells_;
  std::vector<Index> first_cells_;  // of each state, and the end of the last
  std::vector<Index> logged_states_;
  Variances variances_{};
  Solution solution_;
};

}  // namespace mcesid
