#include "runtime/conjugate_gradients.hpp"

#include <numeric>

namespace mcesid {

Index conjugate_gradients(Product& matrix, const double* penalties, Product& preconditioner,
                          const double* right, double accuracy, Index most_products, double* x,
                          const Team& team) {
  constexpr Index kCachedEntries = 1024;
  const Index size = matrix.size();
  const int parts = team.parts(size);
  // The sum of task(block), whose several lines then share one read of memory.
  const auto sweep = [&](const auto& task) {
    std::vector<double> sums(parts);
    team.run(parts, [&](int part) {
      double sum = 0.0;
      for_each_block(even_share(size, part, parts), kCachedEntries,
                     [&](Range block) { sum += task(block); });
      sums[part] = sum;
    });
    return std::accumulate(sums.begin(), sums.end(), 0.0);
  };
  Array residual, direction, work;
  for (Array* vector : {&residual, &direction, &work}) resize_large(*vector, size);
  double *r = residual.data(), *p = direction.data(), *q = work.data();
  residual = view(right, size);
  view(x, size).setZero();
  preconditioner.apply(r, p);
  double norm = sweep([&](Range b) { return (view(r, b) * view(p, b)).sum(); });
  const double enough = accuracy * accuracy * norm;

  Index products = 0;
  while (norm > enough && products < most_products) {
    team.poll();
    matrix.apply(p, q);
    const double curvature = sweep([&](Range b) {
      view(q, b) += view(penalties, b).min(std::numeric_limits<double>::max()) * view(p, b);
      return (view(p, b) * view(q, b)).sum();
    });
    if (!(curvature > 0.0)) {
      if (products == 0) view(x, size) = direction;
      return products + 1;
    }
    ++products;
    const double step = norm / curvature, previous = norm;
    team.share(size, 2, [&](Range b) {
      view(x, b) += step * view(p, b);
      view(r, b) -= step * view(q, b);
    });
    preconditioner.apply(r, q);
    norm = sweep([&](Range b) { return (view(r, b) * view(q, b)).sum(); });
    team.share(size, 1, [&](Range b) { view(p, b) = view(q, b) + norm / previous * view(p, b); });
  }
  return products;
}

}  // namespace mcesid
