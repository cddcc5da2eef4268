// The agent, its token and its history, and `watch`.
#include <fmt/core.h>
#include <sys/stat.h>

#include "analysis/text/phrases.h"
#include "cli/doctor/checks.h"
#include "cli/fleet/client.h"
#include "cli/fleet/hosts.h"
#include "cli/fleet/token.h"
#include "cli/fleet/turns.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kShortestSafeToken = 20, kLargestPage = 64 << 20;
constexpr Nanos kTimeToAnswer = 5 * kSecond;
// With --prometheus, it asks about a job that looks well every 5 minutes.
constexpr Nanos kWatchAsksWithin = 600 * kSecond;
constexpr const char* kMakeToken =
    "make one with `umask 077; openssl rand -hex 32`, and copy it to every host";

// Over TLS, which only a server that has the token can take.
std::string page_of(const std::string& url, const std::string& path, const Token& token) {
  return fetch({.url = url_of_watch(url) + path,
                .token = token.for_metrics(),
                .token_authority = token.authority_certificate(),
                .timeout = kTimeToAnswer,
                .most_bytes = kLargestPage});
}

Check check_agent(const LocalAgent& agent) {
  if (agent.status)
    return {Check::kOk,
            agent.status->url.empty() ? "it runs, and listens on no port" : "it serves " + agent.status->url};
  if (agent.runs())
    return {Check::kWarn, "it does not say how it stands: " + agent.failure, "restart it, with this release"};
  return {Check::kWarn, "no agent answers on this host",
          "run `ringside agent` as root; in a container, mount the folder of RINGSIDE_AGENT_SOCKET"};
}

Check check_token_file(const std::string& path, const std::optional<AgentStatus>& agent) try {
  const Token token(path);
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & S_IRWXO))
    return {Check::kFail, "every user of this host can read " + path + ", and with it all users' jobs",
            std::string("chmod o= ") + path + "; if others may have read it, " + kMakeToken};
  const bool can_ask = agent && !agent->url.empty() && !agent->has_site_certificate;
  try {
    if (can_ask) page_of(agent->url, "/healthy", token);
  } catch (const std::runtime_error& error) {
    return {Check::kFail,
            fmt::format("this host's agent does not have the token in {}: {}", path, error.what()),
            "give all hosts the same file, and restart the agent with it as --token-file"};
  }
  if (token.text().size() < kShortestSafeToken)
    return {Check::kWarn, "the token in " + path + " is short enough to be guessed", kMakeToken};
  return {Check::kOk, path + (can_ask ? " is private, and the agent has its token" : " is private")};
} catch (const std::runtime_error& error) {
  return {Check::kFail, error.what(), kMakeToken};
}

Check check_token(const std::optional<AgentStatus>& agent, const std::string& given) {
  if (agent && agent->has_public_metrics)
    return {Check::kWarn,
            "the agent has no token, so any machine can read the names of users and jobs in its metrics",
            "start it with --token-file"};
  if (!given.empty()) return check_token_file(given, agent);
  if (!agent || agent->token_file.empty())
    return {Check::kOk, "there is none, so no other machine can ask about jobs"};
  if (eaccess(agent->token_file.c_str(), R_OK) != 0)
    return {Check::kOk, "the agent has one, which this user cannot read"};
  return check_token_file(agent->token_file, agent);
}

Check check_history(const std::optional<AgentStatus>& agent) {
  if (!agent || agent->history_dir.empty())
    return {Check::kWarn, "none is kept, so `why` sees only the last moments of a busy job",
            "run `ringside agent` with --history-dir"};
  if (!agent->history_trouble.empty())
    return {Check::kFail, "it is not being written: " + agent->history_trouble,
            "give its disk some room, or the agent another --history-dir"};
  const std::string found = fmt::format("{} has {} of {}", agent->history_dir,
                                        bytes_text(agent->history_bytes), bytes_text(agent->history_room));
  if (agent->history_room >= agent->history_size) return {Check::kOk, found};
  return {Check::kWarn, found + ", as its disk has no room for " + bytes_text(agent->history_size),
          "use a larger disk, or lower --history-size"};
}

double rounds_in(std::string_view metrics, std::string_view result) {
  const std::string series = fmt::format("ringside_watch_rounds_total{{result=\"{}\"}} ", result);
  const std::size_t at = metrics.find(series);
  if (at == std::string_view::npos) throw std::runtime_error("it is not `ringside watch`");
  return std::strtod(metrics.data() + at + series.size(), nullptr);
}

Check check_watch_at(const std::string& address, const std::string& token_file) try {
  if (token_file.empty()) return {Check::kFail, "--watch needs the token", "give --token-file"};
  const std::string metrics = page_of(std::string(trimmed(address)), "/metrics", Token(token_file));
  const double done = rounds_in(metrics, "done"), failed = rounds_in(metrics, "failed");
  const std::string found = fmt::format("{} has done {} rounds, and failed {}", address, done, failed);
  if (done <= failed) return {failed > 0 ? Check::kFail : Check::kWarn, found, "its log has the cause"};
  if (metrics.find("\nringside_watch_silent_host{") != std::string::npos)
    return {Check::kWarn, found + ", but some agents do not answer it", "its page and its log name them"};
  return {Check::kOk, found};
} catch (const std::runtime_error& error) {
  return {Check::kFail, address + ": " + error.what(),
          "start `ringside watch` there, with this token and --listen"};
}

Check check_watch_asks(const std::optional<AgentStatus>& agent) {
  if (!agent || agent->token_file.empty())
    return {Check::kOk, "it needs an agent with a token, so none asks this host"};
  if (agent->since_watch_asked < kWatchAsksWithin)
    return {Check::kOk, "it asked this host's agent " + duration_text(agent->since_watch_asked) + " ago"};
  return {Check::kWarn, "none has asked this host's agent in the last 10 minutes",
          "list this host in its --hosts; with --prometheus, it asks only hosts that run a job"};
}

}  // namespace

LocalAgent find_local_agent(const Settings& settings) try {
  LocalAgent agent;
  wait_for_turn([&] { agent.status = status_of_local_agent(settings); }, [] {});
  return agent;
} catch (const std::runtime_error& error) {
  return {std::nullopt, error.what()};
}

Checks agent_checks(const LocalAgent& agent, const DoctorOptions& options) {
  const std::string token_file =
      options.token_file.empty() && agent.status ? agent.status->token_file : options.token_file;
  return {{"agent", check_agent(agent)},
          {"token", check_token(agent.status, options.token_file)},
          {"history", check_history(agent.status)},
          {"watch", options.watch.empty() ? check_watch_asks(agent.status)
                                          : check_watch_at(options.watch, token_file)}};
}

}  // namespace ringside::cli
