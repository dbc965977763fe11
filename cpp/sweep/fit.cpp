#include "sweep/fit.hpp"

namespace mcesid {
namespace {

// In nats. A preconditioner serves until some weight has moved this far.
constexpr double kFactorisationReach = 2.0;
// The local steps that a sweep leaves untaken are at most this share of the tolerance.
constexpr double kLocalShare = 0.3;
// In nats. A longer step outruns the quadratic model.
constexpr double kLongestStep = 10.0;
constexpr double kSufficientDecrease = 1e-4;
constexpr double kValueRounding = 1e-11;  // relative
constexpr int kMostHalvings = 30;
// As a share of its slope, a Newton step gains 1/2 on a parabola and 1 - 1/e on an exponential
// tail.
constexpr double kTailGain = 0.6;
constexpr int kMostRepeats = 4;

template <typename Values>
auto finite_part(const Values& penalties) {
  return (penalties < kInfinity).select(penalties, 0.0);
}

std::vector<bool> are_positive(const Array& values) {
  std::vector<bool> found(values.size());
  for (Index index = 0; index < values.size(); ++index) found[index] = values[index] > 0.0;
  return found;
}

}  // namespace

class SweepFit::Curvature final : public Product {
 public:
  explicit Curvature(SweepFit& fit) : fit_(fit), design_(fit.problem_->design) {}
  Index size() const override { return design_.features(); }
  void apply(const double* direction, double* out) override {
    design_.combine(direction, fit_.by_slot_.data(), fit_.team_);
    fit_.sweep_.times(fit_.by_slot_.data(), fit_.slot_sums_.data());
    design_.contract(fit_.slot_sums_.data(), false, out, fit_.team_);
  }

 private:
  SweepFit& fit_;
  const SparseDesign& design_;
};

class SweepFit::Preconditioner final : public Product {
 public:
  explicit Preconditioner(SweepFit& fit) : fit_(fit) {}
  Index size() const override { return fit_.theta_.size(); }
  void apply(const double* residual, double* out) override {
    std::copy_n(residual, size(), out);
    fit_.inverse_->solve(out);
  }

 private:
  SweepFit& fit_;
};

SweepFit::SweepFit(std::shared_ptr<const SweepProblem> problem, const double* counts,
                   const double* held_out, Team team)
    : problem_(std::move(problem)),
      team_(std::move(team)),
      sweep_(*problem_, counts, held_out, team_),
      block_penalties_(problem_->parts.size(), kInfinity),
      penalties_(problem_->design.features()),
      theta_(Array::Zero(penalties_.size())),
      gradient_(penalties_.size()) {
  for (Array* array : {&by_slot_, &slot_sums_, &diagonal_})
    resize_large(*array, problem_->slots.size);
  const auto [by_slot, by_local] = sweep_.logged_counts();
  Array by_feature(theta_.size());
  problem_->design.contract(by_slot.data(), false, by_feature.data(), team_);
  is_feature_logged_ = are_positive(by_feature);
  is_local_logged_ = are_positive(by_local);
}

template <typename Task>
void SweepFit::for_each_free_local(const SweepProblem::Part& part, const Task& task) const {
  for (Index feature = 0; feature < length(part.locals); ++feature) {
    const State local = part.locals[feature];
    if (local != Cells::kAbsent && (!part.is_logged_only || is_local_logged_[local]))
      task(feature, local);
  }
}

void SweepFit::set_theta(const double* theta) {
  const Index size = sweep_.variances().size();
  Array potentials = Array::Zero(size);
  for (const SweepProblem::Part& part : problem_->parts) {
    if (!part.is_local) theta_.segment(part.first, part.size) = view(theta, part.size);
    for_each_free_local(part,
                        [&](Index feature, Index local) { potentials[local] += theta[feature]; });
    theta += part.size;
  }
  sweep_.set_locals(Array::Ones(size), std::move(potentials));
}

// Features that add up to one local potential share it in proportion to their prior variances.
void SweepFit::write_theta(double* theta) const {
  for (Index block = 0; block < length(problem_->parts); ++block) {
    const SweepProblem::Part& part = problem_->parts[block];
    const double variance = 1.0 / block_penalties_[block];
    view(theta, part.size).setZero();
    if (!part.is_local) view(theta, part.size) = theta_.segment(part.first, part.size);
    for_each_free_local(part, [&](Index feature, Index local) {
      if (variance > 0.0)
        theta[feature] = sweep_.local_potentials()[local] * variance / sweep_.variances()[local];
    });
    theta += part.size;
  }
}

void SweepFit::set_penalties(const double* penalties) {
  Array variances = Array::Zero(sweep_.variances().size());
  for (Index block = 0; block < length(problem_->parts); ++block) {
    const SweepProblem::Part& part = problem_->parts[block];
    const double penalty = block_penalties_[block] = penalties[block];
    require(penalty > 0.0, "a sweep needs positive penalties");
    for_each_free_local(part, [&](Index, Index local) { variances[local] += 1.0 / penalty; });
    for (Index feature = part.first; !part.is_local && feature < part.first + part.size; ++feature)
      penalties_[feature] =
          part.is_logged_only && !is_feature_logged_[feature] ? kInfinity : penalty;
  }
  theta_ = (penalties_ < kInfinity).select(theta_, 0.0);
  sweep_.set_locals(std::move(variances), sweep_.local_potentials());
}

void SweepFit::evaluate(double tolerance) {
  problem_->design.combine(theta_.data(), by_slot_.data(), team_);
  if (problem_->base.size() > 0) by_slot_ += problem_->base;
  const double enough = std::pow(kLocalShare * tolerance, 2) / 2;
  is_diagonal_new_ = !inverse_ || ((theta_ - factorised_at_).abs() > kFactorisationReach).any();
  double* diagonal = is_diagonal_new_ ? diagonal_.data() : nullptr;
  loss_ = sweep_.minimise_locals(by_slot_.data(), enough, slot_sums_.data(), diagonal);
  problem_->design.contract(slot_sums_.data(), false, gradient_.data(), team_);
  gradient_ += finite_part(penalties_) * theta_;
  loss_.value += (finite_part(penalties_) * theta_.square()).sum() / 2;
}

Array SweepFit::solve(const Array& right, const Stopping& stopping) {
  Curvature curvature(*this);
  Preconditioner preconditioner(*this);
  Array solution(right.size());
  conjugate_gradients(curvature, penalties_.data(), preconditioner, right.data(), stopping.accuracy,
                      stopping.most_products, solution.data(), team_);
  return solution;
}

// A Newton step lowers the log of a vanishing probability by only a nat, so it may pay again.
void SweepFit::repeat(const Array& step, double tolerance) {
  for (int repeats = 0; repeats < kMostRepeats; ++repeats) {
    const double before = loss_.value;
    theta_ += step;
    evaluate(tolerance);
    if (loss_.value < before) continue;
    theta_ -= step;
    return evaluate(tolerance);
  }
}

// Backtracks to the Armijo condition. False if no part of the step pays.
bool SweepFit::search_along(Array step, double tolerance) {
  if (step.size() == 0) return true;
  const double longest = step.abs().maxCoeff();
  if (longest > kLongestStep) {
    // A count that is d times too small asks for a step of d, and needs only log d.
    Array compressed = step.sign() * step.abs().log1p();
    step =
        (gradient_ * compressed).sum() < 0.0 ? compressed : Array(step * (kLongestStep / longest));
  }
  const Array origin = theta_;
  const double start = loss_.value, slope = (gradient_ * step).sum();
  const double rounding = kValueRounding * (1.0 + std::abs(start));
  double share = 1.0;
  for (int halving = 0; halving < kMostHalvings; ++halving, share /= 2) {
    theta_ = origin + share * step;
    evaluate(tolerance);
    const double change = loss_.value - start;
    if (!(change <= kSufficientDecrease * share * slope + rounding)) continue;
    if (halving == 0 && change < kTailGain * slope - rounding) repeat(step, tolerance);
    return true;
  }
  theta_ = origin;
  evaluate(tolerance);
  return false;
}

SweepFit::Trace SweepFit::minimise(const double* penalties, const Stopping& stopping) {
  set_penalties(penalties);
  inverse_.reset();
  evaluate(stopping.tolerance);
  Trace trace;
  for (bool goes_on = true; goes_on;) {
    if (is_diagonal_new_) {
      inverse_.emplace(*problem_->pattern, diagonal_.data(), penalties_.data());
      factorised_at_ = theta_;
    }
    Array step = solve(-gradient_, stopping);
    const double decrement = std::sqrt(std::abs(2 * loss_.gain - (gradient_ * step).sum()));
    // Where the loss is too flat to show progress, only a shrinking decrement does.
    const bool is_stuck =
        !trace.empty() && loss_.value >= trace.back()[0] && decrement >= trace.back()[1];
    trace.push_back({loss_.value, decrement});
    if (length(trace) > stopping.most_steps || is_stuck) break;
    goes_on = search_along(std::move(step), stopping.tolerance) && decrement > stopping.tolerance;
  }
  return trace;
}

// The step that the held-out gradient asks for, d, gives the slope Σ λ θ d in each block's log λ.
HeldOutScore SweepFit::score(const Stopping& stopping) {
  sweep_.held_out_gradient(slot_sums_.data());
  Array held_out_gradient(theta_.size());
  problem_->design.contract(slot_sums_.data(), false, held_out_gradient.data(), team_);
  const Array step = solve(-held_out_gradient, stopping);
  problem_->design.combine(step.data(), by_slot_.data(), team_);
  const Array local_steps = sweep_.local_response(by_slot_.data());

  const Array &potentials = sweep_.local_potentials(), &variances = sweep_.variances();
  HeldOutScore found{sweep_.held_out_loss(), Array::Zero(length(problem_->parts))};
  for (Index block = 0; block < length(problem_->parts); ++block) {
    const SweepProblem::Part& part = problem_->parts[block];
    const double penalty = block_penalties_[block];
    if (penalty == kInfinity) continue;
    double slope = 0.0;
    if (!part.is_local) slope = penalty * (theta_ * step).segment(part.first, part.size).sum();
    for_each_free_local(part, [&](Index, Index local) {
      slope +=
          potentials[local] * local_steps[local] / (penalty * variances[local] * variances[local]);
    });
    found.slopes[block] = slope;
  }
  return found;
}

}  // namespace mcesid
