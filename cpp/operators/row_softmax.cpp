#include "operators/row_softmax.hpp"

#include <numeric>

namespace mcesid {

void row_probabilities(const Operator& layout, const double* potentials, const double* w,
                       const Index* rows, Index count, const Index* starts, State* next,
                       double* probabilities, const Team& team) {
  team.share(count, layout.longest_row() * Team::kExpCost, [&](Range share) {
    Index item = share.begin;
    RowSoftmax softmax(layout, potentials, w, [&](const SoftmaxRow& row) {
      require(starts[item + 1] - starts[item] == row.entries, "starts do not match the rows");
      std::copy_n(row.next, row.entries, next + starts[item]);
      view(probabilities + starts[item++], row.entries) =
          view(row.weights, row.entries) / row.total;
    });
    for (Index index = share.begin; index < share.end; ++index) softmax.push(rows[index]);
    softmax.flush();
  });
}

void sample_rows(const Operator& layout, const double* potentials, const double* w,
                 const Draws& draws, const Team& team) {
  constexpr Index kUndrawn = -1;
  std::fill_n(draws.next, draws.count, kUndrawn);
  layout.sample_quickly(potentials, w, draws, team);
  std::vector<Index> items, rows;
  for (Index item = 0; item < draws.count; ++item) {
    if (draws.next[item] != kUndrawn) continue;
    items.push_back(item);
    rows.push_back(draws.rows[item]);
  }
  const Index count = length(items);
  constexpr Index kEntriesBetweenPolls = Index{1} << 23;
  const Index batch = kEntriesBetweenPolls / std::max<Index>(layout.longest_row(), 1) + 1;
  for (Index first = 0; first < count; first += batch) {
    team.poll();
    team.share(
        std::min(batch, count - first), layout.longest_row() * Team::kExpCost, [&](Range share) {
          const Index begin = first + share.begin, end = first + share.end;
          Index item = begin;
          std::vector<double> cumulative;
          RowSoftmax softmax(layout, potentials, w, [&](const SoftmaxRow& row) {
            require(row.total > 0.0, "a row to sample has no next state");
            cumulative.resize(row.entries);
            std::partial_sum(row.weights, row.weights + row.entries, cumulative.begin());
            for (; item < end && rows[item] == row.row; ++item) {
              const auto drawn = std::upper_bound(cumulative.begin(), cumulative.end() - 1,
                                                  draws.uniforms[items[item]] * cumulative.back());
              draws.next[items[item]] = row.next[drawn - cumulative.begin()];
            }
          });
          for (Index index = begin; index < end; ++index) {
            if (index == begin || rows[index] != rows[index - 1]) softmax.push(rows[index]);
          }
          softmax.flush();
        });
  }
}

}  // namespace mcesid
