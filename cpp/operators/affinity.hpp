// A fixed weight for each pair of states, which all actions share.
#pragma once

#include "runtime/team.hpp"

namespace mcesid {

class Affinity {
 public:
  Affinity() = default;
  // `logs` is [states, states], and at most 0.
  Affinity(const double* logs, Index states);

  explicit operator bool() const { return states() > 0; }
  Index states() const { return logs_.rows(); }
  const double* logs(Index state) const { return &logs_(state, 0); }
  double factor(Index state, Index next) const { return factors_(state, next); }

  // out[o, a] = sum over o' of factor(o, o') values[o', a]. Where `wanted` is given and is 0, the
  // result may be left 0.
  void multiply(const double* values, Index actions, const double* wanted, double* out,
                const Team& team) const;

  // out[o', a] = sum over o of factor(o, o') values[o, a]
  void multiply_transposed(const double* values, Index actions, double* out,
                           const Team& team) const;

 private:
  RowMatrix logs_;
  RowMatrix factors_;
};

}  // namespace mcesid
