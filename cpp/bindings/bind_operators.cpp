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

template <typename Kind>
using OperatorClass = py::class_<Kind, Operator, std::shared_ptr<Kind>>;

}  // namespace

void bind_operators(py::module_& module) {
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
                       const Input<Index>& listed, const std::optional<Doubles>& affinity) {
             const Index states = affinity && affinity->ndim() > 0 ? affinity->shape(0) : 0;
             const double* logs = checked(affinity, {states, states}, "affinity");
             return std::make_shared<StructuredOperator>(
                 Band(shape, to_vector(offsets)), actions,
                 StructuredOperator::Parts{parts[0], parts[1], parts[2]}, to_vector(links),
                 to_vector(listed), Affinity(logs, states));
           }),
           py::arg("shape"), py::arg("actions"), py::arg("offsets"), py::arg("parts"),
           py::arg("links"), py::arg("listed"), py::arg("affinity") = py::none());
}

}  // namespace mcesid
