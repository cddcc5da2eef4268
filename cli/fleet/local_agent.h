// Asks this host's agent on its local socket, where the kernel says who asks.
#pragma once

#include <optional>
#include <string>

#include "cli/fleet/question.h"
#include "common/base/settings.h"

namespace ringside::cli {

// A question, or kStatusQuestion. The answer comes back in a file, unless there is a refusal.
struct LocalMessage {
  char text[512];
};
constexpr std::string_view kStatusQuestion = "status";
inline std::string question_socket_beside(const std::string& agent_socket) { return agent_socket + ".why"; }

// For `doctor`. Any user of the host may see it.
struct AgentStatus {
  std::string url, token_file;
  bool has_public_metrics = false, has_site_certificate = false;
  std::string history_dir, history_trouble;
  std::uint64_t history_bytes = 0, history_room = 0, history_size = 0;
  Nanos since_watch_asked = kForever;

  std::string json() const;
};

// Both are empty if no agent runs, and throw Busy or another std::runtime_error.
std::optional<Answer> ask_local_agent(const Settings& settings, const Question& question);
std::optional<AgentStatus> status_of_local_agent(const Settings& settings);

}  // namespace ringside::cli
