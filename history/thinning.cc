#include "history/thinning.h"

#include <cmath>
#include <span>

#include "common/model/digest.h"

namespace ringside::history {
namespace {

using analysis::Period;
using Summaries = std::vector<ringside_summary>;

constexpr Block kFreshBlocks = 3;
constexpr std::size_t kMostLastCalls = 128, kLastCallsPart = 8, kReadingsPart = 4, kGapsPart = 64;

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

// Sums and levels become one for each stretch of that length.
void coarsen(std::vector<Reading>& in_order, Nanos stretch) {
  std::vector<Reading> kept;
  for (Reading& reading : in_order) {
    Reading* last = kept.empty() ? nullptr : &kept.back();
    if (!last || last->measure != reading.measure || last->name != reading.name ||
        last->end / stretch != reading.end / stretch ||
        !(is_sum(reading.measure) || (is_level(reading.measure) && last->amount == reading.amount))) {
      kept.push_back(std::move(reading));
      continue;
    }
    last->end = std::max(last->end, reading.end);
    last->count += reading.count;
    if (is_sum(reading.measure)) last->amount += reading.amount;
  }
  in_order = std::move(kept);
}

// A reading is of no use apart from its peers', so they get coarser before any goes.
Summaries take_readings(Summaries& summaries, Period period, std::size_t most) {
  std::vector<Reading> readings;
  for (const ringside_summary& summary : summaries) {
    if (!is_reading(summary)) continue;
    Reading reading = reading_of(summary);
    if (reading.start <= period.end &&
        reading.end >= period.start - (is_level(reading.measure) ? kLevelInterval : 0))
      readings.push_back(std::move(reading));
  }
  std::erase_if(summaries, is_reading);
  // The agent's latest are also in its history.
  std::sort(readings.begin(), readings.end());
  readings.erase(std::unique(readings.begin(), readings.end()), readings.end());
  for (Nanos stretch = kReadingInterval; stretch <= kBlock && readings.size() > most; stretch *= 2)
    coarsen(readings, stretch);
  if (readings.size() > most) {
    const Block latest = block_of(std::ranges::max_element(readings, {}, &Reading::end)->end);
    std::ranges::stable_sort(readings, {},
                             [latest](const Reading& one) { return staleness(block_of(one.end), latest); });
    readings.resize(most);
  }
  Summaries taken;
  for (const Reading& reading : readings) taken.push_back(summary_of(reading));
  return taken;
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

void thin_digests(std::vector<ringside_digest>& digests, Period period, std::size_t most) {
  constexpr std::size_t kPartOutside = 8;
  if (digests.size() <= most) return;
  const auto first = std::ranges::upper_bound(digests, period.start, {},
                                              [](const ringside_digest& one) { return end_time_of(one); });
  const auto last =
      std::ranges::upper_bound(first, digests.end(), period.end, {}, &ringside_digest::start_unix_ns);
  std::vector before(digests.begin(), first), within(first, last), after(last, digests.end());
  for (std::vector<ringside_digest>* outside : {&before, &after})
    join_digests(*outside, most / kPartOutside + 1);
  join_digests(within, std::max<std::size_t>(most - std::min(most, before.size() + after.size()), 1));
  digests = std::move(before);
  for (const std::vector<ringside_digest>* part : {&within, &after})
    digests.insert(digests.end(), part->begin(), part->end());
}

void thin_out(analysis::Snapshot& snapshot, Period period, std::size_t most) {
  Summaries& summaries = snapshot.summaries;
  const Summaries readings = take_readings(summaries, period, most / kReadingsPart);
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
  const Summaries last_calls = take_last_calls(summaries, most / kLastCallsPart);
  std::erase_if(summaries, is_early);
  snapshot.covered = analysis::common_to(snapshot.covered, {period});
  const std::size_t room = most - std::min(most, readings.size() + last_calls.size() + most / kGapsPart);
  draw_fewer_messages(summaries, room);
  std::ranges::copy(drop_stalest(summaries, room), std::back_inserter(gaps));
  summaries.insert(summaries.end(), last_calls.begin(), last_calls.end());
  summaries.insert(summaries.end(), readings.begin(), readings.end());
  // The readings still tell of a gap, which is why it is not simply left out of what is covered.
  std::vector<Period> untold;
  for (const Period gap : analysis::common_to(snapshot.covered, analysis::united(std::move(gaps))))
    summaries.size() < most ? summaries.push_back(summary_of(RINGSIDE_SUMMARY_GAP, gap.start, gap.end))
                            : untold.push_back(gap);
  snapshot.covered = without(snapshot.covered, untold);
}

}  // namespace ringside::history
