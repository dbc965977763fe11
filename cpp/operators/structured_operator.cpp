#include "operators/structured_operator.hpp"

#include <numeric>

#include "operators/structured_factors.hpp"

namespace mcesid {
namespace {

using Link = StructuredOperator::Link;
using Listed = StructuredOperator::Listed;

template <typename Entry, typename StateOf>
StructuredOperator::Grouped<Entry> group(const std::vector<Entry>& entries, Index states,
                                         const StateOf& state_of) {
  StructuredOperator::Grouped<Entry> grouped{entries, std::vector<Index>(states + 1)};
  for (const Entry& entry : entries) ++grouped.starts[state_of(entry) + 1];
  std::partial_sum(grouped.starts.begin(), grouped.starts.end(), grouped.starts.begin());
  std::vector<Index> free = grouped.starts;
  for (const Entry& entry : entries) grouped.entries[free[state_of(entry)]++] = entry;
  return grouped;
}

}  // namespace

StructuredOperator::StructuredOperator(Band band, Index actions, Parts parts,
                                       const std::vector<Index>& link_keys,
                                       const std::vector<Index>& listed_keys,
                                       std::shared_ptr<const Affinity> affinity)
    : Operator(band.states(), actions),
      band_(std::move(band)),
      parts_(parts),
      affinity_(std::move(affinity)) {
  require_keys(link_keys, states() * states());
  require_keys(listed_keys, rows() * states());
  require(band_.size() < std::numeric_limits<State>::max() / actions, "too many offsets");
  const auto offset_of = [&](Index source, Index next) {
    const Index offset = band_.find(source, next);
    require(parts_.background || offset < band_.size(), "a listed entry lies outside the band");
    return offset;
  };

  std::vector<Link> links;
  for (const Index key : link_keys) {
    const Index source = key / states(), next = key % states();
    links.push_back(
        {State(source), State(next), State(offset_of(source, next)), State(links.size())});
  }
  std::vector<Listed> listed;
  for (const Index key : listed_keys) {
    const Index row = key / states(), next = key % states();
    const Index source = row / actions, action = row % actions;
    auto link = std::lower_bound(link_keys.begin(), link_keys.end(), source * states() + next);
    if (link != link_keys.end() && *link != source * states() + next) link = link_keys.end();
    listed.push_back({State(row), State(next * actions + action),
                      State(offset_of(source, next) * actions + action),
                      State(link - link_keys.begin()), State(listed.size())});
  }

  if (affinity_) {
    require(parts_.background && affinity_->states() == states() && affinity_->suits(actions),
            "the affinity does not fit");
    Index unlinked = 0;
    for (Index state = 0; state < states(); ++state)
      band_.for_each_step(state, [&](Index, Index) { ++unlinked; });
    for (const Link& link : links) unlinked -= link.offset < band_.size();
    for (const Listed& entry : listed) unlinked += entry.link == length(links);
    require(unlinked == 0, "with an affinity, the band and the listed entries need links");
  }

  const auto is_near = [&](const Link& link) { return link.offset < band_.size(); };
  std::stable_partition(links.begin(), links.end(), is_near);
  by_source_.links = group(links, states(), [](const Link& link) { return link.source; });
  by_next_.links = group(links, states(), [](const Link& link) { return link.next; });
  by_source_.listed = group(listed, states(), [&](const Listed& e) { return e.row / actions; });
  by_next_.listed = group(listed, states(), [&](const Listed& e) { return e.column / actions; });
  const Index cost_of_state = actions * (2 + band_.size() / 2);
  const Index cost_of_link = 2 * round_up_to_lanes(actions) / kLanes;
  for (Ordering* order : {&by_source_, &by_next_}) {
    const Link* first = order->links.entries.data();
    for (Index state = 0; !links.empty() && state < states(); ++state) {
      const auto [begin, end] = order->links.of(state);
      order->far_starts.push_back(
          State(std::partition_point(first + begin, first + end, is_near) - first));
    }
    for (Index state = 0; state <= states(); ++state) {
      order->cost_before.push_back(state * cost_of_state +
                                   order->links.starts[state] * cost_of_link +
                                   order->listed.starts[state] * 2);
    }
  }
}

template <typename Task>
void StructuredOperator::for_each_correction(Index row, const State* next, Index entries,
                                             const Task& task) const {
  const Index source = row / actions(), action = row % actions();
  const auto position = [&](Index state) {
    return parts_.background ? state : Index{std::lower_bound(next, next + entries, state) - next};
  };
  Index steps = 0;
  band_.for_each_step(source, [&](Index offset, Index state) {
    task(offset_start() + offset * actions() + action, parts_.background ? state : steps++);
  });
  for (auto [link, end] = by_source_.links.of(source); link < end; ++link) {
    const Link& entry = by_source_.links.entries[link];
    task(link_start() + entry.index, position(entry.next));
  }
  for (auto [index, end] = by_source_.listed.of(source); index < end; ++index) {
    const Listed& entry = by_source_.listed.entries[index];
    if (entry.row == row) task(listed_start() + index, position(entry.column / actions()));
  }
}

Index StructuredOperator::read_row(const double* potentials, Index row, State* next,
                                   double* out) const {
  const Index entries = read_change(potentials, row, next, out);
  if (affinity_) affinity_->add_logs(row / actions(), row % actions(), out);
  return entries;
}

Index StructuredOperator::read_change(const double* potentials, Index row, State* next,
                                      double* out) const {
  Index entries = 0;
  if (parts_.background) {
    entries = states();
    std::iota(next, next + entries, 0);
  } else {
    band_.for_each_step(row / actions(), [&](Index, Index to) { next[entries++] = State(to); });
  }
  view(out, entries) = parts_.rows ? potentials[row_start() + row] : 0.0;
  for (Index e = 0; parts_.columns && e < entries; ++e)
    out[e] += potentials[next[e] * actions() + row % actions()];
  for_each_correction(row, next, entries, [&](Index slot, Index e) { out[e] += potentials[slot]; });
  return entries;
}

void StructuredOperator::read_corrections(const double* potentials, Index row,
                                          Corrections& corrections) const {
  corrections.clear();
  for_each_correction(row, nullptr, 0, [&](Index slot, Index state) {
    corrections.emplace_back(state, potentials[slot]);
  });
  merge_corrections(corrections);
}

void merge_corrections(Corrections& corrections) {
  std::sort(corrections.begin(), corrections.end());
  Index kept = 0;
  for (const auto& [state, added] : corrections) {
    if (kept > 0 && corrections[kept - 1].first == state) {
      corrections[kept - 1].second += added;
    } else {
      corrections[kept++] = {state, added};
    }
  }
  corrections.resize(kept);
}

void StructuredOperator::add_row(Index row, const State* next, const double* flow, Index entries,
                                 double* counts, double* shared) const {
  for (Index e = 0; parts_.columns && e < entries; ++e)
    shared[next[e] * actions() + row % actions()] += flow[e];
  for_each_correction(row, next, entries, [&](Index slot, Index e) {
    (slot < shared_size() ? shared : counts)[slot] += flow[e];
  });
}

std::unique_ptr<Factors> StructuredOperator::make_factors() const {
  if (size() == band_.size() * actions() && !affinity_) return make_band_factors(*this);
  return make_swept_factors();
}

std::unique_ptr<Factors> StructuredOperator::make_swept_factors() const {
  return std::make_unique<StructuredFactors>(*this);
}

}  // namespace mcesid
