// What the passes need from a way of storing potentials. Row o * actions + a is the pair (o, a).
#pragma once

#include <memory>

#include "runtime/team.hpp"
#include "runtime/types.hpp"

namespace mcesid {

// Vectors over rows, `stride` apart. The last may be read up to a lane past its end.
struct RowVectors {
  const double* data;
  Index count;
  Index stride;
  const double* operator[](Index vector) const { return data + vector * stride; }
};

// Next states to draw, each by inverting its row's distribution at a uniform number.
struct Draws {
  Index count;
  const Index* rows;
  const double* uniforms;
  Index* next;
};

// How a step changes along a direction of the potentials, with its shifts held. Slots that belong
// to a whole row are left to the caller.
class Tangent {
 public:
  virtual ~Tangent() = default;

  // u is [steps, states], and s is the first step's m / Z. Both must stay unchanged.
  virtual void prepare(const double* potentials, const RowMatrix& u, const double* s,
                       const Team& team) = 0;

  // The direction must stay unchanged until the last call that uses it.
  virtual void aim(const double* direction, const Team& team) = 0;

  // dz = (E * direction) u + E du. At step 0, rows whose s is 0 may get any finite value.
  virtual void multiply(Index step, const double* du, double* dz, const Team& team) = 0;

  // Writes the change in the first step's flows E * s u', summed into the layout of the potentials
  // and by next state. The last `multiply` must have been that step's.
  virtual void push(const double* ds, double* counts, double* arrivals, const Team& team) = 0;
};

// E = exp(potential - row shift), and products with it.
class Factors {
 public:
  virtual ~Factors() = default;

  virtual void exponentiate(const double* potentials, const Team& team) = 0;

  // The shifts of a block's rows.
  virtual const double* row_shift(Range block) const = 0;

  // Sets the u that `multiply` uses. It must stay unchanged until then.
  virtual void load(const double* u, const Team& team) = 0;

  // A block's rows of E u; several threads may call it at once. A row that would lose accuracy
  // gets 0, which sends it to log space. `scratch` has room for a block's rows.
  virtual void multiply(Range block, double* z, double* scratch) const = 0;
};

// Factors that take a whole step's s at once.
class SweptFactors : public Factors {
 public:
  // out[i] = E' s[i], one after another.
  virtual void multiply_transposed(RowVectors s, double* out, const Team& team) = 0;

  // counts += E * sum_t s[t] u[t]', entry by entry, summed into the layout of the potentials.
  virtual void accumulate(RowVectors s, const double* u, double* counts, const Team& team) = 0;

  // The result refers to these factors, and must not outlive them.
  virtual std::unique_ptr<Tangent> make_tangent() = 0;
};

// Whether the last step did a part of this one's product, and whether this one may do the next's.
struct Overlap {
  bool was_begun = false;
  bool begins_next = false;
};

// Factors that finish a step one panel of states at a time, so that one read can serve two steps.
class PanelledFactors : public SweptFactors {
 public:
  // Calls finish(panel) for each, which must `multiply` its blocks and leave their W in `w`.
  using Finish = std::function<void(Range panel)>;
  virtual void multiply_in_panels(Overlap overlap, const double* w, const Finish& finish) = 0;

  // May call preview(panel, next_s) once the panel's states are final in `out`. That must write
  // their rows of the next step's s, which is [vectors, rows].
  using Preview = std::function<void(Range panel, double* next_s)>;
  virtual void multiply_transposed_in_panels(Overlap overlap, RowVectors s, double* out,
                                             const Preview& preview, const Team& team) = 0;
};

// Factors so small that writing s to memory would cost more than the product. They take each
// block's while it is in cache.
class StreamedFactors : public Factors {
 public:
  // One thread's totals. E' s is arrived + everywhere, and all the counts are of shared slots.
  struct Sums {
    double* arrived;
    double* counts;
    double* everywhere;
  };
  virtual void push(Range block, const double* s, const Sums& sums, double* scratch) const = 0;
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
  Range rows_of(Range states) const { return {states.begin * actions_, states.end * actions_}; }

  // The length of the potentials, and of the expected counts.
  virtual Index size() const = 0;
  // How many of the first potentials belong to more than one source state.
  virtual Index shared_size() const { return 0; }
  virtual Index longest_row() const = 0;

  // The multiply-adds in E u, and a run of source states that holds an even share of them.
  virtual Index work() const { return size(); }
  virtual Range state_share(int part, int parts) const { return even_share(states_, part, parts); }
  // The passes cut a share into blocks of states whose rows stay in the first-level cache.
  virtual Index block_states() const { return std::max<Index>(512 / actions_, 1); }
  // Whether `accumulate` is much cheaper for many steps at once.
  virtual bool accumulates_in_batches() const { return true; }

  // Writes a row's next states, ascending, and their potentials. Returns how many there are.
  virtual Index read_row(const double* potentials, Index row, State* next, double* out) const = 0;

  // The same for a change of the potentials, to which no fixed term is added.
  virtual Index read_change(const double* direction, Index row, State* next, double* out) const {
    return read_row(direction, row, next, out);
  }

  // Makes those draws of sample_rows that need no reading of whole rows, and leaves the others.
  virtual void sample_quickly(const double* /*potentials*/, const double* /*w*/,
                              const Draws& /*draws*/, const Team& /*team*/) const {}

  // The slots that belong to a whole row, or null.
  virtual const double* row_slots(const double* /*potentials*/) const { return nullptr; }

  // Adds a flow for each entry of read_row. Shared slots go to `shared`, the rest to `counts`.
  virtual void add_row(Index row, const State* next, const double* flow, Index entries,
                       double* counts, double* shared) const = 0;

  // Adds each row's total flow to the slots, if any, that belong to a whole row. Neither add_row
  // nor Factors::accumulate touches those.
  virtual void add_row_totals(Range /*rows*/, const double* /*mass*/, double* /*counts*/) const {}

  // The result refers to this operator, and must not outlive it.
  virtual std::unique_ptr<Factors> make_factors() const = 0;
  // The same, but never streamed, so that they have a tangent.
  virtual std::unique_ptr<Factors> make_swept_factors() const { return make_factors(); }

 private:
  Index states_;
  Index actions_;
};

// Calls task(block of states) on each thread's share of a pass over all the entries.
template <typename Task>
void share_blocks(const Operator& layout, const Team& team, Index cost_of_entry, const Task& task) {
  const int parts = team.parts(layout.size() * cost_of_entry);
  team.run(parts, [&](int part) {
    for_each_block(layout.state_share(part, parts), layout.block_states(), task);
  });
}

// The shift that makes a row's largest factor 1. A row with no possible entry is left alone.
inline double shift_for(double largest) { return largest == -kInfinity ? 0.0 : largest; }

}  // namespace mcesid
