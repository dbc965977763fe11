#include "linear/box_jenkins.hpp"

#include <array>
#include <cmath>

namespace mcesid::linear {
namespace {

// The noise is taken to have run for 2^this steps, which keeps a random walk's variance finite.
constexpr int kDoublings = 10;
// Added to what decays, since arithmetic on subnormal numbers is very slow.
constexpr double kSubnormalGuard = 1e-100;
constexpr double kDependent = 1e-13;  // the share of a column's squares that is only rounding
constexpr Index kFactorsPerLog = 8;

using LaneSeries = std::vector<Lanes>;

// The Kalman filter of ARMA(2, 2) noise with unit innovations, for a model in each lane.
class NoiseFilter {
 public:
  using Estimate = std::array<Lanes, kNoiseOrder>;

  explicit NoiseFilter(const Lanes* parameters)
      : d_{parameters[0], parameters[1]}, loading_{d_[0] + parameters[2], d_[1] + parameters[3]} {
    start_ = {loading_[0].square(), loading_[0] * loading_[1], loading_[1].square()};
    std::array<Lanes, 4> power{d_[0], Lanes::Ones(), d_[1], Lanes::Zero()};
    for (int doubling = 0; doubling < kDoublings; ++doubling) {
      const auto [a, b, c, d] = power;
      const auto [first, cross, second] = start_;
      start_[0] += a * a * first + 2 * a * b * cross + b * b * second;
      start_[1] += a * c * first + (a * d + b * c) * cross + b * d * second;
      start_[2] += c * c * first + 2 * c * d * cross + d * d * second;
      power = {a * a + b * c, b * (a + d), c * (a + d), b * c + d * d};
    }
  }

  void restart() { covariance_ = start_; }

  // Goes on a row, and returns its innovation's variance.
  Lanes update(bool is_known) {
    const auto [first, cross, second] = covariance_;
    const Lanes variance = first + 1;
    const Lanes upper = d_[0] * first + cross, lower = d_[1] * first;
    covariance_ = {d_[0] * (upper + cross) + second + loading_[0].square(),
                   d_[1] * upper + loading_[0] * loading_[1], d_[1] * lower + loading_[1].square()};
    if (!is_known) return variance;
    const Lanes precision = variance.inverse();
    gain_ = {(upper + loading_[0]) * precision, (lower + loading_[1]) * precision};
    covariance_[0] += kSubnormalGuard - gain_[0] * gain_[0] * variance;
    covariance_[1] += kSubnormalGuard - gain_[0] * gain_[1] * variance;
    covariance_[2] += kSubnormalGuard - gain_[1] * gain_[1] * variance;
    return variance;
  }

  void skip(Estimate& estimate) const {
    estimate = {d_[0] * estimate[0] + estimate[1], d_[1] * estimate[0] + kSubnormalGuard};
  }

  Lanes innovation(Estimate& estimate, const Lanes& value) const {
    const Lanes error = value - estimate[0];
    skip(estimate);
    estimate[0] += gain_[0] * error;
    estimate[1] += gain_[1] * error;
    return error;
  }

 private:
  Estimate d_, loading_, gain_;
  std::array<Lanes, 3> start_, covariance_;  // the upper triangle
};

// Up to kLanes models at once.
class ModelLanes {
 public:
  ModelLanes(const OutputSeries& series, const BoxJenkinsModels& models, Index scored)
      : series_(series),
        models_(models),
        parameters_(models.width(series.inputs.rows())),
        free_responses_((models.starts_at_rest ? 0 : models.order) + models.has_trend),
        drive_(series.rows),
        columns_(free_responses_ + 1, LaneSeries(scored)) {}

  void write_errors(Range block, double* errors, double* scales) {
    const Index width = length(parameters_);
    for (Index lane = 0; lane < kLanes; ++lane) {
      model_[lane] = std::min(block.begin + lane, block.end - 1);
      for (Index index = 0; index < width; ++index)
        parameters_[index][lane] = models_.parameters[model_[lane] * width + index];
    }
    NoiseFilter noise(&parameters_[width - 2 * kNoiseOrder]);
    log_variances_.setZero();
    level_information_.setZero();
    scored_ = 0;
    for (Index segment = 0; segment < series_.segments; ++segment) {
      const Range rows{series_.starts[segment], series_.starts[segment + 1]};
      if (rows.size() == 0) continue;
      const Index first_scored = scored_;
      find_drive(rows);
      whiten(rows, noise);
      remove_free_responses({first_scored, scored_});
    }
    if (models_.is_restricted) log_variances_ += level_information_.log();
    // The level takes a degree of freedom. Otherwise the likelihood would favour larger noise.
    const Index freedom = std::max<Index>(scored_ - models_.is_restricted, 1);
    const Lanes scale = (log_variances_ / (2.0 * static_cast<double>(freedom))).exp();
    view(scales, block) = scale.head(block.size());
    for (Index index = 0; index < scored_; ++index) {
      const Lanes error = scale * columns_.back()[index];
      for (Index lane = 0; lane < block.size(); ++lane)
        errors[(block.begin + lane) * scored_ + index] = error[lane];
    }
  }

 private:
  // What the inputs and the offset add to x in each row.
  void find_drive(Range rows) {
    const Index inputs = series_.inputs.rows(), taps = models_.taps;
    const Lanes* numerator = &parameters_[models_.order];
    std::fill(&drive_[rows.begin], &drive_[rows.begin] + rows.size(), numerator[inputs * taps]);
    resting_drive_ = numerator[inputs * taps];
    for (Index input = 0; input < inputs; ++input) {
      const double* values = series_.inputs.row(input).data();
      Eigen::Array<Index, kLanes, 1> delays;
      for (Index lane = 0; lane < kLanes; ++lane)
        delays[lane] = models_.delays[model_[lane] * inputs + input];
      for (Index tap = 0; tap < taps; ++tap)
        resting_drive_ += numerator[input * taps + tap] * values[rows.begin];
      // The lanes mostly share their delay.
      for (Index delay = delays.minCoeff(); delay < delays.maxCoeff() + taps; ++delay) {
        Lanes weights = Lanes::Zero();
        for (Index lane = 0; lane < kLanes; ++lane) {
          const Index tap = delay - delays[lane];
          if (0 <= tap && tap < taps) weights[lane] = numerator[input * taps + tap][lane];
        }
        for (Index row = rows.begin; row < rows.end; ++row)
          drive_[row] += weights * values[std::max(row - 1 - delay, rows.begin)];
      }
    }
  }

  Lanes next_response(std::array<Lanes, kMostPlantOrder>& lags, Lanes response) const {
    for (Index lag = models_.order - 1; lag >= 0; --lag) {
      response += parameters_[lag] * lags[lag];
      lags[lag] = lag > 0 ? lags[lag - 1] : response;
    }
    return response;
  }

  // The free responses, any trend, and then y - x, each as standardised innovations of the noise.
  void whiten(Range rows, NoiseFilter& noise) {
    std::array<Lanes, kMostPlantOrder> plant, impulse;
    plant.fill(Lanes::Zero());
    impulse = plant;
    if (models_.starts_at_rest) {
      Lanes leak = Lanes::Ones();
      for (Index lag = 0; lag < models_.order; ++lag) leak -= parameters_[lag];
      plant.fill(resting_drive_ / leak);
    } else {
      while (rows.size() > 0 && std::isnan(series_.output[rows.begin])) ++rows.begin;
    }
    std::array<NoiseFilter::Estimate, kMostPlantOrder + 2> estimates;
    estimates.fill({Lanes::Zero(), Lanes::Zero()});
    NoiseFilter::Estimate level = estimates[0];
    noise.restart();

    Lanes product = Lanes::Ones();
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Lanes response = next_response(plant, drive_[row]);
      // The impulse response and its shifts span the free responses.
      next_response(impulse, Lanes::Constant(row == rows.begin ? 1 : kSubnormalGuard));
      const bool is_known = !std::isnan(series_.output[row]);
      const Lanes variance = noise.update(is_known);
      if (!is_known) {
        for (Index column = 0; column <= free_responses_; ++column) noise.skip(estimates[column]);
        noise.skip(level);
        continue;
      }
      const Lanes weight = variance.sqrt().inverse();
      const double line = static_cast<double>(2 * row - rows.begin - rows.end) / rows.size();
      for (Index column = 0; column < free_responses_; ++column) {
        const bool is_trend = models_.has_trend && column + 1 == free_responses_;
        const Lanes value = is_trend ? Lanes::Constant(line) : impulse[column];
        columns_[column][scored_] = weight * noise.innovation(estimates[column], value);
      }
      columns_.back()[scored_] =
          weight * noise.innovation(estimates[free_responses_], series_.output[row] - response);
      level_information_ += (weight * noise.innovation(level, Lanes::Ones())).square();
      product *= variance;
      if (++scored_ % kFactorsPerLog == 0) {
        log_variances_ += product.log();
        product.setOnes();
      }
    }
    log_variances_ += product.log();
  }

  // By modified Gram-Schmidt.
  void remove_free_responses(Range part) {
    const auto dot = [&](Index left, Index right) {
      Lanes sum = Lanes::Zero();
      for (Index index = part.begin; index < part.end; ++index)
        sum += columns_[left][index] * columns_[right][index];
      return sum;
    };
    Lanes floor = Lanes::Constant(kSubnormalGuard);
    for (Index column = 0; column < free_responses_; ++column) {
      const Lanes squares = dot(column, column) + floor;
      if (column == 0) floor += kDependent * squares;
      for (Index later = column + 1; later <= free_responses_; ++later) {
        const Lanes share = dot(column, later) / squares;
        for (Index index = part.begin; index < part.end; ++index)
          columns_[later][index] -= share * columns_[column][index];
      }
    }
  }

  const OutputSeries& series_;
  const BoxJenkinsModels& models_;
  std::array<Index, kLanes> model_{};
  LaneSeries parameters_;
  Index free_responses_;
  LaneSeries drive_;
  std::vector<LaneSeries> columns_;
  Lanes resting_drive_ = Lanes::Zero(), log_variances_ = Lanes::Zero();
  Lanes level_information_ = Lanes::Zero();
  Index scored_ = 0;
};

}  // namespace

void prediction_errors(const OutputSeries& series, const BoxJenkinsModels& models, Index scored,
                       double* errors, double* scales, const Team& team) {
  const Index blocks = round_up_to_lanes(models.count) / kLanes;
  team.share_in_rounds(blocks, series.rows * kLanes, [&](Range share) {
    ModelLanes lanes(series, models, scored);
    const Range shared_models{share.begin * kLanes, std::min(share.end * kLanes, models.count)};
    for_each_block(shared_models, kLanes,
                   [&](Range block) { lanes.write_errors(block, errors, scales); });
  });
}

}  // namespace mcesid::linear
