// The running trace, as the collector sees it: which events belong to it, and when it is over.
#pragma once

#include "common/base/settings.h"
#include "plugin/cupti/overlay.h"
#include "plugin/join/joiner.h"
#include "plugin/trace/output_feed.h"

namespace ringside {

class Tracing {
 public:
  // `duration` is 0 for no end. `losses` is the process's count of dropped events, here and below.
  Tracing(std::shared_ptr<Output> output, EventSet events, Nanos start, Nanos duration, std::uint64_t losses);

  void on_event(const Event& event, const Communicator& comm) {
    if (!window_.holds(event)) return;
    kernels_ ? kernels_->on_event(event, comm) : feed_.on_event(event, comm);
  }
  void on_step(Handle op_handle, const Event& op, const Step& step, const Communicator& comm) {
    if (window_.holds(op)) feed_.on_step(op_handle, op, step, comm);
  }
  // Null unless it has asked for CUPTI.
  cupti::Overlay* kernels() { return kernels_.get(); }
  void on_annotation(const Annotation& annotation) {
    if (window_.contains(annotation.start)) feed_.on_annotation(annotation);
  }

  // No more operations join. Those that have are followed for at most `timeout`.
  void stop(Nanos now, Nanos timeout, const char* reason);
  bool stopping() const { return deadline_ != kForever; }

  // Call after each drain. True when it is time to close.
  bool advance(Nanos now, Joiner& joiner, std::uint64_t losses);
  // Writes what is still open as unfinished. `summary` brings the communicators and the notes.
  void close(Nanos now, Joiner& joiner, CaptureSummary summary, std::uint64_t losses);

  // What it has asked for.
  EventSet events() const { return events_; }
  const OutputFeed& feed() const { return feed_; }
  void introduce(const Communicator& comm) { feed_.introduce(comm); }

 private:
  OutputFeed feed_;
  EventSet events_;
  Window window_;
  std::unique_ptr<cupti::Overlay> kernels_;
  Nanos deadline_ = kForever;
  Nanos next_flush_ = 0;
  const char* reason_ = "";
  std::uint64_t losses_before_;
};

}  // namespace ringside
