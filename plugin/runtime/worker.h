// The collector's thread, and the way in for other threads. Callbacks never come here.
#pragma once

#include <condition_variable>
#include <future>
#include <mutex>
#include <vector>

#include "collect/collector.h"

namespace ringside {

// Must live as long as the process.
class Worker {
 public:
  explicit Worker(Collector& collector) : collector_(collector) {}

  // Throws std::system_error.
  void start();

  // Runs job(collector, reply) once all that was recorded before this call has been collected, and waits
  // for reply(value), which may come later. Throws what the job throws, or ETIMEDOUT.
  template <typename T, typename Job>
  T ask(Nanos timeout, Job job) {
    const auto promise = std::make_shared<std::promise<T>>();
    std::future<T> answer = promise->get_future();
    post([promise, job](Collector& collector) {
      try {
        job(collector, [promise](T value) { promise->set_value(std::move(value)); });
      } catch (const std::system_error&) {
        promise->set_exception(std::current_exception());
      }
    });
    if (answer.wait_for(std::chrono::nanoseconds(timeout)) != std::future_status::ready)
      throw_error(ETIMEDOUT, "the collector does not answer");
    return answer.get();
  }

  // For a job to call: the thread ends after it.
  void retire();

 private:
  using Job = std::function<void(Collector&)>;

  void post(Job job);
  void run() noexcept;

  Collector& collector_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Job> jobs_;
  bool retired_ = false;
};

}  // namespace ringside
