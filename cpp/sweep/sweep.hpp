// The profile likelihood at lookahead 0: the loss as a function of the shared potentials, with each
// source's local potentials at their optimum. This is variable projection.
//
// One sweep over the sources optimises their local potentials, and gives the loss and its gradient.
// Another gives a product with the curvature, which is the Schur complement of the local part.
#pragma once

#include "sweep/sweep_state.hpp"

namespace mcesid {

class Sweep {
 public:
  struct Loss {
    double value;  // with the local penalties, as it would be after the local steps not taken
    double gain;   // of those steps
  };

  // The counts are by logged key. `held_out` may be null. The problem must outlive this.
  Sweep(const SweepProblem& problem, const double* counts, const double* held_out, Team team);

  // The training counts through each slot of a class, a link or an entry, and each local potential.
  std::pair<Array, Array> logged_counts() const;

  // By local potential.
  const Array& variances() const { return state_.variances; }
  const Array& local_potentials() const { return state_.potentials; }
  void set_locals(Array variances, Array potentials);

  // Local steps are taken until they would gain at most `enough` in all. The other arrays are by
  // slot, and the diagonal may be null. What follows is at the last of these calls.
  Loss minimise_locals(const double* potentials, double enough, double* gradient, double* diagonal);

  void times(const double* direction, double* product);
  double held_out_loss() const;
  void held_out_gradient(double* gradient);
  // The local part of the Newton step for the held-out gradient, given its shared part.
  Array local_response(const double* direction);

  // By logged key.
  void write_log_probabilities(double* out) const;

 private:
  CellCounts count_cells(const double* counts) const;
  template <typename Task>
  void for_each_source(int part, const Task& task);

  const SweepProblem& problem_;
  Team team_;
  int parts_;
  std::unique_ptr<Background> background_;
  SweepState state_;
  Array both_sums_;  // the gradient and the diagonal
  PartialSums sums_;
};

}  // namespace mcesid
