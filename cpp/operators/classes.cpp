#include "operators/classes.hpp"

#include <numeric>

namespace mcesid {
namespace {

// Divides keys into their quotients and remainders, and returns where each quotient's begin.
std::vector<Index> split_keys(const std::vector<Index>& keys, Index quotients, Index divisor,
                              std::vector<State>& by_quotient, std::vector<State>& by_remainder) {
  require_keys(keys, quotients * divisor);
  std::vector<Index> starts(quotients + 1);
  for (const Index key : keys) {
    by_quotient.push_back(State(key / divisor));
    by_remainder.push_back(State(key % divisor));
    ++starts[by_quotient.back() + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

// The value's place in an ascending range, or the end of all the values.
Index place_within(const std::vector<State>& values, Range range, Index value) {
  const auto last = values.begin() + range.end;
  const auto found = std::lower_bound(values.begin() + range.begin, last, value);
  return found != last && *found == value ? found - values.begin() : length(values);
}

}  // namespace

Classes::Classes(Index count, std::vector<State> of_source, const std::vector<Index>& source_keys,
                 std::vector<State> of_next, const std::vector<Index>& next_keys)
    : count_(count), sources_{std::move(of_source), {}, {}}, nexts_{std::move(of_next), {}, {}} {
  constexpr Index kMostClasses = 4096;
  require(count > 0 && count <= kMostClasses, "bad number of classes");
  require(states() > 0 && length(nexts_.class_of) == states(), "the ends have other states");
  for (const ClassEnd* end : {&sources_, &nexts_}) {
    for (const State label : end->class_of) require(label >= 0 && label < count, "no such class");
  }
  source_starts_ = split_keys(source_keys, states(), count, sources_.states, sources_.others);
  next_starts_ = split_keys(next_keys, count, states(), nexts_.others, nexts_.states);
}

Index Classes::source_gain(Index state, Index next) const {
  return place_within(sources_.others, source_gains(state), nexts_.class_of[next]);
}

Index Classes::next_gain(Index state, Index next) const {
  return place_within(nexts_.states, next_gains(state), next);
}

}  // namespace mcesid
