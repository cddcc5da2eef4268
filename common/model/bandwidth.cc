#include "common/model/bandwidth.h"

#include <algorithm>

#include "common/model/arrival.h"

namespace ringside {

Bandwidth bandwidth_of(Name function, std::uint64_t bytes, int ranks, Nanos duration, Flags flags) {
  if (duration <= 0 ||
      (flags & (flag::kUnfinished | flag::kPartial | flag::kSizeUnknown | flag::kSharedKernel)))
    return {};
  const double rate = static_cast<double>(bytes) / static_cast<double>(duration);
  const auto is = [function](auto... names) { return ((function == names) || ...); };

  using enum Name;
  if (is(kBroadcast, kReduce, kSend, kRecv)) return {rate, rate};
  if (is(kAllReduce)) return {rate, ranks > 0 ? std::optional(rate * 2 * (ranks - 1) / ranks) : std::nullopt};
  // For these, NCCL's count is one rank's share.
  if (is(kAllGather, kReduceScatter, kAllToAll, kScatter, kGather) && ranks > 0)
    return {rate * ranks, rate * (ranks - 1)};
  return {};
}

Bandwidth bandwidth_of(const Event& event, int ranks) {
  if (event.kind == Kind::kP2pGroup) {
    const std::uint64_t sent = event.group.sent_bytes, received = event.bytes - sent;
    const Nanos began =
        event.source == Source::kProxy ? std::max(event.start, event.group.data_ready) : event.start;
    return bandwidth_of(Name::kSend, std::max(sent, received), 0, event.end - began, event.flags);
  }
  return bandwidth_of(event.function, event.bytes, ranks, event.end - arrival_of(event).time, event.flags);
}

}  // namespace ringside
