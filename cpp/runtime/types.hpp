// Index and array types shared by every kernel.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <utility>
#include <vector>

#include "runtime/pages.hpp"

namespace mcesid {

using Index = Eigen::Index;
// Stored once an entry, so kept narrow: the steps are bound by memory traffic.
using State = std::int32_t;

using Array = Eigen::ArrayXd;
using RowMatrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// One AVX-512 register, or several narrower ones.
constexpr Index kLanes = 8;
using Lanes = Eigen::Array<double, kLanes, 1>;

// Half as wide, for rows of so few values that padding them to whole lanes would be wasteful.
constexpr Index kPack = 4;
using Pack = Eigen::Array<double, kPack, 1>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLeastNormal = std::numeric_limits<double>::min();

inline Eigen::Map<Array> view(double* data, Index size) { return {data, size}; }
inline Eigen::Map<const Array> view(const double* data, Index size) { return {data, size}; }
inline Eigen::Map<Lanes> lanes(double* data) { return Eigen::Map<Lanes>(data); }
inline Eigen::Map<const Lanes> lanes(const double* data) { return Eigen::Map<const Lanes>(data); }
inline Eigen::Map<Pack> pack(double* data) { return Eigen::Map<Pack>(data); }
inline Eigen::Map<const Pack> pack(const double* data) { return Eigen::Map<const Pack>(data); }

inline Index round_up_to_lanes(Index size) { return (size + kLanes - 1) / kLanes * kLanes; }
inline Index round_up_to_packs(Index size) { return (size + kPack - 1) / kPack * kPack; }

template <typename Container>
Index length(const Container& container) {
  return static_cast<Index>(container.size());
}

struct Range {
  Index begin;
  Index end;
  Index size() const { return end - begin; }
};

inline Eigen::Map<Array> view(double* data, Range part) { return {data + part.begin, part.size()}; }
inline Eigen::Map<const Array> view(const double* data, Range part) {
  return {data + part.begin, part.size()};
}

// Calls task(block) on consecutive blocks of at most `size` items that cover `whole`.
template <typename Task>
void for_each_block(Range whole, Index size, const Task& task) {
  for (Index begin = whole.begin; begin < whole.end; begin += size)
    task(Range{begin, std::min(begin + size, whole.end)});
}

// Calls task(first, a constant width) on pieces that cover `size`, the widest first.
template <Index Widest, typename Task>
void in_chunks(Index size, const Task& task) {
  Index e = 0;
  for (; e + Widest <= size; e += Widest) task(e, std::integral_constant<int, Widest>());
  if constexpr (Widest > kLanes) {
    for (; e + kLanes <= size; e += kLanes) task(e, std::integral_constant<int, kLanes>());
  }
  for (; e < size; ++e) task(e, std::integral_constant<int, 1>());
}

template <typename Value>
void sort_distinct(std::vector<Value>& values) {
  if (!std::is_sorted(values.begin(), values.end())) std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

// One array for every step (stride 0), or one for each.
struct Schedule {
  const double* data = nullptr;
  Index stride = 0;
  const double* at(Index step) const { return data + step * stride; }
};

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

inline void require_keys(const std::vector<Index>& keys, Index limit) {
  require(length(keys) < std::numeric_limits<State>::max(), "too many listed entries");
  Index previous = -1;
  for (const Index key : keys) {
    require(previous < key && key < limit, "keys must be ascending and in range");
    previous = key;
  }
}

}  // namespace mcesid
