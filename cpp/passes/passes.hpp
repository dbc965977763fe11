// The backward and forward passes, written once over Operator.
//
// With E = exp(potential - row shift) and u = exp(W - max W), a backward step is Z = E u and a
// forward step is (m / Z)' E * u. Rows whose Z is too small to trust are redone in log space.
// A terminal state is one whose row of the policy is zero.
#pragma once

#include <functional>

#include "operators/operator.hpp"

namespace mcesid {

// Below this, terms that underflowed may matter, and m / Z can overflow.
constexpr double kLeastTrustedSum = 1e-200;

struct Potentials {
  // The pointer need only stay valid until the next call.
  std::function<const double*(Index step)> at;
  bool varies = false;
};

struct BackwardRequest {
  Potentials potentials;
  Schedule policy;
  Index steps = 1;
  double* w = nullptr;  // [steps + 1, states]: the last row is read, and the others are written
  double* first_values = nullptr;  // [rows]: V at the first step; output
};

struct ForwardRequest {
  Index policies = 1;
  // At 1, the pass begins from the inflow and adds to the counts. It is otherwise 0.
  Index first_step = 0;
  Index steps = 1;
  const double* first_mass = nullptr;  // [policies, rows]; of either sign
  std::vector<Schedule> later_policies;
  const double* inflow = nullptr;  // [policies, states], added after the first step; optional
  double* arrivals = nullptr;      // [steps, policies, states]; optional output
  double* counts = nullptr;        // [policies, size]; optional output
};

class Passes {
 public:
  // Each Z is kept if they fit in this many bytes, or in a few times those of E. Otherwise the
  // forward pass recomputes them from W.
  static constexpr Index kDefaultCacheBytes = Index{1} << 26;

  Passes(std::shared_ptr<const Operator> layout, Team team, Index cache_bytes = kDefaultCacheBytes,
         bool has_tangent = false);

  void backward(BackwardRequest request);

  // Runs the first `request.steps` steps of the last backward pass, whose W must still be there.
  void forward(const ForwardRequest& request);

  const Operator& layout() const { return *layout_; }
  bool has_tangent() const { return dynamic_cast<SweptFactors*>(factors_.get()) != nullptr; }

 private:
  friend class Curvature;

  // What one thread works with.
  struct Part {
    Array z;
    Array scratch;
    Array values;
    Array scaled;  // [policies, a block's rows]
    double largest_w = 0.0;
    std::vector<Index> untrusted_rows;
    std::vector<double> untrusted_mass;  // [untrusted rows, policies]
  };

  const double* w(Index step) const { return last_.w + step * layout_->states(); }
  const double* prepare(Index step, double* u);
  template <typename Task>
  void for_each_part(const Task& task);
  double* z_of(Index step, Range block, Part& part);
  void step_back(Index step, const double* potentials, Range states, Part& part);
  void scale_mass(const ForwardRequest& request, Index step, Range block, double* s, Index stride,
                  Part& part);
  void push_in_panels(const ForwardRequest& request, Index step, RowVectors s, const double* u);
  void sweep(const ForwardRequest& request, Index step, Index batch, SweptFactors& factors);
  void stream(const ForwardRequest& request, Index step, StreamedFactors& factors);
  bool has_untrusted_rows() const;
  void push_untrusted_rows(const ForwardRequest& request, Index step, const double* potentials);

  std::shared_ptr<const Operator> layout_;
  std::unique_ptr<Factors> factors_;
  PanelledFactors* panelled_;  // the same, or null
  Team team_;
  Index cache_bytes_;
  std::vector<Part> parts_;

  BackwardRequest last_;
  Index finished_steps_ = 0;
  Index backward_passes_ = 0;
  Array largest_w_;  // by step
  RowMatrix z_;      // by step, or empty

  Overlap overlap_;
  RowMatrix arrived_;
  Array scaled_batch_;
  RowMatrix future_batch_;
  Array thread_sums_;
  PartialSums sums_;
};

}  // namespace mcesid
