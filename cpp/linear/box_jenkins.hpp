// The prediction errors of Box-Jenkins models of one output: a plant, plus ARMA noise of its own.
//
//   x[t] = sum_k f[k] x[t-1-k] + sum_j sum_k b[j][k] u_j[t-1-delay_j-k] + offset
//   y[t] = x[t] + v[t],   v[t] = d[0] v[t-1] + d[1] v[t-2] + e[t] + c[0] e[t-1] + c[1] e[t-2]
#pragma once

#include "linear/system.hpp"
#include "runtime/team.hpp"

namespace mcesid::linear {

constexpr Index kMostPlantOrder = 4;
constexpr Index kNoiseOrder = 2;

struct OutputSeries {
  Index rows;
  const double* output;  // NaN where it is not to be scored
  MatrixView inputs;     // [inputs, rows]. Before a segment each holds its first value
  Index segments;
  const Index* starts;
};

struct BoxJenkinsModels {
  Index count, order, taps;
  const double* parameters;  // [count, f, b, offset, d and c]
  const Index* delays;       // [count, inputs], from -1
  bool starts_at_rest;       // or else each segment's initial state is fitted by least squares
  bool has_trend;            // a straight line that adds to each segment, likewise fitted
  bool is_restricted;

  Index width(Index inputs) const { return order + inputs * taps + 1 + 2 * kNoiseOrder; }
};

// Into [models, scored rows]: the standardised innovations, times a scale for each model that makes
// the least sum of squares the greatest exact likelihood. The restricted one (REML) allows for the
// fit of an offset, and so does not take a slow drift for a quicker one about a wrong level.
void prediction_errors(const OutputSeries& series, const BoxJenkinsModels& models, Index scored,
                       double* errors, double* scales, const Team& team);

}  // namespace mcesid::linear
