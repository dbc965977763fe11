#include "factored/regression.hpp"

#include <array>
#include <cmath>

namespace mcesid::factored {
namespace {

constexpr Index kCostOfTerm = 20;

// The first of the two functions that may be non-zero, and the value of the second.
std::pair<Index, double> locate(const std::vector<double>& knots, double number) {
  if (std::isnan(number)) return {length(knots), 0.0};
  Index lower = 0;
  if (knots.size() > 2) {
    number = std::clamp(number, knots.front(), knots.back());
    lower = std::upper_bound(knots.begin() + 1, knots.end() - 1, number) - knots.begin() - 1;
  }
  return {lower, (number - knots[lower]) / (knots[lower + 1] - knots[lower])};
}

}  // namespace

SplineDesign::SplineDesign(std::vector<SplineTerm> terms) : terms_(std::move(terms)) {
  for (const SplineTerm& term : terms_) {
    Index functions = 1;
    for (const Spline& spline : term) functions *= spline.size();
    firsts_.push_back(firsts_.back() + functions);
  }
}

void SplineDesign::expand(const NumberRows& rows, Index row, std::vector<Entry>& entries) const {
  entries.clear();
  for (Index term = 0; term < length(terms_); ++term) {
    std::array<Entry, 1 << kMostSplines> products{{{0, 1.0}}}, grown;
    Index count = 1;
    for (const Spline& spline : terms_[term]) {
      const auto [lower, share] = locate(spline.knots, rows.columns[spline.column][row]);
      Index grown_count = 0;
      for (Index item = 0; item < count; ++item) {
        const Index function = products[item].function * spline.size() + lower;
        if (share != 1.0) grown[grown_count++] = {function, products[item].value * (1 - share)};
        if (share != 0.0) grown[grown_count++] = {function + 1, products[item].value * share};
      }
      std::copy_n(grown.begin(), count = grown_count, products.begin());
    }
    for (Index item = 0; item < count; ++item)
      entries.push_back({firsts_[term] + products[item].function, products[item].value});
  }
}

void SplineDesign::predict(const NumberRows& rows, const double* theta, double* out,
                           const Team& team) const {
  team.share_in_rounds(rows.size, kCostOfTerm * length(terms_), [&](Range range) {
    std::vector<Entry> entries;
    for (Index row = range.begin; row < range.end; ++row) {
      expand(rows, row, entries);
      double sum = 0.0;
      for (const Entry& entry : entries) sum += theta[entry.function] * entry.value;
      out[row] = sum;
    }
  });
}

void SplineDesign::normal_equations(const NumberRows& rows, const double* weights,
                                    const double* targets, double* out, const Team& team) const {
  const Index width = size();
  const Index cost_of_row = kCostOfTerm * length(terms_);
  const auto add_rows = [&](int, Range range, double* sums) {
    std::vector<Entry> entries;
    for (Index row = range.begin; row < range.end; ++row) {
      expand(rows, row, entries);
      for (auto left = entries.begin(); left != entries.end(); ++left) {
        const double weighted = weights[row] * left->value;
        sums[width * width + left->function] += weighted * targets[row];
        double* line = sums + left->function * width;
        for (auto right = left; right != entries.end(); ++right)
          line[right->function] += weighted * right->value;
      }
    }
  };
  PartialSums().gather_in_rounds(team, team.parts(rows.size * cost_of_row), rows.size, cost_of_row,
                                 out, (width + 1) * width, add_rows);
  for (Index line = 0; line < width; ++line) {
    for (Index column = 0; column < line; ++column)
      out[line * width + column] = out[column * width + line];
  }
}

}  // namespace mcesid::factored
