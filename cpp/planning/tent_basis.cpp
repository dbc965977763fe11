#include "planning/tent_basis.hpp"

namespace mcesid {

TentBasis::TentBasis(std::vector<TentTerm> terms) : terms_(std::move(terms)) {
  for (const TentTerm& term : terms_) {
    Index functions = 1, cell_count = 1;
    for (const InputTents& tents : term) {
      functions *= tents.size;
      cell_count *= tents.codes();
    }
    first_functions_.push_back(size() + functions);
    first_cells_.push_back(cells() + cell_count);
  }
}

void TentBasis::predict(const CodedRows& rows, const double* weights, Index width, double* out,
                        const Team& team) const {
  team.share_in_rounds(rows.size, 4 * length(terms_) * width, [&](Range range) {
    for (Index row = range.begin; row < range.end; ++row) {
      double* sums = out + row * width;
      std::fill_n(sums, width, 0.0);
      for_each_function(rows, row, [&](Index function, double value) {
        for (Index column = 0; column < width; ++column)
          sums[column] += value * weights[function * width + column];
      });
    }
  });
}

}  // namespace mcesid
