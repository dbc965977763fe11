// A fixed weight for each transition, which says how alike its two states are.
#pragma once

#include <memory>

#include "operators/classes.hpp"
#include "runtime/team.hpp"

namespace mcesid {

// The weight of (o, a, o') is factor(o, o') * by_action(o, o')[a]. Immutable.
class Affinity {
 public:
  virtual ~Affinity() = default;

  virtual Index states() const = 0;
  virtual bool suits(Index actions) const = 0;
  virtual double factor(Index state, Index next) const = 0;
  // Null where every action has 1. It may be read up to a lane past the last action.
  virtual const double* by_action(Index /*state*/, Index /*next*/) const { return nullptr; }

  // Adds the log weight of each of a row's next states.
  virtual void add_logs(Index state, Index action, double* out) const = 0;

  // out[o, a] = sum over o' of weight(o, a, o') values[o', a]. Where `wanted` is given and is 0,
  // the result may be left 0.
  virtual void multiply(const double* values, Index actions, const double* wanted, double* out,
                        const Team& team) const = 0;

  // out[o', a] = sum over o of weight(o, a, o') values[o, a]
  virtual void multiply_transposed(const double* values, Index actions, double* out,
                                   const Team& team) const = 0;
};

// A table of all pairs of states, which the actions share.
class TableAffinity final : public Affinity {
 public:
  // `logs` is [states, states], and at most 0.
  TableAffinity(const double* logs, Index states);

  Index states() const override { return logs_.rows(); }
  bool suits(Index) const override { return true; }
  double factor(Index state, Index next) const override { return factors_(state, next); }
  void add_logs(Index state, Index action, double* out) const override;
  void multiply(const double* values, Index actions, const double* wanted, double* out,
                const Team& team) const override;
  void multiply_transposed(const double* values, Index actions, double* out,
                           const Team& team) const override;

 private:
  RowMatrix logs_;
  RowMatrix factors_;
};

class ClassAffinity final : public Affinity {
 public:
  // The logs are of the pairs [source class, next class, action], and of each end's gains.
  ClassAffinity(std::shared_ptr<const Classes> classes, Index actions, const double* pair_logs,
                const double* source_logs, const double* next_logs);

  Index states() const override { return classes_->states(); }
  bool suits(Index actions) const override { return actions == actions_; }
  double factor(Index state, Index next) const override;
  const double* by_action(Index state, Index next) const override {
    return &pairs_[classes_->pair_of(state, next) * actions_];
  }
  void add_logs(Index state, Index action, double* out) const override;
  void multiply(const double* values, Index actions, const double* wanted, double* out,
                const Team& team) const override;
  void multiply_transposed(const double* values, Index actions, double* out,
                           const Team& team) const override;

  const Classes& classes() const { return *classes_; }
  // For each class of next states, the part of a row's weights that they all share.
  Array class_factors(Index state, Index action) const;
  const Array& pairs() const { return pairs_; }
  // Each ends with 1, for a class that a state has no gain for.
  const Array& source_gains() const { return source_gains_; }
  const Array& next_gains() const { return next_gains_; }

 private:
  using End = WeightedEnd<double>;
  End source_end(const Team& team) const {
    return End::sources(*classes_, source_gains_.data(), actions_, team);
  }
  End next_end(const Team& team) const {
    return End::nexts(*classes_, next_gains_.data(), actions_, team);
  }

  std::shared_ptr<const Classes> classes_;
  Index actions_;
  Array pairs_;
  Array source_gains_;
  Array next_gains_;
};

}  // namespace mcesid
