#include "bindings/arrays.hpp"
#include "passes/rays.hpp"
#include "passes/tree.hpp"

namespace mcesid {
namespace {

// A support and a transfer, checked once, with the arrays that the kernel points into.
class BoundRays {
 public:
  BoundRays(std::shared_ptr<SparseOperator> support, Input<State> corner_rays,
            Doubles corner_weights, Input<State> row_patterns)
      : support_(std::move(support)),
        corner_rays_(std::move(corner_rays)),
        corner_weights_(std::move(corner_weights)),
        row_patterns_(std::move(row_patterns)) {
    require(support_ != nullptr, "the support is missing");
    transfer_.corner_rays = checked(corner_rays_, {kAny, kAny, kAny}, "corner_rays");
    const Index patterns = corner_rays_.shape(0);
    transfer_.corners = corner_rays_.shape(1);
    rays_ = corner_rays_.shape(2);
    transfer_.corner_weights =
        checked(corner_weights_, {patterns, transfer_.corners, rays_}, "corner_weights");
    transfer_.row_patterns = checked(row_patterns_, {kAny, support_->rows()}, "row_patterns");
    transfer_.schedules = row_patterns_.shape(0);
    require(rays_ > 0 && rays_ % kLanes == 0, "rays must fill whole lanes");
    require(transfer_.schedules > 0, "row_patterns is empty");
    require_below(corner_rays_, rays_, "no such ray");
    require_below(row_patterns_, patterns, "no such pattern");
  }

  Doubles backward(const Doubles& potentials, const Doubles& loadings, const Doubles& temperatures,
                   Index steps, const Team& team) const {
    require(steps > 0 && steps < std::numeric_limits<State>::max(), "bad number of steps");
    const RayProblem problem = make_problem(potentials, loadings, temperatures);
    Doubles values = output({steps + 1, support_->states(), rays_});
    double* out = values.mutable_data();
    without_gil([&] { ray_backward(problem, steps, out, team); });
    return values;
  }

  py::tuple forward(const Doubles& potentials, const Doubles& loadings, const Doubles& temperatures,
                    const Doubles& values, const Doubles& mass, Index first_step, Index steps,
                    const Doubles& readout, const Team& team,
                    const std::optional<Doubles>& row_weights, bool entropy) const {
    const RayProblem problem = make_problem(potentials, loadings, temperatures);
    const Index states = support_->states();
    const double* table = checked(values, {kAny, states, rays_}, "values");
    require(first_step >= 0 && steps > 0 && steps < values.shape(0) - first_step, "no such step");
    RayForward request;
    request.first_step = first_step;
    request.steps = steps;
    request.row_weights = checked(row_weights, {states, support_->actions()}, "row_weights");
    request.readout = checked(readout, {kAny, rays_}, "readout");
    request.readouts = readout.shape(0);
    Doubles moved({states, rays_}, checked(mass, {states, rays_}, "mass"));
    Doubles counts = output({request.readouts, support_->size()});
    Doubles entropies = output({entropy ? rays_ : 0});
    request.mass = moved.mutable_data();
    request.counts = counts.mutable_data();
    if (entropy) request.entropy = entropies.mutable_data();
    without_gil([&] { ray_forward(problem, table, request, team); });
    return py::make_tuple(moved, counts, entropies);
  }

 private:
  RayProblem make_problem(const Doubles& potentials, const Doubles& loadings,
                          const Doubles& temperatures) const {
    const double* layers = checked(potentials, {kAny, support_->size()}, "potentials");
    return {support_.get(),
            rays_,
            potentials.shape(0),
            layers,
            checked(loadings, {potentials.shape(0), rays_}, "loadings"),
            checked(temperatures, {rays_}, "temperatures"),
            transfer_};
  }

  std::shared_ptr<SparseOperator> support_;
  Input<State> corner_rays_;
  Doubles corner_weights_;
  Input<State> row_patterns_;
  RayTransfer transfer_;
  Index rays_;
};

py::tuple tree_backward(const HistoryTree& tree, const Doubles& gains, const Doubles& temperatures,
                        const Team& team) {
  const double* gain = checked(gains, {tree.edges()}, "gains");
  const double* temperature = checked(temperatures, {tree.nodes()}, "temperatures");
  Doubles log_probabilities = output({tree.edges()});
  double* out = log_probabilities.mutable_data();
  double value = 0.0;
  without_gil([&] { value = tree.backward(gain, temperature, out, team); });
  return py::make_tuple(value, log_probabilities);
}

Doubles tree_forward(const HistoryTree& tree, const Doubles& log_probabilities, const Team& team) {
  const double* logs = checked(log_probabilities, {tree.edges()}, "log_probabilities");
  Doubles reach = output({tree.edges()});
  double* out = reach.mutable_data();
  without_gil([&] { tree.forward(logs, out, team); });
  return reach;
}

}  // namespace

void bind_histories(py::module_& module) {
  using namespace py::literals;
  py::class_<BoundRays>(module, "RayPasses", py::module_local())
      .def(py::init<std::shared_ptr<SparseOperator>, Input<State>, Doubles, Input<State>>())
      .def("backward", &BoundRays::backward)
      .def("forward", &BoundRays::forward, "potentials"_a, "loadings"_a, "temperatures"_a,
           "values"_a, "mass"_a, "first_step"_a, "steps"_a, "readout"_a, "team"_a, py::kw_only(),
           "row_weights"_a = py::none(), "entropy"_a = false);
  py::class_<HistoryTree>(module, "TreePasses", py::module_local())
      .def(py::init([](Index roots, Index actions, const Input<Index>& edge_starts) {
        return HistoryTree(roots, actions, to_vector(edge_starts));
      }))
      .def("backward", tree_backward)
      .def("forward", tree_forward);
}

}  // namespace mcesid
