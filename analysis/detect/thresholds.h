// Every number that decides a finding, with its reason. docs/culprits.md has the rules that use them.
#pragma once

#include <cstddef>

#include "common/base/clock.h"

namespace ringside::analysis::threshold {

// A finding must cost this share of the run. A busy host's scheduler alone can make a rank cost nearly as
// much.
constexpr double kLeastCost = 0.08;
// From this share, lateness is taken as real, and is mentioned though it is no finding.
constexpr double kLeastNoticed = 0.04;

// Late ranks.

// A rank's two worst and two best arrivals are set aside, and one must be left.
constexpr std::size_t kLeastArrivals = 5;
// No more of a rank's operations than this are set aside as its start.
constexpr int kLongestStartUpPercent = 25;
// Standard deviations of a rank's own early arrivals, by which its lateness must pass chance.
constexpr double kDeviations = 3;
// From samples: standard errors beyond those by which the luckiest of a job's ranks is expected to stand out.
constexpr double kSpareErrors = 2;
// One other rank may be slow itself, so a role speaks for itself only with a rank and two peers.
constexpr std::size_t kLeastRanksInRole = 3;
// A rank that is tied to others on NVLink is named on its own lateness alone from this cost.
constexpr double kLeastCostOfOneSibling = 0.12;
// A tree's root is never seen to be early, so jitter alone makes it somewhat late.
constexpr double kLeastCostOfRoot = 0.15;
// Of a stage's time that may be work or waiting, this part is taken as work. In 1F1B it is about two thirds.
constexpr double kUnseenWorkPart = 0.75;
// One delay of this share of the run is worth a word, though it did not recur.
constexpr double kNotableSingleDelay = 0.1;
// A slow link excuses a late rank that it could hold up, if it costs this part of what the rank does.
constexpr double kLinkExcusesFrom = 1.0 / 3;
// An arrival counts as late from this part of a typical late one, which keeps jitter out of the count.
constexpr double kLateFromPartOfTypical = 0.25;
// The GPU is blamed for a late arrival if it accounts for this part of it, and so for more than the host.
constexpr double kGpuPartOfLateness = 0.5;
// One rank's late calls take the blame for its host if they make up this part of the host's lateness.
constexpr double kCallsExplainFrom = 0.5;
// With no other host to compare with, late calls must cost this much, as a busy host's scheduler gives less.
constexpr double kLeastCostOfCallsAlone = 0.12;

// Stamps that went off still tell the ranks of a node apart if they timed this part of the operations.
constexpr double kPartBeforeStampsEnd = 0.9;

// With samples, "no finding" says little if a rank that costs this share would have been missed.
constexpr double kThinSamplesCost = 0.25;

// Episodes. Any run has a worst stretch, so one must be long and costly to count.

constexpr std::size_t kLeastEpisodeArrivals = 16;
constexpr double kLeastEpisodeCost = 0.12;
// A slow link's finding is narrowed to a stretch that has this part of its cost.
constexpr double kEpisodePartOfCost = 0.8;
// Each takes a further pass over the job.
constexpr std::size_t kMostEpisodes = 4;

// Stalls, and stragglers that move.

// A host's scheduler can keep any rank from its core for nearly this long.
constexpr Nanos kLeastPause = 10 * kMillisecond;
// A stop is longer than a hiccup, and than this many of the usual times between two such collectives.
constexpr Nanos kLeastStop = 100 * kMillisecond;
constexpr double kStopTimesInterval = 3;
// One stop may be an accident. A rank that stops in more than this part of its arrivals is simply late.
constexpr std::size_t kLeastStops = 2;
constexpr double kMostStopsPart = 0.2;
// Stops recur at a period if their distances differ by less than this part, and grow if each does by more.
constexpr double kStopsAlikeWithin = 0.1;
// The straggler moves unless one rank has this part of the lateness that an even split would leave to the
// others.
constexpr double kMostPartOfOneRank = 2.0 / 3;
// While it moves, a rank is named only if it stands out from chance by this many standard deviations.
constexpr double kDeviationsAmidPauses = 5;
// Nor is it named if its pauses make up its cost, but less than this part of all ranks'.
constexpr double kPartOfRankAmongMany = 1.0 / 3;
// A busy host's scheduler does not make each rank's work differ by this share of a step.
constexpr double kUnevenStepShare = 0.08;
// A pause is sharp if the next latest rank has less than this part of its lateness.
constexpr double kSharpPausePart = 0.25;

// Slow links.

// Fewer messages say little of a link, once its hiccups are set aside.
constexpr std::size_t kLeastTransfers = 8;
// Any host has a hiccup now and then, so a link's slowest few messages do not count against it.
constexpr std::size_t kLinkHiccups = 2;
// A link's messages vary, and so do links: what is this common, in percent, is still normal.
constexpr int kStillNormalPercentile = 90;
// A link is slow if it takes this many times as long as is still normal for its like.
constexpr double kSlowLinkRatio = 1.5;
// In a healthy tree, links that share a NIC take this many times as long as the others.
constexpr double kSharedNicRatio = 2;
// Where a tenth of a typical link's messages take this many times its mean, a link must cost more to be
// named.
constexpr double kNoisyLinkRatio = 1.5, kLeastNoisyLinkCost = 0.15;
// But no noise makes a link this many times slower than is still normal over this many messages, or slower
// still over fewer.
constexpr double kPlainlySlowRatio = 5;
constexpr std::size_t kPlainlySlowMessages = 100;
// A healthy hop takes this many times as long as its message lies unread, as the proxy must then notice what
// the GPU made of it. A slow link hides that time, though its cost is no less than this part of its excess.
constexpr double kHopTimesUnread = 2, kLeastPartOfExcess = 1.0 / 3;
// A slow link drags on those beside it. So a host or NIC is blamed only if a second way into or out of it is
// at least this part as slow as the worst.
constexpr double kAboutAsSlowPart = 0.25;
// Among more links than this, a pair's own channels cannot sway what is typical.
constexpr std::size_t kManyLinks = 512;

// Hangs and mismatches.

// With nobody to vouch for a hang, an operation must stand still for this long, and for this many times the
// longest that ended.
constexpr Nanos kLeastQuiet = kSecond;
constexpr double kTimesLongest = 5;
// Where the watchdog or an abort has vouched for it, this only keeps out what was still moving.
constexpr Nanos kQuietWhenReported = 50 * kMillisecond;
// A map does not say whether the watchdog has spoken, so a wait as long as its default vouches for itself.
constexpr Nanos kQuietThatVouches = 300 * kSecond;
// A rank broke with its own past if its latest calls repeat earlier ones for less than this part of what is
// typical.
constexpr double kBrokenPatternPart = 0.5;
// More than hosts' clocks are taken to differ by.
constexpr Nanos kClockDoubt = 3 * kSecond;

// Reasons.

// Time that a suspect spends beyond its peers is a reason from this part of its lateness, and this many times
// their own.
constexpr double kLeastPartExplained = 0.25, kLeastTimeRatio = 1.1;
// Threads that poll hand a core back at once, so on a crowded host all wait often, but not for long. A rival
// keeps it for a whole slice: this long, and this many times as long as peers wait.
constexpr double kLeastWaitForCore = 300 * kMicrosecond, kWaitForCoreRatio = 3;
// From this part, a reason settles it: a slow link is a starved proxy, and retransmits are beside the point.
constexpr double kSettlesFromPart = 0.5;
// With no other sign, a proxy is starved if it waits for this share of the time, and this many times as
// long at a turn as its peers.
constexpr double kLeastShareStarved = 0.25, kStarvedRatio = 10;
// A scheduler can leave any thread on a busy core for a few tenths of a second, before it moves it.
constexpr Nanos kLeastTimeStarved = 500 * kMillisecond;
// Another process is named if it accounts for this part of those waits.
constexpr double kLeastPartOfRival = 0.2;
// Any link has an error now and then, and any busy one some congestion.
constexpr double kLeastErrors = 10, kErrorsRatio = 4;
// What one retransmit can cost: the least timeout of Linux's TCP.
constexpr double kRetransmitTimeout = 200 * kMillisecond;
// Healthy GPUs' clocks differ by less, and so do the times for which they are throttled or shared.
constexpr double kLowLevelPart = 0.9, kLeastShareThrottled = 0.25;
// Ranks' sets of cores differ somewhat by design.
constexpr double kFewCoresPart = 0.5;
// A fault is counted up to this long before or after what it causes.
constexpr Nanos kCountedWithin = 2 * kSecond;
// A shorter time before an episode is mostly the job's start.
constexpr Nanos kLeastTimeBefore = 2 * kSecond;

// Changes from a baseline. Two healthy runs differ by less than these.

constexpr double kStepChangeRatio = 1.05, kOperationChangeRatio = 1.1, kLinkChangeRatio = 1.5,
                 kWaitChangeRatio = 1.5;
constexpr double kLeastWaitShareChange = 0.05;

}  // namespace ringside::analysis::threshold
