// Settings, clocks and text.
#include "common/base/settings.h"
#include "common/base/text.h"
#include "common/trace/json_cursor.h"
#include "common/trace/tracks.h"
#include "plugin/join/gpu_clock.h"
#include "tests/catch/catch.h"
#include "tests/catch/scratch.h"

using namespace ringside;

TEST_CASE("settings work as people type them") {
  const Scratch scratch({{"RINGSIDE_TRACE", " TRUE\r"},
                         {"RINGSIDE_EVENTS", "\"Coll, ProxyOp;proxy-ctrl,\""},
                         {"RINGSIDE_GPU_TIMING", "Off "},
                         {"RINGSIDE_SAMPLE_WEIGHT", "'7'"},
                         {"RINGSIDE_HANG_TIMEOUT", "1.5 S"},
                         {"RINGSIDE_TRACE_MAX_SIZE", "500mb"},
                         {"RINGSIDE_RUN_DIR", ""},
                         {"RINGSIDE_OUTPUT_DIR", "my traces\r"}});
  const Settings settings = read_settings();
  CHECK(settings.problems.empty());
  CHECK(settings.trace);
  CHECK(settings.events == (events::kColl | events::kProxyOp | events::kProxyCtrl));
  CHECK(settings.gpu_timing == GpuTiming::kOff);
  CHECK(settings.sample_weight == 7);
  CHECK(settings.hang_timeout == 1500 * kMillisecond);
  CHECK(settings.trace_max_bytes == 500 << 20);
  CHECK(settings.run_dir == default_run_dir());
  CHECK(settings.output_dir == std::filesystem::current_path() / "my traces");
}

TEST_CASE("values that could mean anything are refused") {
  for (const char* text :
       {"30", "-1s", "5 parsecs", "s", "1e99h", "nans", "infs", "99999999999999999999h", "1,5s"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_duration(text));
  }
  CHECK(parse_duration("0") == 0);
  const Scratch scratch({{"RINGSIDE_SAMPLE_WEIGHT", GENERATE("-1", "1.5", "1e3", "4294967297")},
                         {"RINGSIDE_TRACE_MAX_SIZE", "100"}});
  const Settings settings = read_settings();
  CHECK(settings.problems.size() == 2);
  CHECK(settings.sample_weight == 100);
}

TEST_CASE("control characters are shown, and other text is left alone") {
  CHECK(printable("a\x1b[2J\n\x9b") == "a\\x1b[2J\\x0a\\x9b");
  CHECK(printable("\xc2\x9b") == "\xc2\\x9b");
  CHECK(printable("größe 日本") == "größe 日本");
}

TEST_CASE("numbers are written as the standard library writes them") {
  std::array<char, 128> buffer{};
  const auto text = [&](auto value) {
    return std::string(buffer.data(), JsonCursor(buffer.data())(value).position());
  };
  for (std::int64_t power = 1; power < kForever / 10; power *= 10)
    for (const std::int64_t number : {power - 1, power, power + 7, -power})
      CHECK(text(number) == std::to_string(number));
  CHECK(text(Micros{5}) == "0.005");
  CHECK(text(Micros{1'000'000'000'020}) == "1000000000.020");
}

TEST_CASE("a slice that comes late takes a gap in the first lane") {
  Lanes lanes;
  CHECK(lanes.place(100, 200, true) == 0);
  CHECK(lanes.place(500, 600, true) == 0);
  CHECK(lanes.place(300, 400, true) == 0);
  CHECK(lanes.place(350, 450, true) == 1);
  CHECK(lanes.place(210, 290, true) == 0);
}

TEST_CASE("ticks turn into the time at which they were read") {
  TickClock clock;
  for (int round = 0; round < 10; ++round, sleep_ms(20)) {
    clock.calibrate();
    const Nanos before = monotonic_now(), mapped = clock.to_time(read_ticks()), after = monotonic_now();
    CHECK(mapped > before - 50 * kMicrosecond);
    CHECK(mapped < after + 50 * kMicrosecond);
  }
}

TEST_CASE("GPU time follows the host's through an hour of drift, and after the GPU's clock is set") {
  const Nanos drift_divisor = GENERATE(10'000, -10'000);
  GpuClock clock;
  Nanos worst = 0, refused = 0;
  for (Nanos now = kSecond, i = 0; now < 3600 * kSecond; now += 100 * kMillisecond, ++i) {
    const Nanos jump = now > 1800 * kSecond ? -5 * kSecond : 0;
    const std::uint64_t stamp = 1'000'000 * kSecond + now + now / drift_divisor + jump;
    const Nanos polling = 2 * kMicrosecond + i * 7919 % 5 * 200 * kMicrosecond;
    const auto offset = clock.accept(
        {stamp, stamp + kMillisecond, now - 3 * kMillisecond, now + polling, now + kMillisecond + polling});
    refused += !offset;
    const bool learning = now < 2 * kSecond || (jump != 0 && now < 1804 * kSecond);
    if (offset && !learning) worst = std::max(worst, std::abs(static_cast<Nanos>(stamp) + *offset - now));
  }
  CHECK(worst < 150 * kMicrosecond);  // against 360 ms of drift, and up to 800 us of polling
  CHECK(refused == 21);
}
