// Every transition has its own potential, stored as [state, action, next state].
#pragma once

#include "operators/operator.hpp"

namespace mcesid {

class DenseOperator final : public Operator {
 public:
  using Operator::Operator;

  Index size() const override { return rows() * states(); }
  Index longest_row() const override { return states(); }
  Index read_row(const double* potentials, Index row, State* next, double* out) const override;
  void add_row(Index row, const State* next, const double* flow, Index entries, double* counts,
               double* shared) const override;
  std::unique_ptr<Factors> make_factors() const override;
};

}  // namespace mcesid
