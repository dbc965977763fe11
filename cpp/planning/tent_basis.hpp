// Functions of coded inputs: a constant, tents on each input, and products of tents on pairs.
#pragma once

#include "runtime/team.hpp"

namespace mcesid {

// At a code, function `lower` is 1 - share and the next is `share`. Function -1 is left out.
struct InputTents {
  Index input;
  Index size;
  std::vector<State> lower;
  std::vector<double> share;

  Index codes() const { return length(lower); }
};

// The product of no factor, one or two.
using TentTerm = std::vector<InputTents>;

struct CodedRows {
  Index size;
  const State* codes;  // [inputs, size]

  State at(Index input, Index row) const { return codes[input * size + row]; }
};

class TentBasis {
 public:
  static constexpr Index kMostFactors = 2;

  explicit TentBasis(std::vector<TentTerm> terms);

  Index size() const { return first_functions_.back(); }
  const std::vector<TentTerm>& terms() const { return terms_; }

  // A term's cells are the combinations of its factors' codes. All the terms' are numbered in turn.
  Index cells() const { return first_cells_.back(); }
  Index cell_of(Index term, const CodedRows& rows, Index row) const {
    Index cell = 0;
    for (const InputTents& tents : terms_[term])
      cell = cell * tents.codes() + rows.at(tents.input, row);
    return first_cells_[term] + cell;
  }

  // Calls visit(function, value) for the functions that are not zero, in rising order.
  template <typename Visit>
  void for_each_function(const CodedRows& rows, Index row, const Visit& visit) const {
    for (Index term = 0; term < length(terms_); ++term) {
      const TentTerm& factors = terms_[term];
      const State first = factors.empty() ? 0 : rows.at(factors.front().input, row);
      const State last = factors.empty() ? 0 : rows.at(factors.back().input, row);
      expand(term, first, last, visit);
    }
  }

  // Calls visit(cell, function, value) likewise, for every cell.
  template <typename Visit>
  void for_each_cell_function(const Visit& visit) const {
    for (Index term = 0; term < length(terms_); ++term) {
      const Index width = terms_[term].size() == kMostFactors ? terms_[term].back().codes() : 1;
      for (Index cell = first_cells_[term]; cell < first_cells_[term + 1]; ++cell) {
        const Index place = cell - first_cells_[term];
        expand(term, place / width, place % width,
               [&](Index function, double value) { visit(cell, function, value); });
      }
    }
  }

  // out [rows, width], from weights [size, width].
  void predict(const CodedRows& rows, const double* weights, Index width, double* out,
               const Team& team) const;

 private:
  template <typename Visit>
  static void at_code(const InputTents& tents, Index code, const Visit& visit) {
    const Index lower = tents.lower[code];
    const double share = tents.share[code];
    if (lower >= 0 && share < 1.0) visit(lower, 1.0 - share);
    if (share > 0.0) visit(lower + 1, share);
  }

  template <typename Visit>
  void expand(Index term, Index first_code, Index last_code, const Visit& visit) const {
    const TentTerm& factors = terms_[term];
    const Index first = first_functions_[term];
    if (factors.empty()) return visit(first, 1.0);
    at_code(factors.front(), first_code, [&](Index outer, double outer_value) {
      if (factors.size() == 1) return visit(first + outer, outer_value);
      at_code(factors.back(), last_code, [&](Index inner, double inner_value) {
        visit(first + outer * factors.back().size + inner, outer_value * inner_value);
      });
    });
  }

  std::vector<TentTerm> terms_;
  std::vector<Index> first_functions_{0};
  std::vector<Index> first_cells_{0};
};

}  // namespace mcesid
