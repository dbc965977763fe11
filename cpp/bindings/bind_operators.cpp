#include "bindings/arrays.hpp"
#include "operators/dense_operator.hpp"
#include "operators/row_softmax.hpp"
#include "operators/sparse_operator.hpp"
#include "operators/structured_operator.hpp"

namespace mcesid {
namespace {

void check_row_query(const Operator& layout, const Doubles& potentials, const Doubles& w,
                     const Input<Index>& rows) {
  checked(potentials, {layout.size()}, "potentials");
  checked(w, {layout.states()}, "w");
  require_below(rows, layout.rows(), "no such row");
}

py::tuple probabilities(const Operator& layout, const Doubles& potentials, const Doubles& w,
                        const Input<Index>& rows, const Input<Index>& starts, const Team& team) {
  check_row_query(layout, potentials, w, rows);
  const Index* start = checked(starts, {rows.size() + 1}, "starts");
  require(start[0] == 0 && std::is_sorted(start, start + starts.size()), "starts must rise from 0");
  Input<State> next(start[rows.size()]);
  Doubles values = output({start[rows.size()]});
  State* next_out = next.mutable_data();
  double* values_out = values.mutable_data();
  without_gil([&] {
    row_probabilities(layout, potentials.data(), w.data(), rows.data(), rows.size(), start,
                      next_out, values_out, team);
  });
  return py::make_tuple(next, values);
}

Input<Index> sample(const Operator& layout, const Doubles& potentials, const Doubles& w,
                    const Input<Index>& rows, const Doubles& uniforms, const Team& team) {
  check_row_query(layout, potentials, w, rows);
  const double* draws = checked(uniforms, {rows.size()}, "uniforms");
  Input<Index> next(rows.size());
  Index* out = next.mutable_data();
  without_gil([&] {
    sample_rows(layout, potentials.data(), w.data(), {rows.size(), rows.data(), draws, out}, team);
  });
  return next;
}

std::shared_ptr<TableAffinity> table_affinity(const Doubles& logs) {
  const Index states = logs.ndim() > 0 ? logs.shape(0) : 0;
  return std::make_shared<TableAffinity>(checked(logs, {states, states}, "logs"), states);
}

std::shared_ptr<Classes> make_classes(Index count, const Input<State>& of_sources,
                                      const Input<Index>& source_keys, const Input<State>& of_nexts,
                                      const Input<Index>& next_keys) {
  return std::make_shared<Classes>(count, to_vector(of_sources), to_vector(source_keys),
                                   to_vector(of_nexts), to_vector(next_keys));
}

std::shared_ptr<ClassAffinity> class_affinity(const std::shared_ptr<Classes>& classes,
                                              const Doubles& pairs, const Doubles& source_gains,
                                              const Doubles& next_gains) {
  const double* pair_logs = checked(pairs, {classes->count(), classes->count(), kAny}, "pairs");
  return std::make_shared<ClassAffinity>(
      classes, pairs.shape(2), pair_logs,
      checked(source_gains, {classes->sources().gain_count()}, "source_gains"),
      checked(next_gains, {classes->nexts().gain_count()}, "next_gains"));
}

void bind_affinities(py::module_& module) {
  py::class_<Classes, std::shared_ptr<Classes>>(module, "Classes", py::module_local())
      .def(py::init(&make_classes));
  py::class_<Affinity, std::shared_ptr<Affinity>>(module, "Affinity", py::module_local());
  py::class_<TableAffinity, Affinity, std::shared_ptr<TableAffinity>>(module, "TableAffinity",
                                                                      py::module_local())
      .def(py::init(&table_affinity));
  py::class_<ClassAffinity, Affinity, std::shared_ptr<ClassAffinity>>(module, "ClassAffinity",
                                                                      py::module_local())
      .def(py::init(&class_affinity), py::arg("classes").none(false), py::arg("pairs"),
           py::arg("source_gains"), py::arg("next_gains"));
}

template <typename Kind>
using OperatorClass = py::class_<Kind, Operator, std::shared_ptr<Kind>>;

}  // namespace

void bind_operators(py::module_& module) {
  bind_affinities(module);
  py::class_<Operator, std::shared_ptr<Operator>>(module, "Operator", py::module_local())
      .def_property_readonly("size", &Operator::size)
      .def("probabilities", probabilities)
      .def("sample", sample);
  OperatorClass<DenseOperator>(module, "DenseOperator", py::module_local())
      .def(py::init<Index, Index>());
  OperatorClass<SparseOperator>(module, "SparseOperator", py::module_local())
      .def(py::init([](Index states, Index actions, const Input<Index>& row_starts,
                       const Input<State>& next_states) {
        return std::make_shared<SparseOperator>(states, actions, to_vector(row_starts),
                                                to_vector(next_states));
      }));
  OperatorClass<StructuredOperator>(module, "StructuredOperator", py::module_local())
      .def(py::init([](const std::vector<Index>& shape, Index actions, const Input<Index>& offsets,
                       std::array<bool, 3> parts, const Input<Index>& links,
                       const Input<Index>& listed, std::shared_ptr<Affinity> affinity) {
             return std::make_shared<StructuredOperator>(
                 Band(shape, to_vector(offsets)), actions,
                 StructuredOperator::Parts{parts[0], parts[1], parts[2]}, to_vector(links),
                 to_vector(listed), std::move(affinity));
           }),
           py::arg("shape"), py::arg("actions"), py::arg("offsets"), py::arg("parts"),
           py::arg("links"), py::arg("listed"), py::arg("affinity") = py::none());
}

}  // namespace mcesid
