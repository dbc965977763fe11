// A linear system under a linear controller: the loop's exact moments, and its simulation.
#pragma once

#include "linear/system.hpp"
#include "runtime/team.hpp"

namespace mcesid::linear {

// With memory c, observation y, action a and the system's state x:
//   a  = readout c + direct y + state_gain x + given_actions[t] + noise_root (unit noise)
//   c' = transition c + from_observation y + from_action a + given_drive[t]
struct LoopController {
  RowMatrix transition, from_observation, from_action, readout, direct, state_gain, noise_root;
  std::vector<Index> integrated_actions;  // those whose integrals are the first entries of c
  RowMatrix given_actions, given_drive;
  RowMatrix disturbances;  // [rows, inputs]. The actions add to the first
  RowMatrix limits;        // [2, actions]

  Index actions() const { return readout.rows(); }
  Index memory() const { return transition.rows(); }
  Index rows() const { return given_actions.rows(); }
};

// With feedthrough an action changes the observation that it answers.
struct AlgebraicLoop {
  RowMatrix solver;     // the inverse of the return difference
  RowMatrix crosstalk;  // how one action's saturation moves the others
  Index sweeps;         // of Jacobi's iteration, for that to settle
};

struct ClosedLoop {
  const LinearSystem& system;
  const LoopController& controller;
  AlgebraicLoop algebraic;
  Vector start_mean;     // of the system's state and then the controller's
  RowMatrix start_root;  // of its covariance

  Index size() const { return system.states + controller.memory(); }
  Index channels() const { return system.outputs + controller.actions(); }

  // The next state's derivative in the state, where no limit is reached.
  RowMatrix transition() const;

  // Of each row's observation and action: [rows, channels], and [rows, channels, channels].
  // The covariances hold only if no limit is reached. The means are of the run with no noise.
  void exact_moments(double* means, double* covariances, const Team& team) const;

  // The same over pairs of runs with opposite noise.
  void sampled_moments(Index pairs, std::uint64_t seed, double* means, double* covariances,
                       const Team& team) const;

  // Into [episodes, rows, channels].
  void simulate(Index episodes, std::uint64_t seed, double* out, const Team& team) const;
};

}  // namespace mcesid::linear
