#include <list>
#include <mutex>
#include <utility>

#include "bindings/arrays.hpp"
#include "planning/joined_runs.hpp"
#include "planning/td_errors.hpp"

namespace mcesid {
namespace {

// The arrays of LoggedResults and of RowClasses, as Python gives them.
using ResultArrays = std::tuple<Input<State>, Input<State>, Doubles, Doubles, Doubles>;
using ClassArrays = std::tuple<Index, Input<State>, Doubles>;

class BoundChain {
 public:
  BoundChain(const std::shared_ptr<Operator>& layout, const Doubles& potentials, const Doubles& w,
             const Doubles& model_weights, const Doubles& survival, const Team& team)
      : states_(layout->states()),
        actions_(layout->actions()),
        rows_(layout->rows()),
        held_{potentials, w, model_weights, survival} {
    const ChainParts parts{layout,
                           checked(potentials, {layout->size()}, "potentials"),
                           checked(w, {states_}, "w"),
                           checked(model_weights, {rows_}, "model_weights"),
                           checked(survival, {kAny, states_}, "survival"),
                           survival.shape(0)};
    require(parts.survival_rows == 1 || parts.survival_rows == actions_,
            "survival must have one row, or one for each action");
    without_gil([&] { chain_.emplace(parts, team); });
  }

  void add(const Input<Index>& starts, const Input<State>& columns, const Doubles& weights) {
    checked(columns, {kAny}, "columns");
    require_below(columns, 2 * states_, "no such column");
    const ListedMoves list{checked_starts(starts, rows_, columns.size()), columns.data(),
                           checked(weights, {columns.size()}, "weights")};
    HeldLists added{{starts, columns, weights}};
    run([&] {
      chain_->add(list);
      held_lists_.splice(held_lists_.end(), added);
    });
  }

  void remove_last() {
    HeldLists removed;
    run([&] {
      chain_->remove_last();
      removed.splice(removed.end(), held_lists_, std::prev(held_lists_.end()));
    });
  }

  Doubles expect(const Doubles& values) {
    const double* given = checked(values, {2, states_}, "values");
    Doubles result = output({rows_});
    double* out = result.mutable_data();
    run([&] { chain_->expect(given, out); });
    return result;
  }

  Doubles arrivals(const Doubles& visits) {
    const double* mass = checked(visits, {rows_}, "visits");
    Doubles result = output({states_});
    double* out = result.mutable_data();
    run([&] { chain_->arrivals(mass, out); });
    return result;
  }

  py::tuple masses(const py::array& policy, Index steps, double discount, const Doubles& initial) {
    const auto [held, chosen] = to_policy(policy, steps);
    const double* start = checked(initial, {states_}, "initial");
    Doubles by_step = output({steps, states_}), visits = output({rows_});
    double *masses_out = by_step.mutable_data(), *visits_out = visits.mutable_data();
    run([&, &step_policy = chosen] {
      follow_masses(*chain_, step_policy, {steps, discount}, start, masses_out, visits_out);
    });
    return py::make_tuple(by_step, visits);
  }

  py::tuple values(const py::array& policy, Index steps, double discount, const Doubles& paid,
                   const std::optional<Doubles>& by_step,
                   const std::optional<Doubles>& final_values) {
    const auto [held, chosen] = to_policy(policy, steps);
    const Horizon horizon{steps, discount, checked(final_values, {states_}, "final_values")};
    const Schedule rewards = checked_schedule(paid, steps, rows_, "paid");
    const double* mass = checked(by_step, {steps, states_}, "masses");
    Doubles result = output({steps + 1, states_}), slopes = output({mass ? rows_ : 0});
    double *values_out = result.mutable_data(), *slopes_out = slopes.mutable_data();
    run([&, &step_policy = chosen] {
      follow_values(*chain_, step_policy, horizon, rewards, values_out, mass, slopes_out);
    });
    return py::make_tuple(result, slopes);
  }

  Doubles masses_by_class(const py::array& policy, const Doubles& by_step,
                          const ClassArrays& class_arrays) {
    const double* mass = checked(by_step, {kAny, states_}, "masses");
    const Index steps = by_step.shape(0);
    const auto [held, chosen] = to_policy(policy, steps);
    const RowClasses classes = to_classes(class_arrays);
    Doubles result = output({steps, classes.count});
    double* out = result.mutable_data();
    run([&, &step_policy = chosen] {
      class_masses(*chain_, step_policy, steps, mass, classes, out);
    });
    return result;
  }

  py::tuple errors_by_class(const py::array& policy, Index steps, double discount,
                            const Doubles& paid, const ResultArrays& result_arrays,
                            const ClassArrays& class_arrays,
                            const std::optional<Doubles>& final_values) {
    const auto [held, chosen] = to_policy(policy, steps);
    const Horizon horizon{steps, discount, checked(final_values, {states_}, "final_values")};
    const Schedule rewards = checked_schedule(paid, steps, rows_, "paid");
    const LoggedResults results = to_results(result_arrays, steps);
    const RowClasses classes = to_classes(class_arrays);
    Doubles values = output({steps + 1, states_}), errors = output({steps, classes.count});
    double *values_out = values.mutable_data(), *errors_out = errors.mutable_data();
    run([&, &step_policy = chosen] {
      class_errors(*chain_, step_policy, horizon, rewards, results, classes, values_out,
                   errors_out);
    });
    return py::make_tuple(values, errors);
  }

  Doubles influences(const py::array& policy, Index steps, double discount, const Doubles& paid,
                     const ResultArrays& result_arrays, const ClassArrays& class_arrays,
                     const Doubles& by_step, double occupancy_weight, const Doubles& class_weights,
                     const std::optional<Doubles>& final_values) {
    const auto [held, chosen] = to_policy(policy, steps);
    const Horizon horizon{steps, discount, checked(final_values, {states_}, "final_values")};
    const Schedule rewards = checked_schedule(paid, steps, rows_, "paid");
    const LoggedResults results = to_results(result_arrays, steps);
    const RowClasses classes = to_classes(class_arrays);
    const double* mass = checked(by_step, {steps, states_}, "masses");
    const double* weights = checked(class_weights, {steps, classes.count}, "class_weights");
    Doubles values = output({steps + 1, states_}), result = output({results.size});
    double *values_out = values.mutable_data(), *out = result.mutable_data();
    run([&, &step_policy = chosen] {
      result_influences(*chain_, step_policy, horizon, rewards, results, classes, mass,
                        occupancy_weight, weights, values_out, out);
    });
    return result;
  }

  py::tuple plan(Index steps, double discount, const Doubles& paid, const Doubles& on_arrival,
                 const Doubles& ending_probabilities, const Doubles& ending_values,
                 const std::optional<Doubles>& radii, double worst_share,
                 const Doubles& preferences, const Doubles& prices, const Doubles& final_values) {
    require_steps(steps);
    const double* endings = checked(ending_probabilities, {rows_, kAny}, "ending_probabilities");
    const Index outcomes = ending_probabilities.shape(1);
    Doubles first_values = output({states_});
    std::copy_n(checked(final_values, {states_}, "final_values"), states_,
                first_values.mutable_data());
    Input<State> choices({steps, states_});
    const PlanRequest request{{steps, discount},
                              checked(paid, {rows_}, "paid"),
                              checked(on_arrival, {states_}, "on_arrival"),
                              outcomes,
                              endings,
                              checked(ending_values, {rows_, outcomes}, "ending_values"),
                              checked(radii, {rows_}, "radii"),
                              worst_share,
                              checked(preferences, {rows_}, "preferences"),
                              checked(prices, {steps, actions_}, "prices"),
                              first_values.mutable_data(),
                              choices.mutable_data()};
    run([&] { plan_backward(*chain_, request); });
    return py::make_tuple(choices, first_values);
  }

 private:
  // Splicing touches no reference count, so it can be done under the lock and without the GIL.
  using HeldLists = std::list<std::tuple<Input<Index>, Input<State>, Doubles>>;

  void require_steps(Index steps) const {
    require(steps >= 0 && steps < std::numeric_limits<Index>::max() / 16 / rows_, "bad steps");
  }

  // Choices [steps, states] or probabilities [1 or steps, states, actions], and their owner.
  std::pair<py::array, StepPolicy> to_policy(const py::array& policy, Index steps) const {
    require_steps(steps);
    if (policy.ndim() == 2) {
      const auto choices = policy.cast<Input<State>>();
      return {choices, {{}, checked(choices, {steps, states_}, "policy")}};
    }
    const auto probabilities = policy.cast<Doubles>();
    return {probabilities, {checked_policy(probabilities, steps, states_, actions_), nullptr}};
  }

  LoggedResults to_results(const ResultArrays& arrays, Index steps) const {
    const auto& [rows, next_states, continuations, counts, amounts] = arrays;
    const Index size = rows.size();
    require_below(rows, rows_, "no such row");
    const State* next = checked_next_states(next_states, size, states_);
    return {size,
            checked(rows, {size}, "rows"),
            next,
            checked(continuations, {size}, "continuations"),
            checked(counts, {size}, "counts"),
            checked_schedule(amounts, steps, size, "paid")};
  }

  RowClasses to_classes(const ClassArrays& arrays) const {
    const auto& [count, of_row, model_shares] = arrays;
    require_below(of_row, count, "no such class");
    return {count, checked(of_row, {rows_}, "classes"),
            checked(model_shares, {rows_}, "model_shares")};
  }

  // The chain's working arrays serve one caller at a time.
  template <typename Task>
  void run(const Task& task) {
    without_gil([&] {
      const std::lock_guard lock(in_use_);
      task();
    });
  }

  Index states_;
  Index actions_;
  Index rows_;
  std::vector<py::object> held_;
  HeldLists held_lists_;
  std::optional<Chain> chain_;
  std::mutex in_use_;
};

Doubles bound_sampled_products(const Doubles& left, const Doubles& right,
                               const Input<Index>& starts, const Input<Index>& columns,
                               const Team& team) {
  checked(left, {kAny, kAny}, "left");
  checked(right, {kAny, left.shape(1)}, "right");
  checked(columns, {kAny}, "columns");
  checked_starts(starts, left.shape(0), columns.size());
  require_below(columns, right.shape(0), "no such column");
  Doubles result = output({columns.size()});
  double* out = result.mutable_data();
  without_gil([&] {
    sampled_products(left.data(), right.data(), left.shape(1), left.shape(0), starts.data(),
                     columns.data(), out, team);
  });
  return result;
}

py::array_t<State> bound_join_runs(const Doubles& scores, const Input<State>& choices,
                                   std::vector<Index> shape, std::vector<bool> is_ordered,
                                   double change_price, const Team& team) {
  const double* score = checked(scores, {kAny, kAny}, "scores");
  const Index states = scores.shape(0), actions = scores.shape(1);
  const State* given = checked(choices, {states}, "choices");
  const auto is_choice = [&](State choice) { return choice >= -1 && choice < actions; };
  require(std::all_of(given, given + states, is_choice), "no such action");
  Index rest = states;
  for (const Index size : shape) rest = size > 0 && rest % size == 0 ? rest / size : 0;
  require(rest == 1 && shape.size() == is_ordered.size(), "the grid must have those states");
  py::array_t<State> joined(states, given);
  State* out = joined.mutable_data();
  const JoinRequest request{std::move(shape), std::move(is_ordered), actions, score, change_price};
  without_gil_if_long(scores.size(), [&] { join_runs(request, out, team); });
  return joined;
}

}  // namespace

void bind_planning(py::module_& module) {
  py::class_<BoundChain>(module, "Chain", py::module_local())
      .def(py::init<std::shared_ptr<Operator>, Doubles, Doubles, Doubles, Doubles, Team>(),
           py::arg("operator").none(false), py::arg("potentials"), py::arg("w"),
           py::arg("model_weights"), py::arg("survival"), py::arg("team"))
      .def("add", &BoundChain::add)
      .def("remove_last", &BoundChain::remove_last)
      .def("expect", &BoundChain::expect)
      .def("arrivals", &BoundChain::arrivals)
      .def("masses", &BoundChain::masses)
      .def("values", &BoundChain::values)
      .def("class_masses", &BoundChain::masses_by_class)
      .def("class_errors", &BoundChain::errors_by_class)
      .def("influences", &BoundChain::influences)
      .def("plan", &BoundChain::plan);
  module.def("join_runs", bound_join_runs);
  module.def("sampled_products", bound_sampled_products);
}

}  // namespace mcesid
