#include "cli/fleet/thinning.h"

#include <cmath>
#include <span>

namespace ringside::cli {
namespace {

using analysis::Period;
using Summaries = std::vector<ringside_summary>;

constexpr Block kFreshBlocks = 3;
constexpr std::size_t kMostLastCalls = 128, kLastCallsPart = 8;

bool is_call(const ringside_summary& summary) {
  return is_task(Kind{summary.event.kind}) || summary.event.kind == RINGSIDE_SUMMARY_GROUP;
}

bool is_message(const ringside_summary& summary) {
  return summary.event.kind == RINGSIDE_KIND_PROXY_STEP && !summary.shows_arrival &&
         !is_open(summary.event.flags);
}

// Moves out those that a hang's verdict needs: what an abort cut off, and the calls before it.
Summaries take_last_calls(Summaries& summaries, std::size_t most) {
  const auto open_end = std::partition(summaries.begin(), summaries.end(),
                                       [](const ringside_summary& one) { return is_open(one.event.flags); });
  std::ranges::sort(summaries.begin(), open_end, {}, &ringside_summary::call_unix_ns);
  const auto calls_end = std::partition(open_end, summaries.end(), is_call);
  const auto last_end =
      open_end + std::min<std::ptrdiff_t>(calls_end - open_end, std::min(most, kMostLastCalls));
  std::ranges::nth_element(open_end, last_end, calls_end, std::greater(), &ringside_summary::call_unix_ns);
  Summaries last(
      summaries.begin(),
      std::min(open_end, summaries.begin() + std::min(std::ssize(summaries), std::ptrdiff_t(2 * most))));
  last.insert(last.end(), open_end, last_end);
  summaries.erase(summaries.begin(), last_end);
  return last;
}

void draw_fewer_messages(Summaries& summaries, std::size_t most) {
  const std::size_t others = summaries.size() - std::ranges::count_if(summaries, is_message);
  const std::size_t allowed = others + std::max(others / 2, most - std::min(most, others));
  for (unsigned level = 1; level <= kDeepestLevel && summaries.size() > allowed; ++level) {
    for (ringside_summary& summary : summaries) {
      ringside_sample& step = summary.event;
      if (step.kind == RINGSIDE_KIND_PROXY_STEP && step.weight != 0 && step.weight < 1U << level)
        step.weight = is_drawn(step.seq, step.replay, step.step, level) ? 1U << level : 0;
    }
    std::erase_if(summaries,
                  [](const ringside_summary& one) { return is_message(one) && one.event.weight == 0; });
  }
}

// A period is kept from its start, as in the map. Returns the times that go.
std::vector<Period> drop_stalest(Summaries& summaries, std::size_t most) {
  if (summaries.size() <= most) return {};
  const Block latest = block_of(time_of(std::ranges::max(summaries, {}, time_of)));
  std::ranges::nth_element(summaries, summaries.begin() + static_cast<std::ptrdiff_t>(most), {},
                           [latest](const ringside_summary& summary) {
                             const Nanos time = time_of(summary);
                             return std::tuple(staleness(block_of(time), latest), -(time / kSummaryPeriod),
                                               time);
                           });
  std::map<Nanos, Nanos> cutoffs;  // by period
  for (const ringside_summary& summary : std::span(summaries).subspan(most)) {
    const Nanos time = time_of(summary);
    Nanos& cutoff = cutoffs.try_emplace(time / kSummaryPeriod, time).first->second;
    cutoff = std::min(cutoff, time);
  }
  summaries.resize(most);
  std::vector<Period> gaps;
  gaps.reserve(cutoffs.size());
  for (const auto& [period, cutoff] : cutoffs) gaps.push_back({cutoff - 1, (period + 1) * kSummaryPeriod});
  return gaps;
}

}  // namespace

double staleness(Block block, Block latest) {
  const Block age = std::abs(latest - block);
  if (age < kFreshBlocks) return static_cast<double>(age - kFreshBlocks);
  return std::ldexp(static_cast<double>(age), -std::countr_zero(static_cast<std::uint64_t>(block)));
}

void thin_out(analysis::Snapshot& snapshot, Period period, std::size_t most) {
  Summaries& summaries = snapshot.summaries;
  std::vector<Period> gaps;
  for (const ringside_summary& summary : summaries)
    if (summary.event.kind == RINGSIDE_SUMMARY_GAP)
      gaps.push_back(
          {time_of(summary), time_after(time_of(summary), checked_duration(summary.event.duration_ns))});
  const auto is_early = [&](const ringside_summary& one) { return time_of(one) < period.start; };
  std::erase_if(summaries, [&](const ringside_summary& one) {
    return one.event.kind == RINGSIDE_SUMMARY_GAP || time_of(one) > period.end ||
           (is_early(one) && is_open(one.event.flags));
  });
  Summaries last_calls = take_last_calls(summaries, most / kLastCallsPart);
  std::erase_if(summaries, is_early);
  draw_fewer_messages(summaries, most - last_calls.size());
  std::ranges::copy(drop_stalest(summaries, most - last_calls.size()), std::back_inserter(gaps));
  summaries.insert(summaries.end(), last_calls.begin(), last_calls.end());
  snapshot.covered =
      without(analysis::common_to(snapshot.covered, {period}), analysis::united(std::move(gaps)));
}

}  // namespace ringside::cli
