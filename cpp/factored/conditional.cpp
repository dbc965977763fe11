#include "factored/conditional.hpp"

#include "runtime/hashing.hpp"

namespace mcesid::factored {

double keyed_uniform(std::uint64_t stream, std::uint64_t key) {
  const std::uint64_t bits = scrambled(scrambled(key * kGoldenGamma + 1) + stream * kGoldenGamma);
  return static_cast<double>(bits >> 11) * 0x1p-53;
}

Conditional::Conditional(std::shared_ptr<const Structure> given, const double* theta)
    : structure_(std::move(given)) {
  const Structure& structure = *structure_;
  RowMatrix wide_rows(structure.rows(), structure.wide());
  for (const Table& table : structure.tables()) {
    structure.widen(table, theta, wide_rows);
    RowMatrix& cells = cells_.emplace_back(RowMatrix::Zero(table.cells, structure.wide()));
    for (Index cell = 0; cell < table.cells; ++cell) {
      for (const int term : table.terms) {
        structure.for_each_function(term, cell, [&](Index row, double weight) {
          add_scaled(&cells(cell, 0), weight, &wide_rows(row, 0), structure.wide());
        });
      }
    }
  }
}

void Conditional::logits(const Inputs& inputs, Range block, double* out) const {
  const Structure& structure = *structure_;
  const Index stride = structure.stride(), wide = structure.wide();
  std::fill_n(out, block.size() * stride, 0.0);
  State cells[kBlock];
  for (Index t = 0; t < length(cells_); ++t) {
    structure.find_cells(structure.tables()[t], inputs, block, cells);
    const double* table = cells_[t].data();
    for (Index row = 0; row < block.size(); ++row) {
      const double* cell = table + cells[row] * wide;
      double* row_logits = out + row * stride;
      if (!structure.has_moves()) {
        add_scaled(row_logits, 1, cell, stride);
        continue;
      }
      const double* moves = cell + structure.moves_from(inputs.origins[block.begin + row]);
      for (Index e = 0; e < stride; e += kPack)
        pack(row_logits + e) += pack(cell + e) + pack(moves + e);
    }
  }
}

void Conditional::block_probabilities(const Inputs& inputs, Range block, double* out) const {
  double log_sums[kBlock];
  logits(inputs, block, out);
  softmax_rows(out, block.size(), structure_->levels(), log_sums);
}

template <typename Task>
void Conditional::for_each_row_block(Index size, const Team& team, const Task& task) const {
  const Index stride = structure_->stride(), cost = (length(cells_) + Team::kExpCost) * stride;
  for_each_block({0, size}, Team::kWorkBetweenPolls / cost + 1, [&](Range stretch) {
    team.poll();
    const int parts = team.parts(stretch.size() * cost);
    team.run(parts, [&](int part) {
      Array scratch(2 * kBlock * stride);
      for_each_block(even_share(stretch, part, parts), kBlock,
                     [&](Range block) { task(block, scratch.data()); });
    });
  });
}

void Conditional::probabilities(const Inputs& inputs, double* out, const Team& team) const {
  const Index levels = structure_->levels(), stride = structure_->stride();
  for_each_row_block(inputs.size, team, [&](Range block, double* values) {
    block_probabilities(inputs, block, values);
    for (Index row = block.begin; row < block.end; ++row, values += stride)
      std::copy_n(values, levels, out + row * levels);
  });
}

void Conditional::log_likelihoods(const Inputs& inputs, const Code* outcomes, double* out,
                                  const Team& team) const {
  const Index stride = structure_->stride();
  for_each_row_block(inputs.size, team, [&](Range block, double* values) {
    double log_sums[kBlock];
    logits(inputs, block, values);
    for (Index row = 0; row < block.size(); ++row)
      out[block.begin + row] = values[row * stride + outcomes[block.begin + row]];
    softmax_rows(values, block.size(), structure_->levels(), log_sums);
    for (Index row = 0; row < block.size(); ++row) out[block.begin + row] -= log_sums[row];
  });
}

void Conditional::slopes(const Conditional& direction, const Inputs& inputs, const Code* outcomes,
                         double* out, const Team& team) const {
  require(direction.structure_ == structure_, "the direction has another structure");
  const Index levels = structure_->levels(), stride = structure_->stride();
  for_each_row_block(inputs.size, team, [&](Range block, double* values) {
    double* moved = values + kBlock * stride;
    block_probabilities(inputs, block, values);
    direction.logits(inputs, block, moved);
    for (Index row = block.begin; row < block.end; ++row, values += stride, moved += stride) {
      double mean = 0;
      for (Index level = 0; level < levels; ++level) mean += values[level] * moved[level];
      out[row] = moved[outcomes[row]] - mean;
    }
  });
}

void Conditional::draw(const Inputs& inputs, const std::uint64_t* streams, std::uint64_t key,
                       Code* out, const Team& team) const {
  const Index levels = structure_->levels(), stride = structure_->stride();
  for_each_row_block(inputs.size, team, [&](Range block, double* values) {
    block_probabilities(inputs, block, values);
    for (Index row = block.begin; row < block.end; ++row, values += stride) {
      double left = keyed_uniform(streams[row], key);
      Code drawn = 0;
      for (Index level = 0; level + 1 < levels; ++level) drawn += (left -= values[level]) >= 0;
      out[row] = drawn;
    }
  });
}

}  // namespace mcesid::factored
