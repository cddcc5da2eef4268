#include "plugin/join/gpu_clock.h"

#include <algorithm>

namespace ringside {
namespace {

constexpr Nanos kDriftDivisor = 5000;  // 200 ppm, twice what crystals are sold as
// Refusals for this long mean that the GPU's clock was set.
constexpr Nanos kRelearnAfter = 2 * kSecond;

}  // namespace

std::optional<Nanos> GpuClock::accept(const KernelSighting& kernel) {
  if (kernel.start_stamp == 0 || kernel.end_stamp < kernel.start_stamp || kernel.end_stamp >= kForever)
    return std::nullopt;
  const auto start = static_cast<Nanos>(kernel.start_stamp), end = static_cast<Nanos>(kernel.end_stamp);
  Nanos least = kernel.not_before - start;
  Nanos most = std::min(kernel.start_seen - start, kernel.end_seen - end);
  if (least > most) return std::nullopt;

  const bool relearn = refusing_since_ != 0 && kernel.end_seen - refusing_since_ > kRelearnAfter;
  if (accepted_at_ != 0 && !relearn) {
    const Nanos drift = std::max<Nanos>(kernel.end_seen - accepted_at_, 0) / kDriftDivisor + 1;
    least = std::max(least, least_ - drift);
    most = std::min(most, most_ + drift);
  }
  if (least > most) {
    if (refusing_since_ == 0) refusing_since_ = kernel.end_seen;
    return std::nullopt;
  }
  least_ = least;
  most_ = most;
  accepted_at_ = kernel.end_seen;
  refusing_since_ = 0;
  return offset_ = most;
}

std::optional<Nanos> GpuClock::accept_old(const KernelSighting& kernel) {
  const std::optional<Nanos> before = offset_;
  if (!accept(kernel)) return std::nullopt;
  return offset_ = std::clamp(before.value_or(most_), least_, most_);
}

}  // namespace ringside
