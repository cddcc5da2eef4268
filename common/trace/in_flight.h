// The bytes that each communicator has on the wire, as a series in time order.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "common/model/event.h"

namespace ringside {

// A step is known only when it ends, so changes wait here until thousands of later ones have come. A
// step that outlasts those is shown from the time that the series has reached.
class InFlight {
 public:
  void add(const Event& step, CommId comm) {
    if (!step.has(flag::kSend) || step.bytes == 0 || step.waits[kWireWait] == 0) return;
    const auto bytes = static_cast<std::int32_t>(step.bytes & 0x7fffffff);
    changes_.push_back({step.end - step.waits[kWireWait], comm, bytes});
    if (!step.has(flag::kUnfinished)) changes_.push_back({step.end, comm, -bytes});
  }

  bool full() const { return changes_.size() >= kHeldBack * 4; }
  std::size_t held() const { return changes_.size(); }

  // Calls point(comm, time, bytes) for the earliest changes, or for all.
  template <typename Point>
  void release(bool all, Point point) {
    std::ranges::stable_sort(changes_, {}, &Change::time);
    const auto end = changes_.end() - (all ? 0 : kHeldBack);
    for (auto change = changes_.begin(); change != end; ++change) {
      reached_ = std::max(reached_, change->time);
      point(change->comm, reached_, levels_[change->comm] += change->bytes);
    }
    changes_.erase(changes_.begin(), end);
  }

 private:
  static constexpr std::size_t kHeldBack = 4096;

  struct Change {
    Nanos time;
    CommId comm;
    std::int32_t bytes;
  };

  std::vector<Change> changes_;
  std::unordered_map<CommId, std::int64_t> levels_;
  Nanos reached_ = 0;
};

}  // namespace ringside
