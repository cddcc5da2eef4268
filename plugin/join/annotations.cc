#include "plugin/join/annotations.h"

#include "common/model/range_totals.h"

namespace ringside {

void Annotations::on_record(const Record& record) {
  Thread& thread = threads_[thread_of(record.handle)];
  if (thread.text_owner != record.handle) thread.text.clear();
  thread.text_owner = record.handle;
  if (record.type == RecordType::kText) {
    thread.text.append(record.text.data(), record.text.size());
    return;
  }
  const Nanos now = context_.time_of(record);
  const AnnotationRecord& from = record.annotation;
  Annotation annotation{
      Annotation::kRange, false, from.thread, from.number, now, now, thread.text.substr(0, from.name_bytes)};
  if (record.type == RecordType::kMark) {
    annotation.type = Annotation::kMark;
    context_.sink.on_annotation(annotation);
  } else if (record.type == RecordType::kGcPause) {
    annotation.name = kGcRange;
    annotation.number = thread.ranges.size();
    annotation.start = std::clamp(now - from.number * kMicrosecond, std::min(thread.last_change, now), now);
    context_.sink.on_annotation(annotation);
  } else if (record.type == RecordType::kTrainingStep) {
    if (step_) {
      step_->end = std::max(step_->start, now);
      context_.sink.on_annotation(*step_);
    }
    annotation.type = Annotation::kTrainingStep;
    step_ = std::move(annotation);
  } else {
    close_ranges(thread, from.number, now, record.type == RecordType::kRangePop);
    if (record.type == RecordType::kRangePush) thread.ranges.push_back(std::move(annotation));
  }
  thread.last_change = now;
}

void Annotations::close_ranges(Thread& thread, std::uint32_t depth, Nanos now, bool popped) {
  for (; !thread.ranges.empty() && thread.ranges.back().number >= depth; thread.ranges.pop_back()) {
    Annotation& range = thread.ranges.back();
    range.end = std::max(range.start, now);
    range.unfinished = !popped || range.number != depth;
    context_.sink.on_annotation(range);
  }
}

void Annotations::show_open(Nanos now, EventSink& sink) const {
  const auto show = [&](Annotation open) {
    open.unfinished = true;
    open.end = std::max(open.start, now);
    sink.on_annotation(open);
  };
  if (step_) show(*step_);
  for (const auto& [index, thread] : threads_) std::ranges::for_each(thread.ranges, show);
}

}  // namespace ringside
