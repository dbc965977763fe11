#include "passes/tree.hpp"

#include <cmath>

namespace mcesid {

HistoryTree::HistoryTree(Index roots, Index actions, std::vector<Index> edge_starts)
    : roots_(roots), actions_(actions), edge_starts_(std::move(edge_starts)) {
  require(roots > 0 && actions > 0 && !edge_starts_.empty() && edge_starts_.front() == 0 &&
              std::is_sorted(edge_starts_.begin(), edge_starts_.end()),
          "edge starts must rise from 0");
  for (Range level{0, roots}; level.begin * actions < nodes();) {
    require(level.size() > 0 && level.end <= nodes() / actions, "nodes must fill whole levels");
    levels_.push_back(level);
    level = {level.end, roots + edge_starts_[level.end * actions]};
  }
}

double HistoryTree::backward(const double* gains, const double* temperatures,
                             double* log_probabilities, const Team& team) const {
  Array values = Array::Zero(roots_ + edges());
  const double* ahead = values.data() + roots_;
  for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
    team.poll();
    team.share(level->size(), edges() / nodes() * actions_ * Team::kExpCost, [&](Range share) {
      const Index first = level->begin + share.begin, last = level->begin + share.end;
      for (Index node = first * actions_; node < last * actions_; ++node) {
        const Index edge = edge_starts_[node], size = edge_starts_[node + 1] - edge;
        if (size == 0) continue;
        auto logits = view(log_probabilities + edge, size);
        logits = view(gains + edge, size) + view(ahead + edge, size);
        const double largest = logits.maxCoeff();
        const bool is_reached = temperatures[node] > 0.0;
        logits = (logits - largest) / (is_reached ? temperatures[node] : 1.0);
        const double log_total = std::log(logits.exp().sum());
        logits -= log_total;
        if (is_reached) values[node / actions_] += largest + temperatures[node] * log_total;
      }
    });
  }
  return values.head(roots_).sum();
}

void HistoryTree::forward(const double* log_probabilities, double* reach, const Team& team) const {
  for (const Range level : levels_) {
    team.poll();
    team.share(level.size(), edges() / nodes() * actions_ * Team::kExpCost, [&](Range share) {
      const Index first = level.begin + share.begin, last = level.begin + share.end;
      const auto edges_of = [&](Index begin, Index end) {
        return view(reach + edge_starts_[begin * actions_],
                    edge_starts_[end * actions_] - edge_starts_[begin * actions_]);
      };
      auto all = edges_of(first, last);
      all = view(log_probabilities + edge_starts_[first * actions_], all.size()).exp();
      for (Index history = std::max(first, roots_); history < last; ++history) {
        edges_of(history, history + 1) *= reach[history - roots_];
      }
    });
  }
}

}  // namespace mcesid
