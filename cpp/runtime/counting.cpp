#include "runtime/counting.hpp"

#include <numeric>

namespace mcesid {
namespace {

// Few enough that the scatter into them stays in cache.
constexpr Index kBuckets = 2048;
constexpr Index kSortCost = 20;

struct Keyed {
  Index key;
  Index position;
};

// For keys so close together that a table can hold every possible one.
std::vector<Index> rank_by_table(const Index* keys, Index size, Index largest, Index* codes) {
  std::vector<Index> code_of(largest + 1, -1), distinct;
  for (Index i = 0; i < size; ++i) code_of[keys[i]] = 0;
  for (Index key = 0; key <= largest; ++key) {
    if (code_of[key] < 0) continue;
    code_of[key] = length(distinct);
    distinct.push_back(key);
  }
  for (Index i = 0; i < size; ++i) codes[i] = code_of[keys[i]];
  return distinct;
}

std::vector<Index> rank_by_sorting(const Index* keys, Index size, Index largest, Index* codes,
                                   const Team& team) {
  int shift = 0;
  while (largest >> shift >= kBuckets) ++shift;
  std::vector<Index> starts(kBuckets + 1, 0);
  for (Index i = 0; i < size; ++i) ++starts[(keys[i] >> shift) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Index> ends = starts;
  std::vector<Keyed> sorted(size);
  for (Index i = 0; i < size; ++i) sorted[ends[keys[i] >> shift]++] = {keys[i], i};

  team.poll();
  const int parts = team.parts(size * kSortCost);
  team.run(parts, [&](int part) {
    for (auto [bucket, end] = weighted_share(starts, part, parts); bucket < end; ++bucket) {
      std::sort(sorted.begin() + starts[bucket], sorted.begin() + starts[bucket + 1],
                [](const Keyed& a, const Keyed& b) { return a.key < b.key; });
    }
  });
  std::vector<Index> distinct;
  for (const Keyed& item : sorted) {
    if (distinct.empty() || distinct.back() != item.key) distinct.push_back(item.key);
    codes[item.position] = length(distinct) - 1;
  }
  return distinct;
}

}  // namespace

std::vector<Index> rank_keys(const Index* keys, Index size, Index* codes, const Team& team) {
  if (size == 0) return {};
  const auto [least, largest] = std::minmax_element(keys, keys + size);
  require(*least >= 0, "a key is negative");
  return *largest / 2 < size ? rank_by_table(keys, size, *largest, codes)
                             : rank_by_sorting(keys, size, *largest, codes, team);
}

}  // namespace mcesid
