#include "analysis/read/progress.h"

#include <sched.h>

#include <algorithm>
#include <future>
#include <vector>

namespace ringside::analysis {
namespace {

// Each thread holds one file's events before they are boiled down, so more would cost memory.
constexpr int kMaxThreads = 16;
constexpr auto kShowEvery = std::chrono::milliseconds(100);

int usable_cores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : kMaxThreads;
}

}  // namespace

void Progress::run_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers(std::min<std::size_t>(std::min(usable_cores(), kMaxThreads), count));
  for (std::future<void>& worker : workers)
    worker = std::async(std::launch::async, [&] {
      for (std::size_t index = next++; index < count; index = next++) work(index);
    });
  for (const std::future<void>& worker : workers) {
    do {
      if (show_) show_(std::min(done_.load(), total_), total_);
    } while (worker.wait_for(kShowEvery) != std::future_status::ready);
  }
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace ringside::analysis
