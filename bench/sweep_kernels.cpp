// The sweeps of a fit at lookahead 0, on unordered states with the default blocks.
//
// The arguments are the number of actions and of threads. Items are distinct logged transitions.
#include <benchmark/benchmark.h>

#include <numeric>
#include <random>

#include "sweep/sweep.hpp"

namespace mcesid {
namespace {

constexpr Index kSweptRows = 400'000;
constexpr Index kSuccessors = 8;  // of each row

struct SweptLogs {
  explicit SweptLogs(Index actions) {
    const Index states = kSweptRows / actions;
    std::mt19937 random(0);
    std::vector<Index> entries, links, columns(kSweptRows);
    std::iota(columns.begin(), columns.end(), 0);
    for (Index row = 0; row < kSweptRows; ++row) {
      for (Index successor = 0; successor < kSuccessors; ++successor) {
        const Index next = random() % states;
        entries.push_back(row * states + next);
        links.push_back(row / actions * states + next);
      }
    }
    sort_distinct(entries);
    sort_distinct(links);
    std::vector<Block> blocks{{Block::kColumn, columns, nullptr, false, false},
                              {Block::kLink, links, nullptr, true, false}};
    if (actions > 1) blocks.push_back({Block::kListed, entries, nullptr, true, false});
    problem = std::make_unique<SweepProblem>(Band({states}, {0}), actions, true, entries, blocks,
                                             nullptr, nullptr);
    counts.resize(length(entries));
    for (double& count : counts) count = double(1 + random() % 5);
  }

  std::unique_ptr<SweepProblem> problem;
  Array counts;
};

enum class SweepKind { kFromNothing, kSettled, kProduct };

void sweeps(benchmark::State& state, SweepKind kind) {
  const SweptLogs logs(state.range(0));
  Sweep sweep(*logs.problem, logs.counts.data(), nullptr, Team{static_cast<int>(state.range(1))});
  const Index slots = logs.problem->slots.size, locals = sweep.variances().size();
  const Array potentials = 0.1 * Array::Random(slots);
  Array gradient(slots), diagonal(slots);
  const auto settle = [&](bool is_afresh) {
    if (is_afresh) sweep.set_locals(Array::Constant(locals, 10.0), Array::Zero(locals));
    sweep.minimise_locals(potentials.data(), 2e-5 * logs.counts.sum(), gradient.data(),
                          diagonal.data());
  };
  settle(true);
  for (auto _ : state) {
    if (kind == SweepKind::kProduct) {
      sweep.times(potentials.data(), gradient.data());
    } else {
      settle(kind == SweepKind::kFromNothing);
    }
  }
  state.SetItemsProcessed(state.iterations() * logs.counts.size());
}

void on_each_size(benchmark::internal::Benchmark* run) {
  run->ArgNames({"actions", "threads"})->ArgsProduct({{1, 4, 25}, {1, 2}});
  run->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(sweeps, from_nothing, SweepKind::kFromNothing)->Apply(on_each_size);
BENCHMARK_CAPTURE(sweeps, settled, SweepKind::kSettled)->Apply(on_each_size);
BENCHMARK_CAPTURE(sweeps, product, SweepKind::kProduct)->Apply(on_each_size);

}  // namespace
}  // namespace mcesid
