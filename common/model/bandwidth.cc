#include "common/model/bandwidth.h"

namespace ringside {

Bandwidth bandwidth_of(std::string_view function, std::uint64_t bytes, int ranks, Nanos duration,
                       Flags flags) {
  if (duration <= 0 ||
      (flags & (flag::kUnfinished | flag::kPartial | flag::kSizeUnknown | flag::kSharedKernel)))
    return {};
  const double rate = static_cast<double>(bytes) / static_cast<double>(duration);
  const auto is = [function](auto... names) { return ((function == text_of(names)) || ...); };

  using enum Name;
  if (is(kBroadcast, kReduce, kSend, kRecv)) return {rate, rate};
  if (is(kAllReduce)) return {rate, ranks > 0 ? std::optional(rate * 2 * (ranks - 1) / ranks) : std::nullopt};
  // For these, NCCL's count is one rank's share.
  if (is(kAllGather, kReduceScatter, kAllToAll, kScatter, kGather) && ranks > 0)
    return {rate * ranks, rate * (ranks - 1)};
  return {};
}

}  // namespace ringside
