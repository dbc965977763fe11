#include "sweep/clustering.hpp"

#include <Eigen/Cholesky>
#include <numeric>
#include <random>

namespace mcesid {
namespace {

constexpr int kRank = 32;
constexpr int kPowerIterations = 5;
constexpr int kLloydIterations = 8;
// Of the mean degree. Added to each, it keeps states that were seldom seen from standing out.
constexpr float kDegreeRegularisation = 0.5f;

// Single precision is enough for labels. There is a row for each state.
using Embedding = Eigen::Matrix<float, Eigen::Dynamic, kRank, Eigen::RowMajor>;
using Points = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// A sparse matrix of log(1 + count), with a row for each state.
class LogCounts {
 public:
  // `visit(add)` must call add(row, column, count) in the same way each time.
  template <typename Visit>
  LogCounts(Index states, Index columns, const Visit& visit)
      : starts_(states + 1), degrees_(states) {
    visit([&](Index row, Index, double) { ++starts_[row + 1]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    items_.resize(starts_.back());
    std::vector<Index> free = starts_;
    visit([&](Index row, Index column, double count) {
      items_[free[row]++] = {State(column), float(count)};
    });

    // Items of one row and column are merged into the first of them.
    std::vector<Index> place_of(columns, -1);
    Index kept = 0;
    for (Index row = 0; row < states; ++row) {
      const Index first = kept;
      for (Index index = std::exchange(starts_[row], first); index < starts_[row + 1]; ++index) {
        const Item item = items_[index];
        if (place_of[item.column] >= first) {
          items_[place_of[item.column]].value += item.value;
        } else {
          items_[place_of[item.column] = kept++] = item;
        }
      }
      degrees_[row] = 0.0f;
      for (Index index = first; index < kept; ++index)
        degrees_[row] += items_[index].value = std::log(1.0f + items_[index].value);
    }
    starts_.back() = kept;
  }

  const Eigen::ArrayXf& degrees() const { return degrees_; }

  // Calls task(column, value).
  template <typename Task>
  void for_each_item(Index row, const Task& task) const {
    for (Index index = starts_[row]; index < starts_[row + 1]; ++index)
      task(items_[index].column, items_[index].value);
  }

  // Divides each item by the root of its row's and its column's regularised degrees.
  void normalise(const Eigen::ArrayXf& column_degrees) {
    const auto scales_of = [](const Eigen::ArrayXf& degrees) -> Eigen::ArrayXf {
      return (degrees + kDegreeRegularisation * degrees.mean()).rsqrt();
    };
    const Eigen::ArrayXf rows = scales_of(degrees_), columns = scales_of(column_degrees);
    for (Index row = 0; row < rows.size(); ++row) {
      for (Index index = starts_[row]; index < starts_[row + 1]; ++index)
        items_[index].value *= rows[row] * columns[items_[index].column];
    }
  }

  Embedding times(const Embedding& vectors, const Team& team) const {
    team.poll();
    Embedding product(vectors.rows(), kRank);
    const int parts = team.parts(starts_.back() * kRank);
    team.run(parts, [&](int part) {
      for (auto [row, end] = weighted_share(starts_, part, parts); row < end; ++row) {
        Eigen::Matrix<float, 1, kRank> sum = Eigen::Matrix<float, 1, kRank>::Zero();
        for (Index index = starts_[row]; index < starts_[row + 1]; ++index)
          sum += items_[index].value * vectors.row(items_[index].column);
        product.row(row) = sum;
      }
    });
    return product;
  }

 private:
  struct Item {
    State column;
    float value;
  };
  std::vector<Index> starts_;
  std::vector<Item> items_;
  Eigen::ArrayXf degrees_;
};

// Calls add(earlier state, later state, weight) for the states up to `window` steps apart.
template <typename Add>
void for_each_neighbour(const MoveSequence& moves, Index window, const Add& add) {
  for (Index first = 0; first < moves.count; ++first) {
    double weight = moves.weights[first];
    for (Index last = first; last < std::min(first + window, moves.count); ++last) {
      weight = std::min(weight, moves.weights[last]);
      if (!(weight > 0.0) || moves.segments[last] != moves.segments[first]) break;
      add(moves.sources[first], moves.nexts[last], weight);
    }
  }
}

// By a Cholesky factor of the Gram matrix. A ridge keeps it defined where the rank is too low.
Embedding orthonormalised(const Embedding& vectors) {
  using Square = Eigen::MatrixXd;
  constexpr double kRidge = 1e-5;
  Square gram = (vectors.transpose() * vectors).cast<double>();
  gram.diagonal().array() += kRidge * gram.diagonal().mean() + std::numeric_limits<float>::min();
  const Square inverse_root = gram.llt().matrixU().solve(Square::Identity(kRank, kRank));
  return vectors * inverse_root.cast<float>();
}

template <typename Matrix>
void normalise_rows(Matrix&& points) {
  for (auto point : points.rowwise()) point.normalize();
}

struct Embeddings {
  Embedding of_rows;
  Embedding of_columns;
};

// Subspace iteration. The vectors come scaled by their singular values, with rows of length 1.
Embeddings embed(const LogCounts& matrix, const LogCounts& transposed, std::mt19937& random,
                 const Team& team) {
  Embeddings found;
  found.of_columns.resize(matrix.degrees().size(), kRank);
  for (float& value : found.of_columns.reshaped<Eigen::RowMajor>())
    value = float(random() >> 8) * 0x1p-24f - 0.5f;
  for (int iteration = 0; iteration < kPowerIterations; ++iteration) {
    found.of_rows = matrix.times(orthonormalised(found.of_columns), team);
    const bool is_last = iteration + 1 == kPowerIterations;
    found.of_columns =
        transposed.times(is_last ? orthonormalised(found.of_rows) : found.of_rows, team);
  }
  normalise_rows(found.of_rows);
  normalise_rows(found.of_columns);
  return found;
}

// Lloyd's iterations on the sphere, from points drawn in proportion to their weights.
std::vector<State> spherical_k_means(const Points& points, const Eigen::ArrayXf& weights,
                                     Index classes, std::mt19937& random, const Team& team) {
  constexpr Index kPointsAtOnce = 256;
  const Index size = points.rows();
  std::vector<double> cumulative(size);
  std::inclusive_scan(weights.begin(), weights.end(), cumulative.begin(), std::plus(), 0.0);
  Points centres(classes, points.cols());
  for (Index label = 0; label < classes; ++label) {
    const double target = (label + random() * 0x1p-32) / classes * cumulative.back();
    const auto drawn = std::upper_bound(cumulative.begin(), cumulative.end() - 1, target);
    centres.row(label) = points.row(drawn - cumulative.begin());
  }

  std::vector<State> labels(size);
  for (int iteration = 1;; ++iteration) {
    team.poll();
    normalise_rows(centres);
    team.share((size + kPointsAtOnce - 1) / kPointsAtOnce, kPointsAtOnce * centres.size(),
               [&](Range blocks) {
                 Points cosines;
                 const Range share{blocks.begin * kPointsAtOnce,
                                   std::min(blocks.end * kPointsAtOnce, size)};
                 for_each_block(share, kPointsAtOnce, [&](Range block) {
                   cosines.noalias() =
                       points.middleRows(block.begin, block.size()) * centres.transpose();
                   for (Index point = 0; point < block.size(); ++point)
                     cosines.row(point).maxCoeff(&labels[block.begin + point]);
                 });
               });
    if (iteration == kLloydIterations) return labels;
    centres.setZero();
    for (Index point = 0; point < size; ++point)
      centres.row(labels[point]) += weights[point] * points.row(point);
  }
}

// One round of hard EM for the classes at one end. The counts' columns are action * states + the
// state at the other end. A state stays where it is unless its moves outweigh odds of `classes`
// to 1.
void exchange(const LogCounts& counts, const std::vector<State>& other_labels, Index actions,
              Index classes, std::vector<State>& labels, const Team& team) {
  team.poll();
  const State states = State(labels.size());
  const auto for_each_context = [&](Index state, const auto& task) {
    counts.for_each_item(state, [&](State column, float value) {
      // A move that was seen once counts as 1.
      task(column / states * classes + other_labels[column % states], value / std::log(2.0f));
    });
  };
  // [action and other class, class]: counts, and then log probabilities given the class.
  Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> table(actions * classes,
                                                                             classes);
  table.setZero();
  for (Index state = 0; state < states; ++state)
    for_each_context(state,
                     [&](Index context, float count) { table(context, labels[state]) += count; });
  // Each class has a prior of one move for each context, spread as all the moves are.
  const Eigen::ArrayXf overall = table.rowwise().sum() + 1.0f;
  table.colwise() += overall / overall.mean();
  table = (table.rowwise() / table.colwise().sum()).log().eval();

  team.share(states, classes, [&](Range share) {
    Eigen::Array<float, 1, Eigen::Dynamic> scores(classes);
    for (Index state = share.begin; state < share.end; ++state) {
      scores.setZero();
      scores[labels[state]] = std::log(float(classes));
      for_each_context(state,
                       [&](Index context, float count) { scores += count * table.row(context); });
      scores.maxCoeff(&labels[state]);
    }
  });
}

void exchange_states(const MoveSequence& moves, const ClusterOptions& options, StateLabels& labels,
                     const Team& team) {
  const auto counts_by = [&](const Index* states, const Index* others) {
    return LogCounts(moves.states, moves.actions * moves.states, [&](const auto& add) {
      for (Index move = 0; move < moves.count; ++move) {
        if (moves.weights[move] > 0.0)
          add(states[move], moves.taken[move] * moves.states + others[move], moves.weights[move]);
      }
    });
  };
  const LogCounts leaving = counts_by(moves.sources, moves.nexts);
  const LogCounts arriving = counts_by(moves.nexts, moves.sources);
  for (Index round = 0; round < options.exchange_rounds; ++round) {
    exchange(leaving, labels.of_next, moves.actions, options.classes, labels.of_source, team);
    exchange(arriving, labels.of_source, moves.actions, options.classes, labels.of_next, team);
  }
}

}  // namespace

StateLabels cluster_states(const MoveSequence& moves, const ClusterOptions& options,
                           const Team& team) {
  const Index states = moves.states, window = options.window;
  std::mt19937 random;
  LogCounts forward(states, states, [&](const auto& add) { for_each_neighbour(moves, 1, add); });
  LogCounts backward(states, states, [&](const auto& add) {
    for_each_neighbour(moves, 1,
                       [&](Index from, Index to, double weight) { add(to, from, weight); });
  });
  require(forward.degrees().sum() > 0.0f, "there are no moves to cluster");
  forward.normalise(backward.degrees());
  backward.normalise(forward.degrees());
  const Embeddings of_moves = embed(forward, backward, random, team);

  Points points(states, window > 1 ? 2 * kRank : kRank);
  if (window > 1) {
    LogCounts near(states, states, [&](const auto& add) {
      for_each_neighbour(moves, window, [&](Index from, Index to, double weight) {
        add(from, to, weight);
        add(to, from, weight);
      });
    });
    near.normalise(near.degrees());
    points.rightCols(kRank) = embed(near, near, random, team).of_columns;
  }
  const auto labels_of = [&](const Embedding& embedding, const Eigen::ArrayXf& degrees) {
    points.leftCols(kRank) = embedding;
    return spherical_k_means(points, degrees.sqrt(), options.classes, random, team);
  };
  StateLabels labels{labels_of(of_moves.of_rows, forward.degrees()),
                     labels_of(of_moves.of_columns, backward.degrees())};
  if (options.exchange_rounds > 0) exchange_states(moves, options, labels, team);
  return labels;
}

}  // namespace mcesid
