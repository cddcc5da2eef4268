#include "plugin/runtime/worker.h"

#include "plugin/base/log.h"
#include "plugin/base/thread.h"

namespace ringside {
namespace {

// Jobs pile up only if the collector is stuck, as on a logger that blocks.
constexpr std::size_t kMaxJobs = 4096;

}  // namespace

void Worker::start() {
  start_background_thread("ringside", [this] { run(); });
}

void Worker::post(Job job) {
  const std::lock_guard lock(mutex_);
  if (retired_ || jobs_.size() == kMaxJobs) throw_error(EAGAIN, "the collector has stopped");
  jobs_.push_back(std::move(job));
  posted_.notify_one();
}

void Worker::retire() {
  const std::lock_guard lock(mutex_);
  retired_ = true;
}

void Worker::run() noexcept try {
  for (Nanos pause = 0;;) {
    std::vector<Job> jobs;
    {
      std::unique_lock lock(mutex_);
      if (retired_) return;
      posted_.wait_for(lock, std::chrono::nanoseconds(pause), [this] { return !jobs_.empty(); });
      jobs.swap(jobs_);
    }
    pause = collector_.collect();
    for (const Job& job : jobs) job(collector_);
    if (!jobs.empty()) pause = std::min(pause, kQuietWhenComplete);
  }
} catch (const std::exception& error) {
  // The rings fill up and drop from here on, which costs the job nothing.
  retire();
  warn("the collector has stopped, and nothing more is recorded. The cause:");
  warn(error.what());
}

}  // namespace ringside
