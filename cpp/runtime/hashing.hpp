// Mixing bits, for hashes and for random numbers that depend on a key alone.
#pragma once

#include <cstdint>

namespace mcesid {

// 2^64 over the golden ratio: SplitMix64's increment, and the multiplier of Fibonacci hashing.
constexpr std::uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;

// The output function of SplitMix64 (Steele, Lea and Flood, 2014).
inline std::uint64_t scrambled(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace mcesid
