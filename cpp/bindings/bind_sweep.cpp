#include <atomic>

#include "bindings/products.hpp"
#include "sweep/clustering.hpp"
#include "sweep/folds.hpp"

namespace mcesid {
namespace {

// A kind, keys, any design, whether it is of logged transitions only, and whether it is the base's.
using GivenBlock = std::tuple<std::string, Input<Index>, std::shared_ptr<SparseDesign>, bool, bool>;

Block::Kind kind_named(const std::string& name) {
  const std::vector<std::string> names{"column",    "offset", "class pair", "source gain",
                                       "next gain", "link",   "listed"};
  const auto found = std::find(names.begin(), names.end(), name);
  require(found != names.end(), "a sweep has no such kind of block");
  return static_cast<Block::Kind>(found - names.begin());
}

std::shared_ptr<SweepProblem> make_problem(const std::vector<Index>& shape, Index actions,
                                           const Input<Index>& offsets, bool has_background,
                                           const Input<Index>& logged_keys,
                                           const std::vector<GivenBlock>& given_blocks,
                                           std::shared_ptr<TableAffinity> affinity,
                                           std::shared_ptr<Classes> classes) {
  std::shared_ptr<SweepProblem> problem;
  without_gil([&] {
    std::vector<Block> blocks;
    for (const auto& [kind, keys, design, is_logged_only, is_base] : given_blocks)
      blocks.push_back({kind_named(kind), to_vector(keys), design, is_logged_only, is_base});
    problem =
        std::make_shared<SweepProblem>(Band(shape, to_vector(offsets)), actions, has_background,
                                       to_vector(logged_keys), blocks, affinity, classes);
  });
  return problem;
}

// The poll of a fit. On the thread that made it, it checks for Ctrl-C and calls back, seldom enough
// that threads do not queue for the GIL. If that throws, the fit's other threads throw the same.
class ProgressPoll {
 public:
  explicit ProgressPoll(const py::function& on_progress) : on_progress_(on_progress) {}

  // The result must not outlive this.
  Team attached_to(Team team) {
    team.poll = [this] { poll(); };
    return team;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval{50};

  void poll() {
    if (has_failed_) std::rethrow_exception(failure_);
    if (std::this_thread::get_id() != caller_ || Clock::now() < due_) return;
    due_ = Clock::now() + kInterval;
    try {
      // The pool catches all that a fold throws, so the unwinding at shutdown must stop short of
      // it.
      trapping_shutdown([&] { report(); });
    } catch (...) {
      failure_ = std::current_exception();
      has_failed_ = true;
      throw;
    }
  }

  void report() const {
    py::gil_scoped_acquire acquire;
    // Python code may give up the GIL, and then be ended before it has it back.
    trapping_shutdown([&] {
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      on_progress_();
    });
  }

  const py::function& on_progress_;
  std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point due_ = Clock::now() + kInterval;
  std::exception_ptr failure_;
  std::atomic<bool> has_failed_{false};
};

Doubles to_output(const Array& values) {
  Doubles result = output({values.size()});
  std::copy_n(values.data(), values.size(), result.mutable_data());
  return result;
}

Array by_block(const Doubles& values, Index blocks) {
  return view(checked(values, {blocks}, "penalties"), blocks);
}

Index block_count(const SweepProblem& problem) { return length(problem.parts); }

// A fit's θ and the log probability of each logged key.
class FitOutputs {
 public:
  explicit FitOutputs(const SweepProblem& problem)
      : theta_(output({problem.features()})),
        log_probabilities_(output({length(problem.cells.logged_entries)})),
        theta_out_(theta_.mutable_data()),
        log_probabilities_out_(log_probabilities_.mutable_data()) {}

  void write(const SweepFit& fit) const {
    fit.write_theta(theta_out_);
    fit.write_log_probabilities(log_probabilities_out_);
  }
  py::tuple as_tuple() const { return py::make_tuple(theta_, log_probabilities_); }

 private:
  Doubles theta_;
  Doubles log_probabilities_;
  double* theta_out_;
  double* log_probabilities_out_;
};

const double* checked_counts(const Doubles& counts, const SweepProblem& problem) {
  return checked(counts, {length(problem.cells.logged_entries)}, "counts");
}

using Stopping = std::tuple<double, Index, double, Index>;
SweepFit::Stopping to_stopping(const Stopping& given) {
  return {std::get<0>(given), std::get<1>(given), std::get<2>(given), std::get<3>(given)};
}

py::tuple fit_by_sweeps(const std::shared_ptr<SweepProblem>& problem, const Doubles& counts,
                        const std::optional<Doubles>& theta, const Doubles& penalties,
                        const Stopping& stopping, const Team& team,
                        const py::function& on_progress) {
  const double* training = checked_counts(counts, *problem);
  const double* start = checked(theta, {problem->features()}, "theta");
  const Array block_penalties = by_block(penalties, block_count(*problem));
  const FitOutputs outputs(*problem);
  SweepFit::Trace trace;
  ProgressPoll progress(on_progress);
  without_gil([&] {
    SweepFit fit(problem, training, nullptr, progress.attached_to(team));
    if (start) fit.set_theta(start);
    trace = fit.minimise(block_penalties.data(), to_stopping(stopping));
    outputs.write(fit);
  });
  return py::make_tuple(outputs.as_tuple(), trace);
}

// A problem, training and held-out counts, any θ to start from, and when to stop.
using GivenFold =
    std::tuple<std::shared_ptr<SweepProblem>, Doubles, Doubles, std::optional<Doubles>, Stopping>;

py::tuple fit_folds_by_sweeps(const std::vector<GivenFold>& given_folds, const Doubles& penalties,
                              const std::optional<std::pair<Doubles, Doubles>>& bounds,
                              const Team& fold_team, const Team& sweep_team,
                              const py::function& on_progress) {
  require(!given_folds.empty(), "there are no folds");
  const Index blocks = penalties.size();
  Array chosen = by_block(penalties, blocks), lowest, highest;
  if (bounds) {
    lowest = by_block(bounds->first, blocks);
    highest = by_block(bounds->second, blocks);
  }
  std::vector<FitOutputs> outputs;
  for (const auto& [problem, training, held_out, theta, stopping] : given_folds) {
    require(problem && block_count(*problem) == blocks, "a fold has other blocks");
    checked_counts(training, *problem);
    checked_counts(held_out, *problem);
    checked(theta, {problem->features()}, "theta");
    outputs.emplace_back(*problem);
  }
  bool converged = false;
  ProgressPoll progress(on_progress);
  without_gil([&] {
    std::vector<std::unique_ptr<SweepFit>> fits;
    std::vector<SweepFold> listed;
    for (const auto& [problem, training, held_out, theta, stopping] : given_folds) {
      fits.push_back(std::make_unique<SweepFit>(problem, training.data(), held_out.data(),
                                                progress.attached_to(sweep_team)));
      if (theta) fits.back()->set_theta(theta->data());
      listed.push_back({fits.back().get(), to_stopping(stopping)});
    }
    SweepFolds folds(std::move(listed), {fold_team.threads});
    if (bounds) {
      chosen = folds.tune(chosen, lowest, highest);
    } else {
      folds.fit(chosen);
    }
    converged = folds.converged();
    for (Index fold = 0; fold < length(fits); ++fold) outputs[fold].write(*fits[fold]);
  });
  py::list results;
  for (const FitOutputs& found : outputs) results.append(found.as_tuple());
  return py::make_tuple(to_output(chosen), results, converged);
}

Doubles tuned(const py::function& score, const Doubles& start, const Doubles& lowest,
              const Doubles& highest) {
  const Index blocks = start.size();
  const auto called = [&](const Array& penalties) {
    const auto [loss, slopes] = score(to_output(penalties)).cast<std::pair<double, Doubles>>();
    return HeldOutScore{loss, by_block(slopes, blocks)};
  };
  return to_output(tune_penalties(called, by_block(start, blocks), by_block(lowest, blocks),
                                  by_block(highest, blocks)));
}

py::tuple clustered(Index states, Index actions, const std::array<Input<Index>, 4>& columns,
                    const Doubles& weights, Index classes, Index window, Index exchange_rounds,
                    const Team& team, const py::function& on_progress) {
  const auto& [sources, taken, nexts, segments] = columns;
  const Index count = weights.size();
  for (const Input<Index>& column : columns) checked(column, {count}, "a column of the moves");
  require(window > 0 && window <= count && classes > 0 && classes <= states && actions > 0 &&
              states <= std::numeric_limits<State>::max() / actions,
          "bad moves, spaces or classes");
  require_below(sources, states, "no such state");
  require_below(nexts, states, "no such state");
  require_below(taken, actions, "no such action");
  const MoveSequence moves{states,       actions,      count,           sources.data(),
                           taken.data(), nexts.data(), segments.data(), weights.data()};
  const ClusterOptions options{classes, window, exchange_rounds};
  StateLabels labels;
  ProgressPoll progress(on_progress);
  without_gil([&] { labels = cluster_states(moves, options, progress.attached_to(team)); });
  const auto widened = [&](const std::vector<State>& found) {
    return Input<Index>(Input<State>(states, found.data()));
  };
  return py::make_tuple(widened(labels.of_source), widened(labels.of_next));
}

}  // namespace

void bind_sweep(py::module_& module) {
  py::class_<SweepProblem, std::shared_ptr<SweepProblem>>(module, "SweepProblem",
                                                          py::module_local())
      .def(py::init(&make_problem), py::arg("shape"), py::arg("actions"), py::arg("offsets"),
           py::arg("has_background"), py::arg("logged_keys"), py::arg("blocks"),
           py::arg("affinity") = py::none(), py::arg("classes") = py::none());
  module.def("fit_by_sweeps", fit_by_sweeps, py::arg("problem").none(false), py::arg("counts"),
             py::arg("theta"), py::arg("penalties"), py::arg("stopping"), py::arg("team"),
             py::arg("on_progress"));
  module.def("fit_folds_by_sweeps", fit_folds_by_sweeps);
  module.def("tune_penalties", tuned);
  module.def("cluster_states", clustered, py::arg("states"), py::arg("actions"), py::arg("moves"),
             py::arg("weights"), py::arg("classes"), py::arg("window"), py::arg("exchange_rounds"),
             py::arg("team"), py::arg("on_progress"));
}

}  // namespace mcesid
