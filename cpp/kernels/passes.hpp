// The backward and forward passes, written once over Operator.
//
// With E = exp(potential - row shift) and u = exp(W - max W), a backward step is Z = E u and a
// forward step is (m / Z)' E * u. Rows whose Z is too small to trust are redone in log space.
// A terminal state is one whose row of the policy is zero.
#pragma once

#include <functional>

#include "kernels/operator.hpp"

namespace mcesid {

struct Potentials {
  // The pointer need only stay valid until the next call.
  std::function<const double*(Index step)> at;
  bool varies = false;
};

struct ForwardRequest {
  Index policies = 1;
  Index steps = 1;
  const double* first_mass = nullptr;  // [policies, rows]; of either sign
  std::vector<Schedule> later_policies;
  const double* inflow = nullptr;  // [policies, states], added after the first step; optional
  double* arrivals = nullptr;      // [steps, policies, states]; optional output
  double* counts = nullptr;        // [policies, size]; optional output
};

class Passes {
 public:
  // Above this many bytes, the forward pass recomputes each Z from W.
  static constexpr Index kDefaultCacheBytes = Index{1} << 28;

  Passes(std::shared_ptr<const Operator> layout, Team team, Index cache_bytes = kDefaultCacheBytes);

  // `final_w` is W after the last step, or null for zero.
  void backward(Potentials potentials, Schedule policy, Index steps, const double* final_w);

  // Runs the first `request.steps` steps of the last backward pass.
  void forward(const ForwardRequest& request);

  const Operator& layout() const { return *layout_; }
  const RowMatrix& w() const { return w_; }
  // V at the first step.
  const Array& first_values() const { return values_; }

 private:
  struct Step {
    const double* potentials;
    const double* w;  // of the following step
    double largest_w;
    const double* z;
  };

  Step prepare(Index step, double* u, bool compute_z);
  void scale_mass(const ForwardRequest& request, Index step, const double* z, double* s,
                  Index stride);
  void push_untrusted_rows(const ForwardRequest& request, const Step& step);

  std::shared_ptr<const Operator> layout_;
  std::unique_ptr<Factors> factors_;
  Team team_;
  Index cache_bytes_;
  Potentials potentials_;
  Index finished_steps_ = 0;
  bool keeps_z_ = true;
  RowMatrix w_;
  RowMatrix z_;
  Array values_;

  RowMatrix mass_;
  RowMatrix arrived_;
  Array scaled_batch_;
  RowMatrix future_batch_;
  std::vector<std::vector<Index>> untrusted_rows_;  // by part
  Array untrusted_sums_;
  PartialSums sums_;
};

}  // namespace mcesid
