// Getting large arrays from memory sooner: huge pages, and prefetching.
#pragma once

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include <cstddef>
#include <cstdint>

namespace mcesid {

// A sweep over small pages stalls at each boundary. Call it before the memory is first written.
inline void prefer_huge_pages([[maybe_unused]] const void* data,
                              [[maybe_unused]] std::size_t bytes) {
#if defined(__linux__)
  constexpr std::uintptr_t kPage = 4096, kLeastBytes = 1 << 22;
  if (bytes < kLeastBytes) return;
  const std::uintptr_t first = (reinterpret_cast<std::uintptr_t>(data) + kPage - 1) / kPage * kPage;
  madvise(reinterpret_cast<void*>(first), bytes - kPage, MADV_HUGEPAGE);
#endif
}

// Asks for the cache lines of a run, which may overrun its array, before they are needed.
template <typename Value>
void prefetch([[maybe_unused]] const Value* data, [[maybe_unused]] std::ptrdiff_t first,
              [[maybe_unused]] std::ptrdiff_t count) {
#if defined(__GNUC__)
  const std::uintptr_t begin = reinterpret_cast<std::uintptr_t>(data) + first * sizeof(Value);
  for (std::uintptr_t byte = 0; byte < count * sizeof(Value); byte += 64)
    __builtin_prefetch(reinterpret_cast<const void*>(begin + byte));
#endif
}

template <typename Values, typename... Sizes>
void resize_large(Values& values, Sizes... sizes) {
  const auto before = values.size();
  values.resize(sizes...);
  if (values.size() != before) prefer_huge_pages(values.data(), values.size() * sizeof(double));
}

}  // namespace mcesid
