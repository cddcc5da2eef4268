#include "history/interest.h"

#include "analysis/pace/pace.h"

namespace ringside::history {
namespace {

using analysis::Pace;
using analysis::Period;

// Of a longer episode, the regular sample has the rest.
constexpr Nanos kLongestKept = 2 * kBlock;
// The steps around a delay show what is usual.
constexpr Nanos kAroundDelay = 2 * kSecond;
// What these count for, in lost time: less than any delay that may be a fault.
constexpr double kOfStartOrEnd = 500 * kMillisecond;

}  // namespace

void add_interest(const analysis::Snapshot& snapshot, Interest& interest) {
  const auto note = [&](Period period, double lost) {
    for (Block block = block_of(period.start);
         block <= block_of(std::min(period.end, period.start + kLongestKept)); ++block)
      interest[block] = std::max(interest[block], lost);
  };
  const std::vector<ringside_digest>& digests = snapshot.digests;
  const auto first = std::ranges::find_if(digests, [](const ringside_digest& one) { return one.steps > 0; });
  if (first == digests.end()) return;
  note(analysis::widened({first->start_unix_ns, first->start_unix_ns}, kAroundDelay), kOfStartOrEnd);
  note({end_time_of(digests.back()) - kAroundDelay, end_time_of(digests.back())}, kOfStartOrEnd);
  for (const ringside_digest& digest : digests) {
    for (const ringside_delays& delays : {digest.stops, digest.holds}) {
      const Period delay = analysis::longest_period_of(delays);
      for (const Nanos time : {delay.start, delay.end})
        if (delays.count > 0)
          note(analysis::widened({time, time}, kAroundDelay), static_cast<double>(delay.length()));
    }
  }
  for (const Pace::Of of : {Pace::Of::kSteps, Pace::Of::kShortDelays}) {
    const Pace pace(digests, of);
    for (const Period period : pace.slow_periods())
      if (const analysis::Loss loss = pace.loss_in(period); loss.is_episode()) note(period, loss.lost);
  }
}

}  // namespace ringside::history
