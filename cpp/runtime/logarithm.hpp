// A logarithm for sums that are known to be positive, at half the cost of a general one.
#pragma once

#include <cstring>

#include "runtime/types.hpp"

namespace mcesid {

// For a normal x > 0, within 2e-16 + 2e-16 |log x|. NaN and infinity give NaN. It has no branch,
// so a loop over it is vectorised.
inline double log_of_positive(double x) {
  constexpr std::uint64_t kOne = 0x3ff0000000000000, kRootHalf = 0x3fe6a09e667f3bcd;
  constexpr std::uint64_t kMantissa = 0x000fffffffffffff, kTwoTo52 = 0x4330000000000000;
  const auto from_bits = [](std::uint64_t bits) {
    double value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  };
  std::uint64_t bits;
  std::memcpy(&bits, &x, sizeof bits);
  // x = 2^exponent * mantissa, with the mantissa from sqrt(1/2) to sqrt(2).
  bits += kOne - kRootHalf;
  const double exponent = from_bits(bits >> 52 | kTwoTo52) - (0x1p52 + 1023);
  const double mantissa = from_bits((bits & kMantissa) + kRootHalf);
  // log(mantissa) = 2 atanh(s), by its series.
  const double s = (mantissa - 1) / (mantissa + 1), s2 = s * s, s4 = s2 * s2, s8 = s4 * s4;
  const double low = (2.0 / 3 + s2 * (2.0 / 5)) + s4 * (2.0 / 7 + s2 * (2.0 / 9));
  const double high = (2.0 / 11 + s2 * (2.0 / 13)) + s4 * (2.0 / 15 + s2 * (2.0 / 17));
  const double series = 2.0 + s2 * (low + s8 * (high + s8 * (2.0 / 19)));
  return s * series + (exponent * 0.6931471805599453 + x * 0.0);
}

}  // namespace mcesid
