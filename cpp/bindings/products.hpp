// Compiled products that Python can call, or hand to a solver that then never takes the GIL.
#pragma once

#include "bindings/arrays.hpp"
#include "runtime/conjugate_gradients.hpp"

namespace mcesid {

// A kernel releases the GIL, and a second caller would then pull its arrays from under it.
class BusyGuard {
 public:
  explicit BusyGuard(bool& is_busy) : is_busy_(is_busy) {
    if (std::exchange(is_busy_, true)) throw std::runtime_error("these passes are already running");
  }
  ~BusyGuard() { is_busy_ = false; }

 private:
  bool& is_busy_;
};

class BoundProduct : public Product {
 public:
  // Set while its working arrays are in use.
  virtual bool& is_busy() { return is_busy_; }

 private:
  bool is_busy_ = false;
};

void bind_products(py::module_& module);

}  // namespace mcesid
