// Ringside's environment variables. The table in settings.cc also makes docs/settings.md.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/event_set.h"
#include "common/base/probes.h"

namespace ringside {

enum class GpuTiming : std::uint8_t { kAuto, kOn, kOff };
enum class NvtxDomains : std::uint8_t { kOff, kPerComm, kPerDevice };

// Below this a trace has no room for its own metadata.
constexpr std::uint64_t kSmallestTraceLimit = 64 << 10;

// How long a trace that has stopped follows the operations that are open.
constexpr Nanos kDefaultStopTimeout = 5 * kSecond;

constexpr std::uint32_t kLargestWeight = 1'000'000'000;

struct Settings {
  std::string output_dir;
  bool trace = false;
  std::uint64_t trace_max_bytes = 0;  // 0: no limit
  bool compresses = false;
  Nanos dump_span = 0;
  EventSet events = 0;
  GpuTiming gpu_timing = GpuTiming::kAuto;
  std::uint32_t sample_weight = 0;
  std::string bpf_dir;
  std::string run_dir;
  std::string agent_socket;  // empty: off
  std::string job;
  Nanos hang_timeout = 0;  // 0: no watchdog
  NvtxDomains nvtx = NvtxDomains::kOff;
  ProbeSet probes_off;

  // One message for each value that was refused.
  std::vector<std::string> problems;
};

struct SettingSpec {
  const char* name;
  const char* default_value;
  std::string accepts;
  const char* meaning;
  // False if the value is not acceptable.
  std::function<bool(std::string_view, Settings&)> apply;
};

std::vector<SettingSpec> setting_specs();
Settings read_settings();

std::string default_bpf_dir();
std::string default_run_dir();
// Followed by a uid, it is that user's default.
constexpr std::string_view kRunDirPrefix = "/dev/shm/ringside-";

// "250ms", "1.5 s", "5m", "2h" or "0".
std::optional<Nanos> parse_duration(std::string_view text);
// "500M", "2 GiB" or a number of bytes. Units are powers of 1024.
std::optional<std::uint64_t> parse_size(std::string_view text);
// Absolute, so that a later chdir changes nothing, with a leading ~ expanded.
std::string resolve_path(std::string_view text);

}  // namespace ringside
