#include "sweep/background.hpp"

namespace mcesid {
namespace {

// Columns, with or without a fixed affinity.
class ColumnBackground final : public Background {
 public:
  ColumnBackground(const SweepProblem& problem, Team team)
      : affinity_(problem.affinity.get()),
        states_(problem.cells.states),
        stride_(problem.cells.stride),
        columns_(problem.slots.column_stride * states_),
        team_(std::move(team)) {}

  void sum_rows(const double* factors, RowSums& sums) override {
    factors_ = factors;
    if (columns_ == 0) return void(sums.values.setConstant(stride_, double(states_)));
    multiply(factors, Band::kOutgoing, sums);
  }

  void push(const double* weights, double* flows) override {
    if (columns_ == 0) return;
    multiply(weights, Band::kIncoming, inflow_);
    add_flows(factors_, inflow_, flows);
  }

  void change_rows(const double* direction, RowSums& changes) override {
    if (columns_ == 0) return void(changes.values.setZero(stride_));
    factor_changes_ = view(factors_, columns_) * view(direction, columns_);
    multiply(factor_changes_.data(), Band::kOutgoing, changes);
  }

  void hold_weights(const double* weights) override {
    if (columns_ > 0) multiply(weights, Band::kIncoming, held_inflow_);
  }

  void push_change(const double* weight_changes, double* flows) override {
    if (columns_ == 0) return;
    push(weight_changes, flows);
    add_flows(factor_changes_.data(), held_inflow_, flows);
  }

 private:
  // Without an affinity, values repeat along tiles of states so that the loops are long and flat.
  static constexpr Index kTileStates = 64;

  void multiply(const double* values, Band::Direction direction, RowSums& sums) const {
    if (affinity_) {
      sums.stride = stride_;
      sums.values.resize(columns_);
      if (direction == Band::kIncoming)
        return affinity_->multiply_transposed(values, stride_, sums.values.data(), team_);
      return affinity_->multiply(values, stride_, nullptr, sums.values.data(), team_);
    }
    Array tile = Array::Zero(kTileStates * stride_);
    for_each_block({0, columns_}, tile.size(),
                   [&](Range block) { tile.head(block.size()) += view(values, block); });
    sums.values = tile.reshaped(stride_, kTileStates).rowwise().sum();
  }

  void add_flows(const double* factors, const RowSums& inflow, double* flows) const {
    if (affinity_) return void(view(flows, columns_) += view(factors, columns_) * inflow.values);
    const Array tile = inflow.values.replicate(1, kTileStates).reshaped();
    for_each_block({0, columns_}, tile.size(), [&](Range block) {
      view(flows, block) += view(factors, block) * tile.head(block.size());
    });
  }

  const TableAffinity* affinity_;
  Index states_;
  Index stride_;
  Index columns_;  // slots
  Team team_;

  const double* factors_ = nullptr;
  Array factor_changes_;
  RowSums inflow_;
  RowSums held_inflow_;
};

// A value and its derivative, for forward-mode differentiation.
struct Dual {
  double value = 0.0;
  double change = 0.0;

  Dual operator*(Dual other) const {
    return {value * other.value, value * other.change + change * other.value};
  }
  Dual operator-(double constant) const { return {value - constant, change}; }
  void operator+=(Dual other) {
    value += other.value;
    change += other.change;
  }
};

// The part of a Number that a caller wants.
double result_of(double number) { return number; }
double result_of(Dual number) { return number.change; }

// The classes' sums and flows at given factors, or their changes if those are dual numbers.
template <typename Number>
class ClassPass {
 public:
  ClassPass(const SweepProblem& problem, Team team)
      : classes_(*problem.classes),
        slots_(problem.slots),
        stride_(problem.cells.stride),
        team_(std::move(team)) {}

  void sum_rows(const Number* factors, RowSums& sums) {
    factors_ = factors;
    reached_ = times_pairs(next_end().gather(factors), factors + slots_.pairs);
    const std::vector<Number> by_row = source_end().spread(reached_);
    sums.stride = stride_;
    sums.values.resize(length(by_row));
    for (Index row = 0; row < length(by_row); ++row) sums.values[row] = result_of(by_row[row]);
  }

  void push(const Number* weights, double* flows) {
    const auto adding_at = [&](Index first) {
      return [=](Index slot, Number flow) { flows[first + slot] += result_of(flow); };
    };
    std::vector<Number> sent = source_end().gather(weights);
    for (Index pair = 0; pair < length(sent); ++pair)
      adding_at(slots_.pairs)(pair, sent[pair] * reached_[pair]);
    source_end().for_each_flow(reached_, weights, adding_at(slots_.source_gains));

    sent = times_pairs(std::move(sent), factors_ + slots_.pairs);
    next_end().for_each_flow(sent, factors_, adding_at(slots_.next_gains));
    const std::vector<Number> inflow = next_end().spread(sent);
    for (Index column = 0; column < length(inflow); ++column)
      adding_at(0)(column, inflow[column] * factors_[column]);
  }

 private:
  using End = WeightedEnd<Number>;
  End source_end() const {
    return End::sources(classes_, factors_ + slots_.source_gains, stride_, team_);
  }
  End next_end() const {
    return End::nexts(classes_, factors_ + slots_.next_gains, stride_, team_);
  }

  const Classes& classes_;
  const SweepProblem::Slots& slots_;
  Index stride_;
  Team team_;
  const Number* factors_ = nullptr;
  std::vector<Number> reached_;  // by pair: its factor times the weight of its next states
};

class ClassBackground final : public Background {
 public:
  ClassBackground(const SweepProblem& problem, const Team& team)
      : team_(team),
        values_(problem, team),
        changes_(problem, team),
        moving_factors_(problem.slots.links),
        moving_weights_(problem.cells.states * problem.cells.stride) {}

  void sum_rows(const double* factors, RowSums& sums) override {
    factors_ = factors;
    values_.sum_rows(factors, sums);
  }

  void push(const double* weights, double* flows) override { values_.push(weights, flows); }

  void change_rows(const double* direction, RowSums& changes) override {
    team_.share(length(moving_factors_), 1, [&](Range slots) {
      for (Index slot = slots.begin; slot < slots.end; ++slot)
        moving_factors_[slot] = {factors_[slot], factors_[slot] * direction[slot]};
    });
    changes_.sum_rows(moving_factors_.data(), changes);
  }

  void hold_weights(const double* weights) override { weights_ = weights; }

  void push_change(const double* weight_changes, double* flows) override {
    for (Index row = 0; row < length(moving_weights_); ++row)
      moving_weights_[row] = {weights_[row], weight_changes[row]};
    changes_.push(moving_weights_.data(), flows);
  }

 private:
  Team team_;
  ClassPass<double> values_;
  ClassPass<Dual> changes_;
  const double* factors_ = nullptr;
  const double* weights_ = nullptr;
  std::vector<Dual> moving_factors_;
  std::vector<Dual> moving_weights_;
};

}  // namespace

std::unique_ptr<Background> make_background(const SweepProblem& problem, const Team& team) {
  if (problem.classes) return std::make_unique<ClassBackground>(problem, team);
  return std::make_unique<ColumnBackground>(problem, team);
}

}  // namespace mcesid
