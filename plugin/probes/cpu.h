// How long the threads that call NCCL and its proxies wait for a core, and what limits them.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "common/model/reading.h"

namespace ringside {

class CpuProbe {
 public:
  enum Role { kCaller, kProxy, kRoles };

  // A thread counts from its first event.
  struct Totals {
    struct Wait {
      std::uint64_t time = 0, turns = 0;
    };
    Nanos until = 0;
    std::array<Wait, kRoles> waits{};
    std::uint64_t throttled = 0, cores = 0;
  };

  // It has made events.
  void note_thread(int thread_id, Role role, Nanos now);
  bool has_caller(int thread_id) const { return threads_.contains({thread_id, kCaller}); }
  bool is_due(Nanos now) const { return is_active_ && now >= due_; }
  // What has happened since the last call.
  std::vector<Reading> read(Nanos now);

  const Totals& totals() const { return totals_; }
  std::vector<Reading> readings_since(const Totals& earlier) const;
  std::uint8_t wait_percent() const { return wait_percent_; }

 private:
  std::uint64_t newly_throttled();

  std::map<std::pair<int, Role>, Totals::Wait> threads_;
  std::map<std::string, std::uint64_t> throttled_by_cgroup_;  // its own, and those above
  Totals first_, totals_;
  Nanos due_ = 0, interval_ = kReadingInterval / 64;  // short at first, for a short job
  bool is_active_ = false;
  std::uint8_t wait_percent_ = 0;
};

}  // namespace ringside
