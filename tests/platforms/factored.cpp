// The kernels of one column of a factored model.
#include <numeric>

#include "factored/candidates.hpp"
#include "factored/likelihood.hpp"
#include "results.hpp"

namespace mcesid::platforms {

void print_factored(const Team& team) {
  using namespace factored;
  constexpr Index kRows = 700, kLevels = 5, kFunctions = 3;
  std::vector<std::vector<Code>> codes(4, std::vector<Code>(kRows));
  for (auto& column : codes)
    for (Code& code : column) code = static_cast<Code>(below(kLevels));
  const Inputs inputs{kRows, {codes[0].data(), codes[1].data()}, codes[2].data()};
  const Code* outcomes = codes[3].data();

  const Tents tents{3, {0, 0, 1, 1, 1}, {0, 0.5, 0, 0.5, 1}};
  const auto view = std::make_shared<const View>(View{{0, 1, 2, 3, 4}, kLevels, {tents}});
  const RowMatrix of_level = uniform(kFunctions * kLevels).reshaped(kFunctions, kLevels);
  const RowMatrix of_move =
      uniform(kFunctions * (2 * kLevels - 1)).reshaped(kFunctions, 2 * kLevels - 1);
  const std::vector<Term> terms{{{}, 0}, {{0}, 0}, {{0, 1}, 0}};
  const auto form =
      std::make_shared<const Structure>(of_level, of_move, std::vector{view, view}, terms);
  const Index size = form->rows() * form->columns();
  const Array theta = uniform(size, -1, 1), weights = uniform(kRows);

  Likelihood likelihood(form, inputs, outcomes, weights.data(), team);
  Array out(size);
  print("factor loss", team, std::vector{likelihood.evaluate(theta.data(), out.data(), team)});
  print("factor gradient", team, out);
  likelihood.curvature_times(theta.data(), out.data(), team);
  print("factor curvature", team, out);
  likelihood.diagonal(out.data(), team);
  print("factor diagonal", team, out);

  const Conditional conditional(form, theta.data());
  Array scores(form->terms() * (1 + kCurvatureSums) * form->columns());
  score_candidates(conditional, inputs, *form, inputs, {outcomes, weights.data(), weights.data()},
                   {4.0}, scores.data(), team);
  print("factor candidates", team, scores);

  std::vector<std::uint64_t> streams(kRows);
  std::iota(streams.begin(), streams.end(), 0);
  std::vector<Code> drawn(kRows);
  conditional.draw(inputs, streams.data(), 1, drawn.data(), team);
  print("factor draws", team, drawn);
}

}  // namespace mcesid::platforms
