// Digests: a process's pace over its whole life, in little room. See docs/samples.md.
#pragma once

#include <ringside/sample_map.h>

#include <algorithm>
#include <vector>

#include "common/base/clock.h"

namespace ringside {

// A delay of a second, as a step's time shows it amid noise.
constexpr Nanos kLongDelay = 920 * kMillisecond;
// Step times wander by this share with no fault.
constexpr double kUsualWander = 0.03;

inline Nanos end_time_of(const ringside_digest& digest) {
  return digest.start_unix_ns + static_cast<Nanos>(digest.duration_ns);
}
inline Nanos longest_of(const ringside_delays& delays) {
  return delays.count == 1 ? static_cast<Nanos>(delays.total_ns) : delays.longest_us * kMicrosecond;
}
inline std::uint64_t short_delays_ns(const ringside_digest& digest) {
  return digest.short_stops.total_ns + digest.short_waits_ns + digest.short_unseen_ns;
}
inline std::uint64_t all_delays_ns(const ringside_digest& digest) {
  return short_delays_ns(digest) + digest.stops.total_ns + digest.planned_stops.total_ns +
         std::max(digest.holds.total_ns, digest.long_waits_ns);
}
ringside_delays one_delay(Nanos lost, Nanos end);
ringside_digest later_by(Nanos offset, ringside_digest digest);

// Whether their steps can be compared, as those of training and of an evaluation cannot.
bool have_like_steps(const ringside_digest& one, const ringside_digest& other);

// Where their steps are not alike, those that took longer stay.
void join_to(ringside_digest& digest, const ringside_digest& next);
// Joins the neighbours that differ least, until no more than `most` are left. That must be one or more.
void join_digests(std::vector<ringside_digest>& digests, std::size_t most);

// They may hold anything. The result is in order, with no overlap, and no part is longer than its whole.
std::vector<ringside_digest> checked_digests(std::vector<ringside_digest> digests);

}  // namespace ringside
