// Draws from rows that reach every state, at the cost of their corrections alone. Between the
// corrected states a row is its action's background, whose running sums all its rows share.
//
// With classes the states are laid out class by class. A draw first picks a class, and then a state
// in it in the same way.
#include <cmath>
#include <numeric>

#include "operators/structured_operator.hpp"

namespace mcesid {
namespace {

// Where corrections leave less of the background than this, differences of its sums are too rough.
constexpr double kLeastShareLeft = 1e-4;

struct SummedBackground {
  Array logits;                // the largest is 0
  std::vector<double> before;  // [states + 1]
};

// The item whose share of the running sums holds the target.
Index last_at_most(const std::vector<double>& sums, Range range, double target) {
  if (range.size() <= 1) return std::min(range.begin, length(sums) - 2);
  const auto first = sums.begin();
  return std::upper_bound(first + range.begin + 1, first + range.end, target) - first - 1;
}

// The piece that a uniform number falls in, and how far into it.
std::pair<Index, double> piece_at(const std::vector<double>& before, double uniform) {
  const double target = std::min(uniform * before.back(), std::nextafter(before.back(), 0.0));
  const Index piece = last_at_most(before, {0, length(before) - 1}, target);
  return {piece, target - before[piece]};
}

// Some states as pieces in their order: a run of background, a corrected state, a run, ...
class Pieces {
 public:
  // False if the row must be read whole.
  bool read(const SummedBackground& background, Range states, const Corrections& corrections) {
    background_ = &background;
    firsts_.assign(1, states.begin);
    before_.assign(1, 0.0);
    for (const auto& [state, added] : corrections) {
      add_run_to(state);
      add_piece(state + 1, std::exp(background.logits[state] + added));
    }
    add_run_to(states.end);
    const double total = before_.back();
    const double uncorrected = background.before[states.end] - background.before[states.begin];
    return std::isfinite(total) && total > kLeastShareLeft * uncorrected;
  }

  Index draw(double uniform) const {
    const auto [piece, depth] = piece_at(before_, uniform);
    const Range states{firsts_[piece], firsts_[piece + 1]};
    const std::vector<double>& sums = background_->before;
    return last_at_most(sums, states, sums[states.begin] + depth);
  }

 private:
  void add_piece(Index end, double weight) {
    firsts_.push_back(end);
    before_.push_back(before_.back() + weight);
  }

  void add_run_to(Index end) {
    add_piece(end, background_->before[end] - background_->before[firsts_.back()]);
  }

  const SummedBackground* background_ = nullptr;
  std::vector<Index> firsts_;
  std::vector<double> before_;
};

// A counting sort: the items in the order of their groups, and where each group begins.
struct GroupedItems {
  template <typename GroupOf>
  GroupedItems(Index count, Index groups, const GroupOf& group_of)
      : items(count), starts(groups + 1) {
    for (Index item = 0; item < count; ++item) ++starts[group_of(item) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<Index> free = starts;
    for (Index item = 0; item < count; ++item) items[free[group_of(item)]++] = State(item);
  }
  Range of(Index group) const { return {starts[group], starts[group + 1]}; }

  std::vector<State> items;
  std::vector<Index> starts;
};

// For each action, or one for all. `order` lists the states, unless it is empty.
std::vector<SummedBackground> summed_backgrounds(const StructuredOperator& layout,
                                                 const double* potentials, const double* w,
                                                 const std::vector<State>& order,
                                                 const Team& team) {
  const Index states = layout.states(), actions = layout.actions();
  const bool has_columns = layout.parts().columns;
  std::vector<SummedBackground> backgrounds(has_columns ? actions : 1);
  team.share(length(backgrounds), states * Team::kExpCost, [&](Range action_range) {
    for (Index action = action_range.begin; action < action_range.end; ++action) {
      auto& [logits, before] = backgrounds[action];
      logits = view(w, states);
      for (Index state = 0; has_columns && state < states; ++state)
        logits[state] += potentials[state * actions + action];
      if (!order.empty()) logits = logits(order).eval();
      logits -= logits.maxCoeff();
      const Array weights = logits.exp();
      before.assign(states + 1, 0.0);
      std::partial_sum(weights.begin(), weights.end(), before.begin() + 1);
    }
  });
  return backgrounds;
}

// What the draws from all rows share, where there are classes.
struct ClassTables {
  ClassTables(const StructuredOperator& layout, const ClassAffinity& given,
              const double* potentials, const double* w, const Team& team)
      : affinity(given),
        classes(given.classes()),
        members(layout.states(), classes.count(),
                [&](Index state) { return classes.nexts().class_of[state]; }),
        gains(classes.nexts().gain_count(), classes.count() * classes.count(),
              [&](Index gain) {
                const ClassEnd& end = classes.nexts();
                return end.others[gain] * classes.count() + end.class_of[end.states[gain]];
              }),
        place_of(layout.states()),
        backgrounds(summed_backgrounds(layout, potentials, w, members.items, team)) {
    const Index columns = length(backgrounds);
    Array weights(layout.states() * columns);
    for (Index place = 0; place < layout.states(); ++place) {
      place_of[members.items[place]] = State(place);
      for (Index column = 0; column < columns; ++column)
        weights[members.items[place] * columns + column] = backgrounds[column].logits[place];
    }
    weights = weights.exp();
    sums = WeightedEnd<double>::nexts(classes, affinity.next_gains().data(), columns, team)
               .gather(weights.data());
  }

  const ClassAffinity& affinity;
  const Classes& classes;
  GroupedItems members;  // the states, by their class as next states
  GroupedItems gains;    // the next states' gains, by pair of classes
  std::vector<State> place_of;
  std::vector<SummedBackground> backgrounds;
  std::vector<double> sums;  // [pair, background]: of the next states' weights and gains
};

class ClassedRow {
 public:
  ClassedRow(const StructuredOperator& layout, const ClassTables& tables)
      : layout_(layout), tables_(tables) {}

  // False if the row must be read whole.
  bool read(const double* potentials, Index row) {
    const Classes& classes = tables_.classes;
    const Index state = row / layout_.actions(), action = row % layout_.actions();
    const Index columns = length(tables_.backgrounds), column = action % columns;
    background_ = &tables_.backgrounds[column];
    first_pair_ = classes.sources().class_of[state] * classes.count();
    Array sums(classes.count());
    for (Index label = 0; label < sums.size(); ++label)
      sums[label] = tables_.sums[(first_pair_ + label) * columns + column];
    const Array factors = tables_.affinity.class_factors(state, action);
    const double uncorrected = (factors * sums).sum();
    layout_.read_corrections(potentials, row, corrections_);
    for (const auto& [next, added] : corrections_) {
      const double gain = tables_.affinity.next_gains()[classes.next_gain(state, next)];
      const double weight = gain * std::exp(background_->logits[tables_.place_of[next]]);
      sums[classes.nexts().class_of[next]] += weight * std::expm1(added);
    }
    sums = factors * sums.max(0.0);
    before_.assign(classes.count() + 1, 0.0);
    std::partial_sum(sums.begin(), sums.end(), before_.begin() + 1);
    return std::isfinite(before_.back()) && before_.back() > kLeastShareLeft * uncorrected;
  }

  Index draw(double uniform) {
    const ClassEnd& end = tables_.classes.nexts();
    const auto [label, depth] = piece_at(before_, uniform);
    in_class_.clear();
    for (auto [place, last] = tables_.gains.of(first_pair_ + label); place < last; ++place) {
      const Index gain = tables_.gains.items[place];
      in_class_.emplace_back(tables_.place_of[end.states[gain]],
                             std::log(tables_.affinity.next_gains()[gain]));
    }
    for (const auto& [state, added] : corrections_) {
      if (end.class_of[state] == label) in_class_.emplace_back(tables_.place_of[state], added);
    }
    merge_corrections(in_class_);
    // A class whose weight has cancelled is rough, but holds too little of the row to matter.
    pieces_.read(*background_, tables_.members.of(label), in_class_);
    return tables_.members.items[pieces_.draw(depth / (before_[label + 1] - before_[label]))];
  }

 private:
  const StructuredOperator& layout_;
  const ClassTables& tables_;
  const SummedBackground* background_ = nullptr;
  Index first_pair_ = 0;
  Corrections corrections_;
  Corrections in_class_;
  std::vector<double> before_;  // by class
  Pieces pieces_;
};

class PlainRow {
 public:
  PlainRow(const StructuredOperator& layout, const std::vector<SummedBackground>& backgrounds)
      : layout_(layout), backgrounds_(backgrounds) {}

  bool read(const double* potentials, Index row) {
    layout_.read_corrections(potentials, row, corrections_);
    const SummedBackground& background = backgrounds_[row % length(backgrounds_)];
    return pieces_.read(background, {0, layout_.states()}, corrections_);
  }
  Index draw(double uniform) const { return pieces_.draw(uniform); }

 private:
  const StructuredOperator& layout_;
  const std::vector<SummedBackground>& backgrounds_;
  Corrections corrections_;
  Pieces pieces_;
};

template <typename Row, typename Tables>
void draw_rows(const StructuredOperator& layout, const Tables& tables, const double* potentials,
               const Draws& draws, const Team& team) {
  team.share(draws.count, (1 + layout.band().size()) * Team::kExpCost, [&](Range items) {
    Row row(layout, tables);
    bool is_trusted = false;
    for (Index item = items.begin; item < items.end; ++item) {
      if (item == items.begin || draws.rows[item] != draws.rows[item - 1])
        is_trusted = row.read(potentials, draws.rows[item]);
      if (is_trusted) draws.next[item] = row.draw(draws.uniforms[item]);
    }
  });
}

}  // namespace

void StructuredOperator::sample_quickly(const double* potentials, const double* w,
                                        const Draws& draws, const Team& team) const {
  // The backgrounds cost as much as reading a row for each action.
  if (!parts_.background || draws.count <= actions()) return;
  if (!affinity_) {
    const auto backgrounds = summed_backgrounds(*this, potentials, w, {}, team);
    draw_rows<PlainRow>(*this, backgrounds, potentials, draws, team);
  } else if (const auto* classes = dynamic_cast<const ClassAffinity*>(affinity_.get())) {
    const ClassTables tables(*this, *classes, potentials, w, team);
    draw_rows<ClassedRow>(*this, tables, potentials, draws, team);
  }
}

}  // namespace mcesid
