#include "sweep/folds.hpp"

namespace mcesid {

// Calls task(index) for each fold, once it is fitted.
template <typename Task>
void SweepFolds::refit_and(const Array& penalties, const Task& task) {
  const int parts = int(std::min<Index>(team_.threads, length(folds_)));
  team_.run(parts, [&](int part) {
    for (Index index = part; index < length(folds_); index += parts) {
      SweepFold& fold = folds_[index];
      const SweepFit::Trace trace = fold.fit->minimise(penalties.data(), fold.stopping);
      fold.converged = trace.back()[1] <= fold.stopping.tolerance;
      task(index);
    }
  });
}

void SweepFolds::fit(const Array& penalties) {
  refit_and(penalties, [](Index) {});
}

Array SweepFolds::tune(const Array& start, const Array& lowest, const Array& highest) {
  Array last_tried;
  const auto score = [&](const Array& penalties) {
    last_tried = penalties;
    std::vector<HeldOutScore> scores(folds_.size());
    refit_and(penalties, [&](Index index) {
      scores[index] = folds_[index].fit->score(folds_[index].stopping);
    });
    HeldOutScore total{0.0, Array::Zero(penalties.size())};
    for (const HeldOutScore& found : scores) {
      total.loss += found.loss;
      total.slopes += found.slopes;
    }
    return total;
  };
  const Array best = tune_penalties(score, start, lowest, highest);
  if ((best != last_tried).any()) fit(best);
  return best;
}

bool SweepFolds::converged() const {
  return std::all_of(folds_.begin(), folds_.end(),
                     [](const SweepFold& fold) { return fold.converged; });
}

}  // namespace mcesid
