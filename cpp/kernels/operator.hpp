// What the passes need from a way of storing potentials. Row o * actions + a is the pair (o, a).
#pragma once

#include <memory>

#include "kernels/team.hpp"
#include "kernels/types.hpp"

namespace mcesid {

// E = exp(potential - row shift), and products with it.
class Factors {
 public:
  virtual ~Factors() = default;

  virtual void exponentiate(const double* potentials, const Team& team) = 0;

  // z = E u. A row that would lose accuracy gets 0, which sends it to log space.
  virtual void multiply(const double* u, double* z, const Team& team) = 0;

  // out[i] = E' s[i], for `count` vectors. They are `stride` apart in s, and contiguous in out.
  virtual void multiply_transposed(const double* s, Index count, Index stride, double* out,
                                   const Team& team) = 0;

  // counts += E * sum_t s[t] u[t]', entry by entry, summed into the layout of the potentials.
  virtual void accumulate(const double* s, const double* u, Index steps, double* counts,
                          const Team& team) = 0;

  const Array& row_shift() const { return row_shift_; }

 protected:
  Array row_shift_;
};

// Which transitions exist and where their potentials lie in a flat array. Immutable.
class Operator {
 public:
  Operator(Index states, Index actions) : states_(states), actions_(actions) {
    require(states > 0 && actions > 0, "an operator needs a state and an action");
    require(states <= std::numeric_limits<State>::max() / actions, "too many state-action pairs");
  }
  virtual ~Operator() = default;

  Index states() const { return states_; }
  Index actions() const { return actions_; }
  Index rows() const { return states_ * actions_; }

  // The length of the potentials, and of the expected counts.
  virtual Index size() const = 0;
  // How many of the first potentials belong to more than one source state.
  virtual Index shared_size() const { return 0; }
  virtual Index longest_row() const = 0;

  // Writes a row's next states, ascending, and their potentials. Returns how many there are.
  virtual Index read_row(const double* potentials, Index row, State* next, double* out) const = 0;

  // Adds a flow for each entry of read_row. Shared slots go to `shared`, the rest to `counts`.
  virtual void add_row(Index row, const State* next, const double* flow, Index entries,
                       double* counts, double* shared) const = 0;

  // Adds each row's total flow to the slots, if any, that belong to a whole row. Neither add_row
  // nor Factors::accumulate touches those.
  virtual void add_row_totals(const double* /*mass*/, double* /*counts*/) const {}

  // The result refers to this operator, and must not outlive it.
  virtual std::unique_ptr<Factors> make_factors() const = 0;

 private:
  Index states_;
  Index actions_;
};

// The shift that makes a row's largest factor 1. A row with no possible entry is left alone.
inline double shift_for(double largest) { return largest == -kInfinity ? 0.0 : largest; }

}  // namespace mcesid
