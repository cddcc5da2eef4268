// Every number that decides a finding, with its reason. docs/culprits.md has the model that uses them.
#pragma once

#include <cstddef>

#include "common/base/clock.h"

namespace ringside::analysis::threshold {

// A finding must cost this share of the time for which it lasts.
constexpr double kLeastCost = 0.04;
// A busy host's scheduler can keep a rank from its core for nearly this long, and make a link this many times
// slower.
constexpr Nanos kSchedulerDelay = 10 * kMillisecond;
constexpr double kSchedulerSlowdown = 5;
// So anything less must cost this share. So must a fault with no one place, or a brief one.
constexpr double kLeastCostAmidNoise = 0.08;
constexpr double kBeyondNoise = 3 * kLeastCostAmidNoise;  // no link of a healthy run has lost as much

// Fewer steps say nothing of a rank, once its two worst are set aside.
constexpr std::size_t kLeastSteps = 5;
// Any run has a worst stretch, so an episode must have this many steps, or a quarter of all.
constexpr std::size_t kLeastEpisodeSteps = 16;
// A fault is an episode if that has this part of its excess.
constexpr double kEpisodePart = 0.8;
// Digests show an episode that costs this share of its time, and a second in all.
constexpr double kLeastEpisodeCost = 0.06;
// Step times measure an episode's cost only if they wander by less than this part of it.
constexpr double kMeasuringError = 0.1;
// A rank's excess must be so large that chance gives it to any rank in no more than this share of runs.
constexpr double kChanceOfError = 0.001;

// A stop is this long at least, and this many times the delay that most steps stay under.
constexpr Nanos kLeastStop = 100 * kMillisecond;
constexpr double kStopRatio = 3;
// One of this length is a finding, whatever its share of the run. While it lasts, its rank is stuck, once it
// is also this many times as long as the rank's longest usual wait.
constexpr Nanos kLongStop = kSecond;
constexpr double kTimesLongest = 5;

// A slow rank or link drags on those beside it, and can make them this part as slow as itself.
constexpr double kDraggedPart = 0.25;
// A link is slow if it takes this many times as long as is still normal for its like.
constexpr double kSlowLinkRatio = 1.5;
// A host sends slowly if its ports are rated for this many times as much. With no rating, if it is below the
// slowest port of any GPU host, 1 Gb/s.
constexpr double kSlowNetworkRatio = 3, kSlowestPortGbs = 0.125;
// A proxy is starved if it waits this many times as long for a core as its peers.
constexpr double kStarvedRatio = 10;
// The replay must give back the real time to within this share.
constexpr double kReplayError = 0.02;

// A process that has not written its map for this long has stopped running.
constexpr Nanos kSilentAfter = 500 * kMillisecond;
// More than hosts' clocks are taken to differ by.
constexpr Nanos kClockDoubt = 3 * kSecond;

}  // namespace ringside::analysis::threshold
