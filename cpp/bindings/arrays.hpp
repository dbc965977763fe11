// Checked access to NumPy arrays: no argument from Python may make a kernel read out of bounds.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <string>

#include "kernels/types.hpp"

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

template <typename Value>
void require_below(const Input<Value>& indices, Index limit, const char* message) {
  if (indices.size() == 0) return;
  const Eigen::Map<const Eigen::ArrayX<Value>> values(indices.data(), indices.size());
  require(values.minCoeff() >= 0 && values.maxCoeff() < limit, message);
}

template <typename Value>
std::vector<Value> to_vector(const Input<Value>& array) {
  return {array.data(), array.data() + array.size()};
}

template <typename Task>
void without_gil(const Task& task) {
  py::gil_scoped_release release;
  task();
}

void bind_operators(py::module_& module);
void bind_passes(py::module_& module);
void bind_histories(py::module_& module);

}  // namespace mcesid
