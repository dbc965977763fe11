// Fits to several folds at once, at given penalties or at those that score best.
#pragma once

#include "sweep/fit.hpp"

namespace mcesid {

struct SweepFold {
  SweepFit* fit;  // with held-out counts
  SweepFit::Stopping stopping;
  bool converged = false;
};

class SweepFolds {
 public:
  // The team's threads each take whole folds, whose own teams should then have one thread.
  SweepFolds(std::vector<SweepFold> folds, Team team)
      : folds_(std::move(folds)), team_(std::move(team)) {}

  void fit(const Array& penalties);
  // Leaves the folds fitted at the penalties that it returns.
  Array tune(const Array& start, const Array& lowest, const Array& highest);
  bool converged() const;

 private:
  template <typename Task>
  void refit_and(const Array& penalties, const Task& task);

  std::vector<SweepFold> folds_;
  Team team_;
};

}  // namespace mcesid
