#include "runtime/pool.hpp"

#if !defined(_WIN32)
#include <pthread.h>
#endif

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace mcesid {
namespace {

// Waking a parked thread costs as much as a whole step of a mid-sized problem.
constexpr int kSpins = 2000;
constexpr std::chrono::milliseconds kYieldTime{2};

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

// Spins, then yields. False if `ready` is still false when it is time to park.
template <typename Ready>
bool wait_awake(Ready ready) {
  for (int spin = 0; spin < kSpins; ++spin) {
    if (ready()) return true;
    relax();
  }
  const auto deadline = std::chrono::steady_clock::now() + kYieldTime;
  while (!ready()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

class Signal {
 public:
  template <typename Ready>
  void wait(Ready ready) {
    if (wait_awake(ready)) return;
    std::unique_lock lock(mutex_);
    parked_ = true;
    changed_.wait(lock, ready);
    parked_ = false;
  }

  void notify() {
    if (!parked_) return;
    std::lock_guard lock(mutex_);
    changed_.notify_one();
  }

 private:
  std::atomic<bool> parked_{false};
  std::mutex mutex_;
  std::condition_variable changed_;
};

class Pool {
 public:
  void run(int parts, Job job) {
    std::unique_lock owner(in_use_, std::try_to_lock);
    if (!owner) {
      // Another caller has the workers. The same parts in turn give the same result.
      for (int part = 0; part < parts; ++part) job.call(job.context, part);
      return;
    }
    while (static_cast<int>(workers_.size()) < parts - 1) add_worker();
    job_ = job;
    unfinished_ = parts;
    for (int part = 1; part < parts; ++part) {
      workers_[part - 1]->posted = true;
      workers_[part - 1]->signal.notify();
    }
    execute(0);
    // Take back the parts of workers that are asleep or descheduled.
    for (int part = 1; part < parts; ++part) {
      if (workers_[part - 1]->posted.exchange(false)) execute(part);
    }
    finished_.wait([this] { return unfinished_ == 0; });
    if (failure_) {
      std::exception_ptr failure;
      std::swap(failure, failure_);
      std::rethrow_exception(failure);
    }
  }

 private:
  struct alignas(64) Worker {
    std::atomic<bool> posted{false};
    Signal signal;
  };

  void add_worker() {
    Worker* worker = workers_.emplace_back(std::make_unique<Worker>()).get();
    const int part = static_cast<int>(workers_.size());
    std::thread([this, worker, part] {
      for (;;) {
        worker->signal.wait([worker] { return worker->posted.load(); });
        if (worker->posted.exchange(false)) execute(part);
      }
    }).detach();
  }

  void execute(int part) {
    try {
      job_.call(job_.context, part);
    } catch (...) {
      std::lock_guard lock(failure_mutex_);
      failure_ = std::current_exception();
    }
    if (--unfinished_ == 0) finished_.notify();
  }

  std::mutex in_use_;
  std::vector<std::unique_ptr<Worker>> workers_;
  Job job_{};
  std::atomic<int> unfinished_{0};
  Signal finished_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

// Never freed: detached workers outlive static destructors, and a forked child has no workers to
// join, so it just starts a new pool.
Pool* current_pool = [] {

#if !defined(_WIN32)
  pthread_atfork(nullptr, nullptr, [] { current_pool = new Pool; });
#endif

  return new Pool;
}();

}  // namespace

void run_on_pool(int parts, Job job) { current_pool->run(parts, job); }

}  // namespace mcesid
