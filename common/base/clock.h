// Callbacks stamp records with raw ticks; the collector turns them into CLOCK_MONOTONIC nanoseconds.
#pragma once

#include <cstdint>

namespace ringside {

using Ticks = std::uint64_t;
using Nanos = std::int64_t;

constexpr Nanos kMicrosecond = 1000;
constexpr Nanos kMillisecond = 1000 * kMicrosecond;
constexpr Nanos kSecond = 1000 * kMillisecond;
// Later than any real time, yet safe to add one to.
constexpr Nanos kForever = Nanos{1} << 62;

Nanos monotonic_now();
Nanos unix_now();
// What to add to a monotonic time to get Unix time, as the wall clock stands now.
Nanos unix_offset();

[[gnu::visibility("hidden")]] extern const bool kCycleCounterIsSteady;

// Only where kCycleCounterIsSteady.
[[gnu::always_inline]] inline Ticks read_cycle_counter() {
  Ticks ticks = 0;
#if defined(__x86_64__)
  ticks = __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
  asm volatile("mrs %0, cntvct_el0" : "=r"(ticks));
#endif
  return ticks;
}

[[gnu::always_inline]] inline Ticks read_ticks() {
  if (kCycleCounterIsSteady) [[likely]]
    return read_cycle_counter();
  return monotonic_now();
}

// A straight line from ticks to time. Until it is calibrated, a tick is a nanosecond.
class TickClock {
 public:
  // Call often: it measures the rate afresh over ever longer spans, up to a second.
  void calibrate();

  Nanos to_time(Ticks ticks) const { return anchor_.time + to_span(ticks - anchor_.ticks); }
  Nanos to_span(Ticks ticks) const {
    return static_cast<Nanos>(Wide{static_cast<std::int64_t>(ticks)} * nanos_per_tick_ >> kFractionBits);
  }
  Ticks ticks_in(Nanos span) const {
    return static_cast<Ticks>((Wide{span} << kFractionBits) / nanos_per_tick_);
  }

 private:
  using Wide = __int128_t;
  static constexpr int kFractionBits = 40;

  struct Anchor {
    Ticks ticks = 0;
    Nanos time = 0;
  };
  static Anchor read_anchor();

  Anchor anchor_;
  std::int64_t nanos_per_tick_ = std::int64_t{1} << kFractionBits;
  Nanos next_calibration_ = 0;
};

}  // namespace ringside
