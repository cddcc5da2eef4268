// What probes see of a process. Readings travel among its summaries.
#pragma once

#include <ringside/sample_map.h>

#include <string>

#include "common/base/clock.h"

namespace ringside {

// Maps and histories hold these numbers. docs/formats.md says what the other fields mean for each.
enum class Measure : std::uint8_t {
  // Sums.
  kRange = 1,
  kGc,
  kCoreWait,
  kCpuThrottled,
  kCoreTaken,
  kCoreShared,
  kNicFaults,
  kNicErrors,
  kRetransmits,
  kGpuThrottled,
  kGpuFaults,
  kGpuErrors,
  kGpuShared,
  kNicBytes,
  // Levels.
  kProbed = 32,
  kCores,
  kNicRate,
  kPcieRate,
  kGpuClock,
  kOwnGpu,
  kNearestPort,
  kNode,
  kPcieMostRate,
  kFullCounter,
  kNoGpuDirect,
  // Each stands alone.
  kLullOfGpu = 64,
  kLullInWait,
  kLullOfNetwork,
  kLullOfCalls,
  kFrame,
  kThreads,
  kAwaitedFile,
  kLullOfGpuInWait,
  kWrittenFile,
  kStart,
};
constexpr bool is_sum(Measure measure) { return measure < Measure::kProbed; }
constexpr bool is_level(Measure measure) { return !is_sum(measure) && measure < Measure::kLullOfGpu; }
// Its name is that of another process, which is `user`'s.
constexpr bool names_a_process(Measure measure) {
  return measure == Measure::kCoreTaken || measure == Measure::kCoreShared || measure == Measure::kGpuShared;
}

constexpr Nanos kReadingInterval = 2 * kSecond;
// A level that stays as it is is noted this often.
constexpr Nanos kLevelInterval = 16 * kSecond;
// A shorter time without progress is a hiccup.
constexpr Nanos kLeastLull = 100 * kMillisecond;

// The names of kCoreWait.
constexpr std::string_view kCallingThreads = "calling", kProxyThread = "proxy";
// The amounts of kFrame.
constexpr std::uint64_t kOfMainThread = 0, kOfGilHolder = 1, kOfAutograd = 2;
// The amounts of kStart: how far a rank that has no communicator yet has come.
enum class StartStage : std::uint8_t { kLaunched, kLoadedNccl, kRendezvous, kBootstrap };

struct Reading {
  Measure measure{};
  std::string name{};
  Nanos start = 0, end = 0;
  std::uint64_t amount = 0;
  std::uint32_t count = 0, user = 0;
  auto operator<=>(const Reading&) const = default;  // NOLINT(modernize-use-nullptr)
};

// `unix_offset` is added to its times. A long name is cut.
ringside_summary summary_of(const Reading& reading, Nanos unix_offset = 0);
inline bool is_reading(const ringside_summary& summary) {
  return summary.event.kind == RINGSIDE_SUMMARY_READING;
}
// The summary may hold anything.
Reading reading_of(const ringside_summary& summary);

}  // namespace ringside
