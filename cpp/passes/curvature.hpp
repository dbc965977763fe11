// The curvature of the first step's log loss in the potentials, from a tangent pass.
//
// A direction moves each of that step's logits by the direction plus dW. The product is the pull
// back of their covariance: the Hessian for one step, and the Gauss-Newton matrix for more.
#pragma once

#include "operators/row_softmax.hpp"
#include "passes/passes.hpp"

namespace mcesid {

class Curvature {
 public:
  // The passes must have been made with a tangent, and must outlive this.
  explicit Curvature(Passes& passes);

  // At the last backward pass, whose potentials and policy must be fixed and still be there.
  // `visits` is [rows], and must stay unchanged too.
  // `row_stiffness` adds that share of the curvature of half the squared change in each row's V.
  void prepare(const double* visits, double row_stiffness);
  bool is_prepared() const { return prepared_at_ == passes_.backward_passes_; }

  void times(const double* direction, double* product);

 private:
  const double* sums_at(Index step);
  const double* moved_entries(const double* direction, const SoftmaxRow& row);
  void step_back(Index step, const double* direction);

  Passes& passes_;
  const Operator& layout_;
  std::unique_ptr<Tangent> tangent_;
  Index prepared_at_ = -1;

  const double* visits_ = nullptr;
  double stiffness_ = 0.0;
  RowMatrix u_;  // by step
  Array s_;
  Array z_;  // of one step, if the passes keep none
  std::vector<Index> untrusted_rows_;

  Array dw_;
  Array du_;
  Array dv_;
  Array row_totals_;
  Array arrivals_;
  std::vector<State> next_;
  Array moved_;
};

}  // namespace mcesid
