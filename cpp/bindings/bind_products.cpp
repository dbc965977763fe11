#include "bindings/products.hpp"
#include "passes/nested_blocks.hpp"

namespace mcesid {
namespace {

class CalledProduct final : public BoundProduct {
 public:
  CalledProduct(py::object function, Index size) : function_(std::move(function)), size_(size) {}
  Index size() const override { return size_; }

  void apply(const double* vector, double* out) override {
    py::gil_scoped_acquire acquire;
    Doubles given = output({size_});
    std::copy_n(vector, size_, given.mutable_data());
    const auto result = function_(given).cast<Doubles>();
    std::copy_n(checked(result, {size_}, "the product"), size_, out);
  }

 private:
  py::object function_;
  Index size_;
};

class BoundNestedInverse final : public BoundProduct {
 public:
  BoundNestedInverse(std::shared_ptr<NestedBlocks> blocks, const Doubles& probabilities,
                     const Doubles& flows, const Doubles& expected, const Doubles& penalties,
                     double row_stiffness, const Team& team) {
    const NestedInverse::Point point{
        checked(probabilities, {blocks->transitions()}, "probabilities"),
        checked(flows, {blocks->transitions()}, "flows"),
        checked(expected, {blocks->slots()}, "expected"),
        checked(penalties, {blocks->features()}, "penalties"), row_stiffness};
    without_gil([&] { inverse_.emplace(std::move(blocks), point, team); });
  }
  Index size() const override { return inverse_->size(); }
  void apply(const double* vector, double* out) override { inverse_->apply(vector, out); }

 private:
  std::optional<NestedInverse> inverse_;
};

std::shared_ptr<NestedBlocks> nested_blocks(const SparseDesign& design,
                                            std::shared_ptr<SparseDesign> incidence,
                                            const Input<Index>& rows, Index actions,
                                            const std::vector<Index>& sections) {
  const Index* logged = checked(rows, {incidence->slots()}, "rows");
  require_below(rows, std::numeric_limits<State>::max(), "no such row");
  std::shared_ptr<NestedBlocks> blocks;
  without_gil([&] {
    blocks = std::make_shared<NestedBlocks>(design, incidence, logged, actions, sections);
  });
  return blocks;
}

Doubles applied(BoundProduct& product, const Doubles& vector) {
  const double* given = checked(vector, {product.size()}, "vector");
  Doubles result = output({product.size()});
  double* out = result.mutable_data();
  const BusyGuard guard(product.is_busy());
  without_gil([&] { product.apply(given, out); });
  return result;
}

py::tuple solved(const py::object& times, const Doubles& penalties, const py::object& precondition,
                 const Doubles& right, double accuracy, Index most_products, const Team& team) {
  const Index size = right.size();
  checked(right, {size}, "right");
  checked(penalties, {size}, "penalties");
  CalledProduct called_matrix(times, size), called_inverse(precondition, size);
  const auto chosen = [&](const py::object& given, BoundProduct& called) -> BoundProduct& {
    return py::isinstance<BoundProduct>(given) ? given.cast<BoundProduct&>() : called;
  };
  BoundProduct &matrix = chosen(times, called_matrix),
               &inverse = chosen(precondition, called_inverse);
  require(matrix.size() == size && inverse.size() == size, "a product has another size");
  const BusyGuard matrix_guard(matrix.is_busy()), inverse_guard(inverse.is_busy());
  Doubles x = output({size});
  double* out = x.mutable_data();
  Index products = 0;
  without_gil([&] {
    products = conjugate_gradients(matrix, penalties.data(), inverse, right.data(), accuracy,
                                   most_products, out, team);
  });
  return py::make_tuple(x, products);
}

}  // namespace

void bind_products(py::module_& module) {
  py::class_<BoundProduct>(module, "Product", py::module_local()).def("__call__", applied);
  py::class_<NestedBlocks, std::shared_ptr<NestedBlocks>>(module, "NestedBlocks",
                                                          py::module_local())
      .def(py::init(&nested_blocks), py::arg("design"), py::arg("incidence").none(false),
           py::arg("rows"), py::arg("actions"), py::arg("sections"));
  py::class_<BoundNestedInverse, BoundProduct>(module, "NestedInverse", py::module_local())
      .def(py::init<std::shared_ptr<NestedBlocks>, const Doubles&, const Doubles&, const Doubles&,
                    const Doubles&, double, const Team&>(),
           py::arg("blocks").none(false), py::arg("probabilities"), py::arg("flows"),
           py::arg("expected"), py::arg("penalties"), py::arg("row_stiffness"), py::arg("team"));
  module.def("conjugate_gradients", solved);
}

}  // namespace mcesid
