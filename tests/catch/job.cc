#include "tests/catch/job.h"

namespace {

std::string copy_plugin(const std::filesystem::path& folder) {
  const auto build = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const auto copy = folder / "plugin.so";
  std::filesystem::copy_file(build / ".libs/libnccl-profiler-ringside.so", copy);
  return copy;
}

void require_zero(int result, const char* what) {
  if (result != 0) ringside::throw_error(-result, what);
}

}  // namespace

Job::Job(int version, const Environment& settings)
    : scratch(settings), library(copy_plugin(scratch.path)), plugin(library, version) {
  driver::LoadedPlugin::take_warnings();
}

void Job::start(const char* events) const {
  const ringside_trace_options options{.size = sizeof options, .events = events};
  require_zero(RINGSIDE(plugin, trace_start)(&options), "trace_start");
}

Trace Job::stop(std::uint64_t timeout_ms) const {
  char path[4096];
  const ringside_stop_options options{sizeof options, timeout_ms, path, sizeof path};
  require_zero(RINGSIDE(plugin, trace_stop)(&options), "trace_stop");
  return Trace(path);
}

Trace Job::dump() const {
  char path[4096];
  const ringside_dump_options options{sizeof options, nullptr, path, sizeof path};
  require_zero(RINGSIDE(plugin, dump)(&options), "dump");
  return Trace(path);
}

ringside_counters Job::counters() const {
  ringside_counters counters{.size = sizeof counters};
  require_zero(RINGSIDE(plugin, counters_read)(&counters), "counters_read");
  return counters;
}

std::vector<std::string> Job::warnings(const std::string& part) {
  for (std::string& warning : driver::LoadedPlugin::take_warnings()) warnings_.push_back(std::move(warning));
  std::vector<std::string> found = warnings_;
  std::erase_if(found, [&](const std::string& warning) { return warning.find(part) == std::string::npos; });
  return found;
}
