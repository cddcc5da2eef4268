// The subcommands. Each returns the exit code, or throws std::exception for a failure.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/merge/selection.h"
#include "cli/agent/options.h"
#include "cli/doctor/options.h"
#include "cli/io/exit_codes.h"
#include "cli/io/verdict_options.h"
#include "common/control/protocol.h"

namespace ringside::cli {

// Which sample maps to read, and how to print.
struct MapOptions {
  std::vector<std::string> paths;
  std::vector<int> pids;
  bool json = false;
};

struct SamplesOptions : MapOptions {
  bool follow = false;
  std::vector<std::string> kinds;
  std::size_t last = 0;
};

struct AnalyzeOptions : VerdictOptions {
  std::vector<std::string> paths, baseline;
  std::string topology;
};

struct WhyOptions : VerdictOptions {
  FleetOptions fleet;
  std::string baseline;
  std::string exported;  // the question, on the far side of --exec
};

struct Shard {
  std::uint64_t index = 0, count = 1;
};

struct WatchOptions {
  FleetOptions fleet;
  ServerOptions server;
  std::string url, reports_dir;
  Nanos interval = 5 * kSecond, window = 30 * kSecond;
  Shard shard;
  bool traces = false;
};

struct HostLimit {
  double amount = 1e9;
  bool is_share = false;
};

struct RankingOptions {
  FleetOptions fleet;
  std::optional<Nanos> from;  // Unix times
  Nanos to = kForever, repaired = 0;
  std::string host, html, fail_on;
  HostLimit most_out;
  bool json = false, lists_hosts = false;
};

struct PasswordOptions {
  FleetOptions fleet;
  std::string watch, user;
};

struct MergeOptions {
  std::vector<std::string> paths;
  std::string output;
  analysis::Selection selection;
  bool json = false;
};

struct TriggerOptions {
  control::Request request{};
  std::vector<int> pids;
  std::vector<std::string> jobs;
  std::string folder;
  Nanos at = 0;  // Unix time; 0 for now
  Nanos timeout = 10 * kSecond;
  bool json = false;
};

struct TopOptions {
  Nanos interval = kSecond;
  bool once = false, json = false;
};

struct CredentialsOptions {
  std::string folder, token_file, watch_host;
};

int agent(const AgentOptions& options);
int write_credentials(const CredentialsOptions& options);
int doctor(const DoctorOptions& options);
int top(const TopOptions& options);
int trigger(const TriggerOptions& options);
int analyze(const AnalyzeOptions& options);
int why(const WhyOptions& options);
int watch(const WatchOptions& options);
int rank_fleet(const RankingOptions& options);
int print_password(const PasswordOptions& options);
int merge(const MergeOptions& options);
int run(const std::vector<std::string>& command, bool trace, bool fabric);
int print_samples(const SamplesOptions& options);
int print_status(const MapOptions& options, const std::string& save_in);
int print_settings(bool json);
int recover(const std::vector<std::string>& paths, bool json);

}  // namespace ringside::cli
