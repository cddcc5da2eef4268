// What `ringside trace`, `dump` and `set` say to a process on its control socket.
#pragma once

#include <ringside/sample_map.h>

#include <array>
#include <climits>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "common/base/event_set.h"

namespace ringside::control {

enum class Verb : std::uint32_t { kTrace = 1, kDump, kSet, kPeerHangs, kPeerIsIdle };
enum class Switch : std::uint32_t { kKeep, kPause, kResume };

struct CallCount {
  std::uint64_t comm, collectives;
};

struct Request {
  Verb verb;
  EventSet events;
  Nanos duration;
  std::uint64_t max_bytes;
  std::uint32_t sets_weight, sample_weight;
  Switch recording;
  char folder[PATH_MAX];  // empty for the job's own
  // Of the peer that hangs, or is idle.
  char host[sizeof(ringside_process::host)];
  union {
    std::array<std::uint64_t, 64> comms;
    std::array<CallCount, 32> calls;
  };
};

// A trace gets two: one when it has begun, and one that is final.
struct Reply {
  std::uint32_t is_final, failed;
  std::uint32_t sample_weight, paused;
  ringside_process process;
  char text[PATH_MAX];  // the file's path, or what went wrong
};

constexpr std::string_view kSocketPrefix = "control-";

// A socket's name says whose it is, so that a frozen process can be picked out and named.
struct SocketName {
  int pid, rank;
  std::uint64_t job_hash;
};
std::uint64_t hash_of_job(std::string_view job);
std::string socket_name(const ringside_process& process);
std::optional<SocketName> parse_socket_name(const std::string& name);

}  // namespace ringside::control
