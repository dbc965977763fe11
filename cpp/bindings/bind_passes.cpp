#include "bindings/products.hpp"
#include "operators/linear_maps.hpp"
#include "passes/curvature.hpp"

namespace mcesid {
namespace {

// Passes, with the Python objects that it points into.
class BoundPasses {
 public:
  BoundPasses(std::shared_ptr<Operator> layout, const Team& team, Index cache_bytes,
              bool has_tangent)
      : passes_(std::move(layout), team, cache_bytes, has_tangent), team_(team) {}

  bool has_tangent() const { return passes_.has_tangent(); }

  py::tuple backward(const py::object& potentials, const Doubles& policy, Index steps,
                     const std::optional<Doubles>& final_w) {
    const Operator& layout = passes_.layout();
    require(steps > 0 && steps < std::numeric_limits<State>::max(), "bad number of steps");
    BackwardRequest request;
    request.policy = to_schedule(policy, steps);
    request.steps = steps;
    const double* last = checked(final_w, {layout.states()}, "final_w");
    const BusyGuard guard(is_busy_);
    is_ready_ = false;
    request.potentials = hold(potentials);
    policy_ = policy;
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
    const BusyGuard guard(is_busy_);
    require(is_ready_, "the forward pass needs a finished backward pass");
    Doubles counted = counts ? spare_counts_.take({request.policies, layout.size()}) : Doubles(0);
    if (counts) request.counts = counted.mutable_data();
    without_gil([&] { passes_.forward(request); });
    return py::make_tuple(arrived, counted);
  }

 private:
  friend class BoundCurvature;

  Schedule to_schedule(const Doubles& policy, Index steps) const {
    return checked_policy(policy, steps, passes_.layout().states(), passes_.layout().actions());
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
  Team team_;
  std::unique_ptr<Curvature> curvature_;
  Doubles visits_;
  Doubles policy_;
  std::vector<std::pair<Array, Array>> stages_;  // a direction and its product, after each design
  py::object by_step_;
  py::object current_;
  Doubles w_;
  RecycledOutput spare_w_;
  RecycledOutput spare_values_;
  RecycledOutput spare_counts_;
  bool is_ready_ = false;
  bool is_busy_ = false;
};

// The curvature at the last backward pass: in the potentials or, through a chain of designs that
// ends in those, in θ.
class BoundCurvature final : public BoundProduct {
 public:
  using Designs = std::vector<std::shared_ptr<SparseDesign>>;

  BoundCurvature(std::shared_ptr<BoundPasses> owner, const Doubles& visits, Designs designs,
                 double row_stiffness)
      : owner_(std::move(owner)),
        designs_(std::move(designs)),
        size_(owner_->passes_.layout().size()) {
    const Operator& layout = owner_->passes_.layout();
    checked(visits, {layout.states(), layout.actions()}, "visits");
    for (auto design = designs_.rbegin(); design != designs_.rend(); ++design) {
      require(*design && (*design)->slots() == size_, "a design has another layout");
      size_ = (*design)->features();
    }
    const BusyGuard guard(owner_->is_busy_);
    require(owner_->is_ready_, "the curvature needs a finished backward pass");
    owner_->visits_ = visits;
    if (!owner_->curvature_) owner_->curvature_ = std::make_unique<Curvature>(owner_->passes_);
    without_gil([&] { owner_->curvature_->prepare(visits.data(), row_stiffness); });
  }

  Index size() const override { return size_; }
  void apply(const double* direction, double* out) override { through(0, direction, out); }
  bool& is_busy() override { return owner_->is_busy_; }

 private:
  void through(Index stage, const double* direction, double* out) {
    BoundPasses& owner = *owner_;
    if (stage == length(designs_)) return owner.curvature_->times(direction, out);
    if (length(owner.stages_) < length(designs_)) owner.stages_.resize(designs_.size());
    auto& [moved, product] = owner.stages_[stage];
    const SparseDesign& design = *designs_[stage];
    resize_large(moved, design.slots());
    resize_large(product, design.slots());
    design.combine(direction, moved.data(), owner.team_);
    through(stage + 1, moved.data(), product.data());
    design.contract(product.data(), false, out, owner.team_);
  }

  std::shared_ptr<BoundPasses> owner_;
  Designs designs_;
  Index size_;
};

}  // namespace

void bind_passes(py::module_& module) {
  bind_products(module);
  py::class_<BoundCurvature, BoundProduct>(module, "Curvature", py::module_local())
      .def(
          py::init<std::shared_ptr<BoundPasses>, const Doubles&, BoundCurvature::Designs, double>(),
          py::arg("passes").none(false), py::arg("visits"), py::arg("designs"),
          py::arg("row_stiffness") = 0.0);
  py::class_<BoundPasses, std::shared_ptr<BoundPasses>>(module, "Passes", py::module_local())
      .def(py::init<std::shared_ptr<Operator>, const Team&, Index, bool>(),
           py::arg("operator").none(false), py::arg("team"),
           py::arg("cache_bytes") = Passes::kDefaultCacheBytes, py::arg("has_tangent") = false)
      .def_property_readonly("has_tangent", &BoundPasses::has_tangent)
      .def("backward", &BoundPasses::backward, py::arg("potentials"), py::arg("policy"),
           py::arg("steps"), py::arg("final_w") = py::none())
      .def("forward", &BoundPasses::forward, py::arg("first_mass"), py::arg("policies"),
           py::arg("steps"), py::kw_only(), py::arg("inflow") = py::none(),
           py::arg("arrivals") = false, py::arg("counts") = false);
}

}  // namespace mcesid
