#include "runtime/counting.hpp"

#include <memory>
#include <numeric>

#include "runtime/hashing.hpp"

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

// The shift that leaves numbers up to `largest` below `buckets`.
int shift_below(Index largest, Index buckets) {
  int shift = 0;
  while (largest >> shift >= buckets) ++shift;
  return shift;
}

// Deals the items into about as many buckets by their keys, so that each sort is of a few.
void sort_in_cache(Keyed* items, Index size, std::vector<Keyed>& copy, std::vector<Index>& ends) {
  if (size == 0) return;
  const auto by_key = [](const Keyed& a, const Keyed& b) { return a.key < b.key; };
  const auto [first, last] = std::minmax_element(items, items + size, by_key);
  const Index least = first->key;
  const int shift = shift_below(last->key - least, size);
  copy.assign(items, items + size);
  ends.assign(size + 1, 0);
  for (const Keyed& item : copy) ++ends[((item.key - least) >> shift) + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (const Keyed& item : copy) items[ends[(item.key - least) >> shift]++] = item;
  for (Index bucket = 0, begin = 0; shift > 0 && begin < size; begin = ends[bucket++]) {
    if (ends[bucket] - begin > 1) std::sort(items + begin, items + ends[bucket], by_key);
  }
}

std::vector<Index> rank_by_sorting(const Index* keys, Index size, Index largest, Index* codes,
                                   const Team& team) {
  const Index buckets = std::min(kBuckets, size / kBuckets + 1);
  const int shift = shift_below(largest, buckets), parts = team.parts(size * kSortCost);
  // For each thread, its count in each bucket, and then where it writes next in each.
  std::vector<std::vector<Index>> free(parts, std::vector<Index>(buckets));
  team.run(parts, [&](int part) {
    for (auto [i, end] = even_share(size, part, parts); i < end; ++i)
      ++free[part][keys[i] >> shift];
  });
  std::vector<Index> starts{0};
  for (Index bucket = 0, total = 0; bucket < buckets; ++bucket) {
    for (auto& counts : free) total += std::exchange(counts[bucket], total);
    starts.push_back(total);
  }
  const std::unique_ptr<Keyed[]> sorted(new Keyed[size]);
  prefer_huge_pages(sorted.get(), size * sizeof(Keyed));
  team.run(parts, [&](int part) {
    for (auto [i, end] = even_share(size, part, parts); i < end; ++i)
      sorted[free[part][keys[i] >> shift]++] = {keys[i], i};
  });

  team.poll();
  const auto is_new = [&](Index place, Index first) {
    return place == first || sorted[place].key != sorted[place - 1].key;
  };
  std::vector<Index> first_codes(parts + 1);
  team.run(parts, [&](int part) {
    std::vector<Keyed> copy;
    std::vector<Index> ends;
    Index count = 0;
    for (auto [bucket, end] = weighted_share(starts, part, parts); bucket < end; ++bucket) {
      const Index first = starts[bucket], last = starts[bucket + 1];
      sort_in_cache(sorted.get() + first, last - first, copy, ends);
      for (Index place = first; place < last; ++place) count += is_new(place, first);
    }
    first_codes[part + 1] = count;
  });
  std::partial_sum(first_codes.begin(), first_codes.end(), first_codes.begin());
  std::vector<Index> distinct(first_codes.back());
  team.run(parts, [&](int part) {
    const Range share = weighted_share(starts, part, parts);
    Index code = first_codes[part] - 1;
    for (Index place = starts[share.begin]; place < starts[share.end]; ++place) {
      code += is_new(place, starts[share.begin]);
      distinct[code] = sorted[place].key;
      codes[sorted[place].position] = code;
    }
  });
  return distinct;
}

}  // namespace

std::vector<Index> rank_keys(const Index* keys, Index size, Index* codes, const Team& team) {
  if (size == 0) return {};
  const Eigen::Map<const Eigen::ArrayX<Index>> values(keys, size);
  require(values.minCoeff() >= 0, "a key is negative");
  const Index largest = values.maxCoeff();
  return largest / 2 < size ? rank_by_table(keys, size, largest, codes)
                            : rank_by_sorting(keys, size, largest, codes, team);
}

// The scrambled values are combined as Python once combined those of a tuple. Changing that would
// change every split and fold.
void add_row_hashes(const std::vector<const Index*>& columns, Index seed, const Index* groups,
                    Index size, std::uint64_t* sums) {
  const Index values = length(columns) + 1;
  for (Index row = 0; row < size; ++row) {
    std::uint64_t hash = 0x345678, multiplier = 1000003;
    for (Index place = 0; place < values; ++place) {
      hash = (hash ^ scrambled(place + 1 < values ? columns[place][row] : seed)) * multiplier;
      multiplier += 82520 + 2 * (values - place);
    }
    sums[groups[row]] += hash + 97531;
  }
}

}  // namespace mcesid
