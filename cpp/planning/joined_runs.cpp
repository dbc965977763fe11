#include "planning/joined_runs.hpp"

namespace mcesid {
namespace {

struct OrderedAxis {
  Index size;
  Index stride;
  Index level(Index state) const { return state / stride % size; }
};

class RunJoiner {
 public:
  RunJoiner(const JoinRequest& request, State* choices) : request_(request), choices_(choices) {
    for (Index axis = length(request.shape) - 1; axis >= 0; --axis) {
      if (request.is_ordered[axis] && request.shape[axis] > 1)
        axes_.push_back({request.shape[axis], states_});
      states_ *= request.shape[axis];
    }
  }

  void sweep(const Team& team) {
    for (const OrderedAxis& axis : axes_) {
      team.poll();
      totals_.resize(axis.size, request_.actions);
      for (Index state = 0; state < states_; ++state) {
        const bool follows = axis.level(state) > 0 && choices_[state - axis.stride] >= 0;
        if (choices_[state] >= 0 && !follows) join_line(axis, state);
      }
    }
  }

 private:
  // From that state up to the edge of the grid, or to a state with no choice.
  void join_line(const OrderedAxis& axis, Index first) {
    const double price = request_.change_price;
    const Index longest = axis.size - axis.level(first);
    Index count = 0;
    for (; count < longest && choices_[first + count * axis.stride] >= 0; ++count) {
      const Index state = first + count * axis.stride;
      auto totals = totals_.row(count).array();
      totals = view(request_.scores + state * request_.actions, request_.actions).transpose();
      reward_agreement(axis, state, totals.data());
      if (count == 0) continue;
      const auto before = totals_.row(count - 1).array();
      totals += before.max(before.maxCoeff() - price);
    }
    Index later = -1;
    for (Index place = count - 1; place >= 0; --place) {
      Index best = 0;
      const double after_change = totals_.row(place).maxCoeff(&best) - price;
      if (later < 0 || totals_(place, later) < after_change) later = best;
      choices_[first + place * axis.stride] = static_cast<State>(later);
    }
  }

  // With the neighbours on other lines, whose actions are held.
  void reward_agreement(const OrderedAxis& along, Index state, double* totals) const {
    for (const OrderedAxis& axis : axes_) {
      if (&axis == &along) continue;
      for (const Index side : {-1, 1}) {
        const Index level = axis.level(state) + side;
        if (level < 0 || level >= axis.size) continue;
        const State action = choices_[state + side * axis.stride];
        if (action >= 0) totals[action] += request_.change_price;
      }
    }
  }

  const JoinRequest& request_;
  State* choices_;
  Index states_ = 1;
  std::vector<OrderedAxis> axes_;
  RowMatrix totals_;  // [a line's states, actions]: the best score up to there, ending in each
};

}  // namespace

void join_runs(const JoinRequest& request, State* choices, const Team& team) {
  RunJoiner(request, choices).sweep(team);
}

}  // namespace mcesid
