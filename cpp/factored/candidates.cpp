#include "factored/candidates.hpp"

#include <algorithm>
#include <atomic>

namespace mcesid::factored {
namespace {

// Scores only rank terms, so single precision serves, at twice the speed.
using Singles = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
constexpr Index kSingleLanes = 8;
using SingleLanes = Eigen::Array<float, kSingleLanes, 1>;

// The rows' statistics are made a stretch at a time, and stay in cache for all of a batch's tables.
constexpr Index kStretchEntries = 1 << 17;
constexpr Index kLeastStretchRows = 2048;  // so that a table in cache serves many
constexpr Index kBatchEntries = 1 << 23;

// A row of statistics has each gradient and then the curvature, each padded to whole lanes.
struct StatisticsLayout {
  Index gradients;
  Index part;
  Index curvature() const { return gradients * part; }
  Index width() const { return (gradients + 1) * part; }
};

void add_singles(float* out, float weight, const float* in, Index size) {
  for (Index e = 0; e < size; e += kSingleLanes)
    Eigen::Map<SingleLanes>(out + e) += weight * Eigen::Map<const SingleLanes>(in + e);
}

// Adds each row of `in` to its cell's row of `sums`. A constant width is unrolled into few vectors.
template <int Width>
void add_rows_to_cells(const float* in, const std::vector<State>& cells, Index width, float* sums) {
  using Row = Eigen::Array<float, Width, 1>;
  for (const State cell : cells) {
    Eigen::Map<Row>(sums + cell * width, width) += Eigen::Map<const Row>(in, width);
    in += width;
  }
}

void add_rows_to_cells(const Singles& rows, const std::vector<State>& cells, Singles& sums) {
  const Index width = rows.cols();
  const auto add = width == 16   ? add_rows_to_cells<16>
                   : width == 32 ? add_rows_to_cells<32>
                   : width == 48 ? add_rows_to_cells<48>
                   : width == 64 ? add_rows_to_cells<64>
                                 : add_rows_to_cells<Eigen::Dynamic>;
  add(rows.data(), cells, width, sums.data());
}

void row_statistics(const Conditional& conditional, const Inputs& inputs, const ScoredRows& rows,
                    Range stretch, StatisticsLayout layout, Singles& out, const Team& team) {
  const Structure& structure = conditional.structure();
  const Index levels = structure.levels(), columns = structure.columns();
  const int parts = team.parts(stretch.size() * layout.width());
  team.run(parts, [&](int part) {
    Array probabilities(Conditional::kBlock * structure.stride());
    Array means = Array::Zero(layout.part + structure.moments_size()), variances = means;
    // The offset keeps the sums clear of subnormal numbers.
    constexpr float kOffset = 1e-12f;
    const auto write = [&](const Array& values, double weight, float* statistics) {
      for (Index e = 0; e < layout.part; e += kSingleLanes) {
        Eigen::Map<SingleLanes>(statistics + e) =
            float(weight) * values.segment<kSingleLanes>(e).cast<float>() + kOffset;
      }
    };
    for_each_block(even_share(stretch, part, parts), Conditional::kBlock, [&](Range block) {
      conditional.block_probabilities(inputs, block, probabilities.data());
      for (Index row = block.begin; row < block.end; ++row) {
        const Index origin = inputs.origin(row), outcome = rows.outcomes[row];
        structure.moments(probabilities.data() + (row - block.begin) * structure.stride(), origin,
                          means.data(), variances.data());
        for (Index e = levels; e < columns; ++e)
          means[e] -= structure.function_at(e - levels, outcome, origin);
        means[outcome] -= 1;
        float* statistics = &out(row - stretch.begin, 0);
        for (Index gradient = 0; gradient < layout.gradients; ++gradient)
          write(means, rows.pulls[row * layout.gradients + gradient],
                statistics + gradient * layout.part);
        write(variances, rows.weights[row], statistics + layout.curvature());
      }
    });
  });
}

// The rows of the term's functions that some cell reaches.
Singles function_sums(const Structure& structure, int term, const Singles& cells,
                      StatisticsLayout layout) {
  const Range term_rows = structure.rows_of(term);
  const Index curvature = layout.curvature();
  Singles sums = Singles::Zero(term_rows.size(), cells.cols());
  for (Index cell = 0; cell < cells.rows(); ++cell) {
    if (cells(cell, curvature) == 0) continue;
    structure.for_each_function(term, cell, [&](Index row, double weight) {
      float* sum = &sums(row - term_rows.begin, 0);
      add_singles(sum, float(weight), &cells(cell, 0), curvature);
      add_singles(sum + curvature, float(weight * weight), &cells(cell, curvature), layout.part);
    });
  }
  Index kept = 0;
  for (Index row = 0; row < sums.rows(); ++row) {
    if (sums(row, curvature) != 0) sums.row(kept++) = sums.row(row);
  }
  return sums.topRows(kept);
}

// Σ log of the values, which are at least 1. A logarithm costs many products, so it takes several.
template <typename Value>
SingleLanes sum_of_logs(Index count, const Value& value) {
  // So many factors of up to 10⁹ stay finite.
  constexpr Index kFactors = 4;
  constexpr float kLargestFactor = 1e9f;
  SingleLanes total = SingleLanes::Zero();
  for_each_block({0, count}, kFactors, [&](Range block) {
    SingleLanes product = SingleLanes::Ones();
    for (Index row = block.begin; row < block.end; ++row) product *= value(row).min(kLargestFactor);
    total += product.log();
  });
  return total;
}

void score_term(const Singles& sums, StatisticsLayout layout, Index columns,
                const std::vector<double>& penalties, double* out) {
  const auto lanes_at = [&](Index row, Index first) {
    return Eigen::Map<const SingleLanes>(&sums(row, first));
  };
  std::vector<SingleLanes> inverses(sums.rows());
  for (const double penalty : penalties) {
    const float lambda = float(penalty);
    for (Index e = 0; e < columns; e += kSingleLanes) {
      const Index size = std::min(kSingleLanes, columns - e);
      const auto write = [&](Index sum, const SingleLanes& values) {
        std::copy_n(values.data(), size, out + sum * columns + e);
      };
      const auto curvature = [&](Index row) { return lanes_at(row, layout.curvature() + e); };
      SingleLanes freedom = SingleLanes::Zero();
      for (Index row = 0; row < sums.rows(); ++row) {
        inverses[row] = (curvature(row) + lambda).inverse();
        freedom += curvature(row) * inverses[row];
      }
      for (Index gradient = 0; gradient < layout.gradients; ++gradient) {
        SingleLanes fit = SingleLanes::Zero();
        for (Index row = 0; row < sums.rows(); ++row)
          fit += lanes_at(row, gradient * layout.part + e).square() * inverses[row];
        write(gradient, fit);
      }
      write(layout.gradients, sum_of_logs(sums.rows(), [&](Index row) -> SingleLanes {
              return 1 + curvature(row) * (1 / lambda);
            }));
      write(layout.gradients + 1, freedom);
    }
    out += (layout.gradients + kCurvatureSums) * columns;
  }
}

}  // namespace

void score_candidates(const Conditional& conditional, const Inputs& inputs,
                      const Structure& candidates, const Inputs& candidate_inputs,
                      const ScoredRows& rows, const std::vector<double>& penalties, double* out,
                      const Team& team) {
  const Index columns = candidates.columns();
  require(columns == conditional.structure().columns(), "the candidates have another outcome");
  const StatisticsLayout layout{rows.gradients,
                                (columns + kSingleLanes - 1) / kSingleLanes * kSingleLanes};
  const Index width = layout.width();
  const Index stretch_rows = std::max(kStretchEntries / width, kLeastStretchRows);
  const std::vector<Table>& tables = candidates.tables();
  Singles statistics = Singles::Zero(std::min(stretch_rows, inputs.size), width);

  for (Index first = 0; first < length(tables);) {
    std::vector<Singles> sums;
    for (Index entries = 0; first + length(sums) < length(tables) && entries < kBatchEntries;)
      entries += sums.emplace_back(Singles::Zero(tables[first + length(sums)].cells, width)).size();
    const auto for_each_in_batch = [&](Index work, const auto& task) {
      team.poll();
      std::atomic<Index> next{0};
      team.run(team.parts(work * length(sums)), [&](int) {
        for (Index t = next++; t < length(sums); t = next++) task(tables[first + t], sums[t]);
      });
    };
    for_each_block({0, inputs.size}, stretch_rows, [&](Range stretch) {
      row_statistics(conditional, inputs, rows, stretch, layout, statistics, team);
      for_each_in_batch(stretch.size() * width, [&](const Table& table, Singles& cell_sums) {
        std::vector<State> cells(stretch.size());
        candidates.find_cells(table, candidate_inputs, stretch, cells.data());
        add_rows_to_cells(statistics, cells, cell_sums);
      });
    });
    for_each_in_batch(width * width, [&](const Table& table, const Singles& cell_sums) {
      for (const int term : table.terms) {
        score_term(function_sums(candidates, term, cell_sums, layout), layout, columns, penalties,
                   out + term * length(penalties) * (rows.gradients + kCurvatureSums) * columns);
      }
    });
    first += length(sums);
  }
}

}  // namespace mcesid::factored
