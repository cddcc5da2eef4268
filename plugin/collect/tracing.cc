#include "plugin/collect/tracing.h"

namespace ringside {
namespace {

// With the joiner's patience, this bounds what a SIGKILL can take from the file.
constexpr Nanos kFlushEvery = 100 * kMillisecond;
constexpr Nanos kLastFlushTime = 500 * kMillisecond;

struct Relay final : EventSink {
  explicit Relay(Tracing& to) : tracing(to) {}
  void on_event(const Event& event, const Communicator& comm) override { tracing.on_event(event, comm); }
  void on_annotation(const Annotation& annotation) override { tracing.on_annotation(annotation); }
  Tracing& tracing;
};

}  // namespace

Tracing::Tracing(std::shared_ptr<Output> output, EventSet events, Nanos start, Nanos duration,
                 std::uint64_t losses)
    : feed_(std::move(output)),
      events_(events),
      window_{start, duration > 0 ? start + duration : kForever},
      losses_before_(losses) {
  if (events & events::kCupti)
    kernels_ = std::make_unique<cupti::Overlay>(events & events::kCuptiAll, window_, feed_);
}

void Tracing::stop(Nanos now, Nanos timeout, const char* reason) {
  if (!stopping()) reason_ = now >= window_.to ? "duration" : reason;
  window_.to = std::min(window_.to, now);
  deadline_ = std::min(deadline_, now + timeout);
}

bool Tracing::advance(Nanos now, Joiner& joiner, std::uint64_t losses) {
  if (kernels_) kernels_->advance(now);
  if (now >= next_flush_) {
    next_flush_ = now + kFlushEvery;
    feed_.flush(losses - losses_before_);
  }
  const Output::Status status = feed_.output()->status();
  if (status.over) return true;
  if (!stopping() && (now >= window_.to || status.nearly_full)) stop(now, kDefaultStopTimeout, "size_limit");
  if (!stopping() || now < window_.to) return false;
  joiner.hurry(window_);
  // On a busy GPU, CUPTI may keep its last buffer until it is made to give it up.
  if (kernels_ && now + kLastFlushTime >= deadline_) kernels_->wind_down();
  if (now >= deadline_) return true;
  if (joiner.follows(window_)) return false;
  return !kernels_ || (!kernels_->holds_events() && kernels_->wind_down());
}

void Tracing::close(Nanos now, Joiner& joiner, CaptureSummary summary, std::uint64_t losses) {
  feed_.lift_limit();
  Relay relay(*this);
  joiner.show_open(now, relay);
  joiner.show_open_on_fabric(now, relay);
  joiner.hurry({});
  summary.reason = reason_;
  summary.stopped = std::min(window_.to, now);
  summary.capture_losses = losses - losses_before_;
  if (kernels_) kernels_->close(now, summary);
  feed_.close(std::move(summary));
}

}  // namespace ringside
