#include "passes/rays.hpp"

namespace mcesid {
namespace {

// One row's softmax, for one lane-wide chunk of rays.
class RaySoftmax {
 public:
  RaySoftmax(const RayProblem& problem, const double* next_values)
      : problem_(problem),
        next_values_(next_values),
        logits_(problem.support->longest_row()),
        weights_(problem.support->longest_row()) {}

  void compute(Range entries, Index ray) {
    const Index size = entries.size();
    const State* next = problem_.support->next_states() + entries.begin;
    for (Index e = 0; e < size; ++e)
      logits_[e] = lanes(next_values_ + next[e] * problem_.rays + ray);
    for (Index layer = 0; layer < problem_.layers; ++layer) {
      const Lanes loading = lanes(problem_.loadings + layer * problem_.rays + ray);
      const double* potentials =
          problem_.potentials + layer * problem_.support->size() + entries.begin;
      for (Index e = 0; e < size; ++e) logits_[e] += potentials[e] * loading;
    }
    Lanes most = logits_[0];
    for (Index e = 1; e < size; ++e) most = most.max(logits_[e]);
    const Lanes inverse_temperature = lanes(problem_.temperatures + ray).inverse();
    // The bound keeps denormal numbers, which are slow, out of every later product.
    for (Index e = 0; e < size; ++e)
      logits_[e] = ((logits_[e] - most) * inverse_temperature).max(kLeastLogit);
    view(weights_[0].data(), size * kLanes) = view(logits_[0].data(), size * kLanes).exp();
    Lanes sum = weights_[0];
    for (Index e = 1; e < size; ++e) sum += weights_[e];
    largest = most;
    total = sum;
  }

  const Lanes& weight(Index e) const { return weights_[e]; }

  Lanes entropy(Index size) const {
    Lanes mean = Lanes::Zero();
    for (Index e = 0; e < size; ++e) mean += weights_[e] * logits_[e];
    return total.log() - mean / total;
  }

  Lanes largest = Lanes::Zero();
  Lanes total = Lanes::Zero();

 private:
  static constexpr double kLeastLogit = -200.0;

  const RayProblem& problem_;
  const double* next_values_;
  std::vector<Lanes> logits_;
  std::vector<Lanes> weights_;
};

// Calls task(ray, corner ray, weight) for every split that a row makes at a step.
template <typename Task>
void for_each_split(const RayProblem& problem, Index step, Index row, const Task& task) {
  const RayTransfer& transfer = problem.transfer;
  const Index schedule = std::min(step, transfer.schedules - 1);
  const Index pattern = transfer.row_patterns[schedule * problem.support->rows() + row];
  for (Index corner = 0; corner < transfer.corners; ++corner) {
    const Index first = (pattern * transfer.corners + corner) * problem.rays;
    for (Index ray = 0; ray < problem.rays; ++ray) {
      task(ray, transfer.corner_rays[first + ray], transfer.corner_weights[first + ray]);
    }
  }
}

int count_parts(const RayProblem& problem, const Team& team) {
  return team.parts(problem.support->size() * problem.rays * Team::kExpCost);
}

// Sends one part's states through a step. `arrived` is [states, rays], then the entropy [rays].
void push_states(const RayProblem& problem, const RayForward& request, Index step,
                 const double* next_values, Range states, double* arrived) {
  const SparseOperator& support = *problem.support;
  const Index rays = problem.rays, longest = support.longest_row();
  RaySoftmax softmax(problem, next_values);
  Array split(rays);
  std::vector<Lanes> flows(request.readouts * longest);
  for (Index row = states.begin * support.actions(); row < states.end * support.actions(); ++row) {
    const double* present = request.mass + row / support.actions() * rays;
    const double row_weight = request.row_weights ? request.row_weights[row] : 1.0;
    const Range entries = support.entries(row);
    if (row_weight == 0.0 || entries.size() == 0 || view(present, rays).maxCoeff() == 0.0) continue;
    split.setZero();
    for_each_split(problem, step, row, [&](Index ray, Index corner, double weight) {
      split[corner] += weight * present[ray];
    });
    std::fill(flows.begin(), flows.end(), Lanes::Zero());
    const State* next = support.next_states() + entries.begin;
    for (Index ray = 0; ray < rays; ray += kLanes) {
      const Lanes mass = row_weight * lanes(&split[ray]);
      if (mass.maxCoeff() == 0.0) continue;
      softmax.compute(entries, ray);
      const Lanes scale = mass / softmax.total;
      for (Index e = 0; e < entries.size(); ++e) {
        lanes(arrived + next[e] * rays + ray) += scale * softmax.weight(e);
      }
      for (Index set = 0; set < request.readouts; ++set) {
        const Lanes counted = scale * lanes(request.readout + set * rays + ray);
        for (Index e = 0; e < entries.size(); ++e)
          flows[set * longest + e] += counted * softmax.weight(e);
      }
      if (request.entropy) {
        lanes(arrived + support.states() * rays + ray) += mass * softmax.entropy(entries.size());
      }
    }
    for (Index set = 0; set < request.readouts; ++set) {
      double* counts = request.counts + set * support.size() + entries.begin;
      for (Index e = 0; e < entries.size(); ++e) counts[e] += flows[set * longest + e].sum();
    }
  }
}

}  // namespace

void ray_backward(const RayProblem& problem, Index steps, double* values, const Team& team) {
  const SparseOperator& support = *problem.support;
  const Index rays = problem.rays, table = support.states() * rays;
  const int parts = count_parts(problem, team);
  view(values + steps * table, table).setZero();
  for (Index step = steps - 1; step >= 0; --step) {
    team.poll();
    team.run(parts, [&](int part) {
      RaySoftmax softmax(problem, values + (step + 1) * table);
      Array largest(rays), total(rays), row_value(rays);
      const Range states = support.state_share(part, parts);
      view(values + step * table + states.begin * rays, states.size() * rays).setZero();
      for (Index row = states.begin * support.actions(); row < states.end * support.actions();
           ++row) {
        const Range entries = support.entries(row);
        if (entries.size() == 0) continue;
        for (Index ray = 0; ray < rays; ray += kLanes) {
          softmax.compute(entries, ray);
          lanes(&largest[ray]) = softmax.largest;
          lanes(&total[ray]) = softmax.total;
        }
        row_value = largest + view(problem.temperatures, rays) * total.log();
        double* value = values + step * table + row / support.actions() * rays;
        for_each_split(problem, step, row, [&](Index ray, Index corner, double weight) {
          value[ray] += weight * row_value[corner];
        });
      }
    });
  }
}

void ray_forward(const RayProblem& problem, const double* values, const RayForward& request,
                 const Team& team) {
  const SparseOperator& support = *problem.support;
  const Index rays = problem.rays, table = support.states() * rays;
  const int parts = count_parts(problem, team);
  view(request.counts, request.readouts * support.size()).setZero();
  if (request.entropy) view(request.entropy, rays).setZero();
  Array arrived(table + rays);
  PartialSums sums;
  for (Index step = request.first_step; step < request.first_step + request.steps; ++step) {
    team.poll();
    sums.gather(team, parts, arrived.data(), arrived.size(), [&](int part, double* partial_sums) {
      push_states(problem, request, step, values + (step + 1) * table,
                  support.state_share(part, parts), partial_sums);
    });
    view(request.mass, table) = arrived.head(table);
    if (request.entropy) view(request.entropy, rays) += arrived.tail(rays);
  }
}

}  // namespace mcesid
