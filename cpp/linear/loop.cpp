#include "linear/loop.hpp"

#include <cmath>

#include "runtime/hashing.hpp"

namespace mcesid::linear {
namespace {

constexpr Index kEpisodesPerBlock = 256;

// Several runs of a loop side by side, a column each. The first are whole runs. Any others are
// deviations from a run, so they get no given signal and meet no limit.
class RunBatch {
 public:
  RunBatch(const ClosedLoop& loop, const RowMatrix& start, Index whole_runs)
      : state(start),
        noise(RowMatrix::Zero(loop.channels(), start.cols())),
        loop_(loop),
        whole_runs_(whole_runs) {}

  void step(Index step) {
    const LinearSystem& system = loop_.system;
    const LoopController& controller = loop_.controller;
    const Index outputs = system.outputs, actions = controller.actions();
    terms_.setZero(system.terms(), state.cols());
    terms_.topRows(system.states) = state.topRows(system.states);
    terms_.row(system.constant_term()).head(whole_runs_).setOnes();
    terms_.bottomRows(outputs) = noise.topRows(outputs);
    auto observation = terms_.topRows(outputs);
    auto inputs = terms_.middleRows(system.states, system.inputs);
    add_given(controller.disturbances, step, inputs);
    add_product(system.direct_at(step), inputs, observation);

    choose_action(step);
    inputs.topRows(actions) += action_;
    add_product(system.direct_at(step).leftCols(actions), action_, observation);
    row.resize(outputs + actions, state.cols());
    row.topRows(outputs) = observation;
    row.bottomRows(actions) = action_;

    advance_controller(step);
    state.topRows(system.states).setZero();
    system.for_each_entry(step, [&](Index to, Index from, double value) {
      state.row(to) += value * terms_.row(from);
    });
  }

  RowMatrix state;
  RowMatrix noise;  // the system's and then the controller's, of unit variance
  RowMatrix row;    // the last step's observation and action

 private:
  // The matrices are small and mostly zero.
  template <typename Left, typename Right, typename Sum>
  static void add_product(const Left& left, const Right& right, Sum&& sum) {
    for (Index to = 0; to < left.rows(); ++to) {
      for (Index from = 0; from < left.cols(); ++from) {
        if (left(to, from) != 0) sum.row(to) += left(to, from) * right.row(from);
      }
    }
  }

  template <typename Sum>
  void add_given(const RowMatrix& signal, Index step, Sum&& sum) const {
    for (Index channel = 0; channel < signal.cols(); ++channel)
      sum.row(channel).head(whole_runs_).array() += signal(step, channel);
  }

  void saturate() {
    const RowMatrix& limits = loop_.controller.limits;
    action_ = command_;
    for (Index action = 0; action < action_.rows(); ++action) {
      for (double& value : action_.row(action).head(whole_runs_))
        value = std::min(std::max(value, limits(0, action)), limits(1, action));
    }
  }

  void choose_action(Index step) {
    const LoopController& controller = loop_.controller;
    demand_.setZero(controller.actions(), state.cols());
    add_product(controller.readout, state.bottomRows(controller.memory()), demand_);
    add_product(controller.direct, terms_.topRows(loop_.system.outputs), demand_);
    add_product(controller.state_gain, state.topRows(loop_.system.states), demand_);
    add_product(controller.noise_root, noise.bottomRows(controller.actions()), demand_);
    add_given(controller.given_actions, step, demand_);
    unlimited_.setZero(demand_.rows(), demand_.cols());
    add_product(loop_.algebraic.solver, demand_, unlimited_);

    command_ = unlimited_;
    saturate();
    for (Index sweep = 0; sweep < loop_.algebraic.sweeps; ++sweep) {
      command_ = unlimited_;
      action_ = unlimited_ - action_;
      add_product(loop_.algebraic.crosstalk, action_, command_);
      saturate();
    }
  }

  // With anti-windup by conditional integration.
  void advance_controller(Index step) {
    const LoopController& controller = loop_.controller;
    auto memory = state.bottomRows(controller.memory());
    next_memory_.setZero(memory.rows(), memory.cols());
    add_product(controller.transition, memory, next_memory_);
    add_product(controller.from_observation, row.topRows(loop_.system.outputs), next_memory_);
    add_product(controller.from_action, action_, next_memory_);
    add_given(controller.given_drive, step, next_memory_);
    for (Index integral = 0; integral < length(controller.integrated_actions); ++integral) {
      const Index action = controller.integrated_actions[integral];
      for (Index run = 0; run < whole_runs_; ++run) {
        const double excess = command_(action, run) - action_(action, run);
        const double increment = next_memory_(integral, run) - memory(integral, run);
        if (excess * increment > 0) next_memory_(integral, run) = memory(integral, run);
      }
    }
    memory = next_memory_;
  }

  const ClosedLoop& loop_;
  Index whole_runs_;
  RowMatrix terms_, demand_, unlimited_, command_, action_, next_memory_;
};

// A stream of standard normal numbers for each episode, by Box and Muller's method.
class EpisodeNoise {
 public:
  EpisodeNoise(std::uint64_t seed, Range episodes) {
    for (Index episode = episodes.begin; episode < episodes.end; ++episode)
      counters_.push_back(scrambled(scrambled(seed) + static_cast<std::uint64_t>(episode)));
  }

  // Any columns after the episodes' get the opposite noise.
  void fill(RowMatrix& noise) {
    const Index episodes = length(counters_);
    for (Index episode = 0; episode < episodes; ++episode) {
      for (Index row = 0; row < noise.rows(); row += 2) {
        const double radius = std::sqrt(-2 * std::log(uniform(episode)));
        const double angle = 2 * static_cast<double>(EIGEN_PI) * uniform(episode);
        noise(row, episode) = radius * std::cos(angle);
        if (row + 1 < noise.rows()) noise(row + 1, episode) = radius * std::sin(angle);
      }
    }
    if (noise.cols() > episodes) noise.rightCols(episodes) = -noise.leftCols(episodes);
  }

 private:
  // SplitMix64, in (0, 1].
  double uniform(Index episode) {
    const std::uint64_t bits = scrambled(counters_[episode] += kGoldenGamma);
    return static_cast<double>((bits >> 11) + 1) * 0x1p-53;
  }

  std::vector<std::uint64_t> counters_;
};

// Calls task(step, [channels, runs]) on each row.
template <typename Task>
void sample_runs(const ClosedLoop& loop, EpisodeNoise noise, Index count, const Team& team,
                 const Task& task) {
  RowMatrix start_noise(loop.start_root.cols(), count);
  noise.fill(start_noise);
  RowMatrix start = loop.start_root * start_noise;
  start.colwise() += loop.start_mean;
  RunBatch runs(loop, start, count);
  for (Index step = 0; step < loop.controller.rows(); ++step) {
    team.poll();
    noise.fill(runs.noise);
    runs.step(step);
    task(step, runs.row);
  }
}

}  // namespace

RowMatrix ClosedLoop::transition() const {
  RunBatch runs(*this, RowMatrix::Identity(size(), size()), 0);
  runs.step(0);
  return runs.state;
}

// The covariance is a sum of squares: of the responses to the start's root and to each step's
// noise. In a stationary loop the response to one step's noise serves for them all.
void ClosedLoop::exact_moments(double* means, double* covariances, const Team& team) const {
  const Index width = channels(), rank = start_root.cols();
  const bool is_stationary = system.stages == 1;
  RowMatrix start(size(), 1 + rank);
  start.col(0) = start_mean;
  start.rightCols(rank) = start_root;
  RunBatch runs(*this, start, 1);
  Matrix from_noise = Matrix::Zero(width, width);
  for (Index step = 0; step < controller.rows(); ++step) {
    team.poll();
    const bool adds_noise = step == 0 || !is_stationary;
    if (adds_noise) {
      runs.state.conservativeResize(Eigen::NoChange, runs.state.cols() + width);
      runs.state.rightCols(width).setZero();
    }
    runs.noise.setZero(width, runs.state.cols());
    if (adds_noise) runs.noise.rightCols(width).setIdentity();
    runs.step(step);

    const auto from_start = runs.row.middleCols(1, rank);
    const auto impulses = runs.row.rightCols(runs.row.cols() - 1 - rank);
    if (!is_stationary) from_noise.setZero();
    from_noise += impulses.lazyProduct(impulses.transpose());
    view(means + step * width, width) = runs.row.col(0);
    Eigen::Map<Matrix>(covariances + step * width * width, width, width) =
        from_noise + from_start.lazyProduct(from_start.transpose());
  }
}

void ClosedLoop::sampled_moments(Index pairs, std::uint64_t seed, double* means,
                                 double* covariances, const Team& team) const {
  const Index width = channels();
  sample_runs(*this, {seed, {0, pairs}}, 2 * pairs, team, [&](Index step, RowMatrix& rows) {
    Eigen::Map<Vector> mean(means + step * width, width);
    mean = rows.rowwise().mean();
    rows.colwise() -= mean;
    Eigen::Map<Matrix>(covariances + step * width * width, width, width) =
        rows.lazyProduct(rows.transpose()) / static_cast<double>(rows.cols());
  });
}

void ClosedLoop::simulate(Index episodes, std::uint64_t seed, double* out, const Team& team) const {
  const Index width = channels();
  for_each_block({0, episodes}, kEpisodesPerBlock, [&](Range block) {
    sample_runs(*this, {seed, block}, block.size(), team, [&](Index step, const RowMatrix& rows) {
      for (Index run = 0; run < block.size(); ++run)
        view(out + ((block.begin + run) * controller.rows() + step) * width, width) = rows.col(run);
    });
  });
}

}  // namespace mcesid::linear
