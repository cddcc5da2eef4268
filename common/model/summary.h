// Summaries: what a verdict needs of a process's events. See docs/samples.md.
#pragma once

#include <bit>

#include "common/base/hash.h"
#include "common/model/limits.h"
#include "common/model/sample.h"

namespace ringside {

// Each begins at a multiple of this in Unix time, so that all ranks keep the same part of a busy run.
constexpr Nanos kSummaryPeriod = 8 * kSecond;
// An event is summarized within this time of its end.
constexpr Nanos kSummaryDelay = kSecond;

// Once a process is quiet, this many of its last calls are all there.
constexpr std::size_t kLatestCallsKept = 128;

static_assert(RINGSIDE_SUMMARY_GROUP == static_cast<int>(Kind::kP2pGroup));

// One message in 2^level is drawn: the same at both ends of a link, and also at every lower level.
constexpr unsigned kDeepestLevel = 24;
constexpr bool is_drawn(std::uint64_t seq, std::uint32_t replay, std::uint32_t step, unsigned level) {
  const std::uint64_t hash = mix((seq + 1) * kGoldenRatio + (std::uint64_t{replay} << 32) + step);
  return (hash & ((std::uint64_t{1} << level) - 1)) == 0;
}

// With no weight. `unix_offset` is added to its times.
ringside_summary summary_of(const Event& event, StoredComm comm, Nanos unix_offset);
// Of a training step or a gap, between two Unix times.
ringside_summary summary_of(ringside_summary_kind kind, Nanos start, Nanos end, std::uint32_t step = 0);
// With Unix times. The summary may hold anything.
StoredEvent event_of(const ringside_summary& summary);

// The time by which it belongs to a period: when it ended, or when a gap began.
inline Nanos time_of(const ringside_summary& summary) {
  const bool is_gap = summary.event.kind == RINGSIDE_SUMMARY_GAP;
  return time_after(summary.event.start_unix_ns, is_gap ? 0 : checked_duration(summary.event.duration_ns));
}

}  // namespace ringside
