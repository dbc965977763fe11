// The form of one conditional: a logit that is a sum of small tables over discretised inputs.
//
// The parameters are a matrix. Its rows are the terms' input functions. Its columns are an
// indicator of each level of the outcome, followed by the outcome's other functions.
#pragma once

#include <memory>

#include "runtime/types.hpp"

namespace mcesid::factored {

using Code = std::uint16_t;

// out += weight * in, over a padded size.
inline void add_scaled(double* out, double weight, const double* in, Index size) {
  for (Index e = 0; e < size; e += kPack) pack(out + e) += weight * pack(in + e);
}

// Functions of a cell. Function `lower` is 1 - share there, and the next is `share`.
struct Tents {
  Index size;
  std::vector<State> lower;
  std::vector<double> share;
};

// An input at one resolution, with its bases from the smoothest to the finest.
struct View {
  std::vector<State> cell_of_code;
  Index cells;
  std::vector<Tents> bases;
};

// The product of its views' bases at one depth. A view with fewer bases gives its last.
struct Term {
  std::vector<int> views;
  int depth;
};

// The terms that have the same views share one look-up.
struct Table {
  std::vector<int> views;
  std::vector<int> terms;
  Index cells;
};

// The rows' codes: an array for each view, and the level that the outcome moves from.
struct Inputs {
  Index size = 0;
  std::vector<const Code*> codes;
  const Code* origins = nullptr;
  Index origin(Index row) const { return origins ? origins[row] : 0; }
};

class Structure {
 public:
  static constexpr Index kMostCells = 1 << 20;

  // Function r of the outcome is of_level(r, k) + of_move(r, k - origin + levels - 1).
  Structure(const RowMatrix& of_level, const RowMatrix& of_move,
            std::vector<std::shared_ptr<const View>> views, std::vector<Term> terms);

  Index levels() const { return levels_; }
  Index stride() const { return round_up_to_packs(levels_); }
  bool has_moves() const { return has_moves_; }
  Index origins() const { return has_moves_ ? levels_ : 1; }
  Index rows() const { return first_row_.back(); }
  Index columns() const { return levels_ + functions_.rows(); }
  // A wide row holds a logit for each level, and then one for each move.
  Index wide() const { return functions_.cols(); }
  Index moves_from(Index origin) const { return stride() + levels_ - 1 - origin; }
  const std::vector<std::shared_ptr<const View>>& views() const { return views_; }
  const std::vector<Table>& tables() const { return tables_; }
  Index terms() const { return length(terms_); }
  Range rows_of(int term) const { return {first_row_[term], first_row_[term + 1]}; }

  void widen(const Table& table, const double* theta, RowMatrix& wide_rows) const;
  // The transpose of widen.
  void narrow(const Table& table, const RowMatrix& wide_rows, double* theta) const;
  void find_cells(const Table& table, const Inputs& inputs, Range part, State* cells) const;

  // The mean and variance of each function of the outcome, in arrays of moments_size().
  void moments(const double* probabilities, Index origin, double* means, double* variances) const;
  Index moments_size() const { return columns() + kPack; }
  double function_at(Index function, Index level, Index origin) const {
    return by_level_(level, function) + by_move_(level - origin + levels_ - 1, function);
  }

  // Calls visit(row of the parameters, weight) for each function that is not zero in the cell.
  template <typename Visit>
  void for_each_function(int term, Index cell, const Visit& visit) const {
    expand(terms_[term], 0, cell, first_row_[term], 1, 1.0, visit);
  }

 private:
  const Tents& basis(const Term& term, Index place) const {
    const std::vector<Tents>& bases = views_[term.views[place]]->bases;
    return bases[std::min<Index>(term.depth, length(bases) - 1)];
  }

  // The first view varies fastest, among cells and among functions.
  template <typename Visit>
  void expand(const Term& term, Index place, Index cell, Index row, Index step, double weight,
              const Visit& visit) const {
    if (place == length(term.views)) return visit(row, weight);
    const Tents& tents = basis(term, place);
    const Index cells = length(tents.lower), view_cell = cell % cells;
    const double share = tents.share[view_cell];
    row += step * tents.lower[view_cell];
    const Index next_step = step * tents.size;
    if (share < 1)
      expand(term, place + 1, cell / cells, row, next_step, weight * (1 - share), visit);
    if (share > 0)
      expand(term, place + 1, cell / cells, row + step, next_step, weight * share, visit);
  }

  Index levels_;
  bool has_moves_;
  RowMatrix functions_;           // [functions, wide]
  RowMatrix by_level_, by_move_;  // [levels or moves, functions padded]
  std::vector<std::shared_ptr<const View>> views_;
  std::vector<Term> terms_;
  std::vector<Table> tables_;
  std::vector<Index> first_row_;
};

// Turns rows of logits into probabilities, and gives each row's log normaliser.
void softmax_rows(double* logits, Index rows, Index levels, double* log_sums);

}  // namespace mcesid::factored
