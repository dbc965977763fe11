#include "factored/structure.hpp"

#include <map>

#include "runtime/logarithm.hpp"

namespace mcesid::factored {

Structure::Structure(const RowMatrix& of_level, const RowMatrix& of_move,
                     std::vector<std::shared_ptr<const View>> views, std::vector<Term> terms)
    : levels_(of_level.cols()),
      has_moves_((of_move.array() != 0).any()),
      views_(std::move(views)),
      terms_(std::move(terms)),
      first_row_{0} {
  const Index functions = of_level.rows(), moves = 2 * levels_ - 1;
  require(levels_ > 0 && levels_ <= std::numeric_limits<Code>::max(), "bad number of levels");
  require(of_move.rows() == functions && of_move.cols() == moves, "of_move has the wrong shape");
  functions_.setZero(functions,
                     stride() + (has_moves_ ? round_up_to_packs(levels_ - 1 + stride()) : 0));
  functions_.leftCols(levels_) = of_level;
  if (has_moves_) functions_.middleCols(stride(), moves) = of_move;
  by_level_.setZero(levels_, round_up_to_packs(functions));
  by_level_.leftCols(functions) = of_level.transpose();
  by_move_.setZero(moves, round_up_to_packs(functions));
  by_move_.leftCols(functions) = of_move.transpose();

  std::map<std::vector<int>, Index> table_of;
  for (int index = 0; index < length(terms_); ++index) {
    const Term& term = terms_[index];
    require(term.depth >= 0 && length(term.views) <= 8, "bad term");
    Index cells = 1, size = 1;
    for (Index place = 0; place < length(term.views); ++place) {
      const int view_index = term.views[place];
      require(view_index >= 0 && view_index < length(views_) && views_[view_index],
              "a term names no view");
      cells *= views_[view_index]->cells;
      size *= basis(term, place).size;
      require(cells <= kMostCells && size <= kMostCells, "a term is too large");
    }
    const auto [listing, is_new] = table_of.emplace(term.views, length(tables_));
    if (is_new) tables_.push_back({term.views, {}, cells});
    tables_[listing->second].terms.push_back(index);
    first_row_.push_back(rows() + size);
  }
}

void Structure::widen(const Table& table, const double* theta, RowMatrix& wide_rows) const {
  for (const int term : table.terms) {
    const Range term_rows = rows_of(term);
    const Eigen::Map<const RowMatrix> in(theta + term_rows.begin * columns(), term_rows.size(),
                                         columns());
    auto out = wide_rows.middleRows(term_rows.begin, term_rows.size());
    out.noalias() = in.rightCols(functions_.rows()) * functions_;
    out.leftCols(levels_) += in.leftCols(levels_);
  }
}

void Structure::narrow(const Table& table, const RowMatrix& wide_rows, double* theta) const {
  for (const int term : table.terms) {
    const Range term_rows = rows_of(term);
    const auto in = wide_rows.middleRows(term_rows.begin, term_rows.size());
    Eigen::Map<RowMatrix> out(theta + term_rows.begin * columns(), term_rows.size(), columns());
    out.leftCols(levels_) = in.leftCols(levels_);
    out.rightCols(functions_.rows()).noalias() = in * functions_.transpose();
  }
}

void Structure::find_cells(const Table& table, const Inputs& inputs, Range part,
                           State* cells) const {
  std::fill_n(cells, part.size(), 0);
  State step = 1;
  for (const int view_index : table.views) {
    const State* cell_of_code = views_[view_index]->cell_of_code.data();
    const Code* codes = inputs.codes[view_index] + part.begin;
    for (Index row = 0; row < part.size(); ++row) cells[row] += step * cell_of_code[codes[row]];
    step *= static_cast<State>(views_[view_index]->cells);
  }
}

void Structure::moments(const double* probabilities, Index origin, double* means,
                        double* variances) const {
  for (Index level = 0; level < levels_; ++level) {
    means[level] = probabilities[level];
    variances[level] = probabilities[level] * (1 - probabilities[level]);
  }
  const Index width = by_level_.cols();
  const double* moves = by_move_.data() + (levels_ - 1 - origin) * width;
  for (Index e = 0; e < width; e += kPack) {
    Pack mean = Pack::Zero(), square = Pack::Zero();
    for (Index level = 0; level < levels_; ++level) {
      const Pack value =
          pack(by_level_.data() + level * width + e) + pack(moves + level * width + e);
      const Pack weighted = probabilities[level] * value;
      mean += weighted;
      square += weighted * value;
    }
    pack(means + levels_ + e) = mean;
    pack(variances + levels_ + e) = (square - mean.square()).max(0.0);
  }
}

void softmax_rows(double* logits, Index rows, Index levels, double* log_sums) {
  // Far below rounding, and far above the subnormal numbers that slow every product.
  constexpr double kLeastLogit = -100;
  const Index stride = round_up_to_packs(levels);
  for (Index row = 0; row < rows; ++row) {
    double* values = logits + row * stride;
    for (Index level = levels; level < stride; ++level) values[level] = -kInfinity;
    Pack tops = pack(values);
    for (Index e = kPack; e < stride; e += kPack) tops = tops.max(pack(values + e));
    const double top = log_sums[row] = tops.maxCoeff();
    for (Index e = 0; e < stride; e += kPack)
      pack(values + e) = (pack(values + e) - top).max(kLeastLogit);
  }
  Index whole = 0;
  for (; whole + kLanes <= rows * stride; whole += kLanes)
    lanes(logits + whole) = lanes(logits + whole).exp();
  if (whole < rows * stride) pack(logits + whole) = pack(logits + whole).exp();
  for (Index row = 0; row < rows; ++row) {
    double* values = logits + row * stride;
    Pack sums = pack(values);
    for (Index e = kPack; e < stride; e += kPack) sums += pack(values + e);
    const double sum = sums.sum(), scale = 1 / sum;
    for (Index e = 0; e < stride; e += kPack) pack(values + e) *= scale;
    log_sums[row] += log_of_positive(sum);
  }
}

}  // namespace mcesid::factored
