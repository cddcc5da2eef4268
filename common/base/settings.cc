#include "common/base/settings.h"

#include <ringside/sample_map.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <filesystem>

#include "common/base/process.h"
#include "common/base/text.h"

namespace ringside {
namespace {

constexpr const char* kDefaultBpfDir = "/sys/fs/bpf/ringside";
constexpr const char* kDefaultRunDir = "/dev/shm/ringside-UID";

template <typename T>
using Words = std::initializer_list<std::pair<std::string_view, T>>;

template <typename T>
std::optional<T> look_up(std::string_view text, Words<T> words) {
  const std::string wanted = lower_case(trimmed(text));
  for (const auto& [word, value] : words)
    if (word == wanted) return value;
  return std::nullopt;
}

std::optional<std::uint64_t> parse_quantity(std::string_view text, Words<double> units) {
  text = trimmed(text);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  if (error != std::errc()) return std::nullopt;
  if (number == 0 && end == text.end()) return 0;
  const auto unit = look_up(std::string_view(end, text.end()), units);
  if (!unit || !(number >= 0 && number * *unit < 1e18)) return std::nullopt;
  return static_cast<std::uint64_t>(number * *unit);
}

std::optional<bool> parse_switch(std::string_view text) {
  if (look_up<bool>(text, {{"1", true}, {"on", true}, {"true", true}, {"yes", true}})) return true;
  return look_up<bool>(text, {{"0", false}, {"off", false}, {"false", false}, {"no", false}});
}

std::optional<bool> parse_compression(std::string_view text) {
  if (const auto on = parse_switch(text)) return on;
  return look_up<bool>(text, {{"none", false}, {"gzip", true}, {"gz", true}});
}

std::optional<GpuTiming> parse_gpu_timing(std::string_view text) {
  if (const auto on = parse_switch(text)) return *on ? GpuTiming::kOn : GpuTiming::kOff;
  return look_up<GpuTiming>(text, {{"auto", GpuTiming::kAuto}});
}

std::optional<NvtxDomains> parse_nvtx(std::string_view text) {
  using enum NvtxDomains;
  if (const auto on = parse_switch(text)) return *on ? kPerComm : kOff;
  return look_up<NvtxDomains>(
      text,
      {{"per_comm", kPerComm}, {"per-comm", kPerComm}, {"per_dev", kPerDevice}, {"per-dev", kPerDevice}});
}

std::optional<std::uint32_t> parse_weight(std::string_view text) {
  std::uint32_t weight = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), weight);
  if (error != std::errc() || end != text.end() || weight > kLargestWeight) return std::nullopt;
  return weight;
}

std::optional<std::uint64_t> parse_trace_limit(std::string_view text) {
  const auto bytes = parse_size(text);
  return bytes && *bytes != 0 && *bytes < kSmallestTraceLimit ? std::nullopt : bytes;
}

std::optional<std::string> parse_path(std::string_view text) { return resolve_path(text); }

std::optional<std::string> parse_run_dir(std::string_view text) {
  return text == kDefaultRunDir ? default_run_dir() : resolve_path(text);
}

std::optional<std::string> parse_agent_socket(std::string_view text) {
  return parse_switch(text) == false ? "" : resolve_path(text);
}

std::optional<std::string> parse_job(std::string_view text) {
  if (text.size() >= sizeof(ringside_process::job)) return std::nullopt;
  return lower_case(text) == "auto" ? "" : std::string(text);
}

template <typename T>
auto into(T Settings::*member, std::optional<T> (*parse)(std::string_view)) {
  return [=](std::string_view text, Settings& settings) {
    const std::optional<T> value = parse(text);
    if (value) settings.*member = *value;
    return value.has_value();
  };
}

// Env files of Docker and Slurm keep the quotes and the CR that a shell would drop.
std::string_view as_meant(std::string_view text) {
  text = trimmed(text);
  const bool quoted = text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return quoted ? trimmed(text.substr(1, text.size() - 2)) : text;
}

}  // namespace

std::vector<SettingSpec> setting_specs() {
  return {
      {"RINGSIDE_OUTPUT_DIR", "ringside-traces", "a folder",
       "Where traces and dumps go: one file per process and capture, never overwritten.",
       into(&Settings::output_dir, parse_path)},
      {"RINGSIDE_TRACE", "0", "0 or 1", "1 traces from load to exit, with no change to the program.",
       into(&Settings::trace, parse_switch)},
      {"RINGSIDE_TRACE_MAX_SIZE", "2GiB", "a size from 64KiB, such as 500MiB, or 0 for no limit",
       "A trace ends, whole, before it grows past this.",
       into(&Settings::trace_max_bytes, parse_trace_limit)},
      {"RINGSIDE_TRACE_COMPRESSION", "none", "none or gzip",
       "gzip writes traces and dumps as .json.gz, which Perfetto opens as it is.",
       into(&Settings::compresses, parse_compression)},
      {"RINGSIDE_DUMP_SPAN", "5s", "a time such as 500ms or 5s, or 0",
       "How long a stretch of steps a dump that is asked for holds, beyond the last 16,384.",
       into(&Settings::dump_span, parse_duration)},
      {"RINGSIDE_EVENTS", "coll,p2p,proxy_op,proxy_step", event_set_syntax(),
       "What is always recorded. A kind brings those it hangs from. A trace may ask for more.",
       into(&Settings::events, parse_event_set)},
      {"RINGSIDE_GPU_TIMING", "auto", "auto, on or off",
       "GPU stamps. auto is on from NCCL 2.28, and goes off for good where they could hurt the job. It "
       "stays on if RINGSIDE_TRACE is 1, or RINGSIDE_EVENTS names kernel.",
       into(&Settings::gpu_timing, parse_gpu_timing)},
      {"RINGSIDE_SAMPLE_WEIGHT", "100", "a whole number from 0 to " + std::to_string(kLargestWeight),
       "Keeps one event in N. 0 turns sampling off. Give every rank the same value.",
       into(&Settings::sample_weight, parse_weight)},
      {"RINGSIDE_BPF_DIR", kDefaultBpfDir, "a folder on a bpffs", "Where sample maps are pinned.",
       into(&Settings::bpf_dir, parse_path)},
      {"RINGSIDE_RUN_DIR", kDefaultRunDir, "a folder",
       "Where control sockets go, and sample maps when BPF can't be had.",
       into(&Settings::run_dir, parse_run_dir)},
      {"RINGSIDE_AGENT_SOCKET", "/run/ringside/agent.sock", "a path, or off",
       "Where `ringside agent` gives BPF maps to jobs with no BPF rights.",
       into(&Settings::agent_socket, parse_agent_socket)},
      {"RINGSIDE_JOB", "auto", "a name of up to 71 bytes, or auto",
       "The job's name in metrics, samples and traces. auto asks Slurm, Kubernetes and torchrun.",
       into(&Settings::job, parse_job)},
      {"RINGSIDE_HANG_TIMEOUT", "5m", "a time such as 250ms, 30s or 5m, or 0 for none",
       "An operation with no progress for this long causes a warning and a dump.",
       into(&Settings::hang_timeout, parse_duration)},
      {"RINGSIDE_NVTX", "off", "off, per_comm or per_dev",
       "NVTX ranges for Nsight Systems, with a domain for each communicator or for each GPU.",
       into(&Settings::nvtx, parse_nvtx)},
      {"RINGSIDE_PROBES_OFF", "none", probes_syntax(),
       "Sources of reasons that this job, agent or command leaves alone.",
       into(&Settings::probes_off, parse_probes)},
  };
}

Settings read_settings() {
  Settings settings;
  for (const SettingSpec& spec : setting_specs()) {
    spec.apply(spec.default_value, settings);
    const char* given = std::getenv(spec.name);
    const std::string_view value = as_meant(given ? given : "");
    if (value.empty() || spec.apply(value, settings)) continue;
    settings.problems.push_back(std::string(spec.name) + "=" + printable(value.substr(0, 200)) +
                                " is not valid: it takes " + spec.accepts + ". Using " + spec.default_value +
                                ".");
  }
  return settings;
}

std::string default_bpf_dir() { return kDefaultBpfDir; }
std::string default_run_dir() { return std::string(kRunDirPrefix) + std::to_string(outer_uid()); }

std::optional<Nanos> parse_duration(std::string_view text) {
  return parse_quantity(
      text,
      {{"ms", 1e6}, {"s", 1e9}, {"sec", 1e9}, {"m", 60e9}, {"min", 60e9}, {"h", 3600e9}, {"d", 86400e9}});
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  std::string number = lower_case(trimmed(text));
  if (number.ends_with("ib")) number.resize(number.size() - 2);
  if (number.ends_with('b')) number.pop_back();
  return parse_quantity(number, {{"", 1}, {"k", 0x1p10}, {"m", 0x1p20}, {"g", 0x1p30}, {"t", 0x1p40}});
}

std::string resolve_path(std::string_view text) {
  std::string path(text);
  const char* home = std::getenv("HOME");
  if (home && (path == "~" || path.starts_with("~/"))) path.replace(0, 1, home);
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  return error ? path : absolute.string();
}

}  // namespace ringside
