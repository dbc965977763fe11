#include "planning/policy_tree.hpp"

#include <numeric>

namespace mcesid {
namespace {

struct Subtree {
  std::vector<TreeNode> nodes;
  double score;
};

class TreeGrower {
 public:
  TreeGrower(const TreeRequest& request, const Team& team) : request_(request), team_(team) {}

  Subtree grow(const std::vector<Index>& rows, int depth) const {
    team_.poll();
    Array totals = Array::Zero(request_.actions);
    double best_possible = 0.0;
    for (const Index row : rows) {
      totals += scores(row);
      best_possible += scores(row).maxCoeff();
    }
    Index action = 0;
    const double leaf_score = totals.maxCoeff(&action);
    const Subtree leaf{{{-1, action}}, leaf_score};
    if (depth == 0 || best_possible - leaf_score <= request_.split_price) return leaf;

    const TreeNode split = best_split(rows, depth > 1);
    if (split.input < 0) return leaf;
    std::vector<Index> sides[2];
    for (const Index row : rows)
      sides[request_.rows.at(split.input, row) > split.value].push_back(row);
    Subtree tree{{split}, -request_.split_price};
    for (const std::vector<Index>& side : sides) {
      const Subtree grown = grow(side, depth - 1);
      tree.nodes.insert(tree.nodes.end(), grown.nodes.begin(), grown.nodes.end());
      tree.score += grown.score;
    }
    return tree.score > leaf.score ? tree : leaf;
  }

 private:
  Eigen::Map<const Array> scores(Index row) const {
    return view(request_.scores + row * request_.actions, request_.actions);
  }

  // [first's codes * second's, actions]: the scores of the rows with no greater codes.
  RowMatrix cumulative_scores(const std::vector<Index>& rows, Index first, Index second) const {
    const Index height = request_.codes[first], width = request_.codes[second];
    const Index actions = request_.actions;
    RowMatrix sums = RowMatrix::Zero(height * width, actions);
    for (const Index row : rows) {
      double* cell = &sums(request_.rows.at(first, row) * width + request_.rows.at(second, row), 0);
      for (Index action = 0; action < actions; ++action)
        cell[action] += request_.scores[row * actions + action];
    }
    for (Index cell = 0; cell < height * width; ++cell) {
      if (cell % width > 0) sums.row(cell) += sums.row(cell - 1);
    }
    for (Index cell = width; cell < height * width; ++cell)
      sums.row(cell) += sums.row(cell - width);
    return sums;
  }

  // [cuts, 4]: each side's score as a leaf, and then with its best further split.
  Eigen::ArrayX4d side_scores(const std::vector<Index>& rows, Index input, bool looks_ahead) const {
    const Index cuts = request_.codes[input] - 1, inputs = length(request_.codes);
    Eigen::ArrayX4d best = Eigen::ArrayX4d::Constant(cuts, 4, -kInfinity);
    for (Index second = 0; second < (looks_ahead ? inputs : 1); ++second) {
      const RowMatrix sums = cumulative_scores(rows, input, second);
      const Index width = request_.codes[second];
      for (Index cut = 0; cut < cuts; ++cut) {
        const RowMatrix low = sums.middleRows(cut * width, width);
        const RowMatrix high = sums.bottomRows(width) - low;
        for (const int side : {0, 1}) {
          const RowMatrix& below = side == 0 ? low : high;
          const auto whole = below.row(width - 1);
          best(cut, side) = whole.maxCoeff();
          best(cut, 2 + side) = std::max(best(cut, 2 + side), whole.maxCoeff());
          for (Index code = 0; looks_ahead && code + 1 < width; ++code) {
            const double split = below.row(code).maxCoeff() + (whole - below.row(code)).maxCoeff();
            best(cut, 2 + side) = std::max(best(cut, 2 + side), split - request_.split_price);
          }
        }
      }
    }
    return best;
  }

  // Of splits that look equally good ahead, the one that gains most at once.
  TreeNode best_split(const std::vector<Index>& rows, bool looks_ahead) const {
    constexpr double kWeightOfNow = 1e-3;
    const Index inputs = length(request_.codes);
    std::vector<std::pair<double, Index>> best(inputs, {-kInfinity, 0});
    team_.share(inputs, inputs * length(rows) * request_.actions, [&](Range range) {
      for (Index input = range.begin; input < range.end; ++input) {
        Index least = request_.codes[input], most = 0;
        for (const Index row : rows) {
          least = std::min<Index>(least, request_.rows.at(input, row));
          most = std::max<Index>(most, request_.rows.at(input, row));
        }
        if (least >= most) continue;
        const Eigen::ArrayX4d sides = side_scores(rows, input, looks_ahead);
        for (Index cut = least; cut < most; ++cut) {
          const double worth =
              sides.row(cut).tail<2>().sum() + kWeightOfNow * sides.row(cut).head<2>().sum();
          if (worth > best[input].first) best[input] = {worth, cut};
        }
      }
    });
    TreeNode split{-1, 0};
    double best_worth = -kInfinity;
    for (Index input = 0; input < inputs; ++input) {
      if (best[input].first <= best_worth) continue;
      best_worth = best[input].first;
      split = {input, best[input].second};
    }
    return split;
  }

  const TreeRequest& request_;
  const Team& team_;
};

}  // namespace

std::vector<TreeNode> grow_policy_tree(const TreeRequest& request, const Team& team) {
  std::vector<Index> rows(request.rows.size);
  std::iota(rows.begin(), rows.end(), 0);
  return TreeGrower(request, team).grow(rows, request.depth).nodes;
}

}  // namespace mcesid
