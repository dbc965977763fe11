#include "bindings/arrays.hpp"
#include "operators/linear_maps.hpp"
#include "passes/row_moments.hpp"

namespace mcesid {
namespace {

Design to_design(const Doubles& values) {
  const double* data = checked(values, {kAny, kAny}, "design");
  require(values.shape(0) > 0, "the design has no features");
  return {data, values.shape(0), values.shape(1)};
}

Doubles combined(const Doubles& values, const Doubles& thetas, RecycledOutput& spare,
                 const Team& team) {
  const Design design = to_design(values);
  const double* weights = checked(thetas, {kAny, design.features}, "thetas");
  const Index count = thetas.shape(0);
  Doubles layers = spare.take({count, design.entries});
  double* out = layers.mutable_data();
  without_gil([&] { combine(design, weights, count, out, team); });
  return layers;
}

Doubles contracted(const Doubles& values, const Doubles& counts, bool squared, const Team& team) {
  const Design design = to_design(values);
  const double* weights = checked(counts, {kAny, design.entries}, "counts");
  const Index count = counts.shape(0);
  Doubles sums = output({count, design.features});
  double* out = sums.mutable_data();
  without_gil([&] { contract(design, weights, count, squared, out, team); });
  return sums;
}

py::tuple moments(const Operator& layout, const std::vector<Doubles>& designs, const Doubles& theta,
                  const std::optional<Doubles>& fixed, const std::optional<Doubles>& w,
                  const Doubles& visits, const Team& team) {
  RowLogits logits;
  for (const Doubles& design : designs) {
    const double* values = checked(design, {kAny, layout.size()}, "design");
    for (Index k = 0; k < design.shape(0); ++k)
      logits.features.push_back(values + k * layout.size());
  }
  const Index size = length(logits.features);
  logits.theta = checked(theta, {size}, "theta");
  logits.fixed = checked(fixed, {layout.size()}, "fixed");
  logits.w = checked(w, {layout.states()}, "w");
  const double* weights = checked(visits, {layout.states(), layout.actions()}, "visits");
  RowMoments sums;
  without_gil([&] { sums = row_moments(layout, logits, weights, team); });
  return py::make_tuple(sums.log_sum, Doubles(size, sums.mean.data()),
                        Doubles({size, size}, sums.covariance.data()),
                        Doubles({size, size}, sums.mean_squared.data()));
}

Doubles mixed(const Doubles& values, const Doubles& ratios, const Input<Index>& row_starts,
              RecycledOutput& spare, const Team& team) {
  const Design layers = to_design(values);
  const double* weights = checked(ratios, {layers.features, kAny}, "ratios");
  const Index rows = ratios.shape(1);
  require(rows > 0, "there are no rows");
  const Index* starts = checked_starts(row_starts, rows, layers.entries);
  Doubles potentials = spare.take({layers.entries});
  double* out = potentials.mutable_data();
  without_gil([&] { mix_layers(layers, weights, starts, rows, out, team); });
  return potentials;
}

Doubles sparse_combined(const SparseDesign& design, const Doubles& thetas, RecycledOutput& spare,
                        const Team& team) {
  const double* weights = checked(thetas, {kAny, design.features()}, "thetas");
  const Index count = thetas.shape(0);
  Doubles layers = spare.take({count, design.slots()});
  double* out = layers.mutable_data();
  without_gil([&] {
    for (Index i = 0; i < count; ++i)
      design.combine(weights + i * design.features(), out + i * design.slots(), team);
  });
  return layers;
}

Doubles sparse_contracted(const SparseDesign& design, const Doubles& counts, bool squared,
                          const Team& team) {
  const double* weights = checked(counts, {kAny, design.slots()}, "counts");
  const Index count = counts.shape(0);
  Doubles sums = output({count, design.features()});
  double* out = sums.mutable_data();
  without_gil([&] {
    for (Index i = 0; i < count; ++i)
      design.contract(weights + i * design.slots(), squared, out + i * design.features(), team);
  });
  return sums;
}

}  // namespace

void bind_linear_maps(py::module_& module) {
  py::class_<RecycledOutput>(module, "RecycledOutput", py::module_local()).def(py::init());
  py::class_<SparseDesign, std::shared_ptr<SparseDesign>>(module, "SparseDesign",
                                                          py::module_local())
      .def(py::init([](Index features, const Input<Index>& starts, const Input<State>& columns,
                       const Doubles& values) {
        return SparseDesign(features, to_vector(starts), to_vector(columns), to_vector(values));
      }))
      .def("combine", sparse_combined)
      .def("contract", sparse_contracted);
  module.def("combine", combined);
  module.def("contract", contracted);
  module.def("row_moments", moments);
  module.def("mix_layers", mixed);
}

}  // namespace mcesid
