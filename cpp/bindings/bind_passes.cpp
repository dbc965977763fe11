#include "bindings/arrays.hpp"
#include "passes/passes.hpp"

namespace mcesid {
namespace {

// Passes, with the Python objects that it points into.
class BoundPasses {
 public:
  BoundPasses(std::shared_ptr<Operator> layout, const Team& team, Index cache_bytes)
      : passes_(std::move(layout), team, cache_bytes) {}

  py::tuple backward(const py::object& potentials, const Doubles& policy, Index steps,
                     const std::optional<Doubles>& final_w) {
    const Operator& layout = passes_.layout();
    require(steps > 0 && steps < std::numeric_limits<State>::max(), "bad number of steps");
    BackwardRequest request;
    request.policy = to_schedule(policy, steps);
    request.steps = steps;
    const double* last = checked(final_w, {layout.states()}, "final_w");
    const Turn turn(*this);
    is_ready_ = false;
    request.potentials = hold(potentials);
    w_ = Doubles();
    w_ = spare_w_.take({steps + 1, layout.states()});
    Doubles values = spare_values_.take({layout.states(), layout.actions()});
    request.w = w_.mutable_data();
    request.first_values = values.mutable_data();
    auto end = view(request.w + steps * layout.states(), layout.states());
    end.setZero();
    if (last) end = view(last, layout.states());
    without_gil([&] { passes_.backward(std::move(request)); });
    is_ready_ = true;
    return py::make_tuple(w_, values);
  }

  py::tuple forward(const Doubles& first_mass, const std::vector<Doubles>& policies, Index steps,
                    const std::optional<Doubles>& inflow, bool arrivals, bool counts) {
    const Operator& layout = passes_.layout();
    ForwardRequest request;
    request.first_mass =
        checked(first_mass, {kAny, layout.states(), layout.actions()}, "first_mass");
    request.policies = first_mass.shape(0);
    request.steps = steps;
    require(steps > 0 && request.policies > 0, "a pass needs a step and a policy");
    require(steps == 1 || length(policies) == request.policies, "each first mass needs a policy");
    for (const Doubles& policy : policies)
      request.later_policies.push_back(to_schedule(policy, steps));
    request.inflow = checked(inflow, {request.policies, layout.states()}, "inflow");
    Doubles arrived = output({arrivals ? steps : 0, request.policies, layout.states()});
    if (arrivals) request.arrivals = arrived.mutable_data();
    const Turn turn(*this);
    require(is_ready_, "the forward pass needs a finished backward pass");
    Doubles counted = counts ? spare_counts_.take({request.policies, layout.size()}) : Doubles(0);
    if (counts) request.counts = counted.mutable_data();
    without_gil([&] { passes_.forward(request); });
    return py::make_tuple(arrived, counted);
  }

 private:
  // A pass releases the GIL, and a second caller would then pull its arrays from under it.
  class Turn {
   public:
    explicit Turn(BoundPasses& owner) : is_busy_(owner.is_busy_) {
      if (std::exchange(is_busy_, true))
        throw std::runtime_error("these passes are already running");
    }
    ~Turn() { is_busy_ = false; }

   private:
    bool& is_busy_;
  };

  Schedule to_schedule(const Doubles& policy, Index steps) const {
    const Operator& layout = passes_.layout();
    const double* data = checked(policy, {kAny, layout.states(), layout.actions()}, "policy");
    require(policy.shape(0) == 1 || policy.shape(0) >= steps, "the policy has too few steps");
    return {data, policy.shape(0) == 1 ? 0 : layout.rows()};
  }

  const double* keep(const py::object& potentials) {
    auto array = potentials.cast<Doubles>();
    const double* data = checked(array, {passes_.layout().size()}, "potentials");
    current_ = std::move(array);
    return data;
  }

  Potentials hold(const py::object& potentials) {
    if (!PyCallable_Check(potentials.ptr())) {
      return {[data = keep(potentials)](Index) { return data; }, false};
    }
    by_step_ = potentials;
    const auto at = [this](Index step) {
      py::gil_scoped_acquire acquire;
      return keep(by_step_(step));
    };
    return {at, true};
  }

  Passes passes_;
  py::object by_step_;
  py::object current_;
  Doubles w_;
  RecycledOutput spare_w_;
  RecycledOutput spare_values_;
  RecycledOutput spare_counts_;
  bool is_ready_ = false;
  bool is_busy_ = false;
};

}  // namespace

void bind_passes(py::module_& module) {
  py::class_<BoundPasses>(module, "Passes", py::module_local())
      .def(py::init<std::shared_ptr<Operator>, const Team&, Index>(),
           py::arg("operator").none(false), py::arg("team"),
           py::arg("cache_bytes") = Passes::kDefaultCacheBytes)
      .def("backward", &BoundPasses::backward, py::arg("potentials"), py::arg("policy"),
           py::arg("steps"), py::arg("final_w") = py::none())
      .def("forward", &BoundPasses::forward, py::arg("first_mass"), py::arg("policies"),
           py::arg("steps"), py::kw_only(), py::arg("inflow") = py::none(),
           py::arg("arrivals") = false, py::arg("counts") = false);
}

}  // namespace mcesid
