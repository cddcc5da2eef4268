#include "plugin/cupti/overlay.h"

#include <utility>

namespace ringside::cupti {
namespace {

constexpr std::size_t kMaxTasksKnown = 32768;
// CUPTI maps GPU time onto the wall clock, unless an earlier tool has given it another clock.
constexpr Nanos kClockTolerance = 100 * kMillisecond;

Event timed_by(const Span& kernel, std::uint32_t tasks, Event event) {
  if (kernel.empty() || event.has(flag::kUnfinished)) return event;
  event.source = Source::kCupti;
  event.start = kernel.start;
  event.end = kernel.end;
  event.flags &= ~(flag::kPartial | flag::kEndUnseen);
  const std::uint32_t own = event.kind == Kind::kP2pGroup ? event.group.sends + event.group.receives : 1;
  if (tasks != own) event.flags |= flag::kSharedKernel;
  return event;
}

}  // namespace

void Overlay::on_record(const Record& record, Nanos time) {
  if (record.type == RecordType::kLaunch) {
    const auto launch = static_cast<std::uint32_t>(record.value);
    launchers_[thread_of(record.handle)] = {launch};
    launches_[launch].time = time;
    if (launches_.size() <= kMaxTasksKnown) return;
    release(launches_.begin()->second);
    launches_.erase(launches_.begin());
  }
  if (record.type != RecordType::kTask || (record.flags & record_flag::kCopyEngine)) return;
  Launcher& launcher = launchers_[thread_of(record.handle)];
  if (!launcher.plan) launcher.plan = record.task.plan;
  const auto launch = launches_.find(launcher.launch);
  if (launcher.plan != record.task.plan || launch == launches_.end()) return;
  if (launch->second.tasks++ == 0) launch->second.first_task = record.handle;
  launch_of_task_[tasks_in_order_.emplace_back(record.handle)] = launcher.launch;
  if (tasks_in_order_.size() <= kMaxTasksKnown) return;
  launch_of_task_.erase(tasks_in_order_.front());
  tasks_in_order_.pop_front();
}

void Overlay::on_event(const Event& event, const Communicator& comm) {
  // NCCL's own stamps are finer: they tell apart the collectives of one kernel.
  const bool wants_times =
      (is_task(event.kind) || event.kind == Kind::kP2pGroup) && event.source != Source::kGpu;
  const auto known = wants_times ? launch_of_task_.find(event.task) : launch_of_task_.end();
  const auto found = known == launch_of_task_.end() ? launches_.end() : launches_.find(known->second);
  if (found == launches_.end()) return trace_.on_event(event, comm);
  Launch& launch = found->second;
  if (launch.is_over || ended_ || held_ == kMaxTasksKnown)
    return trace_.on_event(timed_by(launch.kernel, launch.tasks, event), comm);
  launch.held.emplace_back(event, &(comms_[comm.id] = comm));
  ++held_;
}

void Overlay::release(Launch& launch) {
  launch.is_over = true;
  held_ -= launch.held.size();
  for (const auto& [event, comm] : std::exchange(launch.held, {}))
    trace_.on_event(timed_by(launch.kernel, launch.tasks, event), *comm);
}

void Overlay::on_kernel(KernelRun kernel, Nanos now) {
  const auto found = kernel.is_nccl ? launches_.find(kernel.launch) : launches_.end();
  Launch* launch = found == launches_.end() ? nullptr : &found->second;
  const Nanos earliest = (launch ? launch->time : window_.from) - kClockTolerance;
  const bool has_times = kernel.start > 0 && kernel.end >= kernel.start && kernel.end < kForever;
  const Span span = has_times ? Span{kernel.start - unix_offset_, kernel.end - unix_offset_} : Span{};
  const bool believed = has_times && span.start >= earliest && span.end <= now + kClockTolerance;
  refused_ += !believed && kernel.end != 0;
  if (launch) {
    if (believed) launch->kernel = span;
    release(*launch);
  }
  const bool left_out = launch && (launch->first_task & handle::kLeftOut);
  if (!believed || left_out || !window_.contains(launch ? launch->time : span.start)) return;
  trace_.on_annotation({.type = kernel.is_nccl ? Annotation::kNcclKernel : Annotation::kOtherKernel,
                        .thread = static_cast<int>(kernel.stream),
                        .number = kernel.device,
                        .start = span.start,
                        .end = span.end,
                        .name = std::move(kernel.name),
                        .task = launch ? launch->first_task : 0,
                        .tasks = launch ? launch->tasks : 0});
}

// News waits for one drain, which brings the launches and the tasks that came before it.
void Overlay::advance(Nanos now) {
  Session::News news = std::exchange(waiting_, session_->take());
  unix_offset_ = unix_offset();
  dropped_ += news.harvest.dropped;
  for (KernelRun& kernel : news.harvest.kernels) on_kernel(std::move(kernel), now);
  problem_ = news.problem;
  if (!std::exchange(ended_, news.ended) && ended_)
    for (auto& [id, launch] : launches_) release(launch);
}

bool Overlay::wind_down() {
  session_->stop();
  return ended_;
}

void Overlay::close(Nanos now, CaptureSummary& summary) {
  advance(now);  // what was waiting
  advance(now);  // and what came since
  for (auto& [id, launch] : launches_) release(launch);
  summary.capture_losses += dropped_;
  if (refused_ > 0)
    summary.notes.push_back("CUPTI's times for " + std::to_string(refused_) +
                            " kernels were not on the wall clock, and are not used.");
  if (!ended_) summary.notes.emplace_back("CUPTI did not give its last kernels in time.");
  if (problem_.empty()) return;
  summary.notes.push_back(problem_);
  summary.events &= ~events::kFromCupti;
}

}  // namespace ringside::cupti
