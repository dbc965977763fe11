#include "linear/filtering.hpp"

#include <cmath>

namespace mcesid::linear {
namespace {

constexpr double kLogTwoPi = 1.8378770664093453;
// The covariance has settled when a step moves it by this share of the noise's variance.
constexpr double kSettled = 1e-11;
// A variance below this share of its prior is rounding.
constexpr double kRounding = 1e-13;
// No noise reaches a trend's states, so rounding alone would take their variance below zero.
constexpr double kJitter = 1e-13;
constexpr Index kRowsBetweenPolls = 256;

// The mean of the state, as it moves along logged rows.
class MeanState {
 public:
  MeanState(const LinearSystem& system, const MatrixView& readings)
      : state(system.states),
        system_(system),
        readings_(readings),
        terms_(Vector::Zero(system.terms())) {
    terms_[system.constant_term()] = 1;
  }

  double feedthrough(Index row, Index output) const {
    return system_.direct_at(0).row(output).dot(readings_.row(row).tail(system_.inputs));
  }

  double observation(Index row, Index output) const {
    return state[output] + feedthrough(row, output);
  }

  void leave(Index row, Index step) {
    terms_.head(system_.states) = state;
    for (Index output = 0; output < system_.outputs; ++output)
      terms_[output] = observation(row, output);
    terms_.segment(system_.states, system_.inputs) = readings_.row(row).tail(system_.inputs);
    state.setZero();
    system_.for_each_entry(
        step, [&](Index to, Index from, double value) { state[to] += value * terms_[from]; });
  }

  Vector state;

 private:
  const LinearSystem& system_;
  const MatrixView& readings_;
  Vector terms_;
};

// The covariance of the noisy states. Readings are taken one at a time, so any may be missing.
class StateCovariance {
 public:
  explicit StateCovariance(const LinearSystem& system)
      : gains(system.noisy_states, system.outputs), variances(system.outputs), system_(system) {
    Matrix loading = Matrix::Zero(system.noisy_states, system.outputs);
    system.for_each_entry(0, [&](Index to, Index from, double value) {
      const Index noise = from - system.constant_term() - 1;
      if (noise >= 0 && to < system.noisy_states) loading(to, noise) += value;
    });
    noise_ = loading * loading.transpose();
    // The entries of the state take the outputs in turn.
    Vector scale(system.noisy_states);
    for (Index entry = 0; entry < scale.size(); ++entry)
      scale[entry] = std::sqrt(noise_.diagonal()[entry % system.outputs]);
    tolerance_ = kSettled * scale * scale.transpose();
  }

  // Returns the gain.
  Vector condition_on(Index entry, double variance) {
    const Vector gain = matrix.col(entry) / variance;
    matrix.noalias() -= (variance * gain) * gain.transpose();
    matrix.row(entry).setZero();
    matrix.col(entry).setZero();
    return gain;
  }

  // Goes on a row, and sets the gain and the innovation's variance of each known output.
  void update(const double* readings) {
    const bool is_complete = !view(readings, system_.outputs).isNaN().any();
    if (is_settled_ && is_complete) return;
    previous_ = matrix;
    propagate();
    for (Index output = 0; output < system_.outputs; ++output) {
      if (std::isnan(readings[output])) continue;
      variances[output] = std::max(matrix(output, output), kRounding * noise_(output, output));
      gains.col(output) = condition_on(output, variances[output]);
    }
    is_settled_ = is_complete && ((matrix - previous_).array().abs() <= tolerance_.array()).all();
  }

  void restart(const Matrix& prior) {
    matrix = prior;
    is_settled_ = false;
  }

  Matrix matrix;
  Matrix gains;
  Vector variances;

 private:
  // Sets `product` to `factor` times the transposed transition.
  void times_transition(const Matrix& factor, Matrix& product) const {
    const Index size = system_.noisy_states;
    product.setZero(size, size);
    system_.for_each_entry(0, [&](Index to, Index from, double value) {
      if (to < size && from < size) product.col(to) += value * factor.col(from);
    });
  }

  void propagate() {
    times_transition(matrix, work_);
    matrix = work_.transpose();
    times_transition(matrix, work_);
    matrix = (work_ + work_.transpose()) / 2 + noise_;
    matrix.diagonal() *= 1 + kJitter;
  }

  const LinearSystem& system_;
  Matrix noise_, tolerance_, previous_, work_;
  bool is_settled_ = false;
};

}  // namespace

void kalman_filter(const LinearSystem& system, const Stretches& stretches, const Vector& prior_mean,
                   const Matrix& prior_covariance, const Filtered& out, const Team& team) {
  const Index noisy = system.noisy_states;
  MeanState mean(system, stretches.readings);
  StateCovariance covariance(system);
  Eigen::Map<Matrix> mean_covariance(out.covariance, noisy, noisy);
  mean_covariance.setZero();

  const auto begin = [&](const double* given) {
    mean.state = view(given, system.states);
    mean.state.head(noisy) = prior_mean;
    covariance.restart(prior_covariance);
    for (Index entry = 0; entry < noisy; ++entry) {
      if (std::isnan(given[entry])) continue;
      const double variance = covariance.matrix(entry, entry);
      const double innovation = given[entry] - mean.state[entry];
      if (variance > kRounding * prior_covariance(entry, entry))
        mean.state.head(noisy) += innovation * covariance.condition_on(entry, variance);
      mean.state[entry] = given[entry];
    }
  };
  const auto correct = [&](Index row) {
    const double* readings = stretches.readings.row(row).data();
    covariance.update(readings);
    for (Index output = 0; output < system.outputs; ++output)
      out.predictions[row * system.outputs + output] = mean.observation(row, output);
    out.log_densities[row] = 0;
    for (Index output = 0; output < system.outputs; ++output) {
      if (std::isnan(readings[output])) continue;
      const double innovation = readings[output] - mean.observation(row, output);
      const double variance = covariance.variances[output];
      mean.state.head(noisy) += innovation * covariance.gains.col(output);
      out.log_densities[row] -=
          (kLogTwoPi + std::log(variance) + innovation * innovation / variance) / 2;
    }
  };

  for (Index stretch = 0; stretch < stretches.count; ++stretch) {
    const Index first = stretches.bounds[2 * stretch], end = stretches.bounds[2 * stretch + 1];
    begin(stretches.states + stretch * system.states);
    for (Index row = first; row < end; ++row) {
      if (row % kRowsBetweenPolls == 0) team.poll();
      if (row > first) {
        mean.leave(row - 1, 0);
        correct(row);
      }
      if (out.slots[row] >= 0)
        view(out.states + out.slots[row] * system.states, system.states) = mean.state;
    }
    mean_covariance += covariance.matrix / static_cast<double>(stretches.count);
  }
}

void run_free(const LinearSystem& system, const Stretches& stretches, const Index* first_steps,
              double* responses, const Team& team) {
  MeanState mean(system, stretches.readings);
  for (Index stretch = 0; stretch < stretches.count; ++stretch) {
    const Index first = stretches.bounds[2 * stretch], end = stretches.bounds[2 * stretch + 1];
    mean.state = view(stretches.states + stretch * system.states, system.states);
    for (Index row = first + 1; row < end; ++row) {
      if ((row - 1 - first) % kRowsBetweenPolls == 0) team.poll();
      mean.leave(row - 1, first_steps[stretch] + row - 1 - first);
      for (Index output = 0; output < system.outputs; ++output)
        responses[row * system.outputs + output] = mean.observation(row, output);
    }
  }
}

void inverse_filter(const MatrixView& autoregression, const bool* is_predicted, Index rows,
                    double* errors) {
  const Index outputs = autoregression.rows(), width = autoregression.cols();
  // With the oldest lag first, as the rows lie in memory.
  RowMatrix weights(outputs, width);
  for (Index lag = 0; lag < width; lag += outputs)
    weights.middleCols(width - outputs - lag, outputs) = autoregression.middleCols(lag, outputs);
  for (Index row = 0; row < rows; ++row) {
    double* error = errors + row * outputs;
    const Index known = std::min(width, row * outputs);
    const auto earlier = view(error - known, known).matrix().transpose();
    for (Index output = 0; output < outputs; ++output) {
      error[output] =
          is_predicted[row] ? error[output] + weights.row(output).tail(known).dot(earlier) : 0;
    }
  }
}

}  // namespace mcesid::linear
