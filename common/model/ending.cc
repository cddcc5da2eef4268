#include "common/model/ending.h"

#include <sys/wait.h>

#include "common/base/text.h"
#include "common/model/limits.h"

namespace ringside {
namespace {

std::vector<std::string> frames_in(std::string_view text) {
  constexpr std::size_t kMostFrames = 32;
  std::vector<std::string> frames;
  while (!text.empty() && frames.size() < kMostFrames) frames.emplace_back(take_until("\n", text));
  return frames;
}

// A process can still crash after it has called exit, so what was seen of it counts first.
ExitStatus status_in(const ringside_ending& record) {
  const int status = record.observed.wait_status;
  if (record.observed.has_wait_status == 0)
    return {record.own.exit_unix_ns != 0 ? std::optional(record.own.exit_status & 0xff) : std::nullopt};
  if (WIFEXITED(status)) return {WEXITSTATUS(status)};
  return {std::nullopt, WTERMSIG(status), record.observed.was_out_of_memory != 0};
}

}  // namespace

ProcessEnd end_of(const ringside_ending& record) {
  const ringside_own_ending& own = record.own;
  ProcessEnd end{.stack = frames_in(text_of(own.stack)),
                 .nccl_error = text_of(own.nccl_error),
                 .status = status_in(record),
                 .handled_sigterm = record.observed.handled_sigterm != 0,
                 .stack_time = checked_time(own.stack_unix_ns),
                 .nccl_error_time = checked_time(own.nccl_error_unix_ns),
                 .aborted = checked_time(own.aborted_unix_ns),
                 .exited = checked_time(own.exit_unix_ns),
                 .seen_alive = checked_time(record.observed.alive_unix_ns),
                 .gone = checked_time(record.observed.gone_unix_ns)};
  if (own.exception_unix_ns == 0) return end;
  const std::string text = text_of(own.exception);
  std::string_view lines = text;
  const std::string type(take_until("\n", lines)), message(take_until("\n", lines));
  end.exception = {type, message, frames_in(lines), own.exception_is_uncaught != 0,
                   checked_time(own.exception_unix_ns)};
  return end;
}

}  // namespace ringside
