// Products with a dense operator, which are bound by how fast E can be read.
//
// Panels are taken in rising and falling order by turns. The next step's vector is already known
// for the panels behind, so their columns (or in the forward pass, this panel's rows) serve both
// steps in one read, and the next step, going the other way, leaves that triangle of E out.
#include "operators/dense_operator.hpp"
#include "operators/entry_tangent.hpp"
#include "operators/tile_products.hpp"

namespace mcesid {
namespace {

class DenseFactors final : public PanelledFactors {
 public:
  explicit DenseFactors(const DenseOperator& layout)
      : layout_(layout),
        rows_(layout.rows()),
        states_(layout.states()),
        panels_(layout),
        row_shift_(rows_),
        next_u_(states_),
        begun_z_(rows_) {}

  void exponentiate(const double* potentials, const Team& team) override {
    const Index size = rows_ * states_, grains = size / team.parts(size) / team.grain;
    panels_.cut_into_at_most(std::clamp<Index>(grains / kGrainsInPanel, 1, kMostPanels));
    const Eigen::Map<const RowMatrix> all(potentials, rows_, states_);
    team.share(rows_, states_ * Team::kExpCost, [&](Range share) {
      for_each_block(share, height(kCachedEntries), [&](Range block) {
        for (Index row = block.begin; row < block.end; ++row)
          row_shift_[row] = shift_for(all.row(row).maxCoeff());
        panels_.for_each_tile(block, [&](const Tile& tile) {
          for (Index row = tile.rows.begin; row < tile.rows.end; ++row) {
            tile.matrix().row(row - tile.rows.begin).array() =
                view(potentials + row * states_, tile.columns) - row_shift_[row];
          }
          auto shifted = view(tile.data, tile.matrix().size());
          shifted = shifted.exp();
        });
      });
    });
  }

  const double* row_shift(Range block) const override {
    return &row_shift_[layout_.rows_of(block).begin];
  }

  void load(const double* u, const Team&) override {
    u_ = u;
    overlap_ = {};
  }

  void multiply_in_panels(Overlap overlap, const double* w, const Finish& finish) override {
    turn(overlap);
    for (Index order = 0; order < panels_.count(); ++order) {
      const Index panel = panel_at(order);
      const Range known = panels_.states(panel, behind());
      // The next step's shift is not known yet, so the largest W so far stands in for it.
      begun_scale_ = overlap.was_begun && order + 1 < panels_.count() ? u_[peaks_[panel]] : 0.0;
      if (overlap.begins_next && order > 0) {
        const double largest = view(w, known).maxCoeff(&peaks_[panel]);
        peaks_[panel] += known.begin;
        view(next_u_.data(), known) = (view(w, known) - shift_for(largest)).exp();
      }
      finish(panels_.states(panel));
    }
  }

  void multiply(Range block, double* z, double*) const override {
    const Range rows = layout_.rows_of(block);
    view(z, rows.size()).setZero();
    if (overlap_.was_begun && begun_scale_ != 0.0)
      view(z, rows.size()) = begun_scale_ * view(begun_z_.data(), rows);
    panels_.for_each_tile(rows, [&](const Tile& tile) {
      double* sums = z + (tile.rows.begin - rows.begin);
      if (overlap_.begins_next && tile.side == behind()) {
        multiply_twice(tile, u_, next_u_.data(), sums, &begun_z_[tile.rows.begin]);
      } else if (!(overlap_.was_begun && tile.side == ahead())) {
        view(sums, tile.rows.size()).matrix().noalias() +=
            tile.matrix() * view(u_, tile.columns).matrix();
      }
    });
  }

  void multiply_transposed(RowVectors s, double* out, const Team& team) override {
    multiply_transposed_in_panels({}, s, out, nullptr, team);
  }

  void multiply_transposed_in_panels(Overlap overlap, RowVectors s, double* out,
                                     const Preview& preview, const Team& team) override {
    turn(overlap);
    const int parts = team.parts(rows_ * states_ * s.count);
    next_s_.resize(s.count, rows_);
    senders_.resize(parts);
    for (Sender& sender : senders_) sender.start(s, next_s_, states_, overlap.was_begun);
    const auto send = [&](int part, Index panel, Side side) {
      const Range rows = layout_.rows_of(panels_.states(panel));
      const Index vectors = s.count * (overlap.begins_next && side == ahead() ? 2 : 1);
      panels_.for_each_tile(even_share(rows, part, parts), [&](const Tile& tile) {
        if (tile.side == side) push_through(tile, senders_[part].pushes.data(), vectors);
      });
    };
    if (!overlap.was_begun && panels_.count() > 1) {
      team.run(parts, [&](int part) {
        for (Index panel = 0; panel < panels_.count(); ++panel) send(part, panel, behind());
      });
    }
    for (Index order = 0; order < panels_.count(); ++order) {
      team.run(parts, [&](int part) {
        if (order > 0) send(part, panel_at(order - 1), ahead());
        send(part, panel_at(order), Side::kDiagonal);
      });
      const Range states = panels_.states(panel_at(order));
      for (Index vector = 0; vector < s.count; ++vector) {
        auto total = view(out + vector * states_, states);
        total.setZero();
        for (const Sender& sender : senders_) total += view(sender.pushes[vector].sums, states);
      }
      if (overlap.begins_next && order + 1 < panels_.count()) preview(states, next_s_.data());
    }
  }

  void accumulate(RowVectors s, const double* u, double* counts, const Team& team) override {
    const Eigen::Map<const RowMatrix, 0, Eigen::OuterStride<>> weights(s.data, s.count, rows_,
                                                                       s.stride);
    const Eigen::Map<const RowMatrix> futures(u, s.count, states_);
    Eigen::Map<RowMatrix> totals(counts, rows_, states_);
    team.share(rows_, states_ * s.count, [&](Range share) {
      RowMatrix product;
      for_each_block(share, height(kProductEntries), [&](Range block) {
        product.noalias() = weights.middleCols(block.begin, block.size()).transpose() * futures;
        panels_.for_each_tile(block, [&](const Tile& tile) {
          const Index tall = tile.rows.size(), left = tile.columns.begin,
                      wide = tile.columns.size();
          totals.block(tile.rows.begin, left, tall, wide).array() +=
              product.block(tile.rows.begin - block.begin, left, tall, wide).array() *
              tile.matrix().array();
        });
      });
    });
  }

  std::unique_ptr<Tangent> make_tangent() override {
    return make_entry_tangent(layout_, *this, nullptr, nullptr);
  }

 private:
  static constexpr Index kCachedEntries = 2048;    // within the first-level cache
  static constexpr Index kProductEntries = 65536;  // within the second
  // A step reads a half of E and 1 / 2n more with n panels, and the threads meet after each.
  static constexpr Index kMostPanels = 16;
  static constexpr Index kGrainsInPanel = 8;

  // One thread's sums for this step's vectors, and then for the next step's.
  struct Sender {
    RowMatrix sums;
    std::vector<Push> pushes;

    void start(RowVectors s, const RowMatrix& next_s, Index states, bool was_begun) {
      sums.resize(2 * s.count, round_up_to_lanes(states) + kLanes);
      if (was_begun) sums.topRows(s.count) = sums.bottomRows(s.count);
      sums.bottomRows(was_begun ? s.count : 2 * s.count).setZero();
      pushes.clear();
      for (Index v = 0; v < 2 * s.count; ++v)
        pushes.push_back({v < s.count ? s[v] : &next_s(v - s.count, 0), &sums(v, 0)});
    }
  };

  void turn(Overlap overlap) {
    overlap_ = overlap;
    is_rising_ = !overlap.was_begun || !is_rising_;
  }
  Index panel_at(Index order) const { return is_rising_ ? order : panels_.count() - 1 - order; }
  Side behind() const { return is_rising_ ? Side::kBefore : Side::kAfter; }
  Side ahead() const { return is_rising_ ? Side::kAfter : Side::kBefore; }
  Index height(Index entries) const { return std::max<Index>(entries / states_, 1); }

  const DenseOperator& layout_;
  Index rows_;
  Index states_;
  mutable Panels panels_;  // its tiles are writable, though `multiply` only reads them
  Array row_shift_;
  const double* u_ = nullptr;
  Overlap overlap_;
  bool is_rising_ = true;

  Array next_u_;
  mutable Array begun_z_;                 // each thread writes its own block's rows
  std::array<Index, kMostPanels> peaks_;  // the state whose W shifted a panel's begun_z_
  double begun_scale_ = 0.0;

  RowMatrix next_s_;
  std::vector<Sender> senders_;
};

}  // namespace

std::unique_ptr<Factors> DenseOperator::make_factors() const {
  return std::make_unique<DenseFactors>(*this);
}

}  // namespace mcesid
