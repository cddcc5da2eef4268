// The agent's answers to `why` and `watch`: over HTTP, and on a local socket. A user who lacks the token sees
// only their own jobs.
#pragma once

#include <atomic>
#include <thread>

#include "cli/agent/history.h"
#include "cli/agent/start_records.h"
#include "cli/fleet/host_answer.h"
#include "cli/fleet/local_agent.h"
#include "cli/fleet/server.h"
#include "cli/fleet/turns.h"
#include "common/base/local_socket.h"

namespace ringside::cli {

class Answers {
 public:
  // `history` may be null.
  Answers(const Settings& settings, const AgentOptions& options, History* history, RecentReadings& readings,
          const StartRecords& starts);
  Answers(const Answers&) = delete;
  Answers& operator=(const Answers&) = delete;
  ~Answers();

  Response respond(const Request& request);
  // `server` may be null. Throws std::runtime_error.
  void listen_locally(const Server* server);
  void stop_listening();

 private:
  std::string answer(const Question& question) const;
  Response trace(const Question& question);
  AgentStatus status() const;
  std::string answer_locally(const LocalSocket& caller);
  void answer_caller(const LocalSocket& caller);

  HostRecords host_;
  History* history_;
  AgentStatus fixed_status_;
  Turns turns_, turns_of_watch_;
  std::atomic<Nanos> watch_asked_at_ = 0;
  std::atomic<bool> is_tracing_ = false;
  std::string socket_path_;
  std::jthread local_thread_;
};

}  // namespace ringside::cli
