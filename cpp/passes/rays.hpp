// The exact off-policy recursion on a grid of rays.
//
// A ray holds each policy's relative probability of the history, the target's first. Arrays have
// the ray as their last axis, padded to whole lanes, and every step is vectorised along it.
#pragma once

#include "operators/sparse_operator.hpp"

namespace mcesid {

// What taking an action does to each ray: it is split among the corners of a grid cell. Rows with
// the same action probabilities share a pattern.
struct RayTransfer {
  Index corners = 0;
  const State* corner_rays = nullptr;      // [patterns, corners, rays]
  const double* corner_weights = nullptr;  // the same
  const State* row_patterns = nullptr;     // [schedules, rows]; the last serves all later steps
  Index schedules = 0;
};

struct RayProblem {
  const SparseOperator* support = nullptr;
  Index rays = 0;
  Index layers = 0;
  const double* potentials = nullptr;    // [layers, entries]
  const double* loadings = nullptr;      // [layers, rays]: each layer's weight on each ray
  const double* temperatures = nullptr;  // [rays]
  RayTransfer transfer;
};

// Fills values [steps + 1, states, rays] with J.
void ray_backward(const RayProblem& problem, Index steps, double* values, const Team& team);

struct RayForward {
  Index first_step = 0;
  Index steps = 0;
  double* mass = nullptr;               // [states, rays]: before the steps, then after them
  const double* row_weights = nullptr;  // [rows], a policy to apply beside the transfer; optional
  Index readouts = 0;
  const double* readout = nullptr;  // [readouts, rays]: a ray's weight in each set of counts
  double* counts = nullptr;         // [readouts, entries]
  double* entropy = nullptr;        // [rays]: mass times the entropy of its rows; optional
};

void ray_forward(const RayProblem& problem, const double* values, const RayForward& request,
                 const Team& team);

}  // namespace mcesid
