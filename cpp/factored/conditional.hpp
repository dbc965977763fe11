// One conditional at fixed parameters, for any rows: its probabilities, scores and draws.
#pragma once

#include "factored/structure.hpp"
#include "runtime/team.hpp"

namespace mcesid::factored {

class Conditional {
 public:
  static constexpr Index kBlock = 128;

  Conditional(std::shared_ptr<const Structure> structure, const double* theta);

  const Structure& structure() const { return *structure_; }

  // For at most kBlock rows, each padded to the structure's stride.
  void logits(const Inputs& inputs, Range block, double* out) const;
  void block_probabilities(const Inputs& inputs, Range block, double* out) const;

  void probabilities(const Inputs& inputs, double* out, const Team& team) const;
  void log_likelihoods(const Inputs& inputs, const Code* outcomes, double* out,
                       const Team& team) const;
  // The derivative of each row's log-likelihood along the parameters of `direction`.
  void slopes(const Conditional& direction, const Inputs& inputs, const Code* outcomes, double* out,
              const Team& team) const;
  // A row's draw depends on its stream and the key alone, and so not on the threads.
  void draw(const Inputs& inputs, const std::uint64_t* streams, std::uint64_t key, Code* out,
            const Team& team) const;

 private:
  // Calls task(block, scratch for two blocks of rows).
  template <typename Task>
  void for_each_row_block(Index size, const Team& team, const Task& task) const;

  std::shared_ptr<const Structure> structure_;
  std::vector<RowMatrix> cells_;  // a wide row for every cell of each table
};

// A number in [0, 1) that looks independent for every pair.
double keyed_uniform(std::uint64_t stream, std::uint64_t key);

}  // namespace mcesid::factored
