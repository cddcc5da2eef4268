#include "cli/host/maps.h"

#include <algorithm>

#include "analysis/text/phrases.h"
#include "cli/io/output.h"

namespace ringside::cli {
namespace {

analysis::MapFollower::Options with_settings(analysis::MapFollower::Options options) {
  if (options.paths.empty()) options.settings = checked_settings();
  return options;
}

}  // namespace

ChosenMaps::ChosenMaps(analysis::MapFollower::Options options, std::vector<int> pids)
    : options_(with_settings(std::move(options))),
      pids_(std::move(pids)),
      follower_(options_, [this](const std::string& path, const std::string& cause) { fail(path, cause); }) {}

void ChosenMaps::fail(const std::string& path, const std::string& cause) {
  complain(path + ": " + cause);
  failed_ = true;
}

void ChosenMaps::poll(const std::function<void(const analysis::MapReading&)>& visit) {
  follower_.poll([&](const analysis::MapReading& reading) {
    if (!pids_.empty() && std::ranges::count(pids_, reading.process.pid) == 0) return;
    found_ = true;
    try {
      visit(reading);
    } catch (const std::runtime_error& error) {
      fail(reading.path, error.what());
    }
  });
}

bool ChosenMaps::finish() const {
  if (found_ || failed_) return !failed_;
  const Settings& settings = options_.settings;
  const std::vector<std::string> places =
      options_.paths.empty() ? std::vector{settings.bpf_dir, settings.run_dir} : options_.paths;
  complain(
      fmt::format("no sample map{} in {}. A job makes one when NCCL loads the plugin: see `ringside run`.",
                  pids_.empty() ? "" : " of that pid", joined(places, " or ")));
  return true;
}

}  // namespace ringside::cli
