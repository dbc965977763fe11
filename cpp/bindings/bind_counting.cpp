#include "bindings/arrays.hpp"
#include "runtime/counting.hpp"

namespace mcesid {

void bind_counting(py::module_& module) {
  module.def("rank_keys", [](const Input<Index>& keys, const Team& team) {
    const Index* values = checked(keys, {kAny}, "keys");
    Input<Index> codes(keys.size());
    Index* out = codes.mutable_data();
    std::vector<Index> distinct;
    without_gil([&] { distinct = rank_keys(values, keys.size(), out, team); });
    return py::make_tuple(Input<Index>(length(distinct), distinct.data()), codes);
  });
}

}  // namespace mcesid
