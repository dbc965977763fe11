// A small decision tree whose leaves' actions have the greatest total score.
#pragma once

#include "planning/tent_basis.hpp"

namespace mcesid {

// A split's low side follows it in the list, and its high side follows all of the low side.
struct TreeNode {
  Index input;  // -1 for a leaf
  Index value;  // the greatest code on the low side, or a leaf's action
};

struct TreeRequest {
  CodedRows rows;
  std::vector<Index> codes;  // how many each input has
  Index actions;
  const double* scores;  // [rows, actions]
  int depth;
  double split_price;  // the score that each split must add
};

// A split is judged together with the best splits below it, since a useful first split often
// changes no action by itself.
std::vector<TreeNode> grow_policy_tree(const TreeRequest& request, const Team& team);

}  // namespace mcesid
