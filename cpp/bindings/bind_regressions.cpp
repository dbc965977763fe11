// The regressions on tents that planning uses, and the tree of a rule.
#include "bindings/arrays.hpp"
#include "planning/fitted_q.hpp"
#include "planning/policy_tree.hpp"
#include "planning/reward_regression.hpp"

namespace mcesid {
namespace {

constexpr Index kMostTentFunctions = 1 << 12;
constexpr Index kMostTentCells = 1 << 24;  // of all the terms, where each cell has a table's row
constexpr Index kMostTreeCodes = 256;
constexpr int kDeepestTree = 16;

// An input, the number of functions, and each code's lower function and share.
using TentArguments = std::tuple<Index, Index, Input<State>, Doubles>;

TentBasis checked_basis(const std::vector<std::vector<TentArguments>>& terms) {
  require(!terms.empty() && terms[0].empty(), "a basis begins with the constant");
  std::vector<TentTerm> made;
  for (const auto& factors : terms) {
    require(length(factors) <= TentBasis::kMostFactors, "a term has too many factors");
    TentTerm& term = made.emplace_back();
    for (const auto& [input, size, lower, share] : factors) {
      const State* lowers = checked(lower, {kAny}, "lower");
      const double* shares = checked(share, {lower.size()}, "share");
      require(input >= 0 && size > 0 && size <= kMostTentFunctions && lower.size() > 0 &&
                  lower.size() <= std::numeric_limits<State>::max(),
              "tents need an input, codes and functions");
      for (Index code = 0; code < lower.size(); ++code) {
        require(lowers[code] >= -1 && lowers[code] + Index{shares[code] > 0.0} < size &&
                    shares[code] >= 0.0 && shares[code] <= 1.0,
                "a code has no such function");
      }
      term.push_back({input, size, to_vector(lower), to_vector(share)});
    }
  }
  TentBasis basis(std::move(made));
  require(basis.size() <= kMostTentFunctions, "the basis is too large");
  return basis;
}

void require_codes(const CodedRows& rows, Index input, Index limit) {
  const State* codes = rows.codes + input * rows.size;
  const auto is_known = [&](State code) { return code >= 0 && code < limit; };
  require(std::all_of(codes, codes + rows.size, is_known), "a code is out of range");
}

CodedRows checked_codes(const TentBasis& basis, const Input<State>& codes) {
  const CodedRows rows{codes.ndim() == 2 ? codes.shape(1) : 0,
                       checked(codes, {kAny, kAny}, "codes")};
  std::vector<Index> limits(codes.shape(0), std::numeric_limits<Index>::max());
  for (const TentTerm& term : basis.terms()) {
    for (const InputTents& tents : term) {
      require(tents.input < length(limits), "an input is missing");
      limits[tents.input] = std::min(limits[tents.input], tents.codes());
    }
  }
  for (Index input = 0; input < length(limits); ++input) require_codes(rows, input, limits[input]);
  return rows;
}

Doubles predict_on_tents(const TentBasis& basis, const Input<State>& codes, const Doubles& weights,
                         const Team& team) {
  const CodedRows rows = checked_codes(basis, codes);
  const double* coefficients = checked(weights, {basis.size(), kAny}, "weights");
  const Index width = weights.shape(1);
  Doubles result = output({rows.size, width});
  double* out = result.mutable_data();
  without_gil([&] { basis.predict(rows, coefficients, width, out, team); });
  return result;
}

// Each cell's row, arrival's class, count and mean.
using CellArrays = std::tuple<Input<Index>, Input<State>, Doubles, Doubles>;

std::vector<RewardCell> checked_cells(const RewardDesign& design, const CellArrays& arrays) {
  const auto& [rows, arrivals, counts, means] = arrays;
  const Index size = rows.size();
  const Index* row = checked(rows, {size}, "rows");
  const State* arrival = checked(arrivals, {size}, "arrivals");
  const double* count = checked(counts, {size}, "counts");
  const double* mean = checked(means, {size}, "means");
  require_below(rows, design.states * design.actions(), "no such row");
  std::vector<RewardCell> cells;
  cells.reserve(size);
  for (Index cell = 0; cell < size; ++cell) {
    require(arrival[cell] >= -1 && arrival[cell] < design.arrival_classes && count[cell] > 0.0,
            "a cell needs a known arrival and a count");
    require(cell == 0 ||
                std::pair(row[cell - 1], arrival[cell - 1]) < std::pair(row[cell], arrival[cell]),
            "the cells must rise");
    cells.push_back({row[cell], arrival[cell], count[cell], mean[cell]});
  }
  return cells;
}

RewardRegression fit_reward(const TentBasis& basis, const Input<State>& codes,
                            std::vector<State> action_slots, Index functions_a_slot,
                            Index arrival_classes, const CellArrays& cell_arrays,
                            const Doubles& basis_precision, double arrival_precision, double noise,
                            std::vector<double> state_variances, std::vector<double> pair_variances,
                            const Team& team) {
  const Index states = checked_codes(basis, codes).size, size = basis.size();
  const auto is_slot = [](State slot) { return slot >= -1 && slot < kMostTentFunctions; };
  require(!action_slots.empty() && std::all_of(action_slots.begin(), action_slots.end(), is_slot),
          "each action needs a slot");
  require(functions_a_slot > 0 && functions_a_slot <= size && arrival_classes >= 0 &&
              arrival_classes <= kMostTentFunctions,
          "bad numbers of functions");
  RewardDesign design{
      basis, states, to_vector(codes), std::move(action_slots), functions_a_slot, arrival_classes};
  require(design.size() <= kMostTentFunctions, "the design is too large");
  require(noise > 0.0 && !state_variances.empty() && !pair_variances.empty(), "bad variances");
  const double* precision = checked(basis_precision, {size, size}, "basis_precision");
  RewardPrior prior{Eigen::Map<const RowMatrix>(precision, size, size), arrival_precision, noise,
                    std::move(state_variances), std::move(pair_variances)};
  std::vector<RewardCell> cells = checked_cells(design, cell_arrays);
  std::optional<RewardRegression> fit;
  without_gil([&] { fit.emplace(std::move(design), std::move(prior), std::move(cells), team); });
  return std::move(*fit);
}

py::tuple reward_means(const RewardRegression& fit, const Team& team) {
  const RewardDesign& design = fit.design();
  Doubles rows = output({design.states, design.actions()});
  Doubles arrivals = output({design.arrival_classes});
  double *rows_out = rows.mutable_data(), *arrivals_out = arrivals.mutable_data();
  without_gil_if_long(rows.size(), [&] { fit.means(rows_out, arrivals_out, team); });
  return py::make_tuple(rows, arrivals);
}

Doubles reward_deviations(const RewardRegression& fit, const Team& team) {
  Doubles result = output({fit.design().states, fit.design().actions()});
  double* out = result.mutable_data();
  without_gil([&] { fit.deviations(out, team); });
  return result;
}

py::tuple reward_variance(const RewardRegression& fit, const Doubles& visits,
                          const Doubles& arrivals, const Team& team) {
  const RewardDesign& design = fit.design();
  const double* of_rows = checked(visits, {design.states * design.actions()}, "visits");
  const double* of_classes = checked(arrivals, {design.arrival_classes}, "arrivals");
  Doubles influences = output({fit.cells()});
  double *out = influences.mutable_data(), variance = 0.0;
  without_gil([&] { variance = fit.variance(of_rows, of_classes, out, team); });
  return py::make_tuple(variance, influences);
}

FittedQ make_fitted_q(const TentBasis& basis, const Doubles& ridges, const Input<State>& states,
                      const Input<State>& reached, const Team& team) {
  const CodedRows from = checked_codes(basis, states), to = checked_codes(basis, reached);
  require(from.size > 0 && to.size > 0 && to.size % from.size == 0,
          "each state needs a transition for every action");
  const Index actions = to.size / from.size;
  require(basis.cells() <= kMostTentCells / actions, "the tables are too large");
  const double* ridge = checked(ridges, {basis.size()}, "ridges");
  std::optional<FittedQ> fit;
  without_gil([&] { fit.emplace(basis, ridge, from, to, actions, team); });
  return std::move(*fit);
}

py::tuple solve_fitted_q(const FittedQ& fit, double discount, const Doubles& rewards,
                         const Doubles& goes_on, const Doubles& practice, const Doubles& errors,
                         const Doubles& prices, double caution, const Team& team) {
  const Index actions = fit.actions(), transitions = fit.states() * actions;
  const double* price = checked(prices, {kAny, actions}, "prices");
  const Index steps = prices.shape(0);
  Doubles weights = output({steps, fit.functions(), actions}), charges = output({steps});
  const FittedQRequest request{{steps, discount},
                               checked_schedule(rewards, steps, transitions, "rewards"),
                               checked(goes_on, {transitions}, "goes_on"),
                               checked(practice, {fit.states(), actions}, "practice"),
                               checked(errors, {transitions, actions}, "errors"),
                               price,
                               caution,
                               weights.mutable_data(),
                               charges.mutable_data()};
  without_gil([&] { fit.solve(request, team); });
  return py::make_tuple(weights, charges);
}

std::vector<std::pair<Index, Index>> policy_tree(const Input<State>& codes, const Doubles& scores,
                                                 int depth, double split_price, const Team& team) {
  const double* score = checked(scores, {kAny, kAny}, "scores");
  const CodedRows rows{scores.shape(0), checked(codes, {kAny, scores.shape(0)}, "codes")};
  require(rows.size > 0 && scores.shape(1) > 0 && depth >= 0 && depth <= kDeepestTree,
          "a tree needs rows, actions and a small depth");
  require_below(codes, kMostTreeCodes, "a code is out of range");
  TreeRequest request{rows, {}, scores.shape(1), score, depth, split_price};
  for (Index input = 0; input < codes.shape(0); ++input) {
    const State* first = rows.codes + input * rows.size;
    request.codes.push_back(*std::max_element(first, first + rows.size) + 1);
  }
  std::vector<std::pair<Index, Index>> nodes;
  without_gil([&] {
    for (const TreeNode& node : grow_policy_tree(request, team))
      nodes.emplace_back(node.input, node.value);
  });
  return nodes;
}

}  // namespace

void bind_regressions(py::module_& module) {
  py::class_<TentBasis>(module, "TentBasis", py::module_local())
      .def(py::init(&checked_basis))
      .def_property_readonly("size", &TentBasis::size)
      .def("predict", predict_on_tents);
  py::class_<RewardRegression>(module, "RewardRegression", py::module_local())
      .def(py::init(&fit_reward), py::arg("basis"), py::arg("codes"), py::arg("action_slots"),
           py::arg("functions_a_slot"), py::arg("arrival_classes"), py::arg("cells"),
           py::arg("basis_precision"), py::arg("arrival_precision"), py::arg("noise"),
           py::arg("state_variances"), py::arg("pair_variances"), py::arg("team"))
      .def_property_readonly("state_variance", &RewardRegression::state_variance)
      .def_property_readonly("pair_variance", &RewardRegression::pair_variance)
      .def("means", reward_means)
      .def("deviations", reward_deviations)
      .def("variance", reward_variance);
  py::class_<FittedQ>(module, "FittedQ", py::module_local())
      .def(py::init(&make_fitted_q))
      .def("solve", solve_fitted_q);
  module.def("policy_tree", policy_tree);
}

}  // namespace mcesid
