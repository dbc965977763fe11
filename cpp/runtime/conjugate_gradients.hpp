// Preconditioned conjugate gradients for (A + diag(penalties)) x = b.
#pragma once

#include "runtime/team.hpp"

namespace mcesid {

// A symmetric matrix that is known by its products.
class Product {
 public:
  virtual ~Product() = default;
  virtual Index size() const = 0;
  virtual void apply(const double* vector, double* out) = 0;
};

// An infinite penalty holds its variable at 0, and the preconditioner must give 0 there. It stops
// once the preconditioned residual has shrunk by `accuracy`, and returns the number of products.
Index conjugate_gradients(Product& matrix, const double* penalties, Product& preconditioner,
                          const double* right, double accuracy, Index most_products, double* x,
                          const Team& team);

}  // namespace mcesid
