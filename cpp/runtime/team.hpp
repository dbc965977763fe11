// How a kernel divides its work among threads, and how it learns that it must stop.
#pragma once

#include <algorithm>
#include <functional>

#include "runtime/pool.hpp"
#include "runtime/types.hpp"

namespace mcesid {

inline Range even_share(Index size, int part, int parts) {
  return {size * part / parts, size * (part + 1) / parts};
}

inline Range even_share(Range items, int part, int parts) {
  const Range share = even_share(items.size(), part, parts);
  return {items.begin + share.begin, items.begin + share.end};
}

// A share of the items, where cost_before[i] is the total cost of the items before i.
inline Range weighted_share(const std::vector<Index>& cost_before, int part, int parts) {
  const auto boundary = [&](int share) {
    if (share == parts) return length(cost_before) - 1;
    const Index cost = cost_before.back() * share / parts;
    return Index{std::lower_bound(cost_before.begin(), cost_before.end(), cost) -
                 cost_before.begin()};
  };
  return {boundary(part), boundary(part + 1)};
}

struct Team {
  // Multiply-adds below which another thread costs more than it saves.
  static constexpr Index kDefaultGrain = 12000;
  // An exp or a log, in multiply-adds.
  static constexpr Index kExpCost = 3;
  // A thread's multiply-adds in some hundredths of a second.
  static constexpr Index kWorkBetweenPolls = 1 << 25;

  int threads = 1;
  Index grain = kDefaultGrain;
  // Called between steps on the calling thread. It throws to abandon the pass.
  std::function<void()> poll = [] {};

  int parts(Index work) const {
    return static_cast<int>(std::clamp<Index>(work / grain, 1, threads));
  }

  template <typename Task>
  void run(int count, const Task& task) const {
    if (count == 1) return task(0);
    const auto call = [](const void* context, int part) {
      (*static_cast<const Task*>(context))(part);
    };
    run_on_pool(count, {call, &task});
  }

  // Calls task(range) on even shares of `size` items.
  template <typename Task>
  void share(Index size, Index cost_of_item, const Task& task) const {
    const int count = parts(size * cost_of_item);
    run(count, [&](int part) { task(even_share(size, part, count)); });
  }

  // For one step that may be long. Calls task(part, range) on consecutive pieces of each part's
  // even share, and polls between the rounds. So a part meets the same items in the same order as
  // in `share`.
  template <typename Task>
  void run_in_rounds(int count, Index size, Index cost_of_item, const Task& task) const {
    const Index piece_size = kWorkBetweenPolls / std::max<Index>(cost_of_item, 1) + 1;
    for (Index done = 0; done * count < size; done += piece_size) {
      if (done > 0) poll();
      run(count, [&](int part) {
        const auto [first, end] = even_share(size, part, count);
        const Range piece{first + done, std::min(first + done + piece_size, end)};
        if (piece.size() > 0) task(part, piece);
      });
    }
  }

  // Like `share`, but a thread may be given several ranges.
  template <typename Task>
  void share_in_rounds(Index size, Index cost_of_item, const Task& task) const {
    run_in_rounds(parts(size * cost_of_item), size, cost_of_item,
                  [&](int, Range piece) { task(piece); });
  }
};

// Private copies of an output that several parts scatter into.
class PartialSums {
 public:
  // Calls task(part, zeroed array), and leaves the sum of the arrays in `out`.
  template <typename Task>
  void gather(const Team& team, int parts, double* out, Index size, const Task& task) {
    if (length(copies_) < parts) copies_.resize(parts);
    team.run(parts, [&](int part) { task(part, zeroed(part, out, size)); });
    add_copies(team, parts, out, size);
  }

  // The same for Team::run_in_rounds. Calls task(part, range of the items, the part's array).
  template <typename Task>
  void gather_in_rounds(const Team& team, int parts, Index items, Index cost_of_item, double* out,
                        Index size, const Task& task) {
    if (length(copies_) < parts) copies_.resize(parts);
    team.run(parts, [&](int part) { zeroed(part, out, size); });
    team.run_in_rounds(parts, items, cost_of_item,
                       [&](int part, Range piece) { task(part, piece, array_of(part, out)); });
    add_copies(team, parts, out, size);
  }

 private:
  double* array_of(int part, double* out) { return part == 0 ? out : copies_[part].data(); }

  double* zeroed(int part, double* out, Index size) {
    if (part > 0) resize_large(copies_[part], size);
    view(array_of(part, out), size).setZero();
    return array_of(part, out);
  }

  void add_copies(const Team& team, int parts, double* out, Index size) const {
    if (parts == 1) return;
    team.share(size, 1, [&](Range range) {
      for (int part = 1; part < parts; ++part)
        view(out, range) += view(copies_[part].data(), range);
    });
  }

  std::vector<Array> copies_;
};

}  // namespace mcesid
