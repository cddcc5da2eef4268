// The latest events, always kept, so that a dump can show what led up to a problem.
#pragma once

#include <vector>

#include "plugin/base/prefetch.h"
#include "plugin/collect/step_history.h"
#include "plugin/join/communicators.h"

namespace ringside {

// Keeps the latest `capacity` items. Its memory is touched only as it fills.
template <typename T>
class Latest {
 public:
  explicit Latest(std::size_t capacity) : capacity_(capacity) { items_.reserve(capacity); }

  void push(const T& item) {
    if (items_.size() < capacity_) [[unlikely]]
      return items_.push_back(item);
    items_[oldest_] = item;
    if (++oldest_ == capacity_) oldest_ = 0;
    if (oldest_ + kAhead >= capacity_) return;
    for (std::size_t line = 0; line < sizeof(T); line += 64)
      prefetch_to_write(reinterpret_cast<const char*>(&items_[oldest_ + kAhead]) + line);
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (std::size_t i = 0; i < items_.size(); ++i) visit(items_[(oldest_ + i) % capacity_]);
  }

 private:
  static constexpr std::size_t kAhead = 8;

  std::vector<T> items_;
  std::size_t capacity_, oldest_ = 0;
};

// Each level has its own room, or steps would crowd out the collectives within a tenth of a second.
class History {
 public:
  explicit History(Nanos span_of_steps) : steps_(span_of_steps) {}

  [[gnu::always_inline]] void on_step(Handle op_handle, const Event& op, const Step& step) {
    if (!steps_.add(op_handle, op, step)) [[unlikely]]
      details_.push(step.event(op));
  }
  void on_event(const Event& event) {
    (!is_essential(event.kind)                                     ? details_
     : event.kind == Kind::kProxyOp || event.kind == Kind::kKernel ? channels_
                                                                   : tasks_)
        .push(event);
  }
  void on_annotation(const Annotation& annotation) { annotations_.push(annotation); }

  // The proxy operations and kernels for which which(event) holds.
  template <typename Which>
  void replay_channels(Communicators& comms, EventSink& sink, Which which) const {
    channels_.for_each([&](const Event& event) {
      if (which(event)) sink.on_event(event, comms[event.comm].info);
    });
  }
  void replay_tasks(Communicators& comms, EventSink& sink) const {
    tasks_.for_each([&](const Event& event) { sink.on_event(event, comms[event.comm].info); });
  }
  void replay_details(Communicators& comms, EventSink& sink) const {
    annotations_.for_each([&](const Annotation& annotation) { sink.on_annotation(annotation); });
    details_.for_each([&](const Event& event) { sink.on_event(event, comms[event.comm].info); });
  }
  const StepHistory& steps() const { return steps_; }

 private:
  StepHistory steps_;
  Latest<Event> details_{16384}, channels_{8192}, tasks_{16384};
  Latest<Annotation> annotations_{2048};
};

}  // namespace ringside
