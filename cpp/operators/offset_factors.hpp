// What the two kinds of structured factors share.
#pragma once

#include "operators/structured_operator.hpp"

namespace mcesid {

// A correction's relative error is about 1e-16 over the share of the sum that survives it.
constexpr double kLeastSurvivingShare = 1e-4;

// The factors of the band and the background.
class OffsetFactors {
 public:
  explicit OffsetFactors(const StructuredOperator& layout)
      : values(Array::Zero((layout.band().size() + 1) * layout.actions() + kLanes)),
        layout_(layout) {}

  // Returns each action's shift.
  Array exponentiate(const double* potentials) {
    const Index actions = layout_.actions(), offsets = layout_.band().size();
    const Eigen::Map<const Eigen::ArrayXXd> logs(potentials + layout_.offset_start(), actions,
                                                 offsets);
    Array shift = Array::Zero(actions);
    if (offsets > 0) shift = logs.rowwise().maxCoeff();
    if (layout_.parts().background) {
      shift = shift.max(0.0);
      values.segment(offsets * actions, actions) = (-shift).exp();
    }
    auto band = values.head(offsets * actions);
    band = (logs.colwise() - shift).reshaped();
    band = band.exp();
    return shift;
  }

  Array background() const {
    return values.segment(layout_.band().size() * layout_.actions(), layout_.actions());
  }

  Array values;  // [offset, action], then the background, then room for a lane to overrun

 private:
  const StructuredOperator& layout_;
};

std::unique_ptr<Factors> make_band_factors(const StructuredOperator& layout);

}  // namespace mcesid
