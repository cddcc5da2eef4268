#include "plugin/probes/own_ending.h"

#include <utility>

#include "common/base/text.h"

namespace ringside {

void OwnEnding::note(const PythonReport& report) {
  if (!report.is_uncaught) {
    copy_text(record_.stack, report.stack);
    record_.stack_unix_ns = unix_now();
  }
  has_changed_ = true;
  // A process can hang on its way out.
  if (report.is_exiting || (record_.exception_is_uncaught != 0 && !report.is_uncaught)) return;
  copy_text(record_.exception, report.exception);
  record_.exception_is_uncaught = report.is_uncaught ? 1 : 0;
  record_.exception_unix_ns = report.exception.empty() ? 0 : unix_now();
}

void OwnEnding::note_abort() {
  record_.aborted_unix_ns = unix_now();
  has_changed_ = true;
}

void OwnEnding::note_exit(int status) {
  record_.exit_status = status;
  record_.exit_unix_ns = unix_now();
  has_changed_ = true;
}

// NCCL writes it under a lock of its own. A copy that is torn is replaced in the next round.
void OwnEnding::read_nccl_error() {
  if (!nccl_error_) return;
  const std::string_view error(nccl_error_, strnlen(nccl_error_, sizeof record_.nccl_error - 1));
  if (error == last_seen_) return;
  last_seen_ = error;
  // The buffer also gets our own warnings, and NCCL's harmless ones while it sets up a communicator.
  if (error.starts_with("Ringside:") || tasks_ == tasks_at_set_up_) return;
  copy_text(record_.nccl_error, error);
  record_.nccl_error_unix_ns = unix_now();
  has_changed_ = true;
}

// A pause that comes in every step is not worth the GIL, so the first question waits for a longer one.
void OwnEnding::advance(Nanos pause, std::uint64_t tasks) {
  constexpr Nanos kLatestFirstQuestion = 8 * kSecond, kMostBetweenQuestions = 60 * kSecond;
  read_nccl_error();
  tasks_ = tasks;
  if (pause < pause_) {
    // The shorter of the last two, so that one checkpoint or compilation does not count.
    if (2 * pause_ > kLeastPause) usual_pause_ = std::min(pause_, std::exchange(last_pause_, pause_));
    asks_at_ = std::clamp(2 * usual_pause_, kLeastPause, kLatestFirstQuestion);
  }
  pause_ = pause;
  if (pause < asks_at_) return;
  asks_at_ = pause + std::min(pause, kMostBetweenQuestions);
  ask_where_python_is();
}

const ringside_own_ending* OwnEnding::take_change() {
  return std::exchange(has_changed_, false) ? &record_ : nullptr;
}

}  // namespace ringside
