#include "operators/affinity.hpp"

namespace mcesid {
namespace {

// A matrix product does about twice the work of single rows in the same time.
bool is_mostly_zero(const double* values, Index size) {
  return 2 * (view(values, size) != 0.0).count() < size;
}

// The exponentials, followed by so many of `filler`.
Array padded_factors(const double* logs, Index size, Index padding, double filler) {
  // Products of three of them then stay far from overflow, and from underflow.
  constexpr double kLargestLog = 100.0;
  require((view(logs, size).abs() <= kLargestLog).all(), "a class's potential is too large");
  Array factors = Array::Constant(size + padding, filler);
  factors.head(size) = view(logs, size).exp();
  return factors;
}

}  // namespace

TableAffinity::TableAffinity(const double* logs, Index states)
    : logs_(Eigen::Map<const RowMatrix>(logs, states, states)), factors_(logs_.array().exp()) {
  require((logs_.array() <= 0.0).all(), "an affinity must be at most 0");
}

void TableAffinity::add_logs(Index state, Index, double* out) const {
  view(out, states()) += view(&logs_(state, 0), states());
}

void TableAffinity::multiply(const double* values, Index actions, const double* wanted, double* out,
                             const Team& team) const {
  const Eigen::Map<const RowMatrix> given(values, states(), actions);
  Eigen::Map<RowMatrix> result(out, states(), actions);
  if (!wanted || !is_mostly_zero(wanted, given.size())) {
    return team.share(states(), given.size(), [&](Range share) {
      result.middleRows(share.begin, share.size()).noalias() =
          factors_.middleRows(share.begin, share.size()) * given;
    });
  }
  const RowMatrix by_action = given.transpose();
  team.share(states(), given.size(), [&](Range share) {
    for (Index state = share.begin; state < share.end; ++state) {
      for (Index action = 0; action < actions; ++action) {
        const bool is_wanted = wanted[state * actions + action] != 0.0;
        result(state, action) = is_wanted ? factors_.row(state).dot(by_action.row(action)) : 0.0;
      }
    }
  });
}

void TableAffinity::multiply_transposed(const double* values, Index actions, double* out,
                                        const Team& team) const {
  const Eigen::Map<const RowMatrix> given(values, states(), actions);
  Eigen::Map<RowMatrix> result(out, states(), actions);
  if (!is_mostly_zero(values, given.size())) {
    return team.share(states(), given.size(), [&](Range share) {
      result.middleRows(share.begin, share.size()).noalias() =
          factors_.middleCols(share.begin, share.size()).transpose() * given;
    });
  }
  std::vector<std::vector<std::pair<const double*, double>>> senders(actions);
  for (Index state = 0; state < states(); ++state) {
    for (Index action = 0; action < actions; ++action) {
      if (given(state, action) != 0.0)
        senders[action].emplace_back(&factors_(state, 0), given(state, action));
    }
  }
  team.share(states(), given.size(), [&](Range share) {
    in_chunks<4 * kLanes>(share.size(), [&](Index skipped, auto width) {
      using Chunk = Eigen::Array<double, width, 1>;
      const Index first = share.begin + skipped;
      for (Index action = 0; action < actions; ++action) {
        Chunk total = Chunk::Zero();
        for (const auto& [row, weight] : senders[action]) total += weight * Chunk::Map(row + first);
        result.col(action).segment(first, width) = total.matrix();
      }
    });
  });
}

ClassAffinity::ClassAffinity(std::shared_ptr<const Classes> classes, Index actions,
                             const double* pair_logs, const double* source_logs,
                             const double* next_logs)
    : classes_(std::move(classes)),
      actions_(actions),
      pairs_(
          padded_factors(pair_logs, classes_->count() * classes_->count() * actions, kLanes, 0.0)),
      source_gains_(padded_factors(source_logs, classes_->sources().gain_count(), 1, 1.0)),
      next_gains_(padded_factors(next_logs, classes_->nexts().gain_count(), 1, 1.0)) {}

double ClassAffinity::factor(Index state, Index next) const {
  return source_gains_[classes_->source_gain(state, next)] *
         next_gains_[classes_->next_gain(state, next)];
}

Array ClassAffinity::class_factors(Index state, Index action) const {
  const Index first_pair = classes_->sources().class_of[state] * classes_->count();
  Array factors = pairs_(Eigen::seqN(first_pair * actions_ + action, classes_->count(), actions_));
  for (auto [gain, last] = classes_->source_gains(state); gain < last; ++gain)
    factors[classes_->sources().others[gain]] *= source_gains_[gain];
  return factors;
}

void ClassAffinity::add_logs(Index state, Index action, double* out) const {
  const Array logs = class_factors(state, action).log();
  for (Index next = 0; next < states(); ++next) out[next] += logs[classes_->nexts().class_of[next]];
  for (auto [gain, last] = classes_->next_gains(state); gain < last; ++gain)
    out[classes_->nexts().states[gain]] += std::log(next_gains_[gain]);
}

void ClassAffinity::multiply(const double* values, Index, const double*, double* out,
                             const Team& team) const {
  const auto sums =
      source_end(team).spread(times_pairs(next_end(team).gather(values), pairs_.data()));
  std::copy(sums.begin(), sums.end(), out);
}

void ClassAffinity::multiply_transposed(const double* values, Index, double* out,
                                        const Team& team) const {
  const auto sums =
      next_end(team).spread(times_pairs(source_end(team).gather(values), pairs_.data()));
  std::copy(sums.begin(), sums.end(), out);
}

}  // namespace mcesid
