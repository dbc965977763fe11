// Least squares on tensor products of linear splines.
#pragma once

#include <vector>

#include "runtime/team.hpp"

namespace mcesid::factored {

// A hat function at each knot, and a last function for no value. With two knots it is a line that
// goes on beyond them, and with more it is flat there.
struct Spline {
  Index column;
  std::vector<double> knots;

  Index size() const { return length(knots) + 1; }
};

using SplineTerm = std::vector<Spline>;

struct NumberRows {
  Index size;
  std::vector<const double*> columns;
};

class SplineDesign {
 public:
  static constexpr Index kMostSplines = 3;  // in a term

  explicit SplineDesign(std::vector<SplineTerm> terms);

  Index size() const { return firsts_.back(); }
  void predict(const NumberRows& rows, const double* theta, double* out, const Team& team) const;
  // out [size + 1, size] is X'WX, and then X'Wy.
  void normal_equations(const NumberRows& rows, const double* weights, const double* targets,
                        double* out, const Team& team) const;

 private:
  struct Entry {
    Index function;
    double value;
  };

  // A row's non-zero functions, in rising order.
  void expand(const NumberRows& rows, Index row, std::vector<Entry>& entries) const;

  std::vector<SplineTerm> terms_;
  std::vector<Index> firsts_{0};
};

}  // namespace mcesid::factored
