#include "analysis/pace/pace.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "analysis/detect/thresholds.h"
#include "analysis/graph/best_stretch.h"

namespace ringside::analysis {
namespace {

// Standard deviations. Chance has a week of steps to choose from, and their times have long tails.
constexpr double kBeyondChance = 6;
// A slow period is over once this much less has been lost than wandering allows.
constexpr double kLeastRecovery = 250 * kMillisecond;
constexpr std::size_t kMostKindsOfSteps = 8;
// Of the time. With less that is quicker than the rest, the rest is the usual pace.
constexpr double kLeastUsualPart = 0.05;

Loss sum_of(std::span<const Loss> losses) {
  Loss sum;
  for (const Loss& loss : losses) sum.add(loss);
  return sum;
}

// The runs of digests that lose the most beyond wandering; with a `sign` of -1, that gain the most.
std::vector<std::span<const Loss>> stretches_in(std::span<const Loss> losses, double sign,
                                                double least_recovery) {
  std::vector<std::span<const Loss>> stretches;
  double sum = 0, best = 0;
  std::size_t first = 0, length = 0;
  for (std::size_t at = 0; at < losses.size(); ++at) {
    const Loss& loss = losses[at];
    sum += sign * loss.lost - kUsualWander * loss.time;
    if (sum > best) std::tie(best, length) = std::pair(sum, at + 1 - first);
    const double noise = kBeyondChance * std::sqrt(loss.variance / std::max(loss.steps, 1.0));
    if (sum > 0 && best - sum < std::max(least_recovery, noise) && at + 1 < losses.size()) continue;
    if (length > 0) stretches.push_back(losses.subspan(first, length));
    sum = best = 0;
    first = at + 1;
    length = 0;
  }
  return stretches;
}

// It begins and ends where its steps are nearer to its pace than to the usual one.
std::span<const Loss> without_noise_at_ends(std::span<const Loss> stretch) {
  const Loss sum = sum_of(stretch);
  return best_stretch(
      stretch, [share = sum.lost / sum.time](const Loss& loss) { return loss.lost - share / 2 * loss.time; });
}

// `usual` stands for the steps that have no fault.
Loss loss_against(const ringside_digest& usual, const ringside_digest& digest) {
  const auto steps = static_cast<double>(digest.steps);
  const auto for_each_step = [&](std::uint64_t total) {
    return static_cast<double>(total) / static_cast<double>(usual.steps);
  };
  const auto excess_of = [&](std::uint64_t ringside_digest::*part) {
    return static_cast<double>(digest.*part) - steps * for_each_step(usual.*part);
  };
  constexpr double kJitterOfNormalTimes = 1.63;  // in standard deviations
  const double deviation = for_each_step(usual.jitter_ns) / kJitterOfNormalTimes;
  return {.time = static_cast<double>(digest.step_ns),
          .steps = steps,
          .nccl_time = static_cast<double>(digest.nccl_ns),
          .lost = excess_of(&ringside_digest::step_ns),
          .own = excess_of(&ringside_digest::own_ns),
          .waited = excess_of(&ringside_digest::nccl_ns),
          .variance = steps * deviation * deviation};
}

Loss loss_in_short_delays(const ringside_digest& digest) {
  return {.time = static_cast<double>(digest.step_ns + short_delays_ns(digest)),
          .steps = static_cast<double>(digest.steps),
          .lost = static_cast<double>(short_delays_ns(digest)),
          .own = static_cast<double>(digest.short_stops.total_ns),
          .waited = static_cast<double>(digest.short_waits_ns),
          .planned = digest.short_delays_are_planned != 0 ? static_cast<double>(short_delays_ns(digest)) : 0};
}

const ringside_digest& median_of(std::vector<const ringside_digest*> alike) {
  std::ranges::sort(alike, {}, [](const ringside_digest* digest) { return step_time_in(*digest); });
  double time = 0;
  for (const ringside_digest* digest : alike) time += static_cast<double>(digest->step_ns);
  const auto middle =
      std::find_if(alike.begin(), alike.end() - 1, [left = time / 2](const ringside_digest* digest) mutable {
        return (left -= static_cast<double>(digest->step_ns)) <= 0;
      });
  return **middle;
}

// The sum of those with no fault. A fault may last for most of the run, and then they are the quick ones.
ringside_digest usual_among(const std::vector<const ringside_digest*>& alike) {
  const ringside_digest& median = median_of(alike);
  std::vector<Loss> losses;
  losses.reserve(alike.size());
  for (const ringside_digest* digest : alike) losses.push_back(loss_against(median, *digest));
  std::vector<bool> is_quick(alike.size()), is_usual(alike.size(), true);
  double quick_time = 0;
  for (const std::span<const Loss> stretch : stretches_in(losses, -1, kLeastRecovery)) {
    const Loss sum = sum_of(stretch);
    if (sum.steps < threshold::kLeastSteps ||
        -sum.lost < std::max({kLeastRecovery, threshold::kLeastEpisodeCost * sum.time,
                              kBeyondChance * std::sqrt(sum.variance)}))
      continue;
    std::fill_n(is_quick.begin() + (stretch.data() - losses.data()), stretch.size(), true);
    quick_time += sum.time;
  }
  for (const std::span<const Loss> stretch : stretches_in(losses, 1, kLeastRecovery))
    if (sum_of(stretch).is_episode())
      std::fill_n(is_usual.begin() + (stretch.data() - losses.data()), stretch.size(), false);
  if (quick_time >= kLeastUsualPart * sum_of(losses).time) is_usual = is_quick;
  ringside_digest usual{};
  for (std::size_t at = 0; at < alike.size(); ++at)
    if (is_usual[at]) join_to(usual, *alike[at]);
  return usual.steps > 0 ? usual : median;
}

}  // namespace

Digests overlapping(Digests digests, Period period) {
  const auto first = std::ranges::upper_bound(digests, period.start, {},
                                              [](const ringside_digest& one) { return end_time_of(one); });
  return {first,
          std::ranges::lower_bound(first, digests.end(), period.end, {}, &ringside_digest::start_unix_ns)};
}

std::vector<Period> time_digested(Digests digests) {
  std::vector<Period> periods;
  double in_steps = 0, since_first_step = 0;
  for (const ringside_digest& digest : digests) {
    if (periods.empty() || periods.back().end != digest.start_unix_ns) periods.push_back(period_of(digest));
    periods.back().end = end_time_of(digest);
    in_steps += static_cast<double>(digest.step_ns + all_delays_ns(digest));
    // The last is of the time since the last step.
    if (in_steps > 0 && &digest != &digests.back())
      since_first_step += static_cast<double>(digest.duration_ns);
  }
  return 2 * in_steps > since_first_step ? periods : std::vector<Period>();
}

void Loss::add(const Loss& more, double part) {
  for (const auto sum : {&Loss::time, &Loss::steps, &Loss::nccl_time, &Loss::lost, &Loss::own, &Loss::waited,
                         &Loss::planned, &Loss::variance})
    this->*sum += part * more.*sum;
}

bool Loss::is_episode() const {
  return steps >= 2 && lost >= std::max({static_cast<double>(kLongDelay), threshold::kLeastEpisodeCost * time,
                                         kBeyondChance * std::sqrt(variance)});
}

Pace::Pace(Digests digests, Of of) : digests_(digests), of_(of), losses_(digests.size()) {
  if (of == Of::kShortDelays) {
    std::ranges::transform(digests, losses_.begin(), loss_in_short_delays);
    return;
  }
  std::vector<const ringside_digest*> rest;
  for (const ringside_digest& digest : digests)
    if (digest.steps > 0) rest.push_back(&digest);
  for (std::size_t kinds = 0; kinds < kMostKindsOfSteps && !rest.empty(); ++kinds) {
    const ringside_digest* longest = std::ranges::max(rest, {}, &ringside_digest::step_ns);
    std::vector<const ringside_digest*> alike;
    for (const ringside_digest* digest : std::exchange(rest, {}))
      (have_like_steps(*digest, *longest) ? alike : rest).push_back(digest);
    const ringside_digest usual = usual_among(alike);
    for (const ringside_digest* digest : alike)
      losses_[digest - digests.data()] = loss_against(usual, *digest);
  }
}

std::vector<Period> Pace::slow_periods() const {
  std::vector<Period> periods;
  // Short delays can be many seconds apart.
  for (const std::span<const Loss> stretch :
       stretches_in(losses_, 1, of_ == Of::kSteps ? kLeastRecovery : kLongDelay)) {
    const std::span<const Loss> core = of_ == Of::kSteps ? without_noise_at_ends(stretch) : stretch;
    const Digests own = digests_.subspan(core.data() - losses_.data(), core.size());
    periods.push_back({own.front().start_unix_ns, end_time_of(own.back())});
  }
  return periods;
}

Loss Pace::loss_in(Period period) const {
  Loss sum;
  for (const ringside_digest& digest : overlapping(digests_, period))
    sum.add(losses_[&digest - digests_.data()], static_cast<double>(overlap_of(period, period_of(digest))) /
                                                    static_cast<double>(digest.duration_ns));
  return sum;
}

}  // namespace ringside::analysis
