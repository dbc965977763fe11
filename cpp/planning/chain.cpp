#include "planning/chain.hpp"

#include "operators/row_softmax.hpp"

namespace mcesid {
namespace {

// Calls task(a block's rows, their products with the loaded vector) for the blocks of each thread,
// with the object that make_local() gave that thread.
template <typename MakeLocal, typename Task, typename Finish>
void for_each_product(const Operator& layout, const Factors& factors, const Team& team,
                      const MakeLocal& make_local, const Task& task, const Finish& finish) {
  const int parts = team.parts(layout.work());
  team.run(parts, [&](int part) {
    Array z(layout.block_states() * layout.actions()), scratch(z.size());
    auto local = make_local();
    for_each_block(layout.state_share(part, parts), layout.block_states(), [&](Range block) {
      factors.multiply(block, z.data(), scratch.data());
      task(layout.rows_of(block), z.data(), local);
    });
    finish(local);
  });
}

}  // namespace

Chain::Chain(ChainParts parts, Team team)
    : parts_(std::move(parts)),
      team_(std::move(team)),
      factors_(layout().make_factors()),
      scales_(layout().rows()),
      mixed_(layout().states()),
      weighted_(layout().states()) {
  const auto w = view(parts_.w, layout().states());
  future_ = (w - w.maxCoeff()).exp();
  factors_->exponentiate(parts_.potentials, team_);
  factors_->load(future_.data(), team_);
  const auto note_scales = [&](Range rows, const double* z, int) {
    const auto sums = view(z, rows.size());
    view(scales_.data(), rows) =
        (sums >= kLeastTrustedSum).select(view(parts_.model_weights, rows) / sums, -1.0);
  };
  for_each_product(layout(), *factors_, team_, [] { return 0; }, note_scales, [](int) {});
}

bool Chain::may_go_on(Index state) const {
  for (Index row = 0; row < parts_.survival_rows; ++row) {
    if (parts_.survival[row * layout().states() + state] > 0.0) return true;
  }
  return false;
}

bool Chain::may_end(Index state) const {
  for (Index row = 0; row < parts_.survival_rows; ++row) {
    if (parts_.survival[row * layout().states() + state] < 1.0) return true;
  }
  return false;
}

void Chain::add(ListedMoves list) {
  std::vector<State> rows(list.starts[layout().rows()]);
  for (State row = 0; row < layout().rows(); ++row)
    std::fill(rows.begin() + list.starts[row], rows.begin() + list.starts[row + 1], row);
  lists_.push_back({list, std::move(rows)});
}

void Chain::remove_last() {
  require(!lists_.empty(), "nothing was added");
  lists_.pop_back();
}

void Chain::expect(const double* values, double* out) {
  // The operators' guards against cancellation need positive values.
  const auto all = view(values, 2 * layout().states());
  const double low = all.minCoeff(), spread = all.maxCoeff() - low;
  multiply(values, (spread > 0.0 ? spread : 1.0) - low, out);
}

void Chain::multiply(const double* values, double shift, double* out) {
  const Index states = layout().states();
  team_.poll();
  for (Index index = 0; index < parts_.survival_rows; ++index) {
    team_.share(states, 2, [&](Range state_range) {
      const auto goes_on = view(parts_.survival + index * states, state_range);
      auto mixed = view(mixed_.data(), state_range);
      mixed = goes_on * view(values, state_range) +
              (1.0 - goes_on) * view(values + states, state_range) + shift;
      view(weighted_.data(), state_range) = mixed * view(future_.data(), state_range);
    });
    factors_->load(weighted_.data(), team_);
    multiply_model(index, shift, out);
  }
  for (const OwnedMoves& list : lists_) {
    const Index rows = layout().rows();
    team_.share(rows, 1 + list.starts[rows] / rows, [&](Range row_range) {
      for (Index e = list.starts[row_range.begin], end = list.starts[row_range.end]; e < end; ++e)
        out[list.rows[e]] += list.weights[e] * values[list.columns[e]];
    });
  }
}

// Writes the rows whose action has that row of the survival.
void Chain::multiply_model(Index survival_row, double shift, double* out) {
  const double* weights = parts_.model_weights;
  const auto make_redo = [&] {
    return RowSoftmax(layout(), parts_.potentials, parts_.w, [&](const SoftmaxRow& row) {
      double sum = 0.0;
      for (Index e = 0; e < row.entries; ++e) sum += row.weights[e] * mixed_[row.next[e]];
      out[row.row] = row.total > 0.0 ? weights[row.row] * (sum / row.total - shift) : 0.0;
    });
  };
  const auto finish_rows = [&](Range rows, const double* z, auto& redo) {
    const auto sums = view(z, rows.size());
    const auto scales = view(scales_.data(), rows);
    if (parts_.survival_rows == 1 && sums.minCoeff() >= kLeastTrustedSum &&
        scales.minCoeff() >= 0) {
      view(out, rows) = sums * scales - view(weights, rows) * shift;
      return;
    }
    for (Index row = rows.begin + survival_row; row < rows.end; row += parts_.survival_rows) {
      const double sum = z[row - rows.begin];
      if (sum >= kLeastTrustedSum && scales_[row] >= 0.0) {
        out[row] = sum * scales_[row] - weights[row] * shift;
      } else if (weights[row] == 0.0) {
        out[row] = 0.0;
      } else {
        redo.push(row);
      }
    }
  };
  for_each_product(layout(), *factors_, team_, make_redo, finish_rows,
                   [](auto& redo) { redo.flush(); });
}

void Chain::spread(const double* mass, bool includes_ended, double* out) {
  const Index states = layout().states(), rows = layout().rows(), groups = parts_.survival_rows;
  if (!passes_) {
    no_policy_.setZero(rows);
    first_values_.resize(rows);
    masses_.setZero(groups * rows);
    arrivals_.resize(groups * states);
    ws_ = view(parts_.w, states).replicate(2, 1);
    BackwardRequest request;
    request.potentials.at = [this](Index) { return parts_.potentials; };
    request.policy.data = no_policy_.data();
    request.w = ws_.data();
    request.first_values = first_values_.data();
    Passes passes(parts_.layout, team_);
    passes.backward(std::move(request));
    passes_.emplace(std::move(passes));
  }
  team_.share(rows / groups, groups, [&](Range row_groups) {
    for (Index group = 0; group < groups; ++group) {
      for (Index row = row_groups.begin * groups + group; row < row_groups.end * groups;
           row += groups)
        masses_[group * rows + row] = mass[row] * parts_.model_weights[row];
    }
  });
  ForwardRequest request;
  request.policies = groups;
  request.first_mass = masses_.data();
  request.arrivals = arrivals_.data();
  passes_->forward(request);

  const int parts = team_.parts(rows);
  sums_.gather(team_, parts, out, states, [&](int part, double* partial_sums) {
    const Range row_range = even_share(rows, part, parts);
    for (const OwnedMoves& list : lists_) {
      for (Index e = list.starts[row_range.begin], end = list.starts[row_range.end]; e < end; ++e) {
        const Index column = list.columns[e];
        if (column < states) {
          partial_sums[column] += mass[list.rows[e]] * list.weights[e];
        } else if (includes_ended) {
          partial_sums[column - states] += mass[list.rows[e]] * list.weights[e];
        }
      }
    }
  });
  for (Index group = 0; group < groups; ++group) {
    const auto arrived = arrivals_.segment(group * states, states);
    if (includes_ended) {
      view(out, states) += arrived;
    } else {
      view(out, states) += arrived * view(parts_.survival + group * states, states);
    }
  }
}

}  // namespace mcesid
