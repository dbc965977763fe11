#include "planning/reward_regression.hpp"

#include <cmath>
#include <numeric>

namespace mcesid {

struct SparseEntry {
  Index index;
  double value;
};
using SparseVector = std::vector<SparseEntry>;

namespace {

// The variances are chosen on a sample of the states that costs about so many multiply-adds.
constexpr Index kWorkOfTrial = 20'000'000;

double dot(const SparseVector& vector, const double* dense) {
  double sum = 0.0;
  for (const SparseEntry& entry : vector) sum += entry.value * dense[entry.index];
  return sum;
}

void add_multiple(double* dense, double factor, const SparseVector& vector) {
  for (const SparseEntry& entry : vector) dense[entry.index] += factor * entry.value;
}

// To the lower triangle of a matrix that is stored by columns. The indices must rise.
void add_outer_product(double* matrix, Index size, double factor, const SparseVector& vector) {
  for (auto left = vector.begin(); left != vector.end(); ++left) {
    double* column = matrix + left->index * size;
    const double scaled = factor * left->value;
    for (auto right = left; right != vector.end(); ++right)
      column[right->index] += scaled * right->value;
  }
}

double bilinear_form(const Eigen::MatrixXd& matrix, const SparseVector& left,
                     const SparseVector& right) {
  double sum = 0.0;
  for (const SparseEntry& entry : left) sum += entry.value * dot(right, &matrix(0, entry.index));
  return sum;
}

}  // namespace

// One state's rows. Given w, u is the mean of their residuals, weighted by `weight`.
class RewardRegression::StateBlock {
 public:
  struct Row {
    Index action;
    Range cells;
    double count;
    double mean;
    double precision;    // of its mean, about x . w + u
    double reliability;  // the weight of that mean in the estimate of v: 1 - the shrinkage
    SparseVector x;      // with its steps' shares of the arrivals' classes
  };

  StateBlock(const RewardRegression& fit, Variances variances)
      : fit_(fit),
        design_(fit.design_),
        variances_(variances),
        first_arrival_(design_.size() - design_.arrival_classes),
        sums_(Array::Zero(design_.size())) {}

  void load(Index state) {
    basis_.clear();
    design_.basis.for_each_function(
        {design_.states, design_.codes.data()}, state,
        [&](Index function, double value) { basis_.push_back({function, value}); });
    logged_ = 0;
    double total_precision = 0.0;
    for (Index cell = fit_.first_cells_[state]; cell < fit_.first_cells_[state + 1];) {
      const Row& row = load_row(cell);
      total_precision += row.precision;
      cell = row.cells.end;
    }
    effect_variance = variances_.of_state / (1.0 + variances_.of_state * total_precision);
    log_determinant = std::log1p(variances_.of_state * total_precision);
    mean_reward = 0.0;
    for (const Row& row : *this) mean_reward += weight(row) * row.mean;
  }

  const Row* begin() const { return rows_.data(); }
  const Row* end() const { return rows_.data() + logged_; }
  double weight(const Row& row) const { return row.precision * effect_variance; }

  // The logged rows' x, weighted likewise.
  const SparseVector& mean_x() {
    mean_x_.clear();
    for (const Row& row : *this) {
      for (const SparseEntry& entry : row.x) {
        if (sums_[entry.index] == 0.0) mean_x_.push_back({entry.index, 0.0});
        sums_[entry.index] += row.precision * entry.value;
      }
    }
    std::sort(mean_x_.begin(), mean_x_.end(),
              [](const auto& left, const auto& right) { return left.index < right.index; });
    for (SparseEntry& entry : mean_x_)
      entry.value = effect_variance * std::exchange(sums_[entry.index], 0.0);
    return mean_x_;
  }

  // Calls visit(action, its x without arrivals, its logged row or null).
  template <typename Visit>
  void for_each_action(const Visit& visit) {
    const Row* row = begin();
    for (Index action = 0; action < design_.actions(); ++action) {
      expand(action, x_);
      const bool is_logged = row != end() && row->action == action;
      visit(action, x_, is_logged ? row++ : nullptr);
    }
  }

  double effect_variance = 0.0;  // of u, given w
  double log_determinant = 0.0;
  double mean_reward = 0.0;

 private:
  void expand(Index action, SparseVector& x) const {
    x = basis_;
    const Index slot = design_.action_slots[action];
    if (slot < 0) return;
    const Index first = design_.basis.size() + slot * design_.functions_a_slot;
    for (const SparseEntry& entry : basis_) {
      if (entry.index < design_.functions_a_slot) x.push_back({first + entry.index, entry.value});
    }
  }

  const Row& load_row(Index first_cell) {
    const std::vector<RewardCell>& cells = fit_.cells_;
    if (logged_ == length(rows_)) rows_.emplace_back();
    Row& row = rows_[logged_++];
    row.action = cells[first_cell].row % design_.actions();
    row.count = row.mean = 0.0;
    Index cell = first_cell;
    for (; cell < length(cells) && cells[cell].row == cells[first_cell].row; ++cell) {
      row.count += cells[cell].count;
      row.mean += cells[cell].count * cells[cell].mean;
    }
    row.cells = {first_cell, cell};
    row.mean /= row.count;
    row.precision = 1.0 / (variances_.of_pair + fit_.prior_.noise / row.count);
    row.reliability = variances_.of_pair * row.precision;
    expand(row.action, row.x);
    for (cell = first_cell; cell < row.cells.end; ++cell) {
      if (cells[cell].arrival >= 0)
        row.x.push_back({first_arrival_ + cells[cell].arrival, cells[cell].count / row.count});
    }
    return row;
  }

  const RewardRegression& fit_;
  const RewardDesign& design_;
  Variances variances_;
  Index first_arrival_;
  std::vector<Row> rows_;  // the first `logged_` are this state's
  Index logged_ = 0;
  SparseVector basis_, x_, mean_x_;
  Array sums_;  // zero between calls
};

RewardRegression::RewardRegression(RewardDesign design, RewardPrior prior,
                                   std::vector<RewardCell> cells, const Team& team)
    : design_(std::move(design)),
      prior_(std::move(prior)),
      cells_(std::move(cells)),
      first_cells_(design_.states + 1) {
  for (const RewardCell& cell : cells_) {
    const Index state = cell.row / design_.actions();
    if (first_cells_[state + 1]++ == 0) logged_states_.push_back(state);
  }
  std::partial_sum(first_cells_.begin(), first_cells_.end(), first_cells_.begin());
  choose_variances(team);
  solution_ = solve(variances_, 1, team);
  require(solution_.precision.info() == Eigen::Success, "the reward's regression is singular");
}

Index RewardRegression::cost_of_state() const {
  const Index entries = 4 * length(design_.basis.terms());
  return entries * entries * (1 + cells() / std::max<Index>(length(logged_states_), 1));
}

// Coordinate ascent from the largest, which stops along each when the evidence falls.
void RewardRegression::choose_variances(const Team& team) {
  const Index stride = 1 + length(logged_states_) * cost_of_state() / kWorkOfTrial;
  variances_ = {prior_.state_variances.front(), prior_.pair_variances.front()};
  double best = solve(variances_, stride, team).log_evidence;
  const auto descend = [&](double Variances::* member, const std::vector<double>& candidates) {
    for (const double candidate : candidates) {
      if (candidate >= variances_.*member) continue;
      Variances trial = variances_;
      trial.*member = candidate;
      const double log_evidence = solve(trial, stride, team).log_evidence;
      if (!(log_evidence > best)) return;
      best = log_evidence;
      variances_ = trial;
    }
  };
  descend(&Variances::of_pair, prior_.pair_variances);
  descend(&Variances::of_state, prior_.state_variances);
}

RewardRegression::Solution RewardRegression::solve(Variances variances, Index stride,
                                                   const Team& team) const {
  team.poll();
  const Index size = design_.size(), first_arrival = size - design_.arrival_classes;
  const Index sampled = (length(logged_states_) + stride - 1) / stride;
  // The precision, then the right-hand side, and last -2 log p(y | w = 0).
  Array sums(size * size + size + 1);
  const int parts = team.parts(sampled * cost_of_state());
  const auto add_states = [&](int, Range range, double* matrix) {
    double *right = matrix + size * size, &deviance = right[size];
    StateBlock block(*this, variances);
    SparseVector shares;
    for (Index place = range.begin; place < range.end; ++place) {
      block.load(logged_states_[place * stride]);
      for (const StateBlock::Row& row : block) {
        add_outer_product(matrix, size, row.precision, row.x);
        add_multiple(right, row.precision * (row.mean - block.mean_reward), row.x);
        deviance += row.precision * row.mean * (row.mean - block.mean_reward);
        deviance -= std::log(row.precision);
        if (row.cells.size() == 1) continue;
        // Within a row, only the arrivals differ.
        shares.clear();
        for (Index index = row.cells.begin; index < row.cells.end; ++index) {
          const RewardCell& cell = cells_[index];
          if (cell.arrival < 0) continue;
          const Index column = first_arrival + cell.arrival;
          matrix[column * size + column] += cell.count / prior_.noise;
          right[column] += cell.count * (cell.mean - row.mean) / prior_.noise;
          shares.push_back({column, cell.count / row.count});
        }
        add_outer_product(matrix, size, -row.count / prior_.noise, shares);
      }
      if (block.effect_variance > 0.0)
        add_outer_product(matrix, size, -1.0 / block.effect_variance, block.mean_x());
      deviance += block.log_determinant;
    }
  };
  PartialSums().gather_in_rounds(team, parts, sampled, cost_of_state(), sums.data(), sums.size(),
                                 add_states);

  Eigen::Map<Eigen::MatrixXd> precision(sums.data(), size, size);
  const Index shared = design_.basis.size(), width = design_.functions_a_slot;
  precision.topLeftCorner(shared, shared) += prior_.basis_precision;
  for (Index first = shared; first < first_arrival; first += width)
    precision.block(first, first, width, width) +=
        prior_.basis_precision.topLeftCorner(width, width);
  precision.diagonal().tail(design_.arrival_classes).array() += prior_.arrival_precision;

  Solution solution{Eigen::LLT<Eigen::MatrixXd>(precision), {}, -kInfinity};
  if (solution.precision.info() != Eigen::Success) return solution;
  const Eigen::VectorXd right = sums.segment(size * size, size);
  solution.weights = solution.precision.solve(right);
  solution.log_evidence = (right.dot(solution.weights) - sums[sums.size() - 1]) / 2 -
                          solution.precision.matrixLLT().diagonal().array().log().sum();
  return solution;
}

void RewardRegression::means(double* of_rows, double* of_arrivals, const Team& team) const {
  const double* weights = solution_.weights.data();
  view(of_arrivals, design_.arrival_classes) = solution_.weights.tail(design_.arrival_classes);
  const Index actions = design_.actions();
  const Index cost = 8 * actions * length(design_.basis.terms());
  team.share_in_rounds(design_.states, cost, [&](Range states) {
    StateBlock block(*this, variances_);
    for (Index state = states.begin; state < states.end; ++state) {
      block.load(state);
      double effect = block.mean_reward;
      for (const StateBlock::Row& row : block) effect -= block.weight(row) * dot(row.x, weights);
      block.for_each_action([&](Index action, const SparseVector& x, const StateBlock::Row* row) {
        const double of_pair =
            row ? row->reliability * (row->mean - dot(row->x, weights) - effect) : 0.0;
        of_rows[state * actions + action] = dot(x, weights) + effect + of_pair;
      });
    }
  });
}

void RewardRegression::deviations(double* of_rows, const Team& team) const {
  const Index size = design_.size(), actions = design_.actions();
  const Eigen::MatrixXd covariance =
      solution_.precision.solve(Eigen::MatrixXd::Identity(size, size));
  team.share_in_rounds(design_.states, actions * cost_of_state(), [&](Range states) {
    StateBlock block(*this, variances_);
    for (Index state = states.begin; state < states.end; ++state) {
      block.load(state);
      const SparseVector& mean_x = block.mean_x();
      const double of_mean_x = bilinear_form(covariance, mean_x, mean_x);
      block.for_each_action([&](Index action, const SparseVector& bare_x, const auto* row) {
        const SparseVector& x = row ? row->x : bare_x;
        const double of_weights =
            bilinear_form(covariance, x, x) + of_mean_x - 2 * bilinear_form(covariance, x, mean_x);
        const double shrinkage = row ? 1.0 - row->reliability : 1.0;
        const double shared = std::max(of_weights, 0.0) + block.effect_variance;
        of_rows[state * actions + action] =
            std::sqrt(shrinkage * (shrinkage * shared + variances_.of_pair));
      });
    }
  });
}

double RewardRegression::variance(const double* visits, const double* arrivals, double* influences,
                                  const Team& team) const {
  const Index size = design_.size(), actions = design_.actions();
  const Index cost = 8 * actions * length(design_.basis.terms());
  // The total's gradient in w, and last the variance that u and v leave when w is known.
  Array sums(size + 1);
  Array state_loads(design_.states);  // the total's derivative in each u
  const int parts = team.parts(design_.states * cost);
  const auto add_states = [&](int, Range states, double* gradient) {
    StateBlock block(*this, variances_);
    for (Index state = states.begin; state < states.end; ++state) {
      block.load(state);
      double load = 0.0;
      block.for_each_action([&](Index action, const SparseVector& x, const StateBlock::Row* row) {
        const double taken = visits[state * actions + action];
        const double shrinkage = row ? 1.0 - row->reliability : 1.0;
        add_multiple(gradient, taken, x);
        if (row) add_multiple(gradient, -taken * row->reliability, row->x);
        load += taken * shrinkage;
        gradient[size] += taken * taken * shrinkage * variances_.of_pair;
      });
      for (const StateBlock::Row& row : block)
        add_multiple(gradient, -load * block.weight(row), row.x);
      gradient[size] += load * load * block.effect_variance;
      state_loads[state] = load;
    }
  };
  PartialSums().gather_in_rounds(team, parts, design_.states, cost, sums.data(), size + 1,
                                 add_states);
  Eigen::VectorXd gradient = sums.head(size);
  gradient.tail(design_.arrival_classes).array() += view(arrivals, design_.arrival_classes);
  const Eigen::VectorXd direction = solution_.precision.solve(gradient);

  const double* of_arrivals = direction.data() + size - design_.arrival_classes;
  team.share_in_rounds(length(logged_states_), cost, [&](Range places) {
    StateBlock block(*this, variances_);
    for (Index place = places.begin; place < places.end; ++place) {
      const Index state = logged_states_[place];
      block.load(state);
      const double of_mean_x = dot(block.mean_x(), direction.data());
      for (const StateBlock::Row& row : block) {
        const double of_mean = visits[state * actions + row.action] * row.reliability +
                               state_loads[state] * block.weight(row) +
                               row.precision * (dot(row.x, direction.data()) - of_mean_x);
        const auto of_arrival = [&](Index cell) {
          return cells_[cell].arrival < 0 ? 0.0 : of_arrivals[cells_[cell].arrival];
        };
        double usual_arrival = 0.0;
        for (Index cell = row.cells.begin; cell < row.cells.end; ++cell)
          usual_arrival += of_arrival(cell) * cells_[cell].count / row.count;
        for (Index cell = row.cells.begin; cell < row.cells.end; ++cell)
          influences[cell] =
              of_mean / row.count + (of_arrival(cell) - usual_arrival) / prior_.noise;
      }
    }
  });
  return std::max(gradient.dot(direction), 0.0) + sums[size];
}

}  // namespace mcesid
