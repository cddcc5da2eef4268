// Holds CUPTI for one trace, on a thread of its own, as its calls can take long.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "plugin/cupti/subscription.h"

namespace ringside::cupti {

class Session {
 public:
  // A failure, now or later, is warned of once and ends the session.
  static std::shared_ptr<Session> start(bool all_kernels);
  // For the thread that asked for a trace: until the latest session records or has failed, or `timeout`.
  static void wait_until_settled(Nanos timeout);

  // For the collector. None of these waits.
  struct News {
    Subscription::Harvest harvest;
    bool ended = false;
    std::string problem;
  };
  News take();
  void stop();

 private:
  static void stop_at_exit();
  void run(bool all_kernels) noexcept;
  void record(bool all_kernels);
  void end(const std::string& problem);

  std::mutex mutex_;
  std::condition_variable changed_;
  News news_;
  bool recording_ = false, stopping_ = false;
};

}  // namespace ringside::cupti
