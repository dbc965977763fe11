#include "bindings/arrays.hpp"
#include "linear/box_jenkins.hpp"
#include "linear/excursions.hpp"
#include "linear/filtering.hpp"
#include "linear/loop.hpp"

namespace mcesid::linear {
namespace {

constexpr Index kMostSweeps = 1000;
constexpr Index kMostStates = 1 << 20;
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

LinearSystem make_system(Index states, Index noisy_states, const Input<Index>& rows,
                         const Input<Index>& columns, const Doubles& values,
                         const Doubles& direct) {
  checked(rows, {kAny}, "rows");
  checked(columns, {rows.size()}, "columns");
  checked(values, {kAny, rows.size()}, "values");
  checked(direct, {values.shape(0), kAny, kAny}, "direct");
  LinearSystem system{direct.shape(1), direct.shape(2),   states,
                      noisy_states,    to_vector(rows),   to_vector(columns),
                      values.shape(0), to_vector(values), to_vector(direct)};
  require(system.stages > 0 && 0 < system.outputs && system.outputs <= noisy_states &&
              noisy_states <= states && states <= kMostStates,
          "the sizes do not make a system");
  require_below(rows, states, "a row is out of range");
  require_below(columns, system.terms(), "a column is out of range");
  return system;
}

Stretches checked_stretches(const LinearSystem& system, const Doubles& readings,
                            const Input<Index>& bounds, const Doubles& states) {
  const MatrixView rows =
      checked_matrix(readings, kAny, system.outputs + system.inputs, "readings");
  const Index* ends = checked(bounds, {kAny, 2}, "bounds");
  require_below(bounds, rows.rows() + 1, "a bound is out of range");
  return {rows, bounds.shape(0), ends, checked(states, {bounds.shape(0), system.states}, "states")};
}

py::tuple filter(const LinearSystem& system, const Doubles& readings, const Input<Index>& bounds,
                 const Doubles& states, const Doubles& prior_mean, const Doubles& prior_covariance,
                 const Input<Index>& kept_rows, const Team& team) {
  const Stretches stretches = checked_stretches(system, readings, bounds, states);
  const Index rows = readings.shape(0), noisy = system.noisy_states;
  const Vector mean = view(checked(prior_mean, {noisy}, "prior_mean"), noisy);
  const Matrix covariance = checked_matrix(prior_covariance, noisy, noisy, "prior_covariance");
  const Index* kept = checked(kept_rows, {kAny}, "kept_rows");
  require_below(kept_rows, rows, "a kept row is out of range");
  std::vector<Index> slots(rows, -1);
  for (Index slot = 0; slot < kept_rows.size(); ++slot) slots[kept[slot]] = slot;

  Doubles predictions = filled({rows, system.outputs}, kNotANumber);
  Doubles log_densities = filled({rows}, kNotANumber);
  Doubles estimates = filled({kept_rows.size(), system.states}, kNotANumber);
  Doubles last_covariance = output({noisy, noisy});
  const Filtered out{predictions.mutable_data(), log_densities.mutable_data(), slots.data(),
                     estimates.mutable_data(), last_covariance.mutable_data()};
  without_gil([&] { kalman_filter(system, stretches, mean, covariance, out, team); });
  return py::make_tuple(predictions, log_densities, estimates, last_covariance);
}

Doubles free_responses(const LinearSystem& system, const Doubles& readings,
                       const Input<Index>& bounds, const Doubles& states,
                       const Input<Index>& first_steps, const Team& team) {
  const Stretches stretches = checked_stretches(system, readings, bounds, states);
  const Index* steps = checked(first_steps, {stretches.count}, "first_steps");
  require_below(first_steps, system.stages, "a first step is out of range");
  Doubles responses = filled({readings.shape(0), system.outputs}, kNotANumber);
  double* out = responses.mutable_data();
  without_gil([&] { run_free(system, stretches, steps, out, team); });
  return responses;
}

Doubles inverse_filtered(const Doubles& autoregression, const Doubles& residuals,
                         const Input<bool>& is_predicted) {
  const MatrixView given = checked_matrix(residuals, kAny, kAny, "residuals");
  const MatrixView weights = checked_matrix(autoregression, given.cols(), kAny, "autoregression");
  require(given.cols() > 0 && weights.cols() % given.cols() == 0, "the lags must be whole");
  const bool* flags = checked(is_predicted, {given.rows()}, "is_predicted");
  Doubles errors = output({given.rows(), given.cols()});
  double* out = errors.mutable_data();
  std::copy_n(given.data(), given.size(), out);
  without_gil_if_long(given.size(), [&] { inverse_filter(weights, flags, given.rows(), out); });
  return errors;
}

LoopController make_controller(const Doubles& transition, const Doubles& from_observation,
                               const Doubles& from_action, const Doubles& readout,
                               const Doubles& direct, const Doubles& state_gain,
                               const Doubles& noise_root, const Input<Index>& integrated_actions,
                               const Doubles& given_actions, const Doubles& given_drive,
                               const Doubles& disturbances, const Doubles& limits) {
  checked(from_observation, {kAny, kAny}, "from_observation");
  checked(given_actions, {kAny, kAny}, "given_actions");
  const Index memory = from_observation.shape(0), outputs = from_observation.shape(1);
  const Index rows = given_actions.shape(0), actions = given_actions.shape(1);
  checked(integrated_actions, {kAny}, "integrated_actions");
  require_below(integrated_actions, actions, "an integrated action is out of range");
  require(rows > 0 && integrated_actions.size() <= memory, "the sizes do not make a controller");
  return {checked_matrix(transition, memory, memory, "transition"),
          checked_matrix(from_observation, memory, outputs, "from_observation"),
          checked_matrix(from_action, memory, actions, "from_action"),
          checked_matrix(readout, actions, memory, "readout"),
          checked_matrix(direct, actions, outputs, "direct"),
          checked_matrix(state_gain, actions, kAny, "state_gain"),
          checked_matrix(noise_root, actions, actions, "noise_root"),
          to_vector(integrated_actions),
          checked_matrix(given_actions, rows, actions, "given_actions"),
          checked_matrix(given_drive, rows, memory, "given_drive"),
          checked_matrix(disturbances, rows, kAny, "disturbances"),
          checked_matrix(limits, 2, actions, "limits")};
}

ClosedLoop make_loop(const LinearSystem& system, const LoopController& controller,
                     const Doubles& solver, const Doubles& crosstalk, Index sweeps,
                     const Doubles& start_mean, const Doubles& start_root) {
  const Index actions = controller.actions(), size = system.states + controller.memory();
  require(controller.direct.cols() == system.outputs &&
              controller.state_gain.cols() == system.states &&
              controller.disturbances.cols() == system.inputs && actions <= system.inputs,
          "the controller does not suit the system");
  require(0 <= sweeps && sweeps <= kMostSweeps, "sweeps is out of range");
  return {system,
          controller,
          {checked_matrix(solver, actions, actions, "solver"),
           checked_matrix(crosstalk, actions, actions, "crosstalk"), sweeps},
          view(checked(start_mean, {size}, "start_mean"), size),
          checked_matrix(start_root, size, kAny, "start_root")};
}

Doubles loop_transition(const ClosedLoop& loop) {
  Doubles result = output({loop.size(), loop.size()});
  Eigen::Map<RowMatrix>(result.mutable_data(), loop.size(), loop.size()) = loop.transition();
  return result;
}

py::tuple loop_moments(const ClosedLoop& loop, Index pairs, std::uint64_t seed, const Team& team) {
  require(0 <= pairs && pairs <= kMostStates, "pairs is out of range");
  Doubles means = output({loop.controller.rows(), loop.channels()});
  Doubles covariances = output({loop.controller.rows(), loop.channels(), loop.channels()});
  double *mean_data = means.mutable_data(), *covariance_data = covariances.mutable_data();
  without_gil([&] {
    if (pairs == 0) return loop.exact_moments(mean_data, covariance_data, team);
    loop.sampled_moments(pairs, seed, mean_data, covariance_data, team);
  });
  return py::make_tuple(means, covariances);
}

Doubles loop_episodes(const ClosedLoop& loop, Index episodes, std::uint64_t seed,
                      const Team& team) {
  require(episodes > 0, "episodes must be positive");
  Doubles result = output({episodes, loop.controller.rows(), loop.channels()});
  double* out = result.mutable_data();
  without_gil([&] { loop.simulate(episodes, seed, out, team); });
  return result;
}

py::tuple box_jenkins_errors(const Doubles& readings, const Doubles& inputs,
                             const Input<Index>& starts, Index order, Index taps,
                             const Doubles& parameters, const Input<Index>& delays,
                             bool starts_at_rest, bool has_trend, bool is_restricted,
                             const Team& team) {
  const Index rows = readings.size();
  require(starts.size() > 0, "starts is empty");
  const OutputSeries series{rows, checked(readings, {kAny}, "readings"),
                            checked_matrix(inputs, kAny, rows, "inputs"), starts.size() - 1,
                            checked_starts(starts, starts.size() - 1, rows)};
  require(0 <= order && order <= kMostPlantOrder && 0 < taps && taps <= rows,
          "the orders are out of range");
  const Index* first_delay = checked(delays, {kAny, inputs.shape(0)}, "delays");
  const auto is_valid = [&](Index delay) { return -1 <= delay && delay <= kMostStates; };
  require(std::all_of(first_delay, first_delay + delays.size(), is_valid),
          "a delay is out of range");
  BoxJenkinsModels models{delays.shape(0), order,          taps,      nullptr,
                          first_delay,     starts_at_rest, has_trend, is_restricted};
  models.parameters =
      checked(parameters, {models.count, models.width(inputs.shape(0))}, "parameters");
  const Index scored = rows - view(series.output, rows).isNaN().count();
  Doubles errors = output({models.count, scored});
  Doubles scales = output({models.count});
  double *error_data = errors.mutable_data(), *scale_data = scales.mutable_data();
  without_gil([&] { prediction_errors(series, models, scored, error_data, scale_data, team); });
  return py::make_tuple(errors, scales);
}

std::vector<std::pair<Index, Index>> excursions(const Doubles& series, const Input<Index>& starts,
                                                double least_jump, Index longest) {
  const double* values = checked(series, {kAny}, "series");
  require(starts.size() > 0 && 0 < longest && longest <= kMostStates, "bad starts or longest");
  const Index* bounds = checked_starts(starts, starts.size() - 1, series.size());
  std::vector<std::pair<Index, Index>> found;
  for (Index segment = 0; segment + 1 < starts.size(); ++segment) {
    const Range rows{bounds[segment], bounds[segment + 1]};
    for (const Range excursion : find_excursions(values, rows, least_jump, longest))
      found.emplace_back(excursion.begin, excursion.end);
  }
  return found;
}

}  // namespace
}  // namespace mcesid::linear

void mcesid::bind_linear_systems(py::module_& module) {
  py::class_<linear::LinearSystem>(module, "LinearSystem", py::module_local())
      .def(py::init(&linear::make_system))
      .def("filter", linear::filter)
      .def("free_responses", linear::free_responses);
  py::class_<linear::LoopController>(module, "LoopController", py::module_local())
      .def(py::init(&linear::make_controller));
  py::class_<linear::ClosedLoop>(module, "ClosedLoop", py::module_local())
      .def(py::init(&linear::make_loop), py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def("transition", linear::loop_transition)
      .def("moments", linear::loop_moments)
      .def("episodes", linear::loop_episodes);
  module.def("inverse_filtered", linear::inverse_filtered);
  module.def("box_jenkins_errors", linear::box_jenkins_errors);
  module.def("excursions", linear::excursions);
}
