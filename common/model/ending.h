// How a process ended, by its own word and by what was seen of it. See docs/crashes.md.
#pragma once

#include <ringside/sample_map.h>

#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"

namespace ringside {

struct PythonException {
  std::string type, message;
  std::vector<std::string> frames;  // innermost first
  bool is_uncaught = false;         // or else it was being handled during a pause
  Nanos time = 0;
};

struct ExitStatus {
  bool is_known() const { return code || signal != 0; }

  std::optional<int> code;
  int signal = 0;
  bool is_out_of_memory = false;  // the kernel killed it for that
};

// A time of 0 means that there is no such thing on record.
struct ProcessEnd {
  std::optional<PythonException> exception;
  std::vector<std::string> stack;
  std::string nccl_error;
  ExitStatus status;
  bool handled_sigterm = false;
  Nanos stack_time = 0, nccl_error_time = 0, aborted = 0, exited = 0;
  Nanos seen_alive = 0, gone = 0;
};

// The record may hold anything.
ProcessEnd end_of(const ringside_ending& record);

}  // namespace ringside
