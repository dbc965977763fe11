// Classes of states, and products with the weight that they give to a transition:
//
//   pair(class of o, class of o', a) * gain(o, class of o') * gain(o', class of o)
//
// Sources and next states have classes of their own. A state has a gain for only a few classes of
// the other end, and 1 for the rest. So a product costs the pairs of classes plus those gains.
#pragma once

#include "runtime/team.hpp"

namespace mcesid {

// The classes at one end of a transition, and the state and the other end's class of each gain.
struct ClassEnd {
  std::vector<State> class_of;
  std::vector<State> states;
  std::vector<State> others;

  Index gain_count() const { return length(states); }
};

class Classes {
 public:
  // The keys of the gains are ascending. A source's is state * count + next state's class, and a
  // next state's is source's class * states + state. So a source's gains lie together, as do those
  // that it meets in its next states.
  Classes(Index count, std::vector<State> of_source, const std::vector<Index>& source_keys,
          std::vector<State> of_next, const std::vector<Index>& next_keys);

  Index count() const { return count_; }
  Index states() const { return length(sources_.class_of); }
  const ClassEnd& sources() const { return sources_; }
  const ClassEnd& nexts() const { return nexts_; }
  Index pair_of(Index state, Index next) const {
    return sources_.class_of[state] * count_ + nexts_.class_of[next];
  }

  // The gains of a source, and those that it meets.
  Range source_gains(Index state) const {
    return {source_starts_[state], source_starts_[state + 1]};
  }
  Range next_gains(Index state) const {
    return {next_starts_[sources_.class_of[state]], next_starts_[sources_.class_of[state] + 1]};
  }
  // A transition's gain at each end, or the end's gain_count() if it has none.
  Index source_gain(Index state, Index next) const;
  Index next_gain(Index state, Index next) const;

 private:
  Index count_;
  ClassEnd sources_;
  ClassEnd nexts_;
  std::vector<Index> source_starts_;
  std::vector<Index> next_starts_;
};

// One end with its gains. Tables are [source class, next class, action], and values are
// [state, action]. A Number is a double, or anything else with its arithmetic.
template <typename Number>
class WeightedEnd {
 public:
  static WeightedEnd sources(const Classes& classes, const Number* gains, Index actions,
                             const Team& team) {
    return {classes, classes.sources(), gains, actions, {classes.count() * actions, actions}, team};
  }
  static WeightedEnd nexts(const Classes& classes, const Number* gains, Index actions,
                           const Team& team) {
    return {classes, classes.nexts(), gains, actions, {actions, classes.count() * actions}, team};
  }

  // The table of the sums of gain * value, over the states of each class at this end.
  std::vector<Number> gather(const Number* values) const {
    return sum_of_parts(classes_ * classes_ * actions_, [&](int part, int parts, Number* table) {
      std::vector<Number> by_class(classes_ * actions_);
      for_each_state(part, parts, [&](Index first, Index of_class) {
        add(Number{1.0}, values + first, &by_class[of_class]);
      });
      for_each_pair(
          [&](Index of_class, Index cell) { add(Number{1.0}, &by_class[of_class], table + cell); });
      for_each_gain(part, parts, [&](Index gain, Index first, Index cell) {
        add(gains_[gain] - 1.0, values + first, table + cell);
      });
    });
  }

  // The transpose of that: for each state, the sum of gain * table over the other end's classes.
  std::vector<Number> spread(const std::vector<Number>& table) const {
    std::vector<Number> by_class(classes_ * actions_);
    for_each_pair(
        [&](Index of_class, Index cell) { add(Number{1.0}, &table[cell], &by_class[of_class]); });
    return sum_of_parts(length(end_.class_of) * actions_, [&](int part, int parts, Number* values) {
      for_each_state(part, parts, [&](Index first, Index of_class) {
        add(Number{1.0}, &by_class[of_class], values + first);
      });
      for_each_gain(part, parts, [&](Index gain, Index first, Index cell) {
        add(gains_[gain] - 1.0, &table[cell], values + first);
      });
    });
  }

  // Calls task(gain, its share of the sum of values * spread(table)), from several threads.
  template <typename Task>
  void for_each_flow(const std::vector<Number>& table, const Number* values,
                     const Task& task) const {
    const int parts = team_.parts(end_.gain_count() * actions_);
    team_.run(parts, [&](int part) {
      for_each_gain(part, parts, [&](Index gain, Index first, Index cell) {
        Number flow = table[cell] * values[first];
        for (Index action = 1; action < actions_; ++action)
          flow += table[cell + action] * values[first + action];
        task(gain, gains_[gain] * flow);
      });
    });
  }

 private:
  // In a table: of this end's class, and of the other's.
  struct Strides {
    Index this_end;
    Index other_end;
  };

  WeightedEnd(const Classes& classes, const ClassEnd& end, const Number* gains, Index actions,
              Strides strides, const Team& team)
      : classes_(classes.count()),
        end_(end),
        gains_(gains),
        actions_(actions),
        strides_(strides),
        team_(team) {}

  // Calls task(part, parts, zeroed array). Each thread's array must cost less than its work.
  template <typename Task>
  std::vector<Number> sum_of_parts(Index size, const Task& task) const {
    const Index work = end_.gain_count() * actions_;
    const int parts = int(std::clamp<Index>(work / size, 1, team_.parts(work)));
    std::vector<std::vector<Number>> sums(parts);
    team_.run(parts, [&](int part) {
      sums[part].resize(size);
      task(part, parts, sums[part].data());
    });
    for (int part = 1; part < parts; ++part) {
      for (Index index = 0; index < size; ++index) sums[0][index] += sums[part][index];
    }
    return std::move(sums[0]);
  }

  // Calls task(where a state begins in values, where its class does in [class, action]).
  template <typename Task>
  void for_each_state(int part, int parts, const Task& task) const {
    for (auto [state, last] = even_share(length(end_.class_of), part, parts); state < last; ++state)
      task(state * actions_, end_.class_of[state] * actions_);
  }

  // Calls task(gain, where its state begins in values, where its pair does in a table).
  template <typename Task>
  void for_each_gain(int part, int parts, const Task& task) const {
    for (auto [gain, last] = even_share(end_.gain_count(), part, parts); gain < last; ++gain) {
      const Index state = end_.states[gain];
      task(gain, state * actions_,
           end_.class_of[state] * strides_.this_end + end_.others[gain] * strides_.other_end);
    }
  }

  // Calls task(where this end's class begins in [class, action], where the pair does in a table).
  template <typename Task>
  void for_each_pair(const Task& task) const {
    for (Index label = 0; label < classes_; ++label) {
      for (Index other = 0; other < classes_; ++other)
        task(label * actions_, label * strides_.this_end + other * strides_.other_end);
    }
  }

  void add(Number factor, const Number* __restrict from, Number* __restrict to) const {
    if (actions_ == 1) return void(*to += factor * *from);
    for (Index action = 0; action < actions_; ++action) to[action] += factor * from[action];
  }

  Index classes_;
  const ClassEnd& end_;
  const Number* gains_;
  Index actions_;
  Strides strides_;
  const Team& team_;
};

// A table times the pairs' own factors.
template <typename Number>
std::vector<Number> times_pairs(std::vector<Number> table, const Number* pairs) {
  for (Index cell = 0; cell < length(table); ++cell) table[cell] = table[cell] * pairs[cell];
  return table;
}

}  // namespace mcesid
