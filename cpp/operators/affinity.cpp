#include "operators/affinity.hpp"

namespace mcesid {
namespace {

// A matrix product does about twice the work of single rows in the same time.
bool is_mostly_zero(const double* values, Index size) {
  return 2 * (view(values, size) != 0.0).count() < size;
}

}  // namespace

Affinity::Affinity(const double* logs, Index states)
    : logs_(Eigen::Map<const RowMatrix>(logs, states, states)), factors_(logs_.array().exp()) {
  require((logs_.array() <= 0.0).all(), "an affinity must be at most 0");
}

void Affinity::multiply(const double* values, Index actions, const double* wanted, double* out,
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

void Affinity::multiply_transposed(const double* values, Index actions, double* out,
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

}  // namespace mcesid
