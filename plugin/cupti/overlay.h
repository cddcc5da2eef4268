// Joins CUPTI's kernels to a trace's collectives, holding each back until its kernel has ended. Only the
// trace passes through here, so samples and totals stay as they would be without it.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "common/trace/metadata.h"
#include "plugin/cupti/session.h"
#include "plugin/join/context.h"

namespace ringside::cupti {

class Overlay {
 public:
  Overlay(bool all_kernels, const Window& window, EventSink& trace)
      : session_(Session::start(all_kernels)), window_(window), trace_(trace) {}
  Overlay(const Overlay&) = delete;
  Overlay& operator=(const Overlay&) = delete;
  ~Overlay() { session_->stop(); }

  void on_record(const Record& record, Nanos time);
  void on_event(const Event& event, const Communicator& comm);
  // Call after each drain.
  void advance(Nanos now);
  bool holds_events() const { return held_ > 0; }
  // Asks CUPTI for its last kernels. True once they have come.
  bool wind_down();
  // Passes on what it still holds, as it is.
  void close(Nanos now, CaptureSummary& summary);

 private:
  struct Launch {
    Nanos time = 0;
    Handle first_task = 0;
    std::uint32_t tasks = 0;
    Span kernel;
    bool is_over = false;
    std::vector<std::pair<Event, const Communicator*>> held;
  };
  struct Launcher {
    std::uint32_t launch = 0;
    std::optional<std::uint32_t> plan;  // of the first task since
  };

  void on_kernel(KernelRun kernel, Nanos now);
  void release(Launch& launch);

  std::shared_ptr<Session> session_;
  const Window& window_;
  EventSink& trace_;
  Nanos unix_offset_ = unix_offset();

  std::map<std::uint32_t, Launch> launches_;  // CUPTI numbers them in order
  std::unordered_map<std::uint32_t, Launcher> launchers_;
  std::unordered_map<Handle, std::uint32_t> launch_of_task_;
  std::deque<Handle> tasks_in_order_;
  std::unordered_map<CommId, Communicator> comms_;
  std::size_t held_ = 0;
  Session::News waiting_;

  bool ended_ = false;
  std::string problem_;
  std::uint64_t dropped_ = 0, refused_ = 0;
};

}  // namespace ringside::cupti
