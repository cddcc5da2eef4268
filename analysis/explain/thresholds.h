// Every number that decides a reason. docs/reasons.md has the rules that use them.
#pragma once

#include "common/base/clock.h"

namespace ringside::analysis::threshold {

// Time that a suspect spends beyond its peers is a reason from this part of its lateness, and this many times
// their own.
constexpr double kLeastPartExplained = 0.25, kLeastTimeRatio = 1.1;
// On a crowded host all threads wait for cores. One with a rival waits this many times as long at a turn.
constexpr double kWaitForCoreRatio = 3;
// From this part, a reason settles it: a slow link is a starved proxy, and retransmits are beside the point.
constexpr double kSettlesFromPart = 0.5;
// Another process is named if it accounts for this part of those waits.
constexpr double kLeastPartOfRival = 0.2;
// Any link has an error now and then, and any busy one some congestion.
constexpr double kLeastErrors = 10, kErrorsRatio = 4;
// Healthy GPUs' clocks differ by less, and so do the times for which they are throttled or shared.
constexpr double kLowLevelPart = 0.9, kLeastShareThrottled = 0.25;
// Ports are idle if they sent less than this part of what their host did.
constexpr double kIdlePortsPart = 0.01;
// Ranks' sets of cores differ somewhat by design.
constexpr double kFewCoresPart = 0.5;
// A fault is counted up to this long before or after what it causes.
constexpr Nanos kCountedWithin = 2 * kSecond;
// A shorter time before an episode is mostly the job's start.
constexpr Nanos kLeastTimeBefore = 2 * kSecond;

}  // namespace ringside::analysis::threshold
