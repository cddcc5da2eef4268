#include "analysis/report/coverage.h"

#include <algorithm>

#include "analysis/detect/thresholds.h"
#include "analysis/pace/pace.h"

namespace ringside::analysis {
namespace {

enum Kinds : unsigned {
  kNoKind = 0,
  kRankKinds = 1,
  kLinkKinds = 2,
  kStandstillKinds = 4,
  kCrashKind = 8,
  kSlownessKinds = kRankKinds | kLinkKinds,
  kEveryKind = kSlownessKinds | kStandstillKinds | kCrashKind,
};

Kinds kinds_with(std::string_view kind) {
  if (kind == Crash::kKind) return kCrashKind;
  if (kind == Hang::kKind || kind == Mismatch::kKind) return kStandstillKinds;
  return kind == SlowLink::kKind || kind == SlowNetwork::kKind ? kLinkKinds : kRankKinds;
}

// What a doubt may hide.
struct BlindSpot {
  Kinds kinds;
  enum Extent { kSomeTimes, kSomeRanks, kAll } extent = kAll;
  std::span<const int> ranks{};  // in order
};

// clang-format off
BlindSpot blind_spot_of(const doubt::NoCommunicator& /*doubt*/) { return {kEveryKind}; }
BlindSpot blind_spot_of(const doubt::MissingFiles& doubt) { return {kEveryKind, BlindSpot::kSomeRanks, doubt.ranks}; }
BlindSpot blind_spot_of(const doubt::RecordEndsEarly& doubt) { return {kEveryKind, BlindSpot::kSomeRanks, doubt.ranks}; }
// Their ranks are missing too, if they have any.
BlindSpot blind_spot_of(const doubt::SilentHosts& /*doubt*/) { return {kEveryKind, BlindSpot::kSomeRanks}; }
BlindSpot blind_spot_of(const doubt::DroppedEvents& /*doubt*/) { return {kEveryKind, BlindSpot::kSomeTimes}; }
// A map has what stands still, wherever its gaps are.
BlindSpot blind_spot_of(const doubt::Unrecorded& /*doubt*/) { return {kSlownessKinds, BlindSpot::kSomeTimes}; }
BlindSpot blind_spot_of(const doubt::UnexplainedDelays& /*doubt*/) { return {kSlownessKinds, BlindSpot::kSomeTimes}; }
BlindSpot blind_spot_of(const doubt::CutShort& doubt) { return {kStandstillKinds, BlindSpot::kSomeRanks, doubt.ranks}; }
BlindSpot blind_spot_of(const doubt::Standstill& /*doubt*/) { return {kStandstillKinds}; }
BlindSpot blind_spot_of(const doubt::TooFewLinks& /*doubt*/) { return {kLinkKinds}; }
BlindSpot blind_spot_of(const doubt::TooFewArrivals& doubt) { return {kRankKinds, BlindSpot::kSomeRanks, doubt.ranks}; }
BlindSpot blind_spot_of(const doubt::MayBeChance& doubt) { return {kRankKinds, BlindSpot::kSomeRanks, doubt.ranks}; }
BlindSpot blind_spot_of(const doubt::TooFewWholeSteps& /*doubt*/) { return {kRankKinds, BlindSpot::kSomeTimes}; }
BlindSpot blind_spot_of(const doubt::TooMuchNoise& /*doubt*/) { return {kRankKinds}; }
BlindSpot blind_spot_of(const doubt::UnseenOnNvlink& /*doubt*/) { return {kEveryKind, BlindSpot::kSomeTimes}; }
BlindSpot blind_spot_of(const doubt::RankOrItsLink& /*doubt*/) { return {kSlownessKinds}; }
BlindSpot blind_spot_of(const doubt::UnknownEnd& /*doubt*/) { return {kCrashKind}; }
BlindSpot blind_spot_of(const doubt::StillStarting& /*doubt*/) { return {kEveryKind}; }
// These are of what was seen, and is no finding.
BlindSpot blind_spot_of(const doubt::ReplayDiffers& /*doubt*/) { return {kNoKind}; }
BlindSpot blind_spot_of(const doubt::SmallLateness& /*doubt*/) { return {kNoKind}; }
BlindSpot blind_spot_of(const doubt::SingleDelay& /*doubt*/) { return {kNoKind}; }
BlindSpot blind_spot_of(const doubt::Slowdown& /*doubt*/) { return {kNoKind}; }
// clang-format on

std::vector<BlindSpot> blind_spots_for(std::string_view kind, const Verdict& verdict) {
  std::vector<BlindSpot> spots;
  for (const Doubt& doubt : verdict.doubts)
    if (const BlindSpot spot = std::visit([](const auto& own) { return blind_spot_of(own); }, doubt);
        (spot.kinds & kinds_with(kind)) != 0)
      spots.push_back(spot);
  return spots;
}

std::vector<Period> unrecorded_by(const Process& process) {
  std::vector<Period> periods;
  for (const CaptureHeader& capture : process.captures)
    periods.insert(periods.end(), capture.unrecorded.begin(), capture.unrecorded.end());
  return united(std::move(periods));
}

// They are the user's choice of times, so what lies between them is no doubt.
std::vector<Period> time_between_traces(const Job& job) {
  std::vector<Period> traced;
  for (const Process& process : job.processes)
    for (const CaptureHeader& capture : process.captures)
      if (capture.type == CaptureType::kTrace) traced.push_back({capture.started, capture.end()});
  traced = united(std::move(traced));
  return traced.empty() ? traced : without({{traced.front().start, traced.back().end}}, traced);
}

}  // namespace

std::vector<Period> time_summarized_by_all(const Job& job) {
  std::vector<Period> gaps;
  for (const Process& process : job.processes) {
    if (std::ranges::count(process.captures, CaptureType::kSummaries, &CaptureHeader::type) == 0) return {};
    std::ranges::copy(unrecorded_by(process), std::back_inserter(gaps));
  }
  return without({kAlways}, united(std::move(gaps)));
}

Coverage coverage_of(const Job& job, Period asked, Verdict& verdict) {
  Coverage coverage{.period = {kForever, 0}};
  doubt::Unrecorded gaps;
  doubt::RecordEndsEarly early{{}, kForever};
  for (const Rank& rank : job.ranks) {
    const std::vector<Period> digested = time_digested(rank.process->digests);
    std::vector<Period> own = without(unrecorded_by(*rank.process), digested);
    if (!own.empty() && own.back().end == kForever) {
      if (own.back().start < asked.end) {
        early.ranks.push_back(rank.number);
        early.end = std::min(early.end, own.back().start);
      }
      own.pop_back();
    }
    own = common_to(own, {asked});
    // Less can hide no finding.
    if (time_within(own, kAlways) >= threshold::kLeastStop) {
      gaps.ranks.push_back(rank.number);
      gaps.periods.insert(gaps.periods.end(), own.begin(), own.end());
    }
    coverage.ranks.push_back(rank.number);
    for (const std::vector<Period>* periods : {&rank.process->traced, &digested, &std::as_const(own)})
      if (!periods->empty())
        coverage.period = {std::min(coverage.period.start, periods->front().start),
                           std::max(coverage.period.end, periods->back().end)};
  }
  coverage.period.start = std::min(std::max(coverage.period.start, asked.start), coverage.period.end);
  coverage.period.end = std::max(std::min(coverage.period.end, asked.end), coverage.period.start);
  gaps.periods = united(std::move(gaps.periods));
  coverage.unrecorded =
      gaps.periods.empty() ? common_to(time_between_traces(job), {coverage.period}) : gaps.periods;
  for (std::vector<int>* ranks : {&coverage.ranks, &gaps.ranks, &early.ranks}) std::ranges::sort(*ranks);
  if (!gaps.ranks.empty()) verdict.add(std::move(gaps));
  if (!early.ranks.empty()) verdict.add(std::move(early));
  return coverage;
}

bool would_have_shown(std::string_view kind, const Verdict& verdict) {
  return blind_spots_for(kind, verdict).empty();
}

bool would_have_shown_on(const std::vector<int>& ranks, std::string_view kind, const Coverage& coverage,
                         const Verdict& verdict) {
  const std::vector<BlindSpot> spots = blind_spots_for(kind, verdict);
  const auto is_seen = [&](int rank) {
    return std::ranges::binary_search(coverage.ranks, rank) &&
           std::ranges::none_of(spots, [rank](const BlindSpot& spot) {
             return spot.extent == BlindSpot::kAll || std::ranges::binary_search(spot.ranks, rank);
           });
  };
  return 2 * std::ranges::count_if(ranks, is_seen) > std::ssize(ranks);
}

}  // namespace ringside::analysis
