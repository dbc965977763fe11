// One extension module is built from these sources for each instruction set.
#include <chrono>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "bindings/arrays.hpp"
#include "runtime/team.hpp"

namespace mcesid {
namespace {

constexpr const char* kLevel =
#if defined(EIGEN_VECTORIZE_AVX512)
    "v4";
#elif defined(EIGEN_VECTORIZE_AVX2)
    "v3";
#else
    "baseline";
#endif

#if defined(__x86_64__)
// The parts of x86-64-v3 that not every compiler's __builtin_cpu_supports can name.
bool has_lzcnt_movbe_and_f16c() {
  unsigned a = 0, b = 0, basic = 0, extended = 0, d = 0;
  __get_cpuid(1, &a, &b, &basic, &d);
  __get_cpuid(0x80000001, &a, &b, &extended, &d);
  return (basic & bit_MOVBE) && (basic & bit_F16C) && (extended & bit_LZCNT);
}
#endif

// Only the baseline module's copy is called, since it alone is safe on every CPU.
std::vector<std::string> supported_levels() {
  std::vector<std::string> levels{"baseline"};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
      has_lzcnt_movbe_and_f16c()) {
    levels.push_back("v3");
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512cd")) {
      levels.push_back("v4");
    }
  }
#endif
  return levels;
}

// Lets Ctrl-C end a pass, without taking the GIL at every step.
void check_signals() {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kInterval{50};
  thread_local Clock::time_point checked_at;
  if (Clock::now() - checked_at < kInterval) return;
  checked_at = Clock::now();
  py::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

Team make_team(int threads, Index grain) {
  constexpr int kMostThreads = 1024;
  require(threads > 0 && threads <= kMostThreads && grain > 0, "bad threads or grain");
  return {threads, grain, check_signals};
}

}  // namespace
}  // namespace mcesid

PYBIND11_MODULE(MCESID_MODULE, module) {
  using namespace mcesid;
  module.attr("level") = kLevel;
  module.attr("lanes") = kLanes;
  module.def("supported_levels", supported_levels);
  py::class_<Team>(module, "Team", py::module_local())
      .def(py::init(&make_team), py::arg("threads"), py::arg("grain") = Team::kDefaultGrain)
      .def_readonly("threads", &Team::threads);
  bind_operators(module);
  bind_passes(module);
  bind_planning(module);
  bind_regressions(module);
  bind_listed_laws(module);
  bind_linear_maps(module);
  bind_linear_systems(module);
  bind_histories(module);
  bind_counting(module);
  bind_factored(module);
  bind_readings(module);
  bind_sweep(module);
}
