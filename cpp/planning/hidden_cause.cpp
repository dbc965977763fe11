#include "planning/hidden_cause.hpp"

#include <numeric>

namespace mcesid {
namespace {

class WorstCasePasses {
 public:
  WorstCasePasses(const ListedLaw& law, const WorstCaseRequest& request, const Team& team)
      : law_(law),
        request_(request),
        team_(team),
        cost_of_state_(4 * (1 + law.entries() / std::max<Index>(law.states, 1))),
        values_(RowMatrix::Zero(request.horizon.steps + 1, law.states)),
        thresholds_(law.rows(), request.gamma > 1.0 ? request.horizon.steps : 0),
        order_(thresholds_.size() ? law.entries() : 0),
        is_ordered_(law.rows(), false) {}

  void backward(double* first_values) {
    for (Index step = request_.horizon.steps - 1; step >= 0; --step) {
      team_.poll();
      team_.share(law_.states, cost_of_state_, [&](Range states) {
        Row row;
        for (Index state = states.begin; state < states.end; ++state) {
          for_each_row(step, state, row, [&] {
            if (is_tilted(row)) thresholds_(row.index, step) = find_threshold(row);
            values_(step, state) += row.kept * row.mean + row.overriding * worst(step, row).mean;
          });
        }
      });
    }
    view(first_values, law_.states) = values_.row(0).transpose();
  }

  void forward(const WorstCase& out) const {
    Array mass = view(request_.initial, law_.states), next_mass(law_.states);
    const int parts = team_.parts(law_.states * cost_of_state_);
    PartialSums sums;
    for (Index step = 0; step < request_.horizon.steps; ++step) {
      team_.poll();
      sums.gather(team_, parts, next_mass.data(), law_.states, [&](int part, double* arrived) {
        const Range states = even_share(law_.states, part, parts);
        Row row;
        for (Index state = states.begin; state < states.end; ++state) {
          if (mass[state] == 0.0) continue;
          for_each_row(step, state, row, [&] { carry(step, row, mass[state], out, arrived); });
        }
      });
      mass = request_.horizon.discount * next_mass;
    }
  }

 private:
  struct Row {
    Index index = 0;
    Index first_entry = 0;
    const double* probabilities = nullptr;
    double kept = 0.0;
    double overriding = 0.0;
    double mean = 0.0;
    std::vector<double> worths;  // of each result: what it pays, and the value of going on
  };

  // The worst law has the weight gamma below the threshold, and 1 / gamma above it.
  struct WorstLaw {
    double mean;
    double threshold;
    double weight_at_threshold;
  };

  template <typename Task>
  void for_each_row(Index step, Index state, Row& row, const Task& task) const {
    const double *amounts = law_.amounts.at(step), *futures = &values_(step + 1, 0);
    for (row.index = law_.first_rows[state]; row.index < law_.first_rows[state + 1]; ++row.index) {
      row.kept = request_.kept.at(step)[row.index];
      row.overriding = request_.overriding.at(step)[row.index];
      if (row.kept == 0.0 && row.overriding == 0.0) continue;
      row.first_entry = law_.first_entries[row.index];
      row.probabilities = law_.probabilities + row.first_entry;
      row.worths.resize(law_.first_entries[row.index + 1] - row.first_entry);
      row.mean = 0.0;
      for (Index place = 0; place < length(row.worths); ++place) {
        const State next = law_.next_states[row.first_entry + place];
        const double future = next < 0 ? 0.0 : request_.horizon.discount * futures[next];
        row.worths[place] = request_.sign * amounts[row.first_entry + place] + future;
        row.mean += row.probabilities[place] * row.worths[place];
      }
      task();
    }
  }

  bool is_tilted(const Row& row) const {
    return row.overriding != 0.0 && request_.gamma > 1.0 && std::isfinite(row.mean) &&
           !row.worths.empty();
  }

  // The result at the worths' quantile of 1 / (1 + gamma). Its worth itself could round another way
  // in the forward pass.
  State find_threshold(const Row& row) {
    State *const first = &order_[row.first_entry], *const end = first + row.worths.size();
    const auto is_worse = [&](State left, State right) {
      return row.worths[left] < row.worths[right];
    };
    if (!is_ordered_[row.index]) {
      std::iota(first, end, 0);
      std::sort(first, end, is_worse);
      is_ordered_[row.index] = true;
    }
    // The order hardly changes from one step to the next, so insertion mends it.
    for (State* place = first + 1; place < end; ++place) {
      if (is_worse(*place, place[-1]))
        std::rotate(std::upper_bound(first, place, *place, is_worse), place, place + 1);
    }
    double left = 1.0 / (1.0 + request_.gamma);
    const State* place = first;
    while (place + 1 < end && (left -= row.probabilities[*place]) > 0.0) ++place;
    return *place;
  }

  WorstLaw worst(Index step, const Row& row) const {
    const double charge = request_.charges[row.index], gamma = request_.gamma;
    if (!is_tilted(row)) return {row.mean - charge, row.mean, 1.0};
    const double threshold = row.worths[thresholds_(row.index, step)];
    double shortfall = 0.0, below = 0.0, tied = 0.0;
    for (Index place = 0; place < length(row.worths); ++place) {
      const double gap = threshold - row.worths[place], probability = row.probabilities[place];
      shortfall += probability * std::max(gap, 0.0);
      below += gap > 0.0 ? probability : 0.0;
      tied += gap == 0.0 ? probability : 0.0;
    }
    const double mean =
        threshold + (row.mean - threshold) / gamma - (gamma - 1 / gamma) * shortfall;
    const double rest = 1.0 - gamma * below - (1.0 - below - tied) / gamma;
    return {mean - charge, threshold, tied > 0.0 ? rest / tied : 0.0};
  }

  void carry(Index step, const Row& row, double mass, const WorstCase& out, double* arrived) const {
    const WorstLaw law = worst(step, row);
    const Index slope = step * request_.kept.stride + row.index;
    out.in_kept[slope] += mass * row.mean;
    out.in_overriding[slope] += mass * law.mean;
    const double below = is_tilted(row) ? request_.gamma : 1.0, above = 1.0 / below;
    for (Index place = 0; place < length(row.worths); ++place) {
      const Index entry = row.first_entry + place;
      const double gap = row.worths[place] - law.threshold;
      const double ratio = gap < 0.0 ? below : gap > 0.0 ? above : law.weight_at_threshold;
      const double weight = mass * (row.kept + row.overriding * ratio);
      out.in_probabilities[entry] += weight * gap;
      const State next = law_.next_states[entry];
      if (next >= 0) arrived[next] += weight * row.probabilities[place];
    }
  }

  const ListedLaw& law_;
  const WorstCaseRequest& request_;
  const Team& team_;
  Index cost_of_state_;
  RowMatrix values_;                  // [steps + 1, states]
  Eigen::ArrayXX<State> thresholds_;  // [rows, steps]
  std::vector<State> order_;          // of each row's entries, by their worth at the latest step
  std::vector<char> is_ordered_;
};

}  // namespace

void find_worst_case(const ListedLaw& law, const WorstCaseRequest& request, const WorstCase& out,
                     const Team& team) {
  WorstCasePasses passes(law, request, team);
  passes.backward(out.values);
  passes.forward(out);
}

}  // namespace mcesid
