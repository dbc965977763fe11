// The passes over laws that list their entries: a hidden cause's worst case, and unseen steps.
#include "bindings/arrays.hpp"
#include "planning/hidden_cause.hpp"
#include "planning/unseen_steps.hpp"

namespace mcesid {
namespace {

constexpr Index kMostListedCells = Index{1} << 34;
constexpr Index kMostPeriods = 100'000;

// The first row of each state, the first entry of each row, and each entry's next state,
// probability and amounts.
using ListedArrays = std::tuple<Input<Index>, Input<Index>, Input<State>, Doubles, Doubles>;

py::tuple worst_case(const ListedArrays& arrays, const Doubles& kept, const Doubles& overriding,
                     const Doubles& charges, const Doubles& initial, Index steps, double discount,
                     double sign, double gamma, const Team& team) {
  const auto& [first_rows, first_entries, next_states, probabilities, amounts] = arrays;
  const Index states = initial.size(), rows = charges.size(), entries = next_states.size();
  require(steps >= 0 && steps <= kMostListedCells / (1 + states + rows), "bad steps");
  const State* next = checked_next_states(next_states, entries, states);
  const ListedLaw law{states,
                      checked_starts(first_rows, states, rows),
                      checked_starts(first_entries, rows, entries),
                      next,
                      checked(probabilities, {entries}, "probabilities"),
                      checked_schedule(amounts, steps, entries, "amounts")};
  const WorstCaseRequest request{{steps, discount},
                                 sign,
                                 gamma,
                                 checked_schedule(kept, steps, rows, "kept"),
                                 checked_schedule(overriding, steps, rows, "overriding"),
                                 checked(charges, {rows}, "charges"),
                                 checked(initial, {states}, "initial")};
  const Index stages = kept.shape(0);
  require(overriding.shape(0) == stages, "kept and overriding must have the same steps");
  Doubles values = output({states}), in_probabilities = filled({entries}, 0.0);
  Doubles in_kept = filled({stages, rows}, 0.0), in_overriding = filled({stages, rows}, 0.0);
  const WorstCase out{values.mutable_data(), in_probabilities.mutable_data(),
                      in_kept.mutable_data(), in_overriding.mutable_data()};
  without_gil([&] { find_worst_case(law, request, out, team); });
  return py::make_tuple(values, in_probabilities, in_kept, in_overriding);
}

// Each gap's row, periods, state reached and count.
using GapArrays = std::tuple<Input<Index>, Input<Index>, Input<State>, Doubles>;

py::tuple bound_fill_gaps(Index actions, const Input<Index>& starts,
                          const Input<State>& next_states, const Doubles& probabilities,
                          const GapArrays& arrays, const Team& team) {
  const auto& [rows, periods, reached, counts] = arrays;
  const Index law_rows = starts.size() - 1, entries = next_states.size(), size = rows.size();
  require(actions > 0 && law_rows > 0 && law_rows % actions == 0, "each state needs every action");
  const PeriodLaw law{law_rows / actions, actions, checked_starts(starts, law_rows, entries),
                      checked(next_states, {entries}, "next_states"),
                      checked(probabilities, {entries}, "probabilities")};
  const Gaps gaps{size, checked(rows, {size}, "rows"), checked(periods, {size}, "periods"),
                  checked(reached, {size}, "reached"), checked(counts, {size}, "counts")};
  require_below(next_states, law.states, "no such state");
  require_below(reached, law.states, "no such state");
  require_below(rows, law_rows, "no such row");
  for (Index gap = 0; gap < size; ++gap) {
    require(gaps.periods[gap] > 0 && gaps.periods[gap] <= kMostPeriods, "bad periods");
    require(gap == 0 || std::pair(gaps.rows[gap - 1], gaps.periods[gap - 1]) <=
                            std::pair(gaps.rows[gap], gaps.periods[gap]),
            "the gaps must be in order");
  }
  Doubles of_gaps = output({size}), expected = output({entries});
  double *gaps_out = of_gaps.mutable_data(), *expected_out = expected.mutable_data();
  without_gil([&] { fill_gaps(law, gaps, gaps_out, expected_out, team); });
  return py::make_tuple(of_gaps, expected);
}

}  // namespace

void bind_listed_laws(py::module_& module) {
  module.def("worst_case", worst_case);
  module.def("fill_gaps", bound_fill_gaps);
}

}  // namespace mcesid
