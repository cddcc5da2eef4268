// What a host is asked, and the frame of its answer. Both are the same over HTTP, the agent's local socket
// and --exec. docs/formats.md describes them.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "analysis/read/periods.h"
#include "history/packing.h"

namespace ringside::cli {

constexpr std::size_t kMostRecordsOfHost = 1 << 20, kMostDigestsOfHost = 1 << 16;
using history::kMostRecordsOfProcess;
constexpr std::size_t kMostStacksOfHost = 8;
constexpr std::string_view kSnapshotsPath = "/v1/snapshots/", kTracePath = "/v1/trace/",
                           kPasswordPath = "/v1/password";
// A request's parameter. `watch` has a share of an agent's time that people cannot use up.
constexpr const char* kFromWatch = "watch";

struct Question {
  analysis::Period period{0, kForever};
  std::size_t records = 0;  // summaries, for all its processes; with none, it only asks who they are
  std::size_t digests = 0;  // for all its processes
  std::optional<uid_t> user{};
  std::optional<std::string> job{};
  std::vector<std::int32_t> stacks_of{};  // pids; with any, the answer is only where those processes are now

  // Named parameters, in one word that needs no quoting, in a shell or in a URL.
  std::string text() const;
  // Throws std::runtime_error.
  static Question parse(std::string_view text);

  std::size_t most_answer_bytes() const;
};

struct Answer {
  std::vector<std::string> snapshots;  // packed
  std::vector<std::string> notes;      // on what it lacks

  std::string bytes() const;
  // Passes over what a login shell printed before it. Throws std::runtime_error.
  static Answer parse(std::string_view bytes);
};

// In place of an answer's bytes, where there is no HTTP status to say so.
constexpr std::string_view kBusyAnswer = "RINGSIDE-BUSY-1\n";
// Returns them unless they end in that, and then throws Busy.
std::string unless_busy(std::string bytes);

}  // namespace ringside::cli
