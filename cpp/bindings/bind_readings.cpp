#include "bindings/arrays.hpp"
#include "factored/conditional.hpp"
#include "factored/readings.hpp"
#include "factored/regression.hpp"

namespace mcesid::factored {
namespace {

constexpr Index kMostFunctions = 1 << 14;
constexpr Index kCostOfDraw = 50;

using SplineArguments = std::pair<Index, std::vector<double>>;

class BoundDesign {
 public:
  explicit BoundDesign(const std::vector<std::vector<SplineArguments>>& terms)
      : design_(checked_terms(terms)) {
    require(design_.size() <= kMostFunctions, "the design is too large");
  }

  Index size() const { return design_.size(); }

  Doubles predict(const std::vector<Doubles>& columns, Index size, const Doubles& theta,
                  const Team& team) const {
    const NumberRows rows = checked_rows(columns, size);
    const double* coefficients = checked(theta, {design_.size()}, "theta");
    Doubles result = output({size});
    double* out = result.mutable_data();
    without_gil([&] { design_.predict(rows, coefficients, out, team); });
    return result;
  }

  Doubles normal_equations(const std::vector<Doubles>& columns, const Doubles& weights,
                           const Doubles& targets, const Team& team) const {
    checked(weights, {kAny}, "weights");
    checked(targets, {weights.size()}, "targets");
    const NumberRows rows = checked_rows(columns, weights.size());
    Doubles result = output({design_.size() + 1, design_.size()});
    double* out = result.mutable_data();
    without_gil([&] { design_.normal_equations(rows, weights.data(), targets.data(), out, team); });
    return result;
  }

 private:
  std::vector<SplineTerm> checked_terms(const std::vector<std::vector<SplineArguments>>& terms) {
    std::vector<SplineTerm> made;
    for (const auto& splines : terms) {
      require(length(splines) <= SplineDesign::kMostSplines, "a term has too many splines");
      SplineTerm& term = made.emplace_back();
      for (const auto& [column, knots] : splines) {
        const auto fails_to_rise = [](double left, double right) { return !(left < right); };
        require(column >= 0 && knots.size() >= 2 && length(knots) < kMostFunctions &&
                    std::adjacent_find(knots.begin(), knots.end(), fails_to_rise) == knots.end(),
                "a spline needs a column and rising knots");
        last_column_ = std::max(last_column_, column);
        term.push_back({column, knots});
      }
    }
    return made;
  }

  NumberRows checked_rows(const std::vector<Doubles>& columns, Index size) const {
    require(size >= 0 && length(columns) > last_column_, "a column is missing");
    NumberRows rows{size, {}};
    for (const Doubles& column : columns) rows.columns.push_back(checked(column, {size}, "column"));
    return rows;
  }

  Index last_column_ = -1;
  SplineDesign design_;
};

ReadingLaw checked_law(std::vector<Index> first_slices, std::vector<double> shares,
                       std::vector<double> centres, std::vector<double> half_widths,
                       std::vector<double> atoms, std::vector<double> inner_edges, double least,
                       double most, int direction, double steps_a_unit) {
  const auto end = first_slices.end();
  require(!first_slices.empty() && first_slices[0] == 0 && first_slices.back() == length(shares) &&
              std::adjacent_find(first_slices.begin(), end, std::greater_equal<>()) == end,
          "each level needs slices");
  require(centres.size() == shares.size() && half_widths.size() == shares.size(),
          "each slice needs a centre and a width");
  require(least <= most && length(inner_edges) < kMostFunctions, "bad bounds or edges");
  return {std::move(first_slices),
          std::move(shares),
          std::move(centres),
          std::move(half_widths),
          std::move(atoms),
          std::move(inner_edges),
          least,
          most,
          direction,
          steps_a_unit};
}

py::tuple draw_readings(const ReadingLaw& law, const Doubles& means, const Doubles& present,
                        const Input<Code>& levels, const Input<std::uint64_t>& streams,
                        std::uint64_t key, const Team& team) {
  const Index size = means.size();
  const double* mean = checked(means, {size}, "means");
  const double* now = checked(present, {size}, "present");
  const Code* level = checked(levels, {size}, "levels");
  const std::uint64_t* stream = checked(streams, {size}, "streams");
  require_below(levels, law.levels(), "a level is out of range");
  Doubles readings = output({size});
  Input<Code> bins(size);
  double* reading = readings.mutable_data();
  Code* bin = bins.mutable_data();
  without_gil([&] {
    team.share_in_rounds(size, kCostOfDraw, [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        reading[row] = law.draw(mean[row], now[row], level[row], keyed_uniform(stream[row], key));
        bin[row] = law.bin_of(reading[row]);
      }
    });
  });
  return py::make_tuple(readings, bins);
}

Doubles bin_probabilities(const ReadingLaw& law, const Doubles& means, const Doubles& present,
                          const Doubles& of_levels, const Team& team) {
  const Index size = means.size();
  const double* mean = checked(means, {size}, "means");
  const double* now = checked(present, {size}, "present");
  const double* probabilities = checked(of_levels, {size, law.levels()}, "probabilities");
  Doubles result = output({size, law.bins()});
  double* out = result.mutable_data();
  without_gil([&] {
    team.share_in_rounds(size, 4 * length(law.shares), [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row)
        law.spread(mean[row], now[row], probabilities + row * law.levels(), out + row * law.bins());
    });
  });
  return result;
}

}  // namespace
}  // namespace mcesid::factored

namespace mcesid {

void bind_readings(py::module_& module) {
  using factored::BoundDesign;
  py::class_<BoundDesign>(module, "SplineDesign", py::module_local())
      .def(py::init<const std::vector<std::vector<factored::SplineArguments>>&>())
      .def_property_readonly("size", &BoundDesign::size)
      .def("predict", &BoundDesign::predict)
      .def("normal_equations", &BoundDesign::normal_equations);
  py::class_<factored::ReadingLaw>(module, "ReadingKernel", py::module_local())
      .def(py::init(&factored::checked_law))
      .def("draw", &factored::draw_readings)
      .def("bin_probabilities", &factored::bin_probabilities);
}

}  // namespace mcesid
