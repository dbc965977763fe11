// Each block's penalty, chosen by descending the cross-validated loss along its hypergradient.
//
// The descent is in log λ. It follows only the signs of the slopes, with a step size for each
// block, as Rprop does.
#pragma once

#include <functional>

#include "runtime/types.hpp"

namespace mcesid {

struct HeldOutScore {
  double loss;
  Array slopes;  // in each block's log λ
};

// `score` fits the folds at given penalties. The result is those that had the least loss, which
// lie between the bounds. An infinite penalty stays so.
Array tune_penalties(const std::function<HeldOutScore(const Array& penalties)>& score,
                     const Array& start, const Array& lowest, const Array& highest);

}  // namespace mcesid
