// The kernels of enumerated models, on each operator.
#include <numeric>

#include "operators/dense_operator.hpp"
#include "operators/structured_operator.hpp"
#include "passes/curvature.hpp"
#include "passes/rays.hpp"
#include "passes/tree.hpp"
#include "planning/dynamic_programming.hpp"
#include "results.hpp"
#include "runtime/counting.hpp"

namespace mcesid::platforms {
namespace {

using Layout = std::shared_ptr<const Operator>;
constexpr Index kSide = 7, kStates = kSide * kSide, kActions = 3, kRows = kStates * kActions;
constexpr Index kHorizon = 5;

// Ascending, and fewer than `bound`.
std::vector<Index> some_keys(Index bound, Index largest_gap) {
  std::vector<Index> keys;
  for (Index key = below(largest_gap); key < bound; key += 1 + below(largest_gap))
    keys.push_back(key);
  return keys;
}

std::shared_ptr<const SparseOperator> sparse() {
  std::vector<Index> starts{0};
  std::vector<State> next;
  for (Index row = 0; row < kRows; ++row) {
    for (const Index state : some_keys(kStates, 15)) next.push_back(State(state));
    starts.push_back(length(next));
  }
  return std::make_shared<SparseOperator>(kStates, kActions, starts, next);
}

Layout structured(bool is_full) {
  const Band band({kSide, kSide}, {-1, 0, 0, -1, 0, 0, 0, 1, 1, 0});
  const auto links = some_keys(is_full * kStates * kStates, 30);
  const auto listed = some_keys(is_full * kRows * kStates, 60);
  const StructuredOperator::Parts parts{is_full, is_full, is_full};
  return std::make_shared<StructuredOperator>(band, kActions, parts, links, listed);
}

// A large spread sends rows to log space.
void print_passes(const std::string& name, const Layout& layout, double spread, const Team& team) {
  const Array potentials = uniform(layout->size(), -spread, spread);
  const Array policy = uniform(kRows, 0, 2.0 / kActions);
  Array w = uniform((kHorizon + 1) * kStates), values(kRows), counts(layout->size());
  Passes passes(layout, team, Passes::kDefaultCacheBytes, true);
  passes.backward({{[&](Index) { return potentials.data(); }},
                   {policy.data()},
                   kHorizon,
                   w.data(),
                   values.data()});
  ForwardRequest forward;
  forward.steps = kHorizon;
  forward.first_mass = policy.data();
  forward.later_policies = {{policy.data()}};
  forward.counts = counts.data();
  passes.forward(forward);
  print(name + " values", team, values);
  print(name + " counts", team, counts);

  const Array direction = uniform(layout->size(), -1, 1);
  Curvature curvature(passes);
  curvature.prepare(policy.data(), 0.1);
  curvature.times(direction.data(), counts.data());
  print(name + " curvature", team, counts);

  const Array uniforms = uniform(kRows);
  std::vector<Index> rows(kRows), drawn(kRows);
  std::iota(rows.begin(), rows.end(), 0);
  sample_rows(*layout, potentials.data(), w.data(),
              {kRows, rows.data(), uniforms.data(), drawn.data()}, team);
  print(name + " draws", team, drawn);
}

void print_plan(const std::string& name, const Layout& layout, const Team& team) {
  const Array potentials = uniform(layout->size(), -1, 1), w = uniform(kStates);
  const Array weights = uniform(kRows, 0.5), survival = uniform(kStates, 0.8);
  const Array paid = uniform(kRows), on_arrival = uniform(kStates), radii = uniform(kRows, 0, 0.1);
  const Array endings = 1 - weights, nothing = Array::Zero(kRows);
  const Array prices = uniform(kHorizon * layout->actions(), 0, 0.1);
  Chain chain({layout, potentials.data(), w.data(), weights.data(), survival.data(), 1}, team);
  Array values = Array::Zero(kStates), masses(kHorizon * kStates), visits(kRows);
  std::vector<State> choices(kHorizon * kStates);
  plan_backward(chain, {{kHorizon, 0.9},
                        paid.data(),
                        on_arrival.data(),
                        1,
                        endings.data(),
                        paid.data(),
                        radii.data(),
                        0.5,
                        nothing.data(),
                        prices.data(),
                        values.data(),
                        choices.data()});
  follow_masses(chain, {{}, choices.data()}, {kHorizon, 0.9}, w.data(), masses.data(),
                visits.data());
  print(name + " planned values", team, values);
  print(name + " planned visits", team, visits);
}

void print_rays(const Team& team) {
  const auto support = sparse();
  const Array potentials = uniform(support->size(), -1, 1), loadings = uniform(kLanes);
  const Array temperatures = uniform(kLanes, 0.5), weights = uniform(kLanes, 0.2, 0.4);
  std::vector<State> rays(kLanes), patterns(kRows);
  std::iota(rays.rbegin(), rays.rend(), 0);
  const RayTransfer transfer{1, rays.data(), weights.data(), patterns.data(), 1};
  const RayProblem problem{support.get(),       kLanes,  1, potentials.data(), loadings.data(),
                           temperatures.data(), transfer};
  Array values = Array::Zero((kHorizon + 1) * kStates * kLanes), mass = uniform(kStates * kLanes);
  ray_backward(problem, kHorizon, values.data(), team);
  ray_forward(problem, values.data(), {0, kHorizon, mass.data()}, team);
  print("ray masses", team, mass);
}

// One root, and then two next states after each of two actions, for two steps.
void print_tree(const Team& team) {
  const HistoryTree tree(1, 2, {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20});
  const Array gains = uniform(tree.edges()), temperatures = uniform(tree.nodes(), 0.5);
  Array log_probabilities(tree.edges()), reach(tree.edges());
  tree.backward(gains.data(), temperatures.data(), log_probabilities.data(), team);
  tree.forward(log_probabilities.data(), reach.data(), team);
  print("tree", team, reach);
}

// The keys need more than 32 bits, which is all that a long has on Windows.
void print_ranks(const Team& team) {
  std::vector<Index> keys(500), codes(keys.size());
  for (Index& key : keys) key = below(300) << 35;
  print("distinct keys", team, rank_keys(keys.data(), length(keys), codes.data(), team));
  print("ranks", team, codes);
}

}  // namespace

void print_enumerated(const Team& team) {
  const std::vector<std::pair<std::string, Layout>> layouts{
      {"dense", std::make_shared<DenseOperator>(kStates, kActions)},
      {"sparse", sparse()},
      {"lattice", structured(false)},
      {"structured", structured(true)}};
  for (const auto& [name, layout] : layouts) {
    print_passes(name, layout, 1, team);
    print_passes(name + " extreme", layout, 500, team);
    print_plan(name, layout, team);
  }
  print_rays(team);
  print_tree(team);
  print_ranks(team);
}

}  // namespace mcesid::platforms
