#include "cli/agent/wire_pace.h"

#include <cmath>
#include <utility>

#include "common/model/event.h"

namespace ringside::cli {
namespace {

// A smaller message's time is mostly latency.
constexpr std::uint64_t kLeastBytesForPace = 16 << 10;
constexpr Nanos kPaceHalfLife = 300 * kSecond;
// Messages' times vary severalfold, and this many give their mean to about a sixth.
constexpr double kLeastSamplesForPace = 32;

}  // namespace

void WirePace::add(std::span<const ringside_sample> samples, Nanos now) {
  const double kept = std::exp2(static_cast<double>(std::exchange(updated_, now) - now) / kPaceHalfLife);
  logs_ *= kept;
  weights_ *= kept;
  squared_weights_ *= kept;
  for (const ringside_sample& step : samples) {
    if (Kind{step.kind} != Kind::kProxyStep ||
        (step.flags & (flag::kSend | flag::kUnfinished)) != flag::kSend || step.bytes < kLeastBytesForPace ||
        step.wait_wire_ns == 0)
      continue;
    const double weight = step.weight;
    logs_ += weight * std::log(static_cast<double>(step.wait_wire_ns) / static_cast<double>(step.bytes));
    weights_ += weight;
    squared_weights_ += weight * weight;
  }
}

std::optional<double> WirePace::seconds_for_byte() const {
  if (weights_ * weights_ <= kLeastSamplesForPace * squared_weights_) return std::nullopt;
  return std::exp(logs_ / weights_) / kSecond;
}

}  // namespace ringside::cli
