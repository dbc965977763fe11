#include "runtime/tuning.hpp"

namespace mcesid {
namespace {

// Step sizes are in log λ.
constexpr double kFirstPenaltyStep = 1.0;
constexpr double kLongestPenaltyStep = 2.5;
constexpr double kStepGrowth = 1.5;
constexpr double kStepShrinkage = 0.7;
// As shares of a step that passed the minimum.
constexpr double kLeastBacktrack = 0.2;
constexpr double kMostBacktrack = 0.6;
// Tuning stops when a round promises less than this share of the held-out loss, or when several in
// a row have gained less.
constexpr double kWorthwhileShare = 2e-4;
constexpr int kPatience = 3;
constexpr int kMostRounds = 16;

// A step whose slope changed sign aims at where that was 0. The others change by `factor`.
Array adapted(const Array& step_sizes, const Array& better, const Array& worse, double factor) {
  const Array secant_shares = (better / (better - worse)).max(kLeastBacktrack).min(kMostBacktrack);
  const Array factors = (better * worse < 0.0).select(secant_shares, factor);
  return (step_sizes * factors).min(kLongestPenaltyStep);
}

}  // namespace

Array tune_penalties(const std::function<HeldOutScore(const Array&)>& score, const Array& start,
                     const Array& lowest, const Array& highest) {
  Array penalties = start;
  HeldOutScore best = score(penalties);
  Array step_sizes = Array::Constant(start.size(), kFirstPenaltyStep);
  int idle_rounds = 0;
  for (int round = 0; round < kMostRounds && idle_rounds < kPatience; ++round) {
    const Array downhill = -best.slopes.sign() * step_sizes;
    const Array bounded = downhill.max((lowest / penalties).log()).min((highest / penalties).log());
    const Array step = (penalties < kInfinity).select(bounded, 0.0);
    const double worthwhile_gain = kWorthwhileShare * best.loss;
    if (!(-(best.slopes * step).sum() >= worthwhile_gain)) break;
    const Array tried = penalties * step.exp();
    HeldOutScore trial = score(tried);
    idle_rounds = trial.loss < best.loss - worthwhile_gain ? 0 : idle_rounds + 1;
    if (trial.loss < best.loss) {
      step_sizes = adapted(step_sizes, trial.slopes, best.slopes, kStepGrowth);
      best = std::move(trial);
      penalties = tried;
    } else {
      step_sizes = adapted(step_sizes, best.slopes, trial.slopes, kStepShrinkage);
    }
  }
  return penalties;
}

}  // namespace mcesid
