// Checked access to NumPy arrays: no argument from Python may make a kernel read out of bounds.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <exception>
#include <optional>
#include <string>
#include <thread>

#include "runtime/types.hpp"

namespace mcesid {

namespace py = pybind11;

template <typename Value>
using Input = py::array_t<Value, py::array::c_style | py::array::forcecast>;
using Doubles = Input<double>;

constexpr Index kAny = -1;

template <typename Value>
const Value* checked(const Input<Value>& array, std::initializer_list<Index> shape,
                     const char* name) {
  bool matches = array.ndim() == length(shape);
  for (Index axis = 0; matches && axis < length(shape); ++axis) {
    matches = shape.begin()[axis] == kAny || shape.begin()[axis] == array.shape(axis);
  }
  if (!matches) throw std::invalid_argument(std::string(name) + " has the wrong shape");
  return array.data();
}

template <typename Value>
const Value* checked(const std::optional<Input<Value>>& array, std::initializer_list<Index> shape,
                     const char* name) {
  return array ? checked(*array, shape, name) : nullptr;
}

inline Eigen::Map<const RowMatrix> checked_matrix(const Doubles& array, Index rows, Index columns,
                                                  const char* name) {
  const double* data = checked(array, {rows, columns}, name);
  return {data, array.shape(0), array.shape(1)};
}

template <typename Value>
void require_below(const Input<Value>& indices, Index limit, const char* message) {
  if (indices.size() == 0) return;
  const Eigen::Map<const Eigen::ArrayX<Value>> values(indices.data(), indices.size());
  require(values.minCoeff() >= 0 && values.maxCoeff() < limit, message);
}

inline const Index* checked_starts(const Input<Index>& starts, Index rows, Index entries) {
  const Index* first = checked(starts, {rows + 1}, "starts");
  require(first[0] == 0 && std::is_sorted(first, first + rows + 1) && first[rows] == entries,
          "starts must rise from 0 to the number of entries");
  return first;
}

inline Schedule checked_schedule(const Doubles& table, Index steps, Index width, const char* name) {
  const double* data = checked(table, {kAny, width}, name);
  if (table.shape(0) != 1 && table.shape(0) != steps)
    throw std::invalid_argument(std::string(name) + " must have one row, or one for each step");
  return {data, table.shape(0) == 1 ? 0 : width};
}

// Action probabilities [1 or at least `steps`, states, actions].
inline Schedule checked_policy(const Doubles& policy, Index steps, Index states, Index actions) {
  const double* data = checked(policy, {kAny, states, actions}, "policy");
  require(policy.shape(0) == 1 || policy.shape(0) >= steps, "the policy has too few steps");
  return {data, policy.shape(0) == 1 ? 0 : states * actions};
}

// A negative one stands for none.
inline const State* checked_next_states(const Input<State>& next_states, Index size, Index states) {
  const State* next = checked(next_states, {size}, "next_states");
  require(std::all_of(next, next + size, [&](State state) { return state < states; }),
          "no such state");
  return next;
}

template <typename Value>
std::vector<Value> to_vector(const Input<Value>& array) {
  std::vector<Value> values;
  values.reserve(array.size());
  prefer_huge_pages(values.data(), array.size() * sizeof(Value));
  values.assign(array.data(), array.data() + array.size());
  return values;
}

// An output, aligned as Eigen's own arrays are. Eigen splits a loop into scalar and vector parts
// by address, so only this gives the same bits on every run.
inline Doubles output(const std::vector<Index>& shape) {
  Index size = 1;
  for (const Index extent : shape) {
    require(extent == 0 || size <= std::numeric_limits<Index>::max() / 8 / extent,
            "the result is too large");
    size *= extent;
  }
  auto values = std::make_unique<Array>();
  resize_large(*values, std::max<Index>(size, 1));
  const py::capsule owner(values.get(), [](void* owned) { delete static_cast<Array*>(owned); });
  return Doubles(shape, values.release()->data(), owner);
}

inline Doubles filled(const std::vector<Index>& shape, double value) {
  Doubles result = output(shape);
  view(result.mutable_data(), result.size()) = value;
  return result;
}

// Fresh pages cost more than a sweep, so an output that Python has let go of is used again. There
// are two, since the last one is often still held while the next is made.
class RecycledOutput {
 public:
  Doubles take(const std::vector<Index>& shape) {
    for (const Doubles& array : arrays_) {
      const bool fits =
          std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim());
      if (fits && array.ref_count() == 1 && array.writeable()) return array;
    }
    std::swap(arrays_[0], arrays_[1]);
    if (arrays_[1].ref_count() == 1) arrays_[1] = Doubles();
    arrays_[0] = Doubles();
    return arrays_[0] = output(shape);
  }

 private:
  std::array<Doubles, 2> arrays_;
};

// Python ends a daemon thread that asks for the GIL during shutdown by unwinding its stack, which
// would free Python objects without the GIL. Such a thread waits here for the process to end.
class ShutdownTrap {
 public:
  void disarm() { is_armed_ = false; }
  ~ShutdownTrap() {
    // That unwinding is no C++ exception, so it is not counted as one.
    while (is_armed_ && std::uncaught_exceptions() == exceptions_) {
      std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

 private:
  bool is_armed_ = true;
  int exceptions_ = std::uncaught_exceptions();
};

template <typename Task>
void trapping_shutdown(const Task& task) {
  ShutdownTrap trap;
  task();
  trap.disarm();
}

template <typename Task>
void without_gil(const Task& task) {
  PyThreadState* const state = PyEval_SaveThread();
  std::exception_ptr failure;
  try {
    trapping_shutdown(task);
  } catch (...) {
    failure = std::current_exception();
  }
  trapping_shutdown([&] { PyEval_RestoreThread(state); });
  if (failure) std::rethrow_exception(failure);
}

// For work on so many items. Handing the GIL over and back costs more than a little work does.
template <typename Task>
void without_gil_if_long(Index items, const Task& task) {
  constexpr Index kFewItems = 5000;
  if (items <= kFewItems) return task();
  without_gil(task);
}

void bind_operators(py::module_& module);
void bind_passes(py::module_& module);
void bind_planning(py::module_& module);
void bind_regressions(py::module_& module);
void bind_listed_laws(py::module_& module);
void bind_linear_maps(py::module_& module);
void bind_linear_systems(py::module_& module);
void bind_histories(py::module_& module);
void bind_counting(py::module_& module);
void bind_factored(py::module_& module);
void bind_readings(py::module_& module);
void bind_sweep(py::module_& module);

}  // namespace mcesid
