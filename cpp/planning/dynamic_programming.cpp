#include "planning/dynamic_programming.hpp"

#include "runtime/logarithm.hpp"

namespace mcesid {
namespace {

// The worst case is a maximum over temperatures, tried at these powers of two times the range.
constexpr int kColdestPower = -7, kWarmestPower = 4;
constexpr double kLeastScale = 1e-200;

class Backup {
 public:
  Backup(Chain& chain, const PlanRequest& request)
      : chain_(chain),
        request_(request),
        states_(chain.layout().states()),
        rows_(chain.layout().rows()),
        futures_(2 * states_),
        tilted_(2 * states_),
        sums_(rows_),
        worst_(rows_) {
    for (Index item = 0; item < rows_ * request.outcomes; ++item) {
      if (request.ending_probabilities[item] > 0.0)
        ending_span_.include(request.ending_values[item]);
    }
  }

  // What each row is worth beyond what its step pays.
  const Array& worth() {
    const auto on_arrival = view(request_.on_arrival, states_);
    futures_ << on_arrival + request_.horizon.discount * view(request_.values, states_), on_arrival;
    if (request_.radii) find_worst_case();
    chain_.expect(futures_.data(), sums_.data());
    chain_.team().share(rows_, 1 + request_.outcomes, [&](Range rows) {
      add_endings(rows, sums_, [](double value) { return value; });
      if (!request_.radii) return;
      auto means = view(sums_.data(), rows);
      means += request_.worst_share * (view(worst_.data(), rows) - means);
    });
    return sums_;
  }

 private:
  struct Span {
    double low = kInfinity;
    double high = -kInfinity;
    void include(double value) {
      low = std::min(low, value);
      high = std::max(high, value);
    }
  };

  template <typename Transform>
  void add_endings(Range rows, Array& sums, const Transform& transform) const {
    const Index outcomes = request_.outcomes;
    for (Index item = rows.begin * outcomes; item < rows.end * outcomes; ++item) {
      const double probability = request_.ending_probabilities[item];
      if (probability > 0.0)
        sums[item / outcomes] += probability * transform(request_.ending_values[item]);
    }
  }

  void find_worst_case() {
    Span span = ending_span_;
    for (Index state = 0; state < states_; ++state) {
      if (chain_.may_go_on(state)) span.include(futures_[state]);
      if (chain_.may_end(state)) span.include(futures_[states_ + state]);
    }
    worst_.setConstant(span.low);
    const Team& team = chain_.team();
    for (int power = kColdestPower; power <= kWarmestPower && span.high > span.low; ++power) {
      const double temperature = std::ldexp(span.high - span.low, power);
      team.share(2 * states_, Team::kExpCost, [&](Range arrivals) {
        // Outside the span lie only arrivals that cannot happen.
        const auto futures = view(futures_.data(), arrivals).max(span.low).min(span.high);
        view(tilted_.data(), arrivals) = ((span.low - futures) / temperature).exp();
      });
      chain_.expect_positive(tilted_.data(), sums_.data());
      team.share(rows_, Team::kExpCost, [&](Range rows) {
        add_endings(rows, sums_,
                    [&](double value) { return std::exp((span.low - value) / temperature); });
        raise_bounds(rows, span.low, temperature);
      });
    }
  }

  void raise_bounds(Range rows, double low, double temperature) {
    const double* __restrict sums = sums_.data();
    const double* __restrict radii = request_.radii;
    double* __restrict worst = worst_.data();
    for (Index row = rows.begin; row < rows.end; ++row) {
      const double bound =
          low - temperature * (log_of_positive(sums[row] + kLeastNormal) + radii[row]);
      worst[row] = std::max(worst[row], bound);
    }
  }

  Chain& chain_;
  const PlanRequest& request_;
  Index states_;
  Index rows_;
  Span ending_span_;
  Array futures_;  // of going on from each state, and then of ending there
  Array tilted_;
  Array sums_;
  Array worst_;
};

}  // namespace

void follow_masses(Chain& chain, const StepPolicy& policy, Horizon horizon, const double* initial,
                   double* masses, double* visits) {
  const Operator& layout = chain.layout();
  const Index states = layout.states();
  Array taken(layout.rows());
  view(visits, layout.rows()).setZero();
  for (Index step = 0; step < horizon.steps; ++step) {
    double* now = masses + step * states;
    if (step == 0) {
      view(now, states) = view(initial, states);
    } else {
      chain.push(taken.data(), now);
      view(now, states) *= horizon.discount;
    }
    chain.team().share(states, layout.actions(), [&](Range state_range) {
      for_each_choice(layout, policy, step, state_range,
                      [&](Index state, Index row, double probability) {
                        visits[row] += taken[row] = now[state] * probability;
                      });
    });
  }
}

void follow_values(Chain& chain, const StepPolicy& policy, Horizon horizon, Schedule paid,
                   double* values, const double* masses, double* slopes,
                   const BackupObserver& observer) {
  const Operator& layout = chain.layout();
  const Index states = layout.states();
  Array futures = Array::Zero(2 * states), worth(layout.rows());
  auto last = view(values + horizon.steps * states, states);
  last.setZero();
  if (horizon.final_values) last = view(horizon.final_values, states);
  if (masses) view(slopes, layout.rows()).setZero();
  for (Index step = horizon.steps - 1; step >= 0; --step) {
    double* now = values + step * states;
    futures.head(states) = horizon.discount * view(now + states, states);
    chain.expect(futures.data(), worth.data());
    if (observer) observer(step, futures.data(), worth.data());
    const double* paid_now = paid.at(step);
    chain.team().share(states, layout.actions(), [&](Range state_range) {
      view(now, state_range).setZero();
      for_each_choice(layout, policy, step, state_range,
                      [&](Index state, Index row, double probability) {
                        const double total = paid_now[row] + worth[row];
                        now[state] += probability * total;
                        if (masses) slopes[row] += masses[step * states + state] * total;
                      });
    });
  }
}

void plan_backward(Chain& chain, const PlanRequest& request) {
  const Index states = chain.layout().states(), actions = chain.layout().actions();
  Backup backup(chain, request);
  for (Index step = request.horizon.steps - 1; step >= 0; --step) {
    const Array& worth = backup.worth();
    const double* prices = request.prices + step * actions;
    chain.team().share(states, actions, [&](Range state_range) {
      for (Index state = state_range.begin; state < state_range.end; ++state) {
        const Index first = state * actions;
        const auto total = [&](Index action) {
          return request.paid[first + action] + worth[first + action] - prices[action];
        };
        const auto best_action = [&](double scale) {
          double best = -kInfinity;
          State choice = -1;
          for (Index action = 0; action < actions; ++action) {
            const double score = total(action) + scale * request.preferences[first + action];
            if (score <= best) continue;
            best = score;
            choice = static_cast<State>(action);
          }
          return choice;
        };
        // Ties are judged on the best action's scale, which a huge penalty on another cannot move.
        State choice = best_action(kLeastScale);
        if (choice >= 0) {
          const Index row = first + choice;
          choice = best_action(kLeastScale + std::abs(request.paid[row]) + std::abs(worth[row]));
        }
        request.values[state] = choice < 0 ? 0.0 : total(choice);
        request.choices[step * states + state] = choice;
      }
    });
  }
}

void sampled_products(const double* left, const double* right, Index width, Index rows,
                      const Index* starts, const Index* columns, double* out, const Team& team) {
  team.share_in_rounds(
      rows, width * (1 + starts[rows] / std::max<Index>(rows, 1)), [&](Range row_range) {
        for (Index row = row_range.begin; row < row_range.end; ++row) {
          for (Index e = starts[row]; e < starts[row + 1]; ++e)
            out[e] =
                (view(left + row * width, width) * view(right + columns[e] * width, width)).sum();
        }
      });
}

}  // namespace mcesid
