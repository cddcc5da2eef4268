#include "plugin/collect/collector.h"

#include <ringside/ringside.h>

#include "common/base/process.h"
#include "plugin/base/log.h"
#include "plugin/base/thread.h"
#include "plugin/map/create.h"

namespace ringside {
namespace {

// The pool holds 0.8 s of a fast NIC's records, so even the longest period leaves room to spare.
constexpr Nanos kDormantPeriod = 125 * kMillisecond, kDormantAfter = kSecond;
constexpr Nanos kIdlePeriod = 50 * kMillisecond, kBusyPeriod = 25 * kMillisecond, kRushPeriod = kMillisecond;
constexpr Nanos kAwaitedPeriod = 10 * kMillisecond;
// A busier job is collected more often, so that a round has about this many.
constexpr std::size_t kRecordsPerRound = kPages * kRecordsPerPage / 16;
constexpr Nanos kStateEvery = 100 * kMillisecond;
// How long a closed communicator's work may keep moving before it is cut off.
constexpr Nanos kClosingLimit = kSecond;

bool is_writing(const Collector::OutputPtr& output) { return output && !output->status().over; }

}  // namespace

Collector::Collector(Capture& capture, const Settings& settings, std::uint64_t seed,
                     std::function<void(EventSet)> want_extras, std::function<void()> on_map, OnHang on_hang,
                     OnIdle on_idle)
    : capture_(capture),
      settings_(settings),
      want_extras_(std::move(want_extras)),
      on_map_(std::move(on_map)),
      on_hang_(std::move(on_hang)),
      on_idle_(std::move(on_idle)),
      process_(identify_this_process(settings.job)),
      sample_writer_(settings.sample_weight, seed),
      watchdog_(settings.hang_timeout) {}

void Collector::on_event(const Event& event, const Communicator& comm) {
  sample_writer_.on_event(event, comm);
  history_.on_event(event);
  if (tracing_) tracing_->on_event(event, comm);
}

[[gnu::always_inline]] inline void Collector::on_step(Handle op_handle, const Event& op, const Step& step,
                                                      const Communicator& comm) {
  sample_writer_.on_step(op, step, comm);
  history_.on_step(op_handle, op, step);
  if (tracing_) tracing_->on_step(op_handle, op, step, comm);
}

void Collector::on_annotation(const Annotation& annotation) {
  if (annotation.type == Annotation::kTrainingStep) sample_writer_.on_training_step(annotation);
  if (annotation.type == Annotation::kRange) {
    const bool is_gc = annotation.name == kGcRange;
    const bool is_probed = !settings_.probes_off.has(is_gc ? ProbeKind::kGc : ProbeKind::kRange);
    if (is_gc && !is_probed) return;
    if (is_probed) sample_writer_.on_range(annotation);
  }
  history_.on_annotation(annotation);
  if (tracing_) tracing_->on_annotation(annotation);
}

void Collector::look_at(const Record& record) {
  if (tracing_ && tracing_->kernels()) tracing_->kernels()->on_record(record, clock_.to_time(record.ticks));
  // With no NCCL, the first work that is done. NCCL's network plugin posts receives before it has a rank.
  const bool is_done = record.type == RecordType::kFabricCompletion ||
                       (record.type == RecordType::kFabricPost && record.fabric.queue == kNoQueue);
  if (is_done && !wants_map_) open_map();
}

Nanos Collector::collect() {
  clock_.calibrate();
  const Nanos last_round = std::exchange(seen_until_, now());
  if (capture_.longest_gap.get() == 0) capture_.longest_gap.set(clock_.ticks_in(StepClock::kLongestGap));
  const bool was_idle = joiner_.idle();
  const bool looks = !wants_map_ || (tracing_ && tracing_->kernels());
  const std::size_t records = drain_.run(
      clock_.ticks_in(kMillisecond), [ this, looks ](const Record& record) __attribute__((always_inline)) {
        if (looks) [[unlikely]]
          look_at(record);
        joiner_.on_record(
            record, [this](const auto&... step) __attribute__((always_inline)) { on_step(step...); });
      },
      [this](Ticks horizon) { joiner_.advance(std::min(clock_.to_time(horizon), seen_until_)); });
  joiner_.advance(seen_until_);
  if (records > 0) last_record_at_ = seen_until_;
  if (records > 0 || !was_idle) {
    state_changed_ = true;
    last_active_ = seen_until_;
  }

  probe_cpu(/*at_once=*/false);
  finish_closings(/*force=*/false);
  watch_for_hangs();
  ending_.advance(last_record_at_ > 0 ? seen_until_ - last_record_at_ : 0,
                  sample_writer_.total(Kind::kColl).count + sample_writer_.total(Kind::kP2p).count);
  if (tracing_ && tracing_->advance(seen_until_, joiner_, capture_.losses.dropped_events())) close_trace();
  publish();

  const bool awaited = !closings_.empty() || (tracing_ && tracing_->stopping());
  const Nanos longest = awaited ? kAwaitedPeriod : kBusyPeriod;
  if (records > 0) {
    const Nanos round = std::min(seen_until_ - last_round, kSecond);
    return std::clamp<Nanos>(round * static_cast<Nanos>(kRecordsPerRound) / static_cast<Nanos>(records),
                             kRushPeriod, longest);
  }
  if (awaited) return longest;
  return !tracing_ && seen_until_ - last_active_ > kDormantAfter ? kDormantPeriod : kIdlePeriod;
}

void Collector::probe_cpu(bool at_once) {
  if (settings_.probes_off.has(ProbeKind::kCpu)) return;
  for (const int thread : drain_.threads_in(kTaskStage))
    cpu_.note_thread(thread, CpuProbe::kCaller, seen_until_);
  for (const int thread : drain_.threads_in(kEndStage))
    // A calling thread ends events too, of the optional kinds.
    if (!cpu_.has_caller(thread)) cpu_.note_thread(thread, CpuProbe::kProxy, seen_until_);
  if (!at_once && !cpu_.is_due(seen_until_)) return;
  for (const Reading& reading : cpu_.read(seen_until_)) sample_writer_.write_reading(reading);
  recorder_.core_wait_percent = cpu_.wait_percent();
}

void Collector::set_environment(std::string text) {
  environment_ = std::move(text);
  sample_writer_.write_environment(environment_);
}

void Collector::hear_from_python(const PythonReport& report) {
  ending_.note(report);
  publish_now();
}

// A thread that is just ending can be missed, and a counter must not fall.
void Collector::read_own_cpu_time() {
  recorder_.cpu_ns = std::max<std::uint64_t>(recorder_.cpu_ns, background_cpu_time());
}

void Collector::publish() {
  if (seen_until_ >= next_cpu_reading_) {
    read_own_cpu_time();
    next_cpu_reading_ = seen_until_ + kSecond;
  }
  sample_writer_.advance(seen_until_, joiner_.tasks_emitted_until());
  sample_writer_.write_counters(losses(), recorder_);
  if (const ringside_own_ending* ending = ending_.take_change()) sample_writer_.write_ending(*ending);
  if (state_changed_ && seen_until_ >= next_state_) {
    sample_writer_.write_state(joiner_, seen_until_);
    state_changed_ = false;
    next_state_ = seen_until_ + kStateEvery;
  }
  if (capture_.losses.dropped_events() > 0 && !std::exchange(warned_of_loss_, true))
    warn("some events were dropped. `ringside status` and each trace say how many.");
}

void Collector::publish_now() {
  state_changed_ = true;
  next_state_ = next_cpu_reading_ = 0;
  publish();
}

void Collector::add_map(StoredMap map) {
  sample_writer_.add_map(std::move(map), seen_until_);
  publish_now();
}

void Collector::set_recording(Recording recording) {
  sample_writer_.set_recording(recording, seen_until_);
  publish_now();
}

void Collector::open_communicator(const Communicator& comm, EventSet always) {
  joiner_.communicators().open(comm);
  ending_.note_new_communicator();
  state_changed_ = true;
  last_active_ = seen_until_;
  const std::uint32_t gpu_plus_one = comm.gpu + 1;
  recorder_.gpu_plus_one = !has_communicator_ || recorder_.gpu_plus_one == gpu_plus_one ? gpu_plus_one : 0;
  if (std::exchange(has_communicator_, true)) return;
  always_ = always;
  if (process_.rank < 0 && comm.rank >= 0) {  // with no launcher to ask, the first is usually the world
    process_.rank = comm.rank;
    process_.world_size = comm.ranks;
  }
  sample_writer_.take_only(always);
  if (!wants_map_) open_map();
}

void Collector::open_map() {
  wants_map_ = true;
  recorder_.job_is_slurms = is_slurm_job(process_);
  add_map(create_map(settings_, process_));
  remove_old_maps(settings_);
  on_map_();
}

void Collector::close_communicator(CommId comm, std::function<void(OutputPtr)> done) {
  closings_.push_back({comm, seen_until_, std::move(done)});
  finish_closings(/*force=*/false);
}

// A proxy that communicators share goes on after one of them is finalized, so work in flight is an
// abort only once it has stopped moving.
void Collector::finish_closings(bool force) {
  std::erase_if(closings_, [&](const Closing& closing) {
    const CommState& comm = joiner_.communicators()[closing.comm];
    OutputPtr dumped;
    if (joiner_.has_work_in_flight(closing.comm, seen_until_)) {
      const bool moving = seen_until_ - std::max(closing.since, comm.last_progress) < kQuietWhenLikely;
      if (!force && moving && seen_until_ - closing.since < kClosingLimit) return false;
      dumped = report_and_dump(describe_rank(comm.info.rank, comm.info) + " was aborted with work in flight.",
                               DumpReason::kAbort);
      watchdog_.forget_wait();
      ending_.note_abort();
    }
    joiner_.abandon(seen_until_, closing.comm);
    if (tracing_) tracing_->introduce(comm.info);
    joiner_.communicators().close(closing.comm);
    // The process may end at any moment now, by a path that runs no exit handler.
    sample_writer_.flush_readings();
    publish_now();
    closing.done(dumped);
    return true;
  });
}

Collector::OutputPtr Collector::write_out(std::shared_ptr<Dump> dump, const std::string& path,
                                          DumpReason reason) {
  dump->summary = summary();
  dump->summary.reason = text_of(reason);
  dump->summary.stopped = seen_until_;
  dump->summary.capture_losses = capture_.losses.dropped_events();
  // A communicator with no event still shows which ranks are one job.
  for (const Communicator& comm : dump->summary.communicators)
    if (!comm.closed) dump->introduce(comm);
  DumpRequest request{reason, path_or_output_folder(path), capture_beginning_now("dump")};
  request.info.earliest = std::min(request.info.earliest, dump->earliest());
  return last_in_dump_files_ = Output::start_dump(dump_files_, request, std::move(dump), last_in_dump_files_);
}

void Collector::watch_for_hangs() {
  tell_if_resumed();
  if (const auto hang = watchdog_.check(joiner_, seen_until_)) {
    watchdog_.await_end_of_wait(joiner_, seen_until_);
    return report_hang(*hang);
  }
  if (const auto calls = watchdog_.calls_if_idle(joiner_, seen_until_); !calls.empty()) on_idle_(calls);
}

void Collector::on_calls_of_peer(std::span<const control::CallCount> calls) {
  const bool has_told = dumped_for_hang_at_ != 0 && dumped_for_hang_at_ >= last_record_at_;
  if (has_told || dump_being_written()) return;
  if (capture_.losses.last_task.get() != 0) return;  // its count is short
  if (const auto hang = watchdog_.compare_calls(joiner_, calls, seen_until_)) report_hang(*hang);
}

void Collector::report_hang(const std::string& message) {
  report_and_dump(message, DumpReason::kHang);
  dumped_for_hang_at_ = seen_until_;
  std::vector<std::uint64_t> comms;
  for (const auto& [id, comm] : joiner_.communicators().all())
    if (comm.info.hash != 0 && !comm.info.closed) comms.push_back(comm.info.hash);
  on_hang_(comms);
}

void Collector::on_hang_of_peer(std::span<const std::uint64_t> comms) {
  const bool is_peer = std::ranges::any_of(joiner_.communicators().all(), [&](const auto& entry) {
    const Communicator& comm = entry.second.info;
    return comm.hash != 0 && !comm.closed && std::ranges::count(comms, comm.hash) > 0;
  });
  const bool has_told = dumped_for_hang_at_ != 0 && dumped_for_hang_at_ >= last_record_at_;
  if (!is_peer || has_told || dump_being_written() || watchdog_.is_about_to_report(joiner_, seen_until_))
    return;
  dump("", DumpReason::kPeerHang);
  dumped_for_hang_at_ = seen_until_;
  watchdog_.await_end_of_wait(joiner_, seen_until_);
}

// Or the folder would go on telling of a hang.
void Collector::tell_if_resumed() {
  if (seen_until_ < next_resumption_ || !watchdog_.wait_has_ended(joiner_) || is_writing(last_resumption_))
    return;
  const auto dump = std::make_shared<Dump>();
  joiner_.show_open(seen_until_, dump->into(Dump::kOpen));
  history_.replay_tasks(joiner_.communicators(), dump->into(Dump::kTasks));
  try {
    last_resumption_ = write_out(dump, "", DumpReason::kResumed);
  } catch (const std::system_error&) {
    next_resumption_ = seen_until_ + kSecond;  // there is no thread for it now
    return;
  }
  watchdog_.forget_wait();
  warn("the work that stood still has moved on.");
}

Collector::OutputPtr Collector::report_and_dump(const std::string& message, DumpReason reason) {
  try {
    OutputPtr output = dump("", reason);
    warn(message + " A dump goes to " + settings_.output_dir + ".");
    return output;
  } catch (const std::system_error& error) {
    warn(message + " No dump: " + error.what());
    return nullptr;
  }
}

std::string Collector::path_or_output_folder(const std::string& path) const {
  return path.empty() ? settings_.output_dir + "/" : path;
}

CaptureInfo Collector::capture_beginning_now(const char* type) const {
  const Nanos started = now();
  return {type, process_, unix_offset(), started, started};
}

CaptureSummary Collector::summary() {
  CaptureSummary result;
  result.events = always_;
  result.notes = settings_.problems;
  result.environment = environment_;
  for (const auto& [id, comm] : joiner_.communicators().all()) {
    if (id != 0) result.communicators.push_back(comm.info);
    if (comm.info.gpu_timing && comm.stamps_shifted(comm.plan) && result.notes.size() < 16)
      result.notes.push_back("NCCL's GPU stamps for " + describe_rank(comm.info.rank, comm.info) +
                             " have lost step with its operations, and are no longer used.");
  }
  return result;
}

Collector::OutputPtr Collector::start_trace(const TraceRequest& request) {
  if (tracing_ || is_writing(last_trace_)) throw_error(EBUSY, "a trace is running");
  OutputRequest output{settings_, path_or_output_folder(request.path),
                       request.max_bytes ? request.max_bytes : settings_.trace_max_bytes,
                       capture_beginning_now("trace")};
  const Nanos started = output.info.started;
  OutputPtr next = Output::start_trace(std::move(output));
  if (last_trace_) trace_overflow_ += last_trace_->status().dropped;
  last_trace_ = std::move(next);
  probe_cpu(/*at_once=*/true);
  cpu_before_trace_ = cpu_.totals();
  if (!request.is_remote) untold_trace_ = last_trace_;
  const EventSet from_settings = with_ancestors(settings_.events) & events::kFromCupti;
  tracing_.emplace(last_trace_, request.events | from_settings, started, request.duration,
                   capture_.losses.dropped_events());
  want_extras_(request.events | with_ancestors(settings_.events));
  return last_trace_;
}

void Collector::stop_trace(Nanos timeout, std::function<void(OutputPtr)> done) {
  const OutputPtr own = std::exchange(untold_trace_, nullptr);
  if (!tracing_ || own != last_trace_) return done(own);
  probe_cpu(/*at_once=*/true);
  tracing_->stop(seen_until_, timeout, "stop");
  stop_waiters_.push_back(std::move(done));
  if (tracing_->advance(seen_until_, joiner_, capture_.losses.dropped_events())) close_trace();
}

void Collector::forget_trace(const OutputPtr& output) {
  if (output == untold_trace_) untold_trace_ = nullptr;
  if (output != last_trace_ || !tracing_) return;
  tracing_->stop(seen_until_, 0, "stalled_disk");
  close_trace();
}

void Collector::close_trace() {
  if (!tracing_) return;
  CaptureSummary ending = summary();
  ending.readings = cpu_.readings_since(cpu_before_trace_);
  const bool has_ended = capture_.gpu_timing.had_ended_by(read_ticks());
  const EventSet refused = tracing_->events() & unavailable_beside(has_ended ? 0 : always_);
  if (refused && has_communicator_)
    ending.notes.emplace_back("A trace cannot turn kernel events on: set RINGSIDE_GPU_TIMING=on.");
  ending.events |= tracing_->events() & ~refused;
  tracing_->close(seen_until_, joiner_, std::move(ending), capture_.losses.dropped_events());
  trace_overflow_ += tracing_->feed().dropped();
  tracing_.reset();
  want_extras_(0);
  for (const auto& done : std::exchange(stop_waiters_, {})) done(last_trace_);
}

Collector::OutputPtr Collector::dump_being_written() const {
  return is_writing(last_dump_) ? last_dump_ : nullptr;
}

void Collector::show_latest(Dump& dump) {
  Communicators& comms = joiner_.communicators();
  const auto is_of_open_task = [this](const Event& child) { return joiner_.is_open(child.task); };
  history_.replay_channels(comms, dump.into(Dump::kOpen), is_of_open_task);
  joiner_.show_open(seen_until_, dump);
  history_.replay_channels(comms, dump.into(Dump::kChannels), std::not_fn(is_of_open_task));
  history_.replay_tasks(comms, dump.into(Dump::kTasks));
  joiner_.show_open_on_fabric(seen_until_, dump.into(Dump::kOpenOnFabric));
  history_.replay_details(comms, dump.into(Dump::kDetails));
}

Collector::OutputPtr Collector::dump(const std::string& path, DumpReason reason) {
  if (dump_being_written()) throw_error(EBUSY, "an earlier dump is still being written");
  const auto dump = std::make_shared<Dump>();
  show_latest(*dump);
  StepChunks steps = history_.steps().chunks(/*only_latest=*/reason != DumpReason::kRequest);
  for (const auto& chunk : steps)
    for (const CommId comm : chunk->comms) dump->introduce(joiner_.communicators()[comm].info);
  dump->add_steps(std::move(steps));
  return last_dump_ = write_out(dump, path, reason);
}

ringside_losses Collector::losses() const {
  const Losses& lost = capture_.losses;
  const std::uint64_t overflow = trace_overflow_ + (tracing_ ? tracing_->feed().dropped() : 0) +
                                 (last_trace_ ? last_trace_->status().dropped : 0);
  return {lost.ring_full.get(),     lost.no_slot.get(),      lost.no_parent.get(), overflow,
          lost.stale_handles.get(), joiner_.bad_gpu_stamps()};
}

void Collector::read_counters(ringside_counters& counters) {
  counters.collectives = sample_writer_.total(Kind::kColl).count;
  counters.p2p = sample_writer_.total(Kind::kP2p).count;
  counters.proxy_ops = sample_writer_.total(Kind::kProxyOp).count;
  counters.proxy_steps = sample_writer_.total(Kind::kProxyStep).count;
  counters.kernels = sample_writer_.total(Kind::kKernel).count;
  counters.fabric_operations = sample_writer_.total(Kind::kFabric).count;
  counters.samples = sample_writer_.samples();
  counters.dropped_events = capture_.losses.dropped_events();
  counters.trace_dropped_events = losses().trace_overflow;
  counters.bad_gpu_stamps = joiner_.bad_gpu_stamps();
}

std::vector<Collector::OutputPtr> Collector::finish(int exit_status) {
  finish_closings(/*force=*/true);
  tell_if_resumed();
  sample_writer_.write_state(joiner_,
                             seen_until_);  // before what is open is closed, so that the map keeps it
  if (tracing_) tracing_->stop(seen_until_, 0, "exit");
  joiner_.abandon(seen_until_, std::nullopt);
  close_trace();
  read_own_cpu_time();
  sample_writer_.write_counters(losses(), recorder_);
  ending_.note_exit(exit_status);
  sample_writer_.write_ending(*ending_.take_change());
  sample_writer_.mark_exited(seen_until_);
  return {last_trace_, last_dump_, last_resumption_};
}

}  // namespace ringside
