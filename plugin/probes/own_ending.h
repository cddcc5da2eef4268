// Keeps what the process knows of its own end up to date, as it may be killed at any moment.
#pragma once

#include <ringside/sample_map.h>

#include "common/base/clock.h"
#include "plugin/probes/python.h"

namespace ringside {

class OwnEnding {
 public:
  // The buffer in which NCCL keeps its last error, or null.
  void follow_nccl_errors(const char* buffer) { nccl_error_ = buffer; }
  void note(const PythonReport& report);
  void note_new_communicator() { tasks_at_set_up_ = tasks_; }
  void note_abort();
  void note_exit(int status);

  // Once a round. `pause` is the time since NCCL last reported anything, and `tasks` have ended so far.
  void advance(Nanos pause, std::uint64_t tasks);
  // Null unless it has changed since the last call.
  const ringside_own_ending* take_change();

 private:
  static constexpr Nanos kLeastPause = 750 * kMillisecond;

  void read_nccl_error();

  ringside_own_ending record_{};
  bool has_changed_ = false;
  const char* nccl_error_ = nullptr;
  std::string last_seen_;
  std::uint64_t tasks_ = 0, tasks_at_set_up_ = 0;
  Nanos pause_ = 0, last_pause_ = 0, usual_pause_ = 0, asks_at_ = kLeastPause;
};

}  // namespace ringside
