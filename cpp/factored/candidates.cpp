#include "factored/candidates.hpp"

#include <atomic>

namespace mcesid::factored {
namespace {

// Scores only rank terms, so single precision serves, at twice the speed.
using Singles = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
constexpr Index kSingleLanes = 8;
using SingleLanes = Eigen::Array<float, kSingleLanes, 1>;

// The rows' statistics are made a stretch at a time, and stay in cache for all of a batch's tables.
constexpr Index kStretchEntries = 1 << 18;
constexpr Index kBatchEntries = 1 << 23;

void add_singles(float* out, float weight, const float* in, Index size) {
  for (Index e = 0; e < size; e += kSingleLanes)
    Eigen::Map<SingleLanes>(out + e) += weight * Eigen::Map<const SingleLanes>(in + e);
}

// Each row's gradient in the first half of a row of `out`, and its curvature in the second.
void row_statistics(const Conditional& conditional, const Inputs& inputs, const ScoredRows& rows,
                    Range stretch, Singles& out, const Team& team) {
  const Structure& structure = conditional.structure();
  const Index levels = structure.levels(), columns = structure.columns(), half = out.cols() / 2;
  const int parts = team.parts(stretch.size() * columns);
  team.run(parts, [&](int part) {
    Array probabilities(Conditional::kBlock * structure.stride());
    Array means(structure.moments_size()), variances(structure.moments_size());
    for_each_block(even_share(stretch, part, parts), Conditional::kBlock, [&](Range block) {
      conditional.block_probabilities(inputs, block, probabilities.data());
      for (Index row = block.begin; row < block.end; ++row) {
        const Index origin = inputs.origin(row), outcome = rows.outcomes[row];
        structure.moments(probabilities.data() + (row - block.begin) * structure.stride(), origin,
                          means.data(), variances.data());
        for (Index e = levels; e < columns; ++e)
          means[e] -= structure.function_at(e - levels, outcome, origin);
        means[outcome] -= 1;
        // The offset keeps the sums clear of subnormal numbers.
        constexpr double kOffset = 1e-12;
        float* statistics = &out(row - stretch.begin, 0);
        for (Index e = 0; e < columns; ++e) {
          statistics[e] = static_cast<float>(rows.pulls[row] * means[e] + kOffset);
          statistics[half + e] = static_cast<float>(rows.weights[row] * variances[e] + kOffset);
        }
      }
    });
  });
}

void score_term(const Structure& structure, int term, const Singles& cells,
                const std::vector<double>& penalties, double* out) {
  const Range term_rows = structure.rows_of(term);
  const Index half = cells.cols() / 2, columns = structure.columns();
  Singles sums = Singles::Zero(term_rows.size(), cells.cols());
  for (Index cell = 0; cell < cells.rows(); ++cell) {
    if (cells(cell, half) == 0) continue;
    structure.for_each_function(term, cell, [&](Index row, double weight) {
      float* sum = &sums(row - term_rows.begin, 0);
      add_singles(sum, static_cast<float>(weight), &cells(cell, 0), half);
      add_singles(sum + half, static_cast<float>(weight * weight), &cells(cell, half), half);
    });
  }
  for (const double penalty : penalties) {
    const float lambda = static_cast<float>(penalty);
    for (Index e = 0; e < columns; e += kSingleLanes) {
      SingleLanes fit = SingleLanes::Zero(), cost = fit, freedom = fit;
      for (Index row = 0; row < term_rows.size(); ++row) {
        if (sums(row, half) == 0) continue;
        const Eigen::Map<const SingleLanes> g(&sums(row, e)), h(&sums(row, half + e));
        const SingleLanes inverse = (h + lambda).inverse();
        fit += g.square() * inverse;
        cost += (1 + h * (1 / lambda)).log();
        freedom += h * inverse;
      }
      for (Index lane = 0; lane < std::min(kSingleLanes, columns - e); ++lane) {
        out[e + lane] = fit[lane];
        out[columns + e + lane] = cost[lane];
        out[2 * columns + e + lane] = freedom[lane];
      }
    }
    out += kScoreSums * columns;
  }
}

}  // namespace

void score_candidates(const Conditional& conditional, const Inputs& inputs,
                      const Structure& candidates, const Inputs& candidate_inputs,
                      const ScoredRows& rows, const std::vector<double>& penalties, double* out,
                      const Team& team) {
  const Index columns = candidates.columns();
  require(columns == conditional.structure().columns(), "the candidates have another outcome");
  const Index width = 2 * ((columns + kSingleLanes - 1) / kSingleLanes * kSingleLanes);
  const Index stretch_rows = kStretchEntries / width + 1;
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
      row_statistics(conditional, inputs, rows, stretch, statistics, team);
      for_each_in_batch(stretch.size() * width, [&](const Table& table, Singles& cell_sums) {
        std::vector<State> cells(stretch.size());
        candidates.find_cells(table, candidate_inputs, stretch, cells.data());
        float* base = cell_sums.data();
        const float* in = statistics.data();
        for (const State cell : cells) {
          add_singles(base + cell * width, 1, in, width);
          in += width;
        }
      });
    });
    for_each_in_batch(width * width, [&](const Table& table, const Singles& cell_sums) {
      for (const int term : table.terms) {
        score_term(candidates, term, cell_sums, penalties,
                   out + term * length(penalties) * kScoreSums * columns);
      }
    });
    first += length(sums);
  }
}

}  // namespace mcesid::factored
