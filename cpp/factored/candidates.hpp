// What each of many terms would gain if it joined a conditional, from one pass over the rows.
#pragma once

#include "factored/conditional.hpp"

namespace mcesid::factored {

struct ScoredRows {
  const Code* outcomes;
  const double* weights;  // on the diagonal curvature h
  const double* pulls;    // [rows, gradients]: on each of several gradients g
  Index gradients = 1;
};

// After those of the gradients.
constexpr Index kCurvatureSums = 2;

// For each term of `candidates`, penalty λ and column of the parameters, the sums over the term's
// rows of g² / (h + λ) for each gradient, and then of log(1 + h / λ) and h / (h + λ). `out` is
// [terms, penalties, gradients + 2, columns]. The candidates' outcome must be the conditional's.
void score_candidates(const Conditional& conditional, const Inputs& inputs,
                      const Structure& candidates, const Inputs& candidate_inputs,
                      const ScoredRows& rows, const std::vector<double>& penalties, double* out,
                      const Team& team);

}  // namespace mcesid::factored
