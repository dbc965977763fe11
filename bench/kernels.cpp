// Each sweep and pass on each operator, beside a streaming read of the same bytes.
//
// The argument is the number of threads. `of_streaming` is a sweep's time over that read's.
#include <benchmark/benchmark.h>

#include <chrono>
#include <map>
#include <random>

#include "operators/dense_operator.hpp"
#include "operators/sparse_operator.hpp"
#include "operators/structured_operator.hpp"
#include "passes/passes.hpp"

namespace mcesid {
namespace {

constexpr Index kSteps = 64;

struct Workload {
  std::shared_ptr<const Operator> layout;
  Index entries;
  Index bytes_an_entry;
};

// Ones, on huge pages as NumPy's arrays are.
Array large(Index size) {
  Array values;
  resize_large(values, size);
  values.setOnes();
  return values;
}

Workload dense(Index states) {
  return {std::make_shared<DenseOperator>(states, 8), states * 8 * states, 8};
}

// 16 successors within 500 states.
Workload sparse(Index states) {
  constexpr Index kActions = 4, kWidth = 16, kReach = 500, kStride = 2 * kReach / kWidth;
  std::mt19937 random(0);
  std::vector<Index> starts{0};
  std::vector<State> next;
  next.reserve(states * kActions * kWidth);
  prefer_huge_pages(next.data(), next.capacity() * sizeof(State));
  for (Index row = 0; row < states * kActions; ++row) {
    const Index lowest = std::clamp<Index>(row / kActions - kReach, 0, states - 2 * kReach);
    for (Index e = 0; e < kWidth; ++e)
      next.push_back(State(lowest + e * kStride + random() % kStride));
    starts.push_back(length(next));
  }
  return {std::make_shared<SparseOperator>(states, kActions, starts, std::move(next)),
          starts.back(), 12};
}

// It stores nothing an entry, so it is set beside a read of what a dense row would hold.
Workload lattice(Index side) {
  const Band band({side, side}, {-1, -1, -1, 0, -1, 1, 0, -1, 0, 0, 0, 1, 1, -1, 1, 0, 1, 1});
  const std::vector<Index> none;
  return {std::make_shared<StructuredOperator>(band, 4, StructuredOperator::Parts{}, none, none),
          side * side * 4 * band.size(), 8};
}

template <typename Task>
double seconds_of(const Task& task) {
  const auto began = std::chrono::steady_clock::now();
  task();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

// The mean of repeated reads, so that whatever fits in cache is as warm as it is for a sweep.
double streaming_seconds(const Workload& workload, const Team& team) {
  constexpr int kReads = 20;
  const Array bytes = large(workload.entries * workload.bytes_an_entry / 8);
  const auto read = [&] {
    for (int repeat = 0; repeat < kReads; ++repeat) {
      team.share(bytes.size(), 1,
                 [&](Range share) { benchmark::DoNotOptimize(view(bytes.data(), share).sum()); });
    }
  };
  return std::min(seconds_of(read), seconds_of(read)) / kReads;
}

enum class Pass { kBackward, kForward, kForwardWithCounts };

void passes(benchmark::State& state, Workload (*make)(Index), Index size, Pass pass) {
  const Workload workload = make(size);
  const Operator& layout = *workload.layout;
  const Team team{static_cast<int>(state.range(0))};
  Array potentials = large(layout.size()), policy = large(layout.rows());
  potentials.setRandom();
  policy /= double(layout.actions());
  Array w = large((kSteps + 1) * layout.states()), values(layout.rows()),
        counts = large(layout.size());
  const BackwardRequest backward{
      {[&](Index) { return potentials.data(); }}, {policy.data()}, kSteps, w.data(), values.data()};
  ForwardRequest forward;
  forward.steps = kSteps;
  forward.first_mass = policy.data();
  forward.later_policies = {{policy.data()}};
  if (pass == Pass::kForwardWithCounts) forward.counts = counts.data();

  Passes runner(workload.layout, team);
  runner.backward(backward);
  runner.forward(forward);
  double seconds = 0.0;
  for (auto _ : state) {
    seconds += seconds_of(
        [&] { pass == Pass::kBackward ? runner.backward(backward) : runner.forward(forward); });
  }
  const double step = seconds / double(state.iterations() * kSteps),
               read = streaming_seconds(workload, team);
  state.counters["step_ms"] = 1e3 * step;
  state.counters["streaming_ms"] = 1e3 * read;
  state.counters["of_streaming"] = step / read;
}

const bool kRegistered = [] {
  const std::map<std::string, std::pair<Workload (*)(Index), Index>> workloads{
      {"dense_256", {dense, 256}},     {"dense_1024", {dense, 1024}},
      {"sparse_5000", {sparse, 5000}}, {"sparse_200000", {sparse, 200000}},
      {"lattice_200", {lattice, 200}}, {"lattice_1000", {lattice, 1000}}};
  const std::map<std::string, Pass> kinds{{"backward", Pass::kBackward},
                                          {"forward", Pass::kForward},
                                          {"forward_with_counts", Pass::kForwardWithCounts}};
  for (const auto& [name, workload] : workloads) {
    for (const auto& [kind, pass] : kinds) {
      benchmark::RegisterBenchmark((name + "/" + kind).c_str(), passes, workload.first,
                                   workload.second, pass)
          ->ArgName("threads")
          ->Arg(1)
          ->Arg(2)
          ->UseRealTime()
          ->Unit(benchmark::kMillisecond);
    }
  }
  return true;
}();

}  // namespace
}  // namespace mcesid
