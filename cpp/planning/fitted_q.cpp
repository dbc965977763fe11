#include "planning/fitted_q.hpp"

#include <cmath>

namespace mcesid {
namespace {

constexpr Index kGramBlock = 256;     // rows, whose sums single precision holds well
constexpr Index kNoiseSample = 2000;  // states

}  // namespace

FittedQ::FittedQ(TentBasis basis, const double* ridges, const CodedRows& states,
                 const CodedRows& reached, Index actions, const Team& team)
    : basis_(std::move(basis)),
      states_(states.size),
      actions_(actions),
      terms_(length(basis_.terms())),
      state_cells_(cells_of(states, team)),
      reached_cells_(cells_of(reached, team)) {
  factorise(states, ridges, team);
}

std::vector<State> FittedQ::cells_of(const CodedRows& rows, const Team& team) const {
  std::vector<State> cells(rows.size * terms_);
  team.share_in_rounds(rows.size, 2 * terms_, [&](Range range) {
    for (Index row = range.begin; row < range.end; ++row) {
      for (Index term = 0; term < terms_; ++term)
        cells[row * terms_ + term] = static_cast<State>(basis_.cell_of(term, rows, row));
    }
  });
  return cells;
}

void FittedQ::factorise(const CodedRows& rows, const double* ridges, const Team& team) {
  const Index size = functions(), blocks = (rows.size + kGramBlock - 1) / kGramBlock;
  Eigen::MatrixXd gram(size, size);
  const int parts = team.parts(rows.size * size * size);
  std::vector<Eigen::MatrixXf> products_of_part(parts);
  const auto add_blocks = [&](int part, Range share, double* sums) {
    Eigen::MatrixXf values(size, kGramBlock);
    Eigen::MatrixXf& products = products_of_part[part];
    for (Index block = share.begin; block < share.end; ++block) {
      const Index first = block * kGramBlock, end = std::min(first + kGramBlock, rows.size);
      values.setZero();
      for (Index row = first; row < end; ++row) {
        basis_.for_each_function(rows, row, [&](Index function, double value) {
          values(function, row - first) = static_cast<float>(value);
        });
      }
      products.setZero(size, size);
      products.selfadjointView<Eigen::Lower>().rankUpdate(values);
      Eigen::Map<Eigen::MatrixXd>(sums, size, size) += products.cast<double>();
    }
  };
  PartialSums().gather_in_rounds(team, parts, blocks, kGramBlock * size * size, gram.data(),
                                 gram.size(), add_blocks);
  products_of_part.clear();
  gram.diagonal().array() += view(ridges, size);
  gram_.compute(gram);
  require(gram_.info() == Eigen::Success, "the states' regression is singular");
}

void FittedQ::look_up(const RowMatrix& table, const State* cells, double* out) const {
  const Index width = stride();
  for (Index first = 0; first < width; first += kPack) {
    const auto at = [&](Index term) { return pack(table.data() + cells[term] * width + first); };
    // Two sums, so that an addition need not wait for the one before.
    Pack even = Pack::Zero(), odd = Pack::Zero();
    Index term = 0;
    for (; term + 1 < terms_; term += 2) {
      even += at(term);
      odd += at(term + 1);
    }
    if (term < terms_) even += at(term);
    pack(out + first) = even + odd;
  }
}

RowMatrix FittedQ::regress(const RowMatrix& targets, const Team& team) const {
  const Index width = stride();
  // Centred, since the Gram matrix has only single precision.
  const Eigen::RowVectorXd means = targets.colwise().mean();
  RowMatrix by_cell(basis_.cells(), width);
  const int parts = team.parts(states_ * terms_ * width);
  PartialSums().gather(team, parts, by_cell.data(), by_cell.size(), [&](int part, double* sums) {
    const Range range = even_share(states_, part, parts);
    for (Index state = range.begin; state < range.end; ++state) {
      const State* cells = &state_cells_[state * terms_];
      for (Index first = 0; first < width; first += kPack) {
        const Pack centred = pack(&targets(state, first)) - pack(&means[first]);
        for (Index term = 0; term < terms_; ++term)
          pack(sums + cells[term] * width + first) += centred;
      }
    }
  });
  RowMatrix by_function = RowMatrix::Zero(functions(), width);
  basis_.for_each_cell_function([&](Index cell, Index function, double value) {
    by_function.row(function) += value * by_cell.row(cell);
  });
  RowMatrix weights = RowMatrix::Zero(functions(), width);
  team.share(actions_, functions() * functions(), [&](Range range) {
    for (Index action = range.begin; action < range.end; ++action)
      weights.col(action) = gram_.solve(Eigen::VectorXd(by_function.col(action))).eval();
  });
  weights.row(0) += means;
  return weights;
}

// The standard deviation of a target about Q, under the logging policy.
double FittedQ::step_noise(const RowMatrix& table, const RowMatrix& targets,
                           const double* practice) const {
  const Index sampled = std::min(states_, kNoiseSample);
  Array fitted(stride());
  double squares = 0.0;
  for (Index place = 0; place < sampled; ++place) {
    const Index state = place * states_ / sampled;
    look_up(table, &state_cells_[state * terms_], fitted.data());
    const auto errors = view(&targets(state, 0), actions_) - fitted.head(actions_);
    squares += (view(practice + state * actions_, actions_) * errors.square()).sum();
  }
  return std::sqrt(squares / sampled);
}

void FittedQ::solve(const FittedQRequest& request, const Team& team) const {
  const Index transitions = states_ * actions_;
  Array futures = Array::Zero(transitions);
  RowMatrix targets = RowMatrix::Zero(states_, stride()), table(basis_.cells(), stride());
  for (Index step = request.horizon.steps - 1; step >= 0; --step) {
    team.poll();
    const Array returns = view(request.rewards.at(step), transitions) +
                          request.horizon.discount * view(request.goes_on, transitions) * futures;
    targets.leftCols(actions_) = Eigen::Map<const RowMatrix>(returns.data(), states_, actions_);
    targets.leftCols(actions_).rowwise() -=
        Eigen::Map<const Eigen::RowVectorXd>(request.prices + step * actions_, actions_);
    const RowMatrix weights = regress(targets, team);
    Eigen::Map<RowMatrix>(request.weights + step * functions() * actions_, functions(), actions_) =
        weights.leftCols(actions_);
    table.setZero();
    basis_.for_each_cell_function([&](Index cell, Index function, double value) {
      table.row(cell) += value * weights.row(function);
    });
    const double charge = request.caution * step_noise(table, targets, request.practice);
    request.charges[step] = charge;
    if (step == 0) return;

    // A regression can overshoot its targets, and that must not grow from step to step.
    const double least = targets.leftCols(actions_).minCoeff();
    const double most = targets.leftCols(actions_).maxCoeff();
    team.share(transitions, terms_ * stride(), [&](Range range) {
      Array worth(stride());
      for (Index row = range.begin; row < range.end; ++row) {
        if (request.goes_on[row] == 0.0) continue;
        look_up(table, &reached_cells_[row * terms_], worth.data());
        const double* errors = request.errors + row * actions_;
        double best = least;
        for (Index action = 0; action < actions_; ++action) {
          if (errors[action] < kInfinity)
            best = std::max(best, worth[action] - charge * errors[action]);
        }
        futures[row] = std::min(best, most);
      }
    });
  }
}

}  // namespace mcesid
