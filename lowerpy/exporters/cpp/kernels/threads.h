// Shares a kernel's work among the threads that the model was compiled for.
#pragma once

#include <algorithm>

#include "../runtime.h"

#define LOWERPY_THREADS @threads

#if LOWERPY_THREADS > 1
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#endif

namespace lowerpy {

constexpr int kThreads = LOWERPY_THREADS;

#if LOWERPY_THREADS > 1
// The helpers of one calling thread. They start with its first run and end with it.
class Team {
 public:
  static Team& own() {
    static thread_local Team team;
    return team;
  }

  // Calls task(0) ... task(kThreads - 1). Whoever is free takes the next, so a helper that the system
  // has not woken holds nothing up.
  template <typename Task>
  void run(const Task& task) {
    task_ = &task;
    call_ = [](const void* task, int part) { (*static_cast<const Task*>(task))(part); };
    unfinished_ = kThreads;
    announce([this] { untaken_ = kThreads; });
    work();
    while (unfinished_) std::this_thread::yield();
  }

 private:
  Team() {
    for (std::thread& helper : helpers_) helper = std::thread([this] { serve(); });
  }

  ~Team() {
    announce([this] { ending_ = true; });
    for (std::thread& helper : helpers_) helper.join();
  }

  template <typename Change>
  void announce(Change change) {
    const std::lock_guard lock(mutex_);
    change();
    wake_.notify_all();
  }

  void work() {
    for (int left = untaken_; left > 0; left = untaken_)
      if (untaken_.compare_exchange_weak(left, left - 1)) call_(task_, kThreads - left), --unfinished_;
  }

  // The next kernel usually follows at once, so a helper looks out for it before it sleeps.
  void serve() {
    const auto is_called = [this] { return untaken_ > 0 || ending_; };
    for (; !ending_; work()) {
      for (int turn = 0; turn < 2000 && !is_called(); ++turn) std::this_thread::yield();
      if (is_called()) continue;
      std::unique_lock lock(mutex_);
      wake_.wait(lock, is_called);
    }
  }

  const void* task_ = nullptr;
  void (*call_)(const void*, int) = nullptr;
  std::atomic<int> untaken_{0}, unfinished_{0};
  std::atomic<bool> ending_{false};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::thread helpers_[kThreads - 1];
};
#endif

// Calls task(part, first, end) for parts of [0, count) that start at multiples of `step`. `cost` is about the
// multiplications for each item: a small job is done sooner than it is shared.
template <typename Task>
[[gnu::always_inline]] inline void in_parallel(Index count, [[maybe_unused]] Index step, [[maybe_unused]] Index cost,
                                               const Task& task) {
#if LOWERPY_THREADS > 1
  const Index share = (count + kThreads * step - 1) / (kThreads * step) * step;
  if (count > step && double(count) * cost > 200'000)
    return Team::own().run([&](int part) { task(part, std::min(part * share, count), std::min((part + 1) * share, count)); });
#endif
  task(0, 0, count);
}

}  // namespace lowerpy

#undef LOWERPY_THREADS
