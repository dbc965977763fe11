#include "bindings/arrays.hpp"

namespace mcesid {

void bind_factored(py::module_&) {}

}  // namespace mcesid
