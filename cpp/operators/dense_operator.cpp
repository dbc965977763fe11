#include "operators/dense_operator.hpp"

#include <numeric>

namespace mcesid {

Index DenseOperator::read_row(const double* potentials, Index row, State* next, double* out) const {
  std::iota(next, next + states(), 0);
  std::copy_n(potentials + row * states(), states(), out);
  return states();
}

void DenseOperator::add_row(Index row, const State*, const double* flow, Index entries,
                            double* counts, double*) const {
  view(counts + row * states(), entries) += view(flow, entries);
}

}  // namespace mcesid
