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
    for (int input = 0; input < kInputs; ++input) {
      inputs.codes.push_back(codes[input].data());
      terms.push_back({{input}, 0});
      if (input % 2) terms.push_back({{input - 1, input}, 0});
      for (int earlier = 0; earlier < input; ++earlier) pairs.push_back({{earlier, input}, 0});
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
  const Workload workload;
  Team team;
  team.threads = static_cast<int>(state.range(0));
  Likelihood likelihood(workload.form, workload.inputs, workload.outcomes, workload.weights.data(),
                        team);
  const Conditional conditional(workload.form, workload.theta.data());
  const ScoredRows scored{workload.outcomes, workload.weights.data(), workload.weights.data()};
  Array out(workload.theta.size()),
      scores(workload.candidates->terms() * (1 + kCurvatureSums) * workload.form->columns());
  std::vector<Code> drawn(kRows);
  likelihood.evaluate(workload.theta.data(), out.data(), team);
  for (auto _ : state) {
    switch (kernel) {
      case Kernel::kEvaluate:
        likelihood.evaluate(workload.theta.data(), out.data(), team);
        break;
      case Kernel::kCurvature:
        likelihood.curvature_times(workload.theta.data(), out.data(), team);
        break;
      case Kernel::kDiagonal:
        likelihood.diagonal(out.data(), team);
        break;
      case Kernel::kCandidates:
        score_candidates(conditional, workload.inputs, *workload.candidates, workload.inputs,
                         scored, {4.0}, scores.data(), team);
        break;
      case Kernel::kDraw:
        conditional.draw(workload.inputs, workload.streams.data(), 0, drawn.data(), team);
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
