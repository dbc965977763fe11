// A linear system with Gaussian noise, as a sparse state-space realisation.
#pragma once

#include "runtime/types.hpp"

namespace mcesid::linear {

using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;
using MatrixView = Eigen::Map<const RowMatrix>;

// The observation is the state's first entries plus direct * inputs. The next state is a sparse
// matrix times the terms [observation, the rest of the state, inputs, 1, unit noise].
struct LinearSystem {
  Index outputs = 0;
  Index inputs = 0;
  Index states = 0;
  Index noisy_states = 0;  // those that noise reaches. The others are past inputs, and come last
  std::vector<Index> rows;
  std::vector<Index> columns;
  Index stages = 0;            // one for each step, or a single one for all
  std::vector<double> values;  // [stages, entries]
  std::vector<double> direct;  // [stages, outputs, inputs]

  Index constant_term() const { return states + inputs; }
  Index terms() const { return states + inputs + 1 + outputs; }
  Index stage_at(Index step) const { return std::min(step, stages - 1); }

  MatrixView direct_at(Index step) const {
    return {direct.data() + stage_at(step) * outputs * inputs, outputs, inputs};
  }

  // Calls task(row, column, value) on each entry of the sparse matrix.
  template <typename Task>
  void for_each_entry(Index step, const Task& task) const {
    const double* stage_values = values.data() + stage_at(step) * length(rows);
    for (Index entry = 0; entry < length(rows); ++entry)
      task(rows[entry], columns[entry], stage_values[entry]);
  }
};

}  // namespace mcesid::linear
