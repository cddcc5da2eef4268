// What one process did on one NIC, through libfabric.
#pragma once

#include <bit>
#include <cmath>
#include <map>

#include "common/model/event.h"

namespace ringside::analysis {

struct Rail {
  // A geometric mean, which a connection's slow first send hardly moves.
  struct SendTimes {
    double count = 0, sum_of_logs = 0;
    double mean_log() const { return sum_of_logs / count; }
  };

  std::uint64_t link_mbps = 0, operations = 0, sent_bytes = 0, errors = 0, retried = 0;
  // By the bit width of the size. A receive's time is mostly its wait for the sender.
  std::map<int, SendTimes> send_times;

  void add(const Event& post, std::uint32_t weight) {
    const std::uint64_t bytes = post.bytes;
    const Nanos duration = post.duration();
    const Flags flags = post.flags;
    link_mbps = post.fabric.link_mbps;
    if (flags & flag::kUnfinished) return;
    operations += weight;
    if (flags & flag::kFailed) errors += weight;
    if (flags & flag::kRetried) retried += weight;
    if (!(flags & flag::kSend)) return;
    sent_bytes += bytes * weight;
    if (duration <= 0 || (flags & (flag::kFailed | flag::kPartial))) return;
    SendTimes& times = send_times[static_cast<int>(std::bit_width(bytes))];
    times = {times.count + weight, times.sum_of_logs + weight * std::log(duration)};
  }

  void add(const Rail& more) {
    link_mbps = std::max(link_mbps, more.link_mbps);
    for (const auto total : {&Rail::operations, &Rail::sent_bytes, &Rail::errors, &Rail::retried})
      this->*total += more.*total;
    for (const auto& [size, times] : more.send_times) {
      send_times[size].count += times.count;
      send_times[size].sum_of_logs += times.sum_of_logs;
    }
  }
};

}  // namespace ringside::analysis
