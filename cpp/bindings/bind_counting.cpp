#include "bindings/arrays.hpp"
#include "runtime/counting.hpp"

namespace mcesid {

void bind_counting(py::module_& module) {
  module.def("rank_keys", [](const Input<Index>& keys, const Team& team) {
    const Index* values = checked(keys, {kAny}, "keys");
    Input<Index> codes(keys.size());
    Index* out = codes.mutable_data();
    std::vector<Index> distinct;
    without_gil_if_long(keys.size(), [&] { distinct = rank_keys(values, keys.size(), out, team); });
    return py::make_tuple(Input<Index>(length(distinct), distinct.data()), codes);
  });
  module.def("hash_groups", [](const std::vector<Input<Index>>& columns, std::uint64_t seed,
                               const Input<Index>& groups, Index count) {
    std::vector<const Index*> values;
    for (const auto& column : columns)
      values.push_back(checked(column, {groups.size()}, "a column"));
    require(count >= 0, "bad count");
    require_below(groups, count, "no such group");
    std::vector<std::uint64_t> sums(count);
    without_gil_if_long(groups.size(), [&] {
      add_row_hashes(values, Index(seed), groups.data(), groups.size(), sums.data());
    });
    return Input<std::uint64_t>(count, sums.data());
  });
}

}  // namespace mcesid
