// The agent's answers to `why` and `watch`: over HTTP to the token, and on a local socket to each user.
#pragma once

#include <atomic>
#include <thread>

#include "cli/agent/history.h"
#include "cli/fleet/access.h"
#include "cli/fleet/host_answer.h"
#include "cli/fleet/server.h"
#include "common/base/local_socket.h"

namespace ringside::cli {

class Answers {
 public:
  // `history` may be null.
  Answers(const Settings& settings, const AgentOptions& options, History* history, RecentReadings& readings);
  Answers(const Answers&) = delete;
  Answers& operator=(const Answers&) = delete;
  ~Answers();

  // For one who has the token.
  Response respond(const Request& request);
  // Throws std::runtime_error.
  void listen_locally();
  void stop_listening();

 private:
  std::string answer(const Question& question) const;
  Response trace(const Question& question);
  void answer_caller(const LocalSocket& caller);

  HostRecords host_;
  History* history_;
  Turns turns_;
  std::atomic<bool> is_tracing_ = false;
  std::string socket_path_;
  std::jthread local_thread_;
};

}  // namespace ringside::cli
