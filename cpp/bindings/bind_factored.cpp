#include <mutex>

#include "bindings/arrays.hpp"
#include "factored/candidates.hpp"
#include "factored/likelihood.hpp"

namespace mcesid::factored {
namespace {

using Codes = Input<Code>;

// Holds the arrays that a kernel's Inputs point into.
struct CheckedRows {
  std::shared_ptr<const Structure> structure;
  std::vector<Codes> codes;
  std::optional<Codes> origins;
  Inputs inputs;

  const Inputs& of(const Structure& user) const {
    require(&user == structure.get(), "the rows were made for another structure");
    return inputs;
  }

  const Code* outcomes(const Codes& levels) const {
    require_below(levels, structure->levels(), "an outcome is out of range");
    return checked(levels, {inputs.size}, "outcomes");
  }
};

CheckedRows checked_rows(std::shared_ptr<Structure> structure, Index size, std::vector<Codes> codes,
                         std::optional<Codes> origins) {
  require(structure && size >= 0, "bad structure or size");
  require(codes.size() == structure->views().size(), "each view needs its codes");
  require(origins.has_value() == structure->has_moves(), "origins go with functions of the move");
  Inputs inputs{size, {}, checked(origins, {size}, "origins")};
  if (origins) require_below(*origins, structure->levels(), "an origin is out of range");
  for (Index view_index = 0; view_index < length(codes); ++view_index) {
    inputs.codes.push_back(checked(codes[view_index], {size}, "codes"));
    require_below(codes[view_index], length(structure->views()[view_index]->cell_of_code),
                  "a code is out of range");
  }
  return {std::move(structure), std::move(codes), std::move(origins), std::move(inputs)};
}

std::shared_ptr<View> checked_view(
    const Input<State>& cell_of_code,
    const std::vector<std::tuple<Index, Input<State>, Doubles>>& bases) {
  require(!bases.empty(), "a view needs a basis");
  checked(cell_of_code, {kAny}, "cell_of_code");
  auto made =
      std::make_shared<View>(View{to_vector(cell_of_code), std::get<1>(bases[0]).size(), {}});
  require(made->cells > 0 && made->cells <= Structure::kMostCells, "bad number of cells");
  require_below(cell_of_code, made->cells, "a cell is out of range");
  for (const auto& [size, lower, share] : bases) {
    const State* lowers = checked(lower, {made->cells}, "lower");
    const double* shares = checked(share, {made->cells}, "share");
    require(size <= Structure::kMostCells, "a basis is too large");
    for (Index cell = 0; cell < made->cells; ++cell) {
      require(shares[cell] >= 0 && shares[cell] <= 1, "a share is out of range");
      require(lowers[cell] >= 0 && Index{lowers[cell]} + (shares[cell] > 0) < size,
              "a function is out of range");
    }
    made->bases.push_back({size, to_vector(lower), to_vector(share)});
  }
  return made;
}

std::shared_ptr<Structure> checked_structure(
    const Doubles& of_level, const Doubles& of_move,
    const std::vector<std::shared_ptr<View>>& views,
    const std::vector<std::pair<std::vector<int>, int>>& terms) {
  for (const auto& input : views) require(input != nullptr, "a view is missing");
  std::vector<Term> listed;
  for (const auto& [view_indices, depth] : terms) listed.push_back({view_indices, depth});
  return std::make_shared<Structure>(
      checked_matrix(of_level, kAny, kAny, "of_level"),
      checked_matrix(of_move, kAny, kAny, "of_move"),
      std::vector<std::shared_ptr<const View>>(views.begin(), views.end()), std::move(listed));
}

const double* checked_theta(const Structure& structure, const Doubles& theta) {
  return checked(theta, {structure.rows() * structure.columns()}, "the parameters");
}

// Runs task(the result's data) without the GIL.
template <typename Task>
Doubles computed(const std::vector<Index>& shape, const Task& task) {
  Doubles result = output(shape);
  double* out = result.mutable_data();
  without_gil([&] { task(out); });
  return result;
}

// A likelihood keeps working arrays, so it serves one call at a time.
struct GuardedLikelihood {
  template <typename... Arguments>
  explicit GuardedLikelihood(const Arguments&... arguments) : kernel(arguments...) {}

  template <typename Task>
  Doubles parameters_from(const Task& task) {
    return computed({kernel.structure().rows() * kernel.structure().columns()}, [&](double* out) {
      const std::lock_guard lock(in_use);
      task(out);
    });
  }

  Likelihood kernel;
  std::mutex in_use;
};

void bind_likelihood(py::module_& module) {
  py::class_<GuardedLikelihood>(module, "FactorLikelihood", py::module_local())
      .def(py::init([](const CheckedRows& rows, const Codes& outcomes, const Doubles& weights,
                       const Team& team) {
        const Code* levels = rows.outcomes(outcomes);
        const double* counts = checked(weights, {rows.inputs.size}, "weights");
        std::unique_ptr<GuardedLikelihood> likelihood;
        without_gil([&] {
          likelihood = std::make_unique<GuardedLikelihood>(rows.structure, rows.inputs, levels,
                                                           counts, team);
        });
        return likelihood;
      }))
      .def_property_readonly(
          "merged_rows", [](const GuardedLikelihood& self) { return self.kernel.merged_rows(); })
      .def("value",
           [](GuardedLikelihood& self, const Doubles& theta, const Team& team) {
             const double* at = checked_theta(self.kernel.structure(), theta);
             double value = 0;
             without_gil([&] {
               const std::lock_guard lock(self.in_use);
               value = self.kernel.value(at, team);
             });
             return value;
           })
      .def("evaluate",
           [](GuardedLikelihood& self, const Doubles& theta, const Team& team) {
             const double* at = checked_theta(self.kernel.structure(), theta);
             double value = 0;
             const Doubles gradient = self.parameters_from(
                 [&](double* out) { value = self.kernel.evaluate(at, out, team); });
             return py::make_tuple(value, gradient);
           })
      .def("curvature_times",
           [](GuardedLikelihood& self, const Doubles& direction, const Team& team) {
             const double* along = checked_theta(self.kernel.structure(), direction);
             return self.parameters_from(
                 [&](double* out) { self.kernel.curvature_times(along, out, team); });
           })
      .def("diagonal", [](GuardedLikelihood& self, const Team& team) {
        return self.parameters_from([&](double* out) { self.kernel.diagonal(out, team); });
      });
}

void bind_conditional(py::module_& module) {
  py::class_<Conditional>(module, "FactorConditional", py::module_local())
      .def(py::init([](std::shared_ptr<Structure> structure, const Doubles& theta) {
        require(structure != nullptr, "the structure is missing");
        return Conditional(structure, checked_theta(*structure, theta));
      }))
      .def("probabilities",
           [](const Conditional& self, const CheckedRows& rows, const Team& team) {
             const Inputs& inputs = rows.of(self.structure());
             return computed({inputs.size, self.structure().levels()},
                             [&](double* out) { self.probabilities(inputs, out, team); });
           })
      .def("log_likelihoods",
           [](const Conditional& self, const CheckedRows& rows, const Codes& outcomes,
              const Team& team) {
             const Inputs& inputs = rows.of(self.structure());
             const Code* levels = rows.outcomes(outcomes);
             return computed({inputs.size},
                             [&](double* out) { self.log_likelihoods(inputs, levels, out, team); });
           })
      .def("slopes",
           [](const Conditional& self, const Conditional& direction, const CheckedRows& rows,
              const Codes& outcomes, const Team& team) {
             const Inputs& inputs = rows.of(self.structure());
             const Code* levels = rows.outcomes(outcomes);
             return computed({inputs.size}, [&](double* out) {
               self.slopes(direction, inputs, levels, out, team);
             });
           })
      .def("draw",
           [](const Conditional& self, const CheckedRows& rows, const Input<std::uint64_t>& streams,
              std::uint64_t key, const Team& team) {
             const Inputs& inputs = rows.of(self.structure());
             const std::uint64_t* stream_ids = checked(streams, {inputs.size}, "streams");
             Codes drawn(inputs.size);
             Code* out = drawn.mutable_data();
             without_gil([&] { self.draw(inputs, stream_ids, key, out, team); });
             return drawn;
           })
      .def("score_candidates", [](const Conditional& self, const CheckedRows& rows,
                                  const CheckedRows& candidates, const Codes& outcomes,
                                  const Doubles& pulls, const Doubles& weights,
                                  const std::vector<double>& penalties, const Team& team) {
        const Inputs& inputs = rows.of(self.structure());
        require(candidates.inputs.size == inputs.size, "the candidates have other rows");
        const ScoredRows scored{rows.outcomes(outcomes), checked(weights, {inputs.size}, "weights"),
                                checked(pulls, {inputs.size, kAny}, "pulls"), pulls.shape(1)};
        const Structure& candidate_terms = *candidates.structure;
        return computed({candidate_terms.terms(), length(penalties),
                         scored.gradients + kCurvatureSums, candidate_terms.columns()},
                        [&](double* out) {
                          score_candidates(self, inputs, candidate_terms, candidates.inputs, scored,
                                           penalties, out, team);
                        });
      });
}

}  // namespace
}  // namespace mcesid::factored

namespace mcesid {

void bind_factored(py::module_& module) {
  py::class_<factored::View, std::shared_ptr<factored::View>>(module, "FactorView",
                                                              py::module_local())
      .def(py::init(&factored::checked_view));
  py::class_<factored::Structure, std::shared_ptr<factored::Structure>>(module, "FactorStructure",
                                                                        py::module_local())
      .def(py::init(&factored::checked_structure));
  py::class_<factored::CheckedRows>(module, "FactorRows", py::module_local())
      .def(py::init(&factored::checked_rows));
  factored::bind_likelihood(module);
  factored::bind_conditional(module);
  module.def("keyed_uniforms", [](const Input<std::uint64_t>& streams, std::uint64_t key) {
    const std::uint64_t* stream_ids = checked(streams, {kAny}, "streams");
    const Index size = streams.size();
    return factored::computed({size}, [&](double* out) {
      for (Index row = 0; row < size; ++row)
        out[row] = factored::keyed_uniform(stream_ids[row], key);
    });
  });
}

}  // namespace mcesid
