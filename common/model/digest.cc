#include "common/model/digest.h"

#include <array>
#include <cmath>
#include <tuple>

#include "common/model/limits.h"

namespace ringside {
namespace {

// They are one digest's end and the next one's start, by two readings of the clock.
constexpr Nanos kLongestSeam = 2 * kMillisecond;

double ratio_of(std::uint64_t part, std::uint64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<std::uint64_t>(whole, 1));
}

// As a share of the larger.
double difference_of(double one, double other) { return std::abs(one - other) / std::max({one, other, 1.0}); }

std::array<ringside_delays*, 4> delays_in(ringside_digest& digest) {
  return {&digest.stops, &digest.planned_stops, &digest.holds, &digest.short_stops};
}

void join_to(ringside_delays& delays, const ringside_delays& more) {
  if (more.longest_us > delays.longest_us) {
    delays.longest_us = more.longest_us;
    delays.longest_end_unix_ns = more.longest_end_unix_ns;
  }
  delays.total_ns += more.total_ns;
  delays.count += more.count;
}

std::uint32_t longest_stop_us(const ringside_digest& digest) {
  return std::max({digest.stops.longest_us, digest.planned_stops.longest_us, digest.short_stops.longest_us});
}

bool are_apart(const ringside_digest& one, const ringside_digest& next) {
  return next.start_unix_ns - end_time_of(one) > kLongestSeam;
}

// The lost time that could no longer be placed if they were one, in nanoseconds. A process's own stops count
// most, as no other has them, and a checkpoint's least.
double loss_in_joining(const ringside_digest& one, const ringside_digest& next) {
  constexpr double kOfStop = 2, kOfHold = 0.5, kOfPlanned = 0.01, kOfLength = 1e-6;
  if (are_apart(one, next))
    return static_cast<double>(kForever) + static_cast<double>(std::min(one.duration_ns, next.duration_ns));
  const auto lesser = [&](ringside_delays ringside_digest::*delays) {
    return static_cast<double>(std::min(longest_of(one.*delays), longest_of(next.*delays)));
  };
  const double loss = kOfStop * lesser(&ringside_digest::stops) + kOfHold * lesser(&ringside_digest::holds) +
                      kOfPlanned * lesser(&ringside_digest::planned_stops) +
                      kOfLength * static_cast<double>(one.duration_ns + next.duration_ns);
  if (!have_like_steps(one, next))
    return loss + kUsualWander * static_cast<double>(std::min(one.duration_ns, next.duration_ns));
  const auto delayed_share = [](const ringside_digest& digest) {
    return ratio_of(short_delays_ns(digest), digest.step_ns + short_delays_ns(digest));
  };
  const double change =
      std::max(difference_of(ratio_of(one.step_ns, one.steps), ratio_of(next.step_ns, next.steps)),
               std::abs(delayed_share(one) - delayed_share(next)));
  const double time = static_cast<double>(one.step_ns) * ratio_of(next.step_ns, one.step_ns + next.step_ns);
  return loss + std::max(change - kUsualWander, 0.0) * time;
}

}  // namespace

ringside_delays one_delay(Nanos lost, Nanos end) {
  return {static_cast<std::uint64_t>(lost), end,
          static_cast<std::uint32_t>(std::min<Nanos>(lost / kMicrosecond, UINT32_MAX)), 1};
}

ringside_digest later_by(Nanos offset, ringside_digest digest) {
  digest.start_unix_ns += offset;
  for (ringside_delays* delays : delays_in(digest))
    if (delays->count > 0) delays->longest_end_unix_ns += offset;
  return digest;
}

// Sizes can vary widely from step to step, as with the lengths of sequences.
bool have_like_steps(const ringside_digest& one, const ringside_digest& other) {
  return one.steps > 0 && other.steps > 0 &&
         difference_of(ratio_of(one.calls, one.steps), ratio_of(other.calls, other.steps)) <= 0.25 &&
         difference_of(ratio_of(one.bytes, one.steps), ratio_of(other.bytes, other.steps)) <= 0.5;
}

void join_to(ringside_digest& digest, const ringside_digest& next) {
  using Digest = ringside_digest;
  const bool adds = have_like_steps(digest, next), replaces = !adds && next.step_ns > digest.step_ns;
  for (const auto sum : {&Digest::steps, &Digest::calls, &Digest::bytes, &Digest::step_ns, &Digest::own_ns,
                         &Digest::nccl_ns, &Digest::jitter_ns})
    if (adds || replaces) digest.*sum = next.*sum + (adds ? digest.*sum : 0);
  if (longest_stop_us(next) > longest_stop_us(digest))
    std::tie(digest.comm, digest.seq, digest.function) = std::tie(next.comm, next.seq, next.function);
  if (short_delays_ns(next) > 0 && 2 * short_delays_ns(next) >= short_delays_ns(digest))
    digest.short_delays_are_planned = next.short_delays_are_planned;
  for (const auto delays : {&Digest::stops, &Digest::planned_stops, &Digest::holds, &Digest::short_stops})
    join_to(digest.*delays, next.*delays);
  for (const auto sum : {&Digest::long_waits_ns, &Digest::short_waits_ns, &Digest::short_unseen_ns})
    digest.*sum += next.*sum;
  digest.is_timed |= next.is_timed;
  digest.duration_ns = end_time_of(next) - digest.start_unix_ns;
}

void join_digests(std::vector<ringside_digest>& digests, std::size_t most) {
  // Joining changes what a neighbour would lose, so each pass takes only the least few.
  constexpr std::size_t kPartOfPass = 16;
  std::vector<double> losses, in_order;
  while (digests.size() > most) {
    losses.clear();
    for (std::size_t at = 1; at < digests.size(); ++at)
      losses.push_back(loss_in_joining(digests[at - 1], digests[at]));
    std::size_t joins = std::min(digests.size() - most, losses.size() / kPartOfPass + 1);
    in_order = losses;
    const auto largest = in_order.begin() + static_cast<std::ptrdiff_t>(joins) - 1;
    std::ranges::nth_element(in_order, largest);
    std::size_t kept = 0;
    for (std::size_t at = 0; at < digests.size(); ++at) {
      ringside_digest& digest = digests[kept++] = digests[at];
      if (joins == 0 || at == losses.size() || losses[at] > *largest) continue;
      --joins;
      // One digest cannot span time that was not recorded.
      if (const ringside_digest& next = digests[++at]; !are_apart(digest, next)) {
        join_to(digest, next);
      } else if (next.duration_ns > digest.duration_ns) {
        digest = next;
      }
    }
    digests.resize(kept);
  }
}

std::vector<ringside_digest> checked_digests(std::vector<ringside_digest> digests) {
  Nanos until = 0;
  std::size_t kept = 0;
  for (ringside_digest digest : digests) {
    const Nanos start = checked_time(digest.start_unix_ns),
                end = time_after(start, checked_duration(digest.duration_ns));
    if (start < until - kLongestSeam || end <= std::max(start, until)) continue;
    digest.start_unix_ns = start <= until + kLongestSeam ? until : start;
    const std::uint64_t whole = digest.duration_ns = end - digest.start_unix_ns;
    for (std::uint64_t* part : {&digest.steps, &digest.step_ns, &digest.own_ns, &digest.nccl_ns,
                                &digest.long_waits_ns, &digest.short_waits_ns, &digest.short_unseen_ns})
      *part = std::min(*part, whole);
    for (ringside_delays* delays : delays_in(digest)) {
      if (delays->count == 0) *delays = {};
      delays->total_ns = std::min(delays->total_ns, whole);
      delays->longest_us = std::min<std::uint64_t>(delays->longest_us, delays->total_ns / kMicrosecond);
      delays->longest_end_unix_ns = std::clamp(delays->longest_end_unix_ns, digest.start_unix_ns, end);
    }
    until = end;
    digests[kept++] = digest;
  }
  digests.resize(kept);
  return digests;
}

}  // namespace ringside
