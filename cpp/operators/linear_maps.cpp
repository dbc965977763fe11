#include "operators/linear_maps.hpp"

#include <numeric>

namespace mcesid {
namespace {

constexpr Index kChunkEntries = 1024;

auto chunk_of(Design design, Range chunk) {
  const Eigen::Map<const RowMatrix> whole(design.values, design.features, design.entries);
  return whole.middleCols(chunk.begin, chunk.size());
}

}  // namespace

void combine(Design design, const double* thetas, Index count, double* layers, const Team& team) {
  team.share(design.entries, design.features * count, [&](Range share) {
    for_each_block(share, kChunkEntries, [&](Range chunk) {
      for (Index layer = 0; layer < count; ++layer) {
        const auto theta = view(thetas + layer * design.features, design.features).matrix();
        view(layers + layer * design.entries, chunk).matrix().noalias() =
            chunk_of(design, chunk).transpose() * theta;
      }
    });
  });
}

void contract(Design design, const double* counts, Index count, bool squared, double* sums,
              const Team& team) {
  const int parts = team.parts(design.entries * design.features * count);
  PartialSums().gather(
      team, parts, sums, count * design.features, [&](int part, double* partial_sums) {
        const Range share = even_share(design.entries, part, parts);
        // Sums of a thread's own keep the threads off each other's cache lines.
        RowMatrix local_sums = RowMatrix::Zero(count, design.features);
        for_each_block(share, kChunkEntries, [&](Range chunk) {
          for (Index layer = 0; layer < count; ++layer) {
            const auto weights = view(counts + layer * design.entries, chunk).matrix();
            auto total = local_sums.row(layer).transpose();
            if (squared) {
              total += chunk_of(design, chunk).cwiseAbs2().lazyProduct(weights);
            } else {
              total.noalias() += chunk_of(design, chunk) * weights;
            }
          }
        });
        std::copy_n(local_sums.data(), local_sums.size(), partial_sums);
      });
}

void mix_layers(Design layers, const double* ratios, const Index* row_starts, Index rows,
                double* out, const Team& team) {
  team.share(rows, layers.features * (layers.entries / rows + 1), [&](Range share) {
    for (Index row = share.begin; row < share.end; ++row) {
      const Range entries{row_starts[row], row_starts[row + 1]};
      view(out, entries) = ratios[row] * view(layers.values, entries);
      for (Index layer = 1; layer < layers.features; ++layer) {
        view(out, entries) +=
            ratios[layer * rows + row] * view(layers.values + layer * layers.entries, entries);
      }
    }
  });
}

SparseDesign::SparseDesign(Index features, std::vector<Index> starts, std::vector<State> columns,
                           std::vector<double> values)
    : features_(features),
      starts_(std::move(starts)),
      columns_(std::move(columns)),
      values_(std::move(values)) {
  require(features >= 0 && !starts_.empty() && starts_.front() == 0 &&
              starts_.back() == length(columns_) && columns_.size() == values_.size() &&
              std::is_sorted(starts_.begin(), starts_.end()),
          "row starts must rise from 0 to the number of entries");
  for (const State column : columns_) require(column >= 0 && column < features, "no such feature");
}

SparseDesign SparseDesign::rows(const std::vector<State>& slots) const {
  SparseDesign result;
  result.features_ = features_;
  for (const State slot : slots) {
    for_each_entry(slot, [&](State feature, double value) {
      result.columns_.push_back(feature);
      result.values_.push_back(value);
    });
    result.starts_.push_back(result.size());
  }
  return result;
}

SparseDesign SparseDesign::renumbered(const std::vector<State>& places, Index features) const {
  SparseDesign result;
  result.features_ = features;
  for (Index slot = 0; slot < slots(); ++slot) {
    for_each_entry(slot, [&](State feature, double value) {
      if (places[feature] == kDropped) return;
      result.columns_.push_back(places[feature]);
      result.values_.push_back(value);
    });
    result.starts_.push_back(result.size());
  }
  return result;
}

SparseDesign SparseDesign::transposed() const {
  SparseDesign result;
  result.features_ = slots();
  result.starts_.resize(features_ + 1);
  result.columns_.resize(size());
  result.values_.resize(size());
  for (const State feature : columns_) ++result.starts_[feature + 1];
  std::partial_sum(result.starts_.begin(), result.starts_.end(), result.starts_.begin());
  std::vector<Index> free = result.starts_;
  for (Index slot = 0; slot < slots(); ++slot) {
    for_each_entry(slot, [&](State feature, double value) {
      result.columns_[free[feature]] = State(slot);
      result.values_[free[feature]++] = value;
    });
  }
  return result;
}

void SparseDesign::combine(const double* theta, double* potentials, const Team& team) const {
  const int parts = team.parts(length(values_));
  team.run(parts, [&](int part) {
    const Range share = weighted_share(starts_, part, parts);
    for (Index slot = share.begin; slot < share.end; ++slot) {
      double sum = 0.0;
      for (Index e = starts_[slot]; e < starts_[slot + 1]; ++e)
        sum += values_[e] * theta[columns_[e]];
      potentials[slot] = sum;
    }
  });
}

void SparseDesign::contract(const double* counts, bool squared, double* sums,
                            const Team& team) const {
  // Another thread pays only if it saves more than its private sums cost.
  const int parts = team.parts(length(values_) - 2 * features_);
  PartialSums().gather(team, parts, sums, features_, [&](int part, double* partial_sums) {
    const Range share = weighted_share(starts_, part, parts);
    for (Index slot = share.begin; slot < share.end; ++slot) {
      for (Index e = starts_[slot]; e < starts_[slot + 1]; ++e) {
        partial_sums[columns_[e]] +=
            counts[slot] * (squared ? values_[e] * values_[e] : values_[e]);
      }
    }
  });
}

}  // namespace mcesid
