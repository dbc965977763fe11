// A penalised fit at lookahead 0: truncated Newton steps on the shared features' profile
// likelihood.
//
// θ has every block's features in turn, and each block has one penalty. An infinite penalty holds
// its block at 0, and none may be 0.
#pragma once

#include <array>
#include <optional>

#include "runtime/conjugate_gradients.hpp"
#include "runtime/tuning.hpp"
#include "sweep/sweep.hpp"

namespace mcesid {

class SweepFit {
 public:
  // The penalised loss before each step, and the step's Newton decrement.
  using Trace = std::vector<std::array<double, 2>>;
  struct Stopping {
    double tolerance;  // the fit ends once it has taken a step whose decrement is within this
    Index most_steps;
    // Of a linear solve.
    double accuracy;
    Index most_products;
  };

  // The counts are by logged key. `held_out` may be null.
  SweepFit(std::shared_ptr<const SweepProblem> problem, const double* counts,
           const double* held_out, Team team);

  const SweepProblem& problem() const { return *problem_; }
  void set_theta(const double* theta);
  void write_theta(double* theta) const;

  // From the θ that was last set or found. What follows is at the θ that this finds.
  Trace minimise(const double* penalties, const Stopping& stopping);
  // The held-out loss and its hypergradient.
  HeldOutScore score(const Stopping& stopping);
  void write_log_probabilities(double* out) const { sweep_.write_log_probabilities(out); }

 private:
  class Curvature;
  class Preconditioner;

  // Calls task(feature, local potential) for each free feature of a local block.
  template <typename Task>
  void for_each_free_local(const SweepProblem::Part& part, const Task& task) const;
  void set_penalties(const double* penalties);
  void evaluate(double tolerance);
  Array solve(const Array& right, const Stopping& stopping);
  void repeat(const Array& step, double tolerance);
  bool search_along(Array step, double tolerance);

  std::shared_ptr<const SweepProblem> problem_;
  Team team_;
  Sweep sweep_;
  std::vector<bool> is_feature_logged_;  // of the shared ones
  std::vector<bool> is_local_logged_;

  std::vector<double> block_penalties_;
  Array penalties_;  // of the shared features
  Array theta_;      // likewise

  Sweep::Loss loss_{};
  Array gradient_;
  Array by_slot_;
  Array slot_sums_;
  Array diagonal_;
  bool is_diagonal_new_ = false;
  std::optional<SparseCholesky> inverse_;
  Array factorised_at_;
};

}  // namespace mcesid
