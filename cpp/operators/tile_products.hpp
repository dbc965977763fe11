// A tile's products with a few vectors, in one read of it. Eigen's matrix product would first copy
// the tile, and its matrix-vector product would read it for each vector.
#pragma once

#include <array>

#include "operators/panels.hpp"

namespace mcesid {

// Rows that share each load of a vector.
constexpr Index kStripRows = 4;

// A strip is read across its rows, which the processor cannot foresee. This asks for memory in
// order, as fast as it is used.
inline void prefetch_past_strip(const double* strip, Index height, Index width, Index column) {
  constexpr Index kAhead = 512;
  prefetch(strip, height * (width + column) + kAhead, height * kLanes);
}

// sums += tile * u, and other_sums = tile * other_u. The sums begin at the tile's first row.
inline void multiply_twice(const Tile& tile, const double* u, const double* other_u, double* sums,
                           double* other_sums) {
  const Index width = tile.columns.size();
  u += tile.columns.begin;
  other_u += tile.columns.begin;
  in_chunks<kStripRows>(tile.rows.size(), [&](Index row, auto height) {
    const double* strip = tile.data + row * width;
    std::array<Lanes, height> lane_sums, other_lane_sums;
    lane_sums.fill(Lanes::Zero());
    other_lane_sums.fill(Lanes::Zero());
    Index column = 0;
    for (; column + kLanes <= width; column += kLanes) {
      prefetch_past_strip(strip, height, width, column);
      const Lanes u_lanes = lanes(u + column), other_u_lanes = lanes(other_u + column);
      for (Index r = 0; r < height; ++r) {
        const Lanes factors = lanes(strip + r * width + column);
        lane_sums[r] += factors * u_lanes;
        other_lane_sums[r] += factors * other_u_lanes;
      }
    }
    for (Index r = 0; r < height; ++r) {
      double sum = lane_sums[r].sum(), other_sum = other_lane_sums[r].sum();
      for (Index rest = column; rest < width; ++rest) {
        sum += strip[r * width + rest] * u[rest];
        other_sum += strip[r * width + rest] * other_u[rest];
      }
      sums[row + r] += sum;
      other_sums[row + r] = other_sum;
    }
  });
}

// A vector over all rows, and the sums over all columns that its product is added to.
struct Push {
  const double* weights;
  double* sums;
};

template <Index Count>
void push_few(const Tile& tile, const Push* pushes) {
  in_chunks<kStripRows>(tile.rows.size(), [&](Index row, auto height) {
    // These are locals, or each store would make the compiler read them again.
    const Index width = tile.columns.size();
    std::array<double*, Count> sums;
    for (Index v = 0; v < Count; ++v) sums[v] = pushes[v].sums + tile.columns.begin;
    const double* strip = tile.data + row * width;
    Eigen::Array<double, height, Count> weights;
    for (Index v = 0; v < Count; ++v)
      weights.col(v) = view(pushes[v].weights + tile.rows.begin + row, height);
    if ((weights == 0.0).all()) return;
    Index column = 0;
    for (; column + kLanes <= width; column += kLanes) {
      prefetch_past_strip(strip, height, width, column);
      std::array<Lanes, Count> totals;
      for (Index v = 0; v < Count; ++v) totals[v] = lanes(sums[v] + column);
      for (Index r = 0; r < height; ++r) {
        const Lanes factors = lanes(strip + r * width + column);
        for (Index v = 0; v < Count; ++v) totals[v] += weights(r, v) * factors;
      }
      for (Index v = 0; v < Count; ++v) lanes(sums[v] + column) = totals[v];
    }
    for (; column < width; ++column) {
      for (Index r = 0; r < height; ++r) {
        for (Index v = 0; v < Count; ++v)
          sums[v][column] += weights(r, v) * strip[r * width + column];
      }
    }
  });
}

// Eigen is faster for one vector. It is given blocks so that rows without mass are not read.
template <>
inline void push_few<1>(const Tile& tile, const Push* push) {
  constexpr Index kBlockEntries = 8192;
  for_each_block(tile.rows, std::max(kBlockEntries / tile.columns.size(), kLanes), [&](Range rows) {
    const auto weights = view(push->weights, rows);
    if ((weights == 0.0).all()) return;
    view(push->sums, tile.columns).matrix().noalias() +=
        tile.matrix().middleRows(rows.begin - tile.rows.begin, rows.size()).transpose() *
        weights.matrix();
  });
}

// sums += tile' * weights, for each of `count` pushes.
template <Index Most = 6>
void push_through(const Tile& tile, const Push* pushes, Index count) {
  for (; count >= Most; count -= Most, pushes += Most) push_few<Most>(tile, pushes);
  if constexpr (Most > 1) push_through<Most - 1>(tile, pushes, count);
}

}  // namespace mcesid
