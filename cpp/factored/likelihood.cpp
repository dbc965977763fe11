#include "factored/likelihood.hpp"

#include <atomic>
#include <numeric>

#include "runtime/hashing.hpp"

namespace mcesid::factored {
namespace {

constexpr Index kSweptRows = 64;

// Numbers the keys in the order of their first appearance, and gives how many there are.
Index renumber(std::vector<std::uint64_t>& keys, std::uint64_t range) {
  int bits = 4;
  while ((std::uint64_t{1} << bits) < 2 * std::min<std::uint64_t>(keys.size(), range)) ++bits;
  const std::uint64_t mask = (std::uint64_t{1} << bits) - 1;
  std::vector<State> places(mask + 1, -1);
  std::vector<std::uint64_t> distinct;
  for (std::uint64_t& key : keys) {
    std::uint64_t at = key * kGoldenGamma >> (64 - bits);
    while (places[at] >= 0 && distinct[places[at]] != key) at = (at + 1) & mask;
    if (places[at] < 0) {
      places[at] = static_cast<State>(distinct.size());
      distinct.push_back(key);
    }
    key = places[at];
  }
  return length(distinct);
}

template <int Width>
void add_slots(const double* values, const State* slots, Index tables, Index stride, double* out) {
  using Sum = Eigen::Array<double, Width, 1>;
  Sum sum = Sum::Zero();
  for (Index t = 0; t < tables; ++t) sum += Eigen::Map<const Sum>(values + slots[t] * stride);
  Eigen::Map<Sum>{out} = sum;
}

template <int Width>
void add_to_slots(double* sums, const State* slots, Index tables, Index stride, const double* in) {
  using Sum = Eigen::Array<double, Width, 1>;
  const Sum value = Eigen::Map<const Sum>(in);
  for (Index t = 0; t < tables; ++t) Eigen::Map<Sum>(sums + slots[t] * stride) += value;
}

// Calls task(first, a constant width) on pieces that cover a padded size.
template <typename Task>
void in_packs(Index size, const Task& task) {
  Index e = 0;
  for (; e + 2 * kPack <= size; e += 2 * kPack) task(e, std::integral_constant<int, 2 * kPack>());
  if (e < size) task(e, std::integral_constant<int, kPack>());
}

}  // namespace

Likelihood::Likelihood(std::shared_ptr<const Structure> given, const Inputs& inputs,
                       const Code* outcomes, const double* weights, const Team& team)
    : structure_(std::move(given)) {
  const Structure& structure = *structure_;
  const Index tables = length(structure.tables()), stride = structure.stride();
  require(inputs.size * std::max<Index>(tables, 1) <= std::numeric_limits<State>::max(),
          "too many rows");
  std::vector<Index> firsts;
  const std::vector<State> merged = merge(inputs, weights, firsts, team);
  place(inputs, firsts, team);
  wide_rows_.resize(structure.rows(), structure.wide());
  wide_cells_.resize(first_cell_.back(), structure.wide());
  slot_values_.resize(length(slots_) * stride);
  slot_sums_.setZero(length(slots_) * stride);
  probabilities_.resize(merged_rows() * stride);
  for (Index row = 0; row < inputs.size; ++row) {
    const State* slots = slot_of_.data() + merged[row] * tables;
    for (Index t = 0; t < tables; ++t)
      slot_sums_[slots[t] * stride + outcomes[row]] += weights[row];
  }
  observed_.resize(structure.rows() * structure.columns());
  drain_slots(observed_.data(), team);
}

std::vector<State> Likelihood::merge(const Inputs& inputs, const double* weights,
                                     std::vector<Index>& firsts, const Team& team) {
  const Structure& structure = *structure_;
  std::vector<std::uint64_t> keys(inputs.size);
  for (Index row = 0; row < inputs.size; ++row) keys[row] = inputs.origin(row);
  std::uint64_t range = structure.origins();
  for (Index view_index = 0; view_index < length(structure.views()); ++view_index) {
    team.poll();
    const View& input = *structure.views()[view_index];
    if (range > std::numeric_limits<std::uint64_t>::max() / input.cells)
      range = renumber(keys, range);
    range *= input.cells;
    for (Index row = 0; row < inputs.size; ++row)
      keys[row] = keys[row] * input.cells + input.cell_of_code[inputs.codes[view_index][row]];
  }
  const Index count = renumber(keys, range);

  // In order of origin, so that neighbouring rows use the same few slots.
  std::vector<Index> first_of(count), next(structure.origins() + 1, 0);
  for (Index row = inputs.size - 1; row >= 0; --row) first_of[keys[row]] = row;
  for (const Index row : first_of) ++next[inputs.origin(row) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::vector<State> rank(count), merged(inputs.size);
  firsts.resize(count);
  origins_.resize(count);
  for (Index key = 0; key < count; ++key) {
    const Index origin = inputs.origin(first_of[key]), at = next[origin]++;
    rank[key] = static_cast<State>(at);
    firsts[at] = first_of[key];
    origins_[at] = static_cast<Code>(origin);
  }
  weights_.assign(count, 0.0);
  for (Index row = 0; row < inputs.size; ++row)
    weights_[merged[row] = rank[keys[row]]] += weights[row];
  return merged;
}

void Likelihood::place(const Inputs& inputs, const std::vector<Index>& firsts, const Team& team) {
  const Structure& structure = *structure_;
  const Index tables = length(structure.tables());
  slot_of_.resize(merged_rows() * tables);
  first_slot_ = first_cell_ = first_entry_ = {0};
  std::vector<State> cells(inputs.size);
  for (Index t = 0; t < tables; ++t) {
    team.poll();
    const Table& table = structure.tables()[t];
    structure.find_cells(table, inputs, {0, inputs.size}, cells.data());
    std::vector<State> last_slot(table.cells, -1);
    for (Index row = 0; row < merged_rows(); ++row) {
      const State cell = cells[firsts[row]];
      State& slot = last_slot[cell];
      if (slot < 0 || slots_[slot].origin != origins_[row]) {
        const Index occupied = slot < 0 ? length(first_entry_) - 1 : slots_[slot].cell;
        if (slot < 0) {
          for (const int term : table.terms) {
            structure.for_each_function(
                term, cell, [&](Index at, double weight) { entries_.push_back({at, weight}); });
          }
          first_entry_.push_back(length(entries_));
        }
        slot = static_cast<State>(slots_.size());
        slots_.push_back({static_cast<State>(occupied), origins_[row]});
      }
      slot_of_[row * tables + t] = slot;
    }
    first_slot_.push_back(length(slots_));
    first_cell_.push_back(length(first_entry_) - 1);
  }
}

template <typename Task>
void Likelihood::for_each_table(const Team& team, const Task& task) const {
  const Index tables = length(structure_->tables());
  std::atomic<Index> next{0};
  team.run(team.parts((length(entries_) + length(slots_)) * structure_->stride()), [&](int) {
    for (Index t = next++; t < tables; t = next++) task(t, structure_->tables()[t]);
  });
}

void Likelihood::fill_slots(const double* theta, const Team& team) {
  const Structure& structure = *structure_;
  const Index stride = structure.stride(), wide = structure.wide();
  for_each_table(team, [&](Index t, const Table& table) {
    structure.widen(table, theta, wide_rows_);
    for (Index cell = first_cell_[t]; cell < first_cell_[t + 1]; ++cell) {
      for (Index e = 0; e < wide; e += kPack) {
        Pack sum = Pack::Zero();
        for (Index i = first_entry_[cell]; i < first_entry_[cell + 1]; ++i)
          sum += entries_[i].weight * pack(&wide_rows_(entries_[i].row, e));
        pack(&wide_cells_(cell, e)) = sum;
      }
    }
    for (Index slot = first_slot_[t]; slot < first_slot_[t + 1]; ++slot) {
      const double* cell = &wide_cells_(slots_[slot].cell, 0);
      double* out = slot_values_.data() + slot * stride;
      for (Index e = 0; e < stride; e += kPack) pack(out + e) = pack(cell + e);
      if (structure.has_moves())
        add_scaled(out, 1, cell + structure.moves_from(slots_[slot].origin), stride);
    }
  });
}

void Likelihood::drain_slots(double* out, const Team& team) {
  const Structure& structure = *structure_;
  const Index stride = structure.stride();
  for_each_table(team, [&](Index t, const Table& table) {
    wide_cells_.middleRows(first_cell_[t], first_cell_[t + 1] - first_cell_[t]).setZero();
    for (const int term : table.terms)
      wide_rows_.middleRows(structure.rows_of(term).begin, structure.rows_of(term).size())
          .setZero();
    for (Index slot = first_slot_[t]; slot < first_slot_[t + 1]; ++slot) {
      double* cell = &wide_cells_(slots_[slot].cell, 0);
      const double* in = slot_sums_.data() + slot * stride;
      add_scaled(cell, 1, in, stride);
      if (structure.has_moves())
        add_scaled(cell + structure.moves_from(slots_[slot].origin), 1, in, stride);
    }
    for (Index cell = first_cell_[t]; cell < first_cell_[t + 1]; ++cell) {
      for (Index i = first_entry_[cell]; i < first_entry_[cell + 1]; ++i) {
        add_scaled(&wide_rows_(entries_[i].row, 0), entries_[i].weight, &wide_cells_(cell, 0),
                   structure.wide());
      }
    }
    structure.narrow(table, wide_rows_, out);
  });
}

void Likelihood::read_slots(Range block, double* values) const {
  const Index tables = length(structure_->tables()), stride = structure_->stride();
  const State* slots = slot_of_.data() + block.begin * tables;
  in_packs(stride, [&](Index e, auto width) {
    for (Index row = 0; row < block.size(); ++row) {
      add_slots<width()>(slot_values_.data() + e, slots + row * tables, tables, stride,
                         values + row * stride + e);
    }
  });
}

double Likelihood::value(const double* theta, const Team& team) {
  const Index stride = structure_->stride();
  team.poll();
  fill_slots(theta, team);
  const int parts = team.parts(merged_rows() * length(structure_->tables()) * stride / kPack);
  Array totals(parts);
  team.run(parts, [&](int part) {
    Array values(kSweptRows * stride);
    double log_sums[kSweptRows], total = 0;
    for_each_block(even_share(merged_rows(), part, parts), kSweptRows, [&](Range block) {
      read_slots(block, values.data());
      softmax_rows(values.data(), block.size(), structure_->levels(), log_sums);
      total += (view(weights_.data(), block) * view(log_sums, block.size())).sum();
    });
    totals[part] = total;
  });
  return totals.sum() - (observed_ * view(theta, observed_.size())).sum();
}

template <typename Change>
void Likelihood::sweep(const double* theta, double* out, const Team& team, const Change& change) {
  const Index tables = length(structure_->tables()), stride = structure_->stride();
  team.poll();
  fill_slots(theta, team);
  const int parts = team.parts(merged_rows() * tables * stride / kPack);
  partial_.gather(team, parts, slot_sums_.data(), slot_sums_.size(), [&](int part, double* sums) {
    Array values(kSweptRows * stride);
    for_each_block(even_share(merged_rows(), part, parts), kSweptRows, [&](Range block) {
      const State* slots = slot_of_.data() + block.begin * tables;
      read_slots(block, values.data());
      change(part, block, values.data());
      in_packs(stride, [&](Index e, auto width) {
        for (Index row = 0; row < block.size(); ++row) {
          add_to_slots<width()>(sums + e, slots + row * tables, tables, stride,
                                values.data() + row * stride + e);
        }
      });
    });
  });
  drain_slots(out, team);
}

double Likelihood::evaluate(const double* theta, double* gradient, const Team& team) {
  const Index stride = structure_->stride();
  std::vector<double> totals(team.threads, 0.0);
  sweep(theta, gradient, team, [&](int part, Range block, double* values) {
    double log_sums[kSweptRows], total = 0;
    softmax_rows(values, block.size(), structure_->levels(), log_sums);
    std::copy_n(values, block.size() * stride, probabilities_.data() + block.begin * stride);
    for (Index row = 0; row < block.size(); ++row) {
      const double weight = weights_[block.begin + row];
      total += weight * log_sums[row];
      for (Index e = 0; e < stride; e += kPack) pack(values + row * stride + e) *= weight;
    }
    totals[part] += total;
  });
  is_evaluated_ = true;
  view(gradient, observed_.size()) -= observed_;
  return std::accumulate(totals.begin(), totals.end(), 0.0) -
         (observed_ * view(theta, observed_.size())).sum();
}

void Likelihood::curvature_times(const double* direction, double* out, const Team& team) {
  require(is_evaluated_, "evaluate must come first");
  const Index stride = structure_->stride();
  sweep(direction, out, team, [&](int, Range block, double* values) {
    for (Index row = block.begin; row < block.end; ++row, values += stride) {
      const double* probabilities = probabilities_.data() + row * stride;
      Pack means = Pack::Zero();
      for (Index e = 0; e < stride; e += kPack) means += pack(probabilities + e) * pack(values + e);
      const double mean = means.sum();
      for (Index e = 0; e < stride; e += kPack)
        pack(values + e) = weights_[row] * pack(probabilities + e) * (pack(values + e) - mean);
    }
  });
}

void Likelihood::diagonal(double* out, const Team& team) {
  require(is_evaluated_, "evaluate must come first");
  const Structure& structure = *structure_;
  const Index tables = length(structure.tables()), columns = structure.columns(),
              width = round_up_to_packs(columns);
  team.poll();
  Array by_cell(first_cell_.back() * width);
  const int parts = team.parts(merged_rows() * tables * width / kPack);
  partial_.gather(team, parts, by_cell.data(), by_cell.size(), [&](int part, double* sums) {
    Array means(structure.moments_size()), variances = Array::Zero(structure.moments_size());
    const Range rows = even_share(merged_rows(), part, parts);
    for (Index row = rows.begin; row < rows.end; ++row) {
      structure.moments(probabilities_.data() + row * structure.stride(), origins_[row],
                        means.data(), variances.data());
      for (Index t = 0; t < tables; ++t) {
        add_scaled(sums + slots_[slot_of_[row * tables + t]].cell * width, weights_[row],
                   variances.data(), width);
      }
    }
  });
  view(out, observed_.size()).setZero();
  for_each_table(team, [&](Index t, const Table&) {
    for (Index cell = first_cell_[t]; cell < first_cell_[t + 1]; ++cell) {
      for (Index i = first_entry_[cell]; i < first_entry_[cell + 1]; ++i) {
        view(out + entries_[i].row * columns, columns) +=
            entries_[i].weight * entries_[i].weight * by_cell.segment(cell * width, columns);
      }
    }
  });
}

}  // namespace mcesid::factored
