// The collector's thread, and the way in for other threads. Callbacks never come here.
#pragma once

#include <condition_variable>
#include <future>
#include <mutex>
#include <variant>
#include <vector>

#include "plugin/collect/collector.h"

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
    // An error moves to the caller: set_exception() would share it, by a count that TSan cannot see.
    using Answer = std::variant<T, std::exception_ptr>;
    const auto promise = std::make_shared<std::promise<Answer>>();
    std::future<Answer> future = promise->get_future();
    post([promise, job](Collector& collector) {
      std::exception_ptr error;
      try {
        job(collector, [promise](T value) { promise->set_value(std::move(value)); });
      } catch (const std::system_error&) {
        error = std::current_exception();
      }
      if (error) promise->set_value(std::move(error));
    });
    if (future.wait_for(std::chrono::nanoseconds(timeout)) != std::future_status::ready)
      throw_error(ETIMEDOUT, "the collector does not answer");
    Answer answer = future.get();
    if (const auto* error = std::get_if<std::exception_ptr>(&answer)) std::rethrow_exception(*error);
    return std::get<T>(std::move(answer));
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
