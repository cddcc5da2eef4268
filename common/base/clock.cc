#include "common/base/clock.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <ctime>
#include <limits>

namespace ringside {
namespace {

Nanos read_clock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

bool cycle_counter_is_steady() noexcept {
#if defined(__x86_64__)
  constexpr unsigned kPowerManagementLeaf = 0x80000007, kInvariantTsc = 1U << 8;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(kPowerManagementLeaf, &eax, &ebx, &ecx, &edx) && (edx & kInvariantTsc);
#elif defined(__aarch64__)
  return true;
#else
  return false;
#endif
}

// Reads `inner` between two reads of `outer`, and keeps the try that was interrupted least.
template <typename Outer, typename Inner>
auto read_together(Outer outer, Inner inner) {
  std::pair<decltype(outer()), decltype(inner())> best{};
  auto narrowest = std::numeric_limits<decltype(outer())>::max();
  for (int attempt = 0; attempt < 4; ++attempt) {
    const auto before = outer();
    const auto middle = inner();
    const auto width = outer() - before;
    if (width >= narrowest) continue;
    narrowest = width;
    best = {before + width / 2, middle};
  }
  return best;
}

}  // namespace

const bool kCycleCounterIsSteady = cycle_counter_is_steady();

Nanos monotonic_now() { return read_clock(CLOCK_MONOTONIC); }
Nanos unix_now() { return read_clock(CLOCK_REALTIME); }

Nanos unix_offset() {
  const auto [monotonic, wall] = read_together(monotonic_now, unix_now);
  return wall - monotonic;
}

TickClock::Anchor TickClock::read_anchor() {
  const auto [ticks, time] = read_together([] { return read_ticks(); }, monotonic_now);
  return {ticks, time};
}

void TickClock::calibrate() {
  if (anchor_.time == 0) {
    anchor_ = read_anchor();
    const timespec first_span{0, kMillisecond};
    nanosleep(&first_span, nullptr);
  } else if (monotonic_now() < next_calibration_) {
    return;
  }
  const Anchor next = read_anchor();
  const Nanos span = next.time - anchor_.time;
  if (next.ticks > anchor_.ticks && span > 0)
    nanos_per_tick_ = static_cast<std::int64_t>((Wide{span} << kFractionBits) / (next.ticks - anchor_.ticks));
  anchor_ = next;
  next_calibration_ = next.time + std::min(2 * span, kSecond);
}

}  // namespace ringside
