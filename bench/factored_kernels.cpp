// The kernels of one column of a factored model, in rows a second. The argument is the threads.
#include <benchmark/benchmark.h>

#include <numeric>
#include <random>

#include "factored/candidates.hpp"
#include "factored/likelihood.hpp"

namespace mcesid::factored {
namespace {

constexpr Index kRows = 1 << 17, kLevels = 10, kFunctions = 12;
constexpr int kInputs = 12;

// Twelve inputs of ten levels. The model has each alone and six pairs, and every pair is scored.
struct Workload {
  Workload() : codes(kInputs + 2, std::vector<Code>(kRows)), weights(kRows, 1.0), streams(kRows) {
    std::mt19937 random(0);
    for (auto& column : codes)
      for (Code& code : column) code = static_cast<Code>(random() % kLevels);
    std::iota(streams.begin(), streams.end(), 0);
    std::vector<State> levels(kLevels);
    std::iota(levels.begin(), levels.end(), 0);
    const Tents indicators{kLevels, levels, std::vector<double>(kLevels)};
    const std::vector<std::shared_ptr<const View>> views(
        kInputs, std::make_shared<const View>(View{levels, kLevels, {indicators}}));
    std::vector<Term> terms, pairs;
    for (int one = 0; one < kInputs; ++one) {
      inputs.codes.push_back(codes[one].data());
      terms.push_back({{one}, 0});
      if (one % 2) terms.push_back({{one - 1, one}, 0});
      for (int other = 0; other < one; ++other) pairs.push_back({{other, one}, 0});
    }
    inputs.size = kRows;
    inputs.origins = codes[kInputs].data();
    outcomes = codes.back().data();
    const RowMatrix of_level = RowMatrix::Random(kFunctions, kLevels);
    const RowMatrix of_move = RowMatrix::Random(kFunctions, 2 * kLevels - 1);
    form = std::make_shared<Structure>(of_level, of_move, views, terms);
    candidates = std::make_shared<Structure>(of_level, of_move, views, pairs);
    theta = Array::Random(form->rows() * form->columns()) / 10;
  }

  std::vector<std::vector<Code>> codes;
  std::vector<double> weights;
  std::vector<std::uint64_t> streams;
  Inputs inputs;
  const Code* outcomes;
  std::shared_ptr<const Structure> form, candidates;
  Array theta;
};

enum class Kernel { kEvaluate, kCurvature, kDiagonal, kCandidates, kDraw };

void factor(benchmark::State& state, Kernel kernel) {
  const Workload own;
  Team team;
  team.threads = static_cast<int>(state.range(0));
  Likelihood likelihood(own.form, own.inputs, own.outcomes, own.weights.data(), team);
  const Conditional conditional(own.form, own.theta.data());
  const ScoredRows scored{own.outcomes, own.weights.data(), own.weights.data()};
  Array out(own.theta.size()), scores(own.candidates->terms() * kScoreSums * own.form->columns());
  std::vector<Code> drawn(kRows);
  likelihood.evaluate(own.theta.data(), out.data(), team);
  for (auto _ : state) {
    switch (kernel) {
      case Kernel::kEvaluate:
        likelihood.evaluate(own.theta.data(), out.data(), team);
        break;
      case Kernel::kCurvature:
        likelihood.curvature_times(own.theta.data(), out.data(), team);
        break;
      case Kernel::kDiagonal:
        likelihood.diagonal(out.data(), team);
        break;
      case Kernel::kCandidates:
        score_candidates(conditional, own.inputs, *own.candidates, own.inputs, scored, {4.0},
                         scores.data(), team);
        break;
      case Kernel::kDraw:
        conditional.draw(own.inputs, own.streams.data(), 0, drawn.data(), team);
        break;
    }
    benchmark::ClobberMemory();
  }
  state.SetItemsProcessed(state.iterations() * kRows);
}

[[maybe_unused]] const bool registered = [] {
  const std::pair<const char*, Kernel> kernels[]{{"factor/evaluate", Kernel::kEvaluate},
                                                 {"factor/curvature", Kernel::kCurvature},
                                                 {"factor/diagonal", Kernel::kDiagonal},
                                                 {"factor/candidates", Kernel::kCandidates},
                                                 {"factor/draw", Kernel::kDraw}};
  for (const auto& [name, kernel] : kernels) {
    benchmark::RegisterBenchmark(name, factor, kernel)
        ->ArgName("threads")
        ->Arg(1)
        ->Arg(2)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  }
  return true;
}();

}  // namespace
}  // namespace mcesid::factored
