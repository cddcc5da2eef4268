#include "plugin/join/details.h"

#include "common/base/percentile.h"

namespace ringside {
namespace {

constexpr std::size_t kMaxDetails = 8192;

Event unfinished(Event event, Nanos now) {
  event.flags |= flag::kUnfinished;
  event.end = std::max(event.start, now);
  return event;
}

// A phase keeps the times of its callbacks unless its stamps lie between its kernel's call and now.
void use_phase_stamps(Event& phase, Nanos offset) {
  const auto [start, end, unused] = phase.values;
  const bool sane = offset != 0 && start > 0 && start <= end && end < kForever;
  if (sane && start + offset >= phase.origin - kSecond && end + offset <= phase.end + kSecond) {
    phase.source = Source::kGpu;
    phase.start = start + offset;
    phase.end = end + offset;
  } else {
    phase.flags |= flag::kBadGpuStamps;
  }
}

}  // namespace

void Details::on_start(const Record& record) {
  Detail detail;
  Event& event = detail.event;
  event.comm = record.comm;
  event.origin = context_.time_of(record);
  const Handle parent = record.detail.parent;
  if (const Event* op = transfers_.find(parent)) {
    event = *op;
  } else if (const Kernels::Kernel* kernel = kernels_.find(parent)) {
    event = kernel->event;
    if (kernel->start_stamp < kForever)
      detail.stamp_offset = kernel->event.start - static_cast<Nanos>(kernel->start_stamp);
  } else {
    tasks_.adopt(event, parent);
    event.rank = context_.comms[event.comm].info.rank;
  }
  event.kind = record.detail.kind;
  event.label = record.detail.label;
  event.values = record.detail.values;
  event.start = context_.time_of(record);
  event.task = 0;
  if (event.kind == Kind::kKernelPhase) event.channel = record.channel;
  if (record.handle & handle::kLeftOut) event.flags |= flag::kLeftOut;

  if (details_.size() >= kMaxDetails) make_room(event.start);
  details_.emplace(record.handle, detail);
}

void Details::make_room(Nanos now) {
  std::vector<Nanos> starts;
  starts.reserve(details_.size());
  for (const auto& [handle, detail] : details_) starts.push_back(detail.event.start);
  const Nanos median = percentile(starts, 50);
  std::erase_if(details_, [&](const auto& entry) {
    if (entry.second.event.start > median) return false;
    context_.emit(unfinished(entry.second.event, now));
    return true;
  });
}

void Details::on_value(const Record& record) {
  if (const auto found = details_.find(record.handle); found != details_.end())
    found->second.event.values[1] = static_cast<std::int64_t>(record.value);
}

void Details::on_stop(const Record& record) {
  const auto found = details_.find(record.handle);
  if (found == details_.end()) return;
  Event& event = found->second.event;
  event.end = std::max(event.start, context_.time_of(record));
  if (event.kind == Kind::kKernelPhase) use_phase_stamps(event, found->second.stamp_offset);
  context_.emit(event);
  details_.erase(found);
}

void Details::show_open(Nanos now, EventSink& sink) {
  for (const auto& [handle, detail] : details_) context_.emit(unfinished(detail.event, now), sink);
}

}  // namespace ringside
