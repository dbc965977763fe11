#include "operators/entry_tangent.hpp"

namespace mcesid {
namespace {

class EntryTangent final : public Tangent {
 public:
  EntryTangent(const Operator& layout, Factors& factors, const Index* row_starts,
               const State* next_states)
      : layout_(layout), factors_(factors), row_starts_(row_starts), next_(next_states) {}

  void prepare(const double* potentials, const RowMatrix& u, const double* s,
               const Team& team) override {
    u_ = &u;
    s_ = s;
    resize_large(values_, layout_.size());
    share_blocks(layout_, team, Team::kExpCost, [&](Range block) {
      const Range rows = layout_.rows_of(block);
      const double* shifts = factors_.row_shift(block);
      for (Index row = rows.begin; row < rows.end; ++row)
        view(values_.data(), entries(row)) =
            view(potentials, entries(row)) - shifts[row - rows.begin];
      auto shifted = view(values_.data(), {entries(rows.begin).begin, entries(rows.end - 1).end});
      shifted = shifted.exp();
    });
  }

  void aim(const double* direction, const Team& team) override {
    direction_ = direction;
    if (!is_batched()) return;
    // The later steps' (E * direction) u are one matrix product, so E is read for them once.
    const Index later = u_->rows() - 1, states = layout_.states();
    resize_large(direct_, later, layout_.rows());
    team.share(layout_.rows(), states * later, [&](Range share) {
      RowMatrix moved;
      for_each_block(share, std::max<Index>(kBlockEntries / states, 1), [&](Range rows) {
        const Range block_entries{rows.begin * states, rows.end * states};
        moved.resize(rows.size(), states);
        view(moved.data(), block_entries.size()) =
            view(values_.data(), block_entries) * view(direction, block_entries);
        direct_.middleCols(rows.begin, rows.size()).noalias() =
            u_->bottomRows(later) * moved.transpose();
      });
    });
  }

  void multiply(Index step, const double* du, double* dz, const Team& team) override {
    du_ = du;
    if (step > 0 && is_batched()) {
      factors_.load(du, team);
      return share_blocks(layout_, team, 1, [&](Range block) {
        const Range rows = layout_.rows_of(block);
        factors_.multiply(block, dz + rows.begin, nullptr);
        view(dz, rows) += view(&direct_(step - 1, 0), rows);
      });
    }
    const double* u = &(*u_)(step, 0);
    share_blocks(layout_, team, 2, [&](Range block) {
      const Range rows = layout_.rows_of(block);
      for (Index row = rows.begin; row < rows.end; ++row) {
        dz[row] = 0.0;
        if (step == 0 && s_[row] == 0.0) continue;
        with_futures(row, u, [&](auto factors, auto direction, auto ahead, auto moved) {
          dz[row] = (factors * (direction * ahead + moved)).sum();
        });
      }
    });
  }

  void push(const double* ds, double* counts, double* arrivals, const Team& team) override {
    const int parts = team.parts(2 * layout_.size());
    sums_.gather(team, parts, arrivals, layout_.states(), [&](int part, double* partial_sums) {
      for (auto [row, last] = layout_.rows_of(layout_.state_share(part, parts)); row < last;
           ++row) {
        auto flows = view(counts, entries(row));
        if (s_[row] == 0.0) {
          flows.setZero();
          continue;
        }
        const double s = s_[row], change = ds[row];
        with_futures(row, u_->data(), [&](auto factors, auto direction, auto ahead, auto moved) {
          flows = factors * ((s * direction + change) * ahead + s * moved);
        });
        if (!next_) view(partial_sums, flows.size()) += flows;
        for (auto [e, end] = entries(row); next_ && e < end; ++e)
          partial_sums[next_[e]] += counts[e];
      }
    });
  }

 private:
  static constexpr Index kBlockEntries = 65536;  // within the second-level cache

  // The batch is kept no larger than E.
  bool is_batched() const { return !next_ && u_->rows() > 1 && u_->rows() <= layout_.states(); }

  Range entries(Index row) const {
    if (row_starts_) return {row_starts_[row], row_starts_[row + 1]};
    return {row * layout_.states(), (row + 1) * layout_.states()};
  }

  // Calls task(E, direction, u, du) with each one's values at a row's entries.
  template <typename Task>
  void with_futures(Index row, const double* u, const Task& task) const {
    const Range row_entries = entries(row);
    const auto ahead = view(u, layout_.states()), moved = view(du_, layout_.states());
    if (!next_)
      return task(view(values_.data(), row_entries), view(direction_, row_entries), ahead, moved);
    const Eigen::Map<const Eigen::ArrayX<State>> next(next_ + row_entries.begin,
                                                      row_entries.size());
    task(view(values_.data(), row_entries), view(direction_, row_entries), ahead(next),
         moved(next));
  }

  const Operator& layout_;
  Factors& factors_;
  const Index* row_starts_;
  const State* next_;
  Array values_;  // E, in CSR order
  RowMatrix direct_;
  const RowMatrix* u_ = nullptr;
  const double* s_ = nullptr;
  const double* direction_ = nullptr;
  const double* du_ = nullptr;
  PartialSums sums_;
};

}  // namespace

std::unique_ptr<Tangent> make_entry_tangent(const Operator& layout, Factors& factors,
                                            const Index* row_starts, const State* next_states) {
  return std::make_unique<EntryTangent>(layout, factors, row_starts, next_states);
}

}  // namespace mcesid
